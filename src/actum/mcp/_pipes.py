"""Standard input and output as lines. Threads do the I/O, so a pipe, a file and a terminal all work."""

import asyncio
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress

_CHUNK = 1 << 16


def _post(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: object) -> None:
    with suppress(RuntimeError):  # The loop has closed, and the process is on its way out.
        loop.call_soon_threadsafe(callback, *args)


class LineReader:
    """Gives each line to `on_line`, and None in place of one that is over `limit`, which is never held whole."""

    def __init__(
        self,
        descriptor: int,
        limit: int,
        on_line: Callable[[bytes | None], None],
        on_end: Callable[[], None],
        wait_for_room: Callable[[], None],
    ) -> None:
        self._limit = limit
        self._on_line = on_line
        self._partial = bytearray()
        self._skipping = False
        self._unread = threading.Semaphore(4)
        loop = asyncio.get_running_loop()

        def read() -> None:
            with suppress(OSError):
                while chunk := os.read(descriptor, _CHUNK):
                    self._unread.acquire()
                    wait_for_room()
                    _post(loop, self._feed, chunk)
            _post(loop, self._feed, b"\n")
            _post(loop, on_end)

        threading.Thread(target=read, name="actum-stdin", daemon=True).start()

    def _feed(self, chunk: bytes) -> None:
        self._unread.release()
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            self._gather(end)
            line = bytes(self._partial).removeprefix(b"\xef\xbb\xbf").strip()
            self._partial.clear()
            self._skipping = False
            if line:
                self._on_line(line)
        self._gather(rest)

    def _gather(self, piece: bytes) -> None:
        if self._skipping:
            return
        self._partial += piece
        if len(self._partial) > self._limit + self._partial.endswith(b"\r"):
            self._partial.clear()
            self._skipping = True
            self._on_line(None)


class LineWriter:
    def __init__(self, descriptor: int, on_broken: Callable[[], None]) -> None:
        self._queue: queue.SimpleQueue[bytes | Callable[[], object] | None] = queue.SimpleQueue()
        self._loop = asyncio.get_running_loop()
        threading.Thread(
            target=self._write, args=(descriptor, on_broken), name="actum-stdout", daemon=True
        ).start()

    @property
    def is_backed_up(self) -> bool:
        return self._queue.qsize() > 1024

    def write(self, line: bytes) -> None:
        self._queue.put(line + b"\n")

    async def flush(self) -> None:
        written = asyncio.Event()
        self._queue.put(lambda: _post(self._loop, written.set))
        await written.wait()

    def wait_for_room(self) -> None:
        """Blocks a thread while the client isn't reading its answers."""
        if self.is_backed_up:
            written = threading.Event()
            self._queue.put(written.set)
            written.wait()

    def close(self) -> None:
        self._queue.put(None)

    def _write(self, descriptor: int, on_broken: Callable[[], None]) -> None:
        while (item := self._queue.get()) is not None:
            if not isinstance(item, bytes):
                item()
                continue
            try:
                rest = memoryview(item)
                while rest:
                    rest = rest[os.write(descriptor, rest) :]
            except OSError:
                _post(self._loop, on_broken)
