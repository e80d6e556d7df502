"""A sandboxed server's home folder. It goes by the server's name and workspace, so a rename gives a new one."""

import os
from pathlib import Path

from actum._os.sandbox.command import home_for

_MOST_NAMED = 3


def home_of(name: str, workspace: str | os.PathLike[str] | None, owner: object = None) -> Path:
    return home_for(name, os.path.realpath(workspace or "."), owner)


def has_data(home: Path) -> bool:
    return any(home.glob("*"))


def note_on_new_home(home: Path) -> str | None:
    """What to say if this home is about to be made, and a server of the same name has data in another."""
    if home.exists():
        return None
    start = home.name.rpartition("-")[0]
    others = [each for each in home.parent.glob("*") if each.name.rpartition("-")[0] == start]
    if not (with_data := sorted(filter(has_data, others), key=os.path.getmtime, reverse=True)):
        return None
    return (
        f"It gets a new, empty home: {home}. A server of this name has data in "
        f"{' and '.join(map(str, with_data[:_MOST_NAMED]))}. If that was this one before its folder moved, "
        "stop the gateway and move the files over."
    )
