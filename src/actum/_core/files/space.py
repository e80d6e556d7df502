"""The folder that holds this process's temporary files.

Each process has a folder of its own in the system's temporary folder, which only its owner can enter. It keeps a
lock in there for as long as it lives. A folder whose lock is free was left by a process that was killed, and the
next process removes it.

A file in the folder belongs to one `Stored` object, and is removed as soon as nothing refers to that object.
"""

import functools
import os
import shutil
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_PREFIX = "actum-files-"
_LOCK = "lock"

# A finalizer takes this too, and a collection may run one in a thread that has it already.
_guard = threading.RLock()
_by_path: "weakref.WeakValueDictionary[str, Stored]" = weakref.WeakValueDictionary()
_folder: Path | None = None
#: The bytes that are counted as taken now.
_claimed = 0


class Stored:
    """A new path in the folder. Whatever is put there is removed when this object is dropped."""

    def __init__(self, suffix: str = "") -> None:
        self.path = _own_folder() / f"{os.urandom(12).hex()}{suffix}"
        self._claims = [0]
        _by_path[str(self.path)] = self
        weakref.finalize(self, _remove, self.path, os.getpid(), self._claims)

    def create(self) -> BinaryIO:
        """A new file at the path, open for writing, which only its owner can read."""
        return open(self.path, "xb", opener=functools.partial(os.open, mode=0o600))

    def claim(self, size: int, limit: int) -> bool:
        """Count `size` more bytes as taken, unless all that is taken would then be over `limit`."""
        global _claimed
        with _guard:
            if _claimed + size > limit:
                return False
            _claimed += size
            self._claims[0] += size
            return True

    def count(self, size: int) -> None:
        """Count it as taking `size` bytes, whatever the limit. It is for a file that is too late to refuse."""
        global _claimed
        with _guard:
            more = max(0, size - self._claims[0])
            _claimed += more
            self._claims[0] += more


def taken() -> int:
    return _claimed


def stored_at(path: Path) -> Stored | None:
    return _by_path.get(str(path))


def use_folder(folder: Path) -> None:
    """Keep the files in a folder that another process has made, and will remove."""
    global _folder
    _folder = folder


def _remove(path: Path, owner: int, claims: list[int]) -> None:
    global _claimed
    if os.getpid() != owner:  # A forked child leaves its parent's files alone.
        return
    try:
        path.unlink()
    except OSError:
        shutil.rmtree(path, ignore_errors=True)
    with _guard:
        _claimed -= claims[0]


def _own_folder() -> Path:
    global _folder
    with _guard:
        while _folder is None or not _folder.is_dir():  # The system may clear out an old folder.
            remove_leftovers()
            _folder = _new_folder()
        return _folder


def _new_folder() -> Path | None:
    """None if another process took it for a leftover before it was locked."""
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    try:
        _lock(folder)  # Its descriptor stays open until the process ends.
    except (BlockingIOError, FileNotFoundError):
        return None
    weakref.finalize(_guard, _remove, folder, os.getpid(), [0])  # At exit.
    return folder


def _lock(folder: Path) -> int:
    """The descriptor that holds the folder's lock. Raises `OSError` if a living process has it."""
    if sys.platform == "win32":
        (folder / _LOCK).unlink(missing_ok=True)  # Windows refuses this while a process has it open.
        return os.open(folder / _LOCK, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


@functools.cache
def remove_leftovers() -> None:
    """Remove the folders of this user's processes that were killed. Once for each process is enough."""
    with suppress(OSError):
        for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError):
                if sys.platform == "win32" or folder.lstat().st_uid == os.getuid():
                    descriptor = _lock(folder)
                    shutil.rmtree(folder, ignore_errors=True)
                    os.close(descriptor)


def _start_afresh() -> None:
    global _folder, _claimed, _guard
    _folder, _claimed, _guard = None, 0, threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_start_afresh)
