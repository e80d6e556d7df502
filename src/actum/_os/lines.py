"""Gathering a line from the pieces in which a pipe delivers it, in bounded memory."""

from typing import NamedTuple


class LongLine(NamedTuple):
    """What is kept of a line that was over the limit: its two ends."""

    start: bytes
    end: bytes


class LineBuffer:
    """Holds one unfinished line of up to `limit` bytes. Of a longer one, it keeps `edge` bytes of each end."""

    def __init__(self, limit: int, edge: int = 0) -> None:
        self._limit, self._edge = limit, edge
        self._held = bytearray()
        #: Set once the line is too long.
        self._start: bytes | None = None

    @property
    def is_too_long(self) -> bool:
        return self._start is not None

    def add(self, piece: bytes | memoryview) -> None:
        """Take a piece that has no newline."""
        self._held += piece
        if self._start is None and len(self._held) > self._limit + self._held.endswith(b"\r"):
            self._start = bytes(self._held[: self._edge])
        if self._start is not None:
            del self._held[: max(0, len(self._held) - self._edge)]

    def finish(self, piece: bytes) -> bytes | LongLine:
        """Take the piece that came before a newline, and return the line."""
        if self._start is None and len(self._held) + len(piece) <= self._limit:
            if not self._held:
                return piece
            line = b"".join((self._held, piece))
            self._held.clear()
            return line
        self.add(piece)
        held, start = bytes(self._held), self._start
        self._held.clear()
        self._start = None
        return held if start is None else LongLine(start, held)
