"""Standard input and output as lines, with back-pressure between them.

Threads do the I/O, so a pipe, a file and a terminal all work. While the client is behind with its answers, or
too many of its calls wait for their turn, no more of its lines are read, and so its own writes block.
"""

import asyncio
import queue
import threading
import time
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Protocol

from actum._log import logger
from actum._os.lines import LineBuffer, LongLine
from actum._os.stdout import read_some, write_some
from actum._os.tasks import post_to

_CHUNK = 1 << 16
_MOST_UNSENT = 16 * 1024 * 1024
#: Between batches the loop runs, so that calls which end at once are counted as answers before more begin.
_BATCH, _LARGE_BATCH = 4, 32


class LineWriter:
    """Calls `on_broken` if the client has gone, or is backed up and reads nothing for `timeout` seconds."""

    def __init__(self, descriptor: int, on_broken: Callable[[], None], timeout: float | None) -> None:
        self._on_broken, self._timeout = on_broken, timeout
        self._queue: queue.SimpleQueue[bytes | Callable[[], object] | None] = queue.SimpleQueue()
        self._loop = asyncio.get_running_loop()
        # The loop counts what it gives and the thread what it has written, so neither needs a lock.
        self._given = self._written = 0
        self._written_at = 0.0
        self._lines: list[bytes] = []
        self._largest = 0
        self._clock: asyncio.TimerHandle | None = None
        self._stalled = self._ending = False
        self._flushes: set[asyncio.Event] = set()
        threading.Thread(target=self._write, args=(descriptor,), name="actum-stdout", daemon=True).start()

    @property
    def is_backed_up(self) -> bool:
        return self._given - self._written > _MOST_UNSENT

    @property
    def batch(self) -> int:
        """How many requests to take in one turn of the loop: few, unless the answers have proved small."""
        is_known = self._given > _LARGE_BATCH * self._largest
        return _LARGE_BATCH if is_known and self._largest <= _CHUNK else _BATCH

    def write(self, line: bytes) -> None:
        if self._stalled:
            return
        self._given += len(line) + 1
        self._largest = max(self._largest, len(line))
        if not self._lines:
            self._loop.call_soon(self._hand_over)
        self._lines += line, b"\n"
        if self._clock is None and self._timeout is not None and self.is_backed_up:
            self._clock = self._loop.call_later(self._timeout, self._give_up_if_stalled, self._timeout)

    def _hand_over(self) -> None:
        """Waking the thread costs as much as a call, so it gets each turn's lines together."""
        if self._lines:
            self._queue.put(b"".join(self._lines))
            self._lines.clear()

    async def flush(self) -> None:
        if self._stalled:
            return
        self._hand_over()
        written = asyncio.Event()
        self._flushes.add(written)
        self._queue.put(lambda: post_to(self._loop, written.set))
        try:
            await written.wait()
        finally:
            self._flushes.discard(written)

    async def room(self) -> None:
        while self.is_backed_up and not self._ending:
            await self.flush()

    def stop_holding_back(self) -> None:
        """At shutdown, when nothing more is read, and the calls that wait are cancelled."""
        self._ending = True
        for written in self._flushes:
            written.set()

    def close(self) -> None:
        self._hand_over()
        self._queue.put(None)
        if self._clock is not None:
            self._clock.cancel()

    def check(self) -> None:
        if self._stalled:
            raise TimeoutError(
                f"The client has read none of its answers for {self._timeout} s. It must read while it writes."
            )

    def _give_up_if_stalled(self, timeout: float) -> None:
        left = self._written_at + timeout - time.monotonic()
        if not self.is_backed_up:
            self._clock = None
        elif left > 0:
            self._clock = self._loop.call_later(left, self._give_up_if_stalled, timeout)
        else:
            self._stalled, self._given = True, 0
            self.stop_holding_back()
            self._on_broken()

    def _write(self, descriptor: int) -> None:
        while (item := self._queue.get()) is not None:
            if not isinstance(item, bytes):
                item()
                continue
            rest = memoryview(item)
            try:
                while rest:
                    count = write_some(descriptor, rest[:_CHUNK])
                    rest = rest[count:]
                    self._written += count
                    self._written_at = time.monotonic()
            except OSError:
                self._written += len(rest)
                post_to(self._loop, self._on_broken)


class ReadingLimit(Protocol):
    """Says when the server holds as much as it may, so that no more lines are read."""

    @property
    def is_full(self) -> bool: ...
    async def room(self) -> None: ...


class LineReader:
    """Gives each line to `on_line`, and None in place of one that is over `limit`, which is never held whole."""

    def __init__(
        self,
        descriptor: int,
        limit: int,
        on_line: Callable[[bytes | None], None],
        on_end: Callable[[], None],
        turns: ReadingLimit,
        writer: LineWriter,
    ) -> None:
        self._on_line, self._on_end, self._turns = on_line, on_end, turns
        self._writer = writer
        self._line = LineBuffer(limit)
        #: The last chunk is empty.
        self._chunks: deque[bytes] = deque()
        self._ready: deque[bytes | None] = deque()
        self._unread = threading.Semaphore(4)
        #: Set while it gives no lines.
        self._pause: asyncio.Future[None] | None = None
        self._loop = asyncio.get_running_loop()
        threading.Thread(target=self._read, args=(descriptor,), name="actum-stdin", daemon=True).start()

    def close(self) -> None:
        self._pause = self._pause or self._loop.create_future()
        self._pause.cancel()

    def _read(self, descriptor: int) -> None:
        with suppress(OSError):
            while chunk := read_some(descriptor, _CHUNK):
                self._unread.acquire()
                post_to(self._loop, self._feed, chunk)
        for last in b"\n", b"":
            post_to(self._loop, self._feed, last)

    def _feed(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        if self._pause is None:
            self._give()

    def _give(self) -> None:
        """No task does this, as waking one would cost each request a turn of the loop."""
        given, most = 0, self._writer.batch
        while self._ready or self._chunks:
            if not self._ready:
                if not (chunk := self._chunks.popleft()):
                    return self._on_end()
                self._unread.release()
                self._ready.extend(self._lines(chunk))
            elif given == most or self._turns.is_full:
                self._pause = self._loop.create_task(self._go_on())
                return None
            else:
                given += 1
                try:
                    self._on_line(self._ready.popleft())
                except Exception:
                    logger.exception("A line of standard input could not be handled")
        return None

    async def _go_on(self) -> None:
        await self._turns.room()
        self._pause = None
        self._give()

    def _lines(self, chunk: bytes) -> Iterator[bytes | None]:
        """A line that is too long gives its None as soon as that is known, since its end may never come."""
        *ends, rest = chunk.split(b"\n")
        was_refused = self._line.is_too_long
        for end in ends:
            line = self._line.finish(end)
            if isinstance(line, LongLine):
                if not was_refused:
                    yield None
            elif line := line.removeprefix(BOM_UTF8).strip():
                yield line
            was_refused = False
        self._line.add(rest)
        if self._line.is_too_long and not was_refused:
            yield None
