"""The processes that share a release state, as they know of each other.

Each keeps a note in a folder beside the state, and holds a lock beside its note. The system frees the lock
however the process ends, so a note counts for exactly as long as its process lives.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from actum._log import logger
from actum._os.files import replace_file
from actum.deploy._releases.actions import ProcessStatus

_COMMIT_WAIT = 30


class Note(BaseModel):
    process: ProcessStatus
    #: The `AcceptedRelease.stamp` that it last took up, or failed to.
    answered: str | None
    #: The id of the release by which it judged what is `released`.
    release: str | None


def process_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


class Peers:
    """Every method blocks."""

    def __init__(self, state: Path) -> None:
        self._folder = state.with_name(f"{state.name}.processes")
        self._own: Path | None = None
        self._alive: FileLock | None = None

    def join(self, note: Note) -> None:
        # Containers may share both a host name and a process id.
        own = self._folder / f"{os.getpid()}-{os.urandom(6).hex()}.json"
        try:
            self._folder.mkdir(exist_ok=True)
            self._alive = _lock_of(own)
            self._alive.acquire()
            self._own = own
            self.publish(note)
        except OSError as error:
            message = "This process follows releases, but no other will see it: %s can't be written (%s)"
            logger.warning(message, self._folder, error.strerror)

    def publish(self, note: Note) -> None:
        if self._own is not None:
            replace_file(self._own, note.model_dump_json().encode())

    def leave(self) -> None:
        own, self._own = self._own, None
        if self._alive is not None:
            self._alive.release()
        if own is not None:
            _remove(own)

    def others(self) -> list[Note]:
        notes = []
        for path in sorted(self._folder.glob("*.json")):
            # It has just left, or the file is no note.
            with suppress(FileNotFoundError, ValueError):
                if path != self._own and _lives(path):
                    notes.append(Note.model_validate_json(path.read_bytes()))
        return notes

    @contextmanager
    def committing(self) -> Iterator[None]:
        """Keeps every other process from changing the state."""
        self._folder.mkdir(exist_ok=True)
        with FileLock(self._folder / "state.lock", timeout=_COMMIT_WAIT):
            yield


def _lock_of(note: Path) -> FileLock:
    return FileLock(note.with_suffix(".lock"), timeout=0, thread_local=False)


def _lives(note: Path) -> bool:
    try:
        with _lock_of(note):
            pass
    except (Timeout, PermissionError):  # Another user's process can't be shown to have ended.
        return True
    _remove(note)
    return False


def _remove(note: Path) -> None:
    for path in note, note.with_suffix(".lock"):
        with suppress(OSError):
            path.unlink()
