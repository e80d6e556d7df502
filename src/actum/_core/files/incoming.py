"""Writing files that arrive piece by piece into the temporary space, within its bounds."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import BinaryIO, Self

from actum._core.action.spec import ActionSpec
from actum._core.errors import Overloaded, TooLarge, Unavailable
from actum._core.files.declaration import bytes_in
from actum._core.files.file import File
from actum._core.files.labels import suffix_of
from actum._core.files.references import check_count, check_size
from actum._core.files.space import Stored
from actum._log import logger

_SPACE_VARIABLE = "ACTUM_UPLOAD_SPACE"
_SPACE = 4 << 30
#: What even an empty file takes of a disk.
_BLOCK = 4096


def configured_space() -> int | None:
    """Raises `ValueError` if the variable is no size."""
    given = os.environ.get(_SPACE_VARIABLE)
    return bytes_in(given, _SPACE_VARIABLE) if given else None


def space_for(spec: ActionSpec) -> int:
    """How many bytes the process's files may take, as far as this action is concerned."""
    return configured_space() or max(_SPACE, 2 * spec.max_file)


def no_space() -> Overloaded:
    return Overloaded("Other calls take all of the space for files.", retry_after=1)


class Uploads:
    """The files that one call is sent. Leaving the `with` block removes them, unless the call still has them.

    Call `begin`, `write` and `end` for each file. They raise `TooLarge`, `Overloaded` if other calls have taken
    the space, and `Unavailable` if the disk fails.
    """

    def __init__(self, spec: ActionSpec) -> None:
        self._spec = spec
        #: For `Invocation.attach`.
        self.files: list[File] = []
        self._writing: tuple[Stored, BinaryIO] | None = None
        self._size = self._total = 0

    @cached_property
    def _space(self) -> int:
        return space_for(self._spec)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._writing is not None:
            with suppress(OSError):
                self._writing[1].close()
            self._writing = None
        for file in self.files:
            file.close()

    def begin(self, name: str, media_type: str | None = None) -> None:
        check_count(len(self.files) + 1)
        with self._on_disk():
            self._writing = _new_file(name)
        self.files.append(File(self._writing[0], name, media_type))
        self._size = 0
        self._claim(_BLOCK)

    def write(self, piece: bytes | memoryview) -> None:
        assert self._writing is not None
        self._size += len(piece)
        check_size(self._spec, self._size)
        self._claim(len(piece))
        with self._on_disk():
            self._writing[1].write(piece)

    def end(self) -> dict[str, int]:
        """Gives what the payload has in the file's place."""
        assert self._writing is not None
        with self._on_disk():
            self._writing[1].close()
        self._writing = None
        return {"file": len(self.files) - 1}

    def _claim(self, size: int) -> None:
        assert self._writing is not None
        self._total += size
        if self._total > self._space:
            raise TooLarge(f"The files are over {self._space:,} bytes together. Send them in several calls.")
        if not self._writing[0].claim(size, self._space):
            raise no_space()

    @contextmanager
    def _on_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            logger.error("An upload to %s could not be written: %s", self._spec.id, error)
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            why = "the disk is full" if is_full else "the log says why"
        else:
            return
        raise Unavailable(f"The file could not be stored: {why}.")


def _new_file(name: str) -> tuple[Stored, BinaryIO]:
    stored = Stored(suffix_of(name))
    return stored, stored.create()
