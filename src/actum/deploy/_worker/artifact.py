"""The digest of a worker's directory."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

#: Actum 0.2 kept idempotency keys in the working directory, and a newer store may lie beside that file.
#: Stored digests leave those files out.
_KEY_FILE = re.compile(r"actum-keys(-.+-[0-9a-f]{16}(-front)?)?\.db(-wal|-shm|-journal)?")


def artifact_of(root: Path, within: Path | None = None) -> str:
    """A SHA-256 over the sorted relative paths and bytes under `root`, less `__pycache__` and an old key store.

    Approvals and stored releases hold these, so the layout is fixed: for each file its path, a zero
    byte, and the SHA-256 of its bytes. Raises `ValueError`, also for a link that leads out of `within`.
    """
    digest = hashlib.sha256()
    try:
        files = {os.fsencode(path.relative_to(root).as_posix()): path for path in _files(root, within, ())}
        for name in sorted(files):
            with files[name].open("rb") as file:
                digest.update(name + b"\0" + hashlib.file_digest(file, "sha256").digest())
    except OSError as error:
        raise ValueError(f"{error.filename} can't be read: {error.strerror}.") from error
    return f"sha256:{digest.hexdigest()}"


def _files(folder: Path, within: Path | None, above: tuple[str, ...]) -> Iterator[Path]:
    """Links are followed, since what they lead to is what runs."""
    real = os.path.realpath(folder)
    if real in above:
        raise ValueError(f"The link {folder} leads to a directory that holds it. Remove the link.")
    for path in folder.iterdir():
        if path.name == "__pycache__" or (_KEY_FILE.fullmatch(path.name) and not path.is_dir()):
            continue
        if within is not None and path.is_symlink() and not is_within(path, within):
            raise ValueError(f"The link {path} leads out of {within}. Put a copy of its target there.")
        if path.is_dir():
            yield from _files(path, within, (*above, real))
        elif path.is_file():
            yield path


def is_within(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(folder)


def holds_module(root: Path, module: str) -> bool:
    path = root.joinpath(*module.split("."))
    return os.path.isfile(f"{path}.py") or os.path.isfile(path / "__init__.py")
