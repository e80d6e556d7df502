"""Keeping the reports of running processes, and the descriptions of launches, beside a store.

Each is a small document with a key and a lifetime. They are kept apart from the decisions, and take none of
their locks, so a process that freezes while it reports can't hold up a revocation.
"""

import hashlib
import json
import os
import time
import uuid
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Protocol, TypeVar

from pydantic import TypeAdapter

from actum.governance._model.errors import StoreDamaged, StoreError, check_version
from actum.governance._model.report import VERSION, LaunchDescription, ProcessReport
from actum.governance._model.statement import Statement, canonical

T = TypeVar("T")

#: A description outlives its process, so that an edit can be compared with a launch that no longer runs.
_LAUNCH_LIFETIME = 400 * 24 * 3600


class ExpiringDocuments(Protocol):
    """Texts by key, each with a lifetime in seconds. Every failure is a `StoreError`."""

    def put(self, key: str, text: str, lifetime: float) -> None: ...

    def remove(self, key: str) -> None: ...

    def read(self, prefix: str) -> list[str]:
        """The texts that have not expired, of the keys that start with `prefix`."""

    def remove_expired(self) -> None: ...

    def create(self) -> None:
        """Make the place for them if it is missing. `put` does that too, where it may."""


class Reports:
    """The reports of one store. Blocking, and used from the store's thread."""

    def __init__(self, documents: ExpiringDocuments) -> None:
        self._documents = documents
        self._is_swept = False

    def put(self, key: str, report: ProcessReport, lifetime: float) -> None:
        self._documents.put(f"report-{key}", _written(report), lifetime)
        if not self._is_swept:  # Each process clears up once, after those that were killed.
            self._is_swept = True
            self._documents.remove_expired()

    def remove(self, key: str) -> None:
        self._documents.remove(f"report-{key}")

    def live(self) -> list[ProcessReport]:
        """The reports that have not expired, by name and process."""
        found = self._read("report-", ProcessReport)
        return sorted(found, key=lambda each: (each.name, each.process))

    def describe(self, launch: LaunchDescription) -> None:
        self._documents.put(_launch_key(launch.digest), _written(launch), _LAUNCH_LIFETIME)

    def launch_of(self, statement: Statement) -> LaunchDescription | None:
        """The description of the launch that this statement covers, if a gateway or a review has left one."""
        if statement.artifact is None:
            return None
        found = self._read(_launch_key(statement.artifact), LaunchDescription)
        return next((each for each in found if each.digest == statement.artifact), None)

    def _read(self, prefix: str, kind: type[T]) -> list[T]:
        found, adapter = [], TypeAdapter(kind)
        for text in self._documents.read(prefix):
            # A crash of the machine may leave half a document. A live process soon writes its own again.
            with suppress(ValueError, LookupError, TypeError, RecursionError, StoreDamaged):
                data = json.loads(text)
                check_version(data["version"], VERSION, "A process's report")
                found.append(adapter.validate_python(data))
        return found


def _written(document: ProcessReport | LaunchDescription) -> str:
    return canonical({"version": VERSION, **asdict(document)})


def _launch_key(artifact: str) -> str:
    # An artifact may be any text, and a key must do as a file's name.
    return "launch-" + hashlib.sha256(artifact.encode(errors="replace")).hexdigest()


class DocumentFolder:
    """Implements `ExpiringDocuments` for the processes of one machine, with a file for each.

    A file's time of modification is set to when it expires. Those who may use the file `shared_like` may use the
    folder too. Without that, only its owner may.
    """

    def __init__(self, path: Path, *, shared_like: Path | None = None) -> None:
        self._path, self._shared_like = path, shared_like

    def put(self, key: str, text: str, lifetime: float) -> None:
        draft = self._path / f"draft-{uuid.uuid4().hex}"
        self.create()
        try:
            draft.write_text(text)
            expires = time.time() + lifetime
            os.utime(draft, (expires, expires))
            draft.replace(self._path / f"{key}.json")
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise StoreError(f"{self._path} can't be written: {error.strerror}.") from None

    def remove(self, key: str) -> None:
        with suppress(OSError):  # Then it expires.
            (self._path / f"{key}.json").unlink()

    def read(self, prefix: str) -> list[str]:
        texts = []
        try:
            for path in self._files(prefix):
                with suppress(FileNotFoundError):  # Its process has just ended.
                    if path.stat().st_mtime > time.time():
                        texts.append(path.read_text(errors="replace"))
        except OSError as error:
            raise StoreError(f"{self._path} can't be read: {error.strerror}.") from None
        return texts

    def remove_expired(self) -> None:
        # The margin spares a file that its process is writing or renewing at this moment.
        long_ago = time.time() - 60
        with suppress(OSError):
            for path in self._files(""):
                if path.name != ".gitignore" and path.stat().st_mtime < long_ago:
                    path.unlink()

    def _files(self, prefix: str) -> list[Path]:
        try:
            return [each for each in self._path.iterdir() if each.name.startswith(prefix)]
        except FileNotFoundError:
            return []

    def create(self) -> None:
        try:
            if self._path.is_dir():
                return
            self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._path / ".gitignore").write_text("*\n")
            if self._shared_like is not None:
                like = self._shared_like.stat()
                may_enter = (like.st_mode & 0o444) >> 2
                self._path.chmod(like.st_mode & 0o666 | may_enter | 0o700)
                # As SQLite does with its own files, so that a command run by root shuts no server out.
                with suppress(PermissionError, AttributeError):  # Windows has no chown.
                    os.chown(self._path, like.st_uid, like.st_gid)
        except OSError as error:
            raise StoreError(f"{self._path} can't be made: {error.strerror}.") from None
