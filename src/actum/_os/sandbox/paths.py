"""Following a path through its symbolic links."""

import os
from pathlib import Path

from actum._os.sandbox.grants import SandboxError

_MOST_LINKS = 40


def real(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(path))


def links_on(path: Path) -> list[Path]:
    """Each link that the system follows to open the absolute `path`, by the link's own real place."""
    links: list[Path] = []
    here, ahead = Path("/"), list(path.parts)
    while ahead:
        step = Path(os.path.normpath(here / ahead.pop(0)))
        if not os.path.islink(step):
            here = step
        elif len(links) == _MOST_LINKS:
            raise SandboxError(f"The links on the way to {path} go round in a circle. Remove one.")
        else:
            links.append(step)
            ahead[:0] = step.readlink().parts
    return links


def holds_home(folder: Path) -> bool:
    """Whether it is the user's home folder, or a folder above that."""
    return real(os.path.expanduser("~")).is_relative_to(folder)
