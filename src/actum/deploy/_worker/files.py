"""How files cross between a host and its worker. Only their places go over the socket, never their bytes.

The host makes a folder for the worker, in which the worker keeps its temporary files. So they go with the worker,
even if it is killed. A worker with no sandbox reads the host's files where they are. One in a sandbox sees only
that folder, so it gets copies in there.

For a `File` result, the host names a place in the folder beforehand. The worker puts the file there, and the host
moves it out. Only a worker with no sandbox may name a path instead, which saves copying a file that is kept.

A sandboxed worker can put a link anywhere in its folder. So the host never opens anything in there: it only moves
things in and out, and looks at them once they are out.
"""

import asyncio
import os
import shutil
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from pydantic_core import from_json, to_json

from actum import File, Unavailable
from actum._core.call.interceptors import BackendError
from actum._core.call.invocation import Invocation
from actum._core.files.labels import suffix_of
from actum._core.files.space import Stored
from actum._log import report
from actum._os.tasks import outlast
from actum.deploy._worker.wire import CallFiles


class WorkerFolder:
    """The host's side."""

    def __init__(self, *, is_sandboxed: bool) -> None:
        self._stored: Stored | None = Stored()
        self._is_sandboxed = is_sandboxed
        self.path = self._stored.path
        self.path.mkdir(0o700)

    def remove(self) -> None:
        self._stored = None

    @asynccontextmanager
    async def lending(self, call: Invocation, service: str) -> AsyncIterator[CallFiles]:
        """What the worker is told of the call's files. They are there until the block is left."""
        places = [self._new_place("")]
        copies = []  # Each takes of the space for files, for as long as it is held here.
        try:
            given = []
            with call.before_work():
                for file in call.files:
                    if self._is_sandboxed:
                        places.append(self._new_place(suffix_of(file.name)))
                        copies.append(await _copy_in(file, places[-1], service, call.action))
                    path = places[-1] if self._is_sandboxed else file.path
                    given.append((_as_text(path), file.name, file.media_type))
            yield CallFiles(given, _as_text(places[0]), not self._is_sandboxed)
        finally:
            for place in places:
                with suppress(OSError):
                    place.unlink()
            copies.clear()

    def take_result(self, files: CallFiles, answer: bytes) -> File:
        name, media_type, kept_at = from_json(answer)
        if kept_at is not None and not self._is_sandboxed:
            return File.from_path(_as_path(kept_at), name=name, media_type=media_type)
        stored = Stored(suffix_of(name))
        _as_path(files.result).rename(stored.path)
        if not stat.S_ISREG(stored.path.lstat().st_mode):
            raise BackendError("The worker's result is not a regular file.")
        return File(stored, name, media_type)

    def _new_place(self, suffix: str) -> Path:
        return self.path / f"{os.urandom(12).hex()}{suffix}"


async def _copy_in(file: File, place: Path, service: str, action: str) -> Stored:
    try:
        copy = Stored()
        copy.count(file.size)
        await outlast(asyncio.ensure_future(asyncio.to_thread(_copy, file, copy)))
        copy.path.rename(place)
    except OSError as error:
        ref = report("could not copy a file for its sandbox", service, action, error)
        raise Unavailable(f"The file could not be stored (ref {ref}).") from None
    return copy


def _copy(file: File, copy: Stored) -> None:
    with file.open() as source, copy.create() as target:
        shutil.copyfileobj(source, target, 1 << 20)


def given_files(files: CallFiles) -> list[File]:
    """The worker's side: the call's files."""
    return [File(_as_path(path), name, media_type) for path, name, media_type in files.given]


def hand_over(file: File, files: CallFiles) -> bytes:
    """The worker's side: put a result where the host will find it, and give the answer. It may block."""
    place, kept_at = _as_path(files.result), None
    if file.path.parent == place.parent:
        os.link(file.path, place)
    elif files.may_name_path:
        kept_at = _as_text(file.path)
    else:
        shutil.copyfile(file.path, place)
    return to_json((file.name, file.media_type, kept_at))


def _as_text(path: Path) -> str:
    """A path need not be UTF-8, which JSON must be."""
    return os.fsencode(path).decode("latin-1")


def _as_path(text: str) -> Path:
    return Path(os.fsdecode(text.encode("latin-1")))
