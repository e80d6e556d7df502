"""Keeping standard output for a protocol or a result alone."""

import io
import os
import selectors
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cache
from typing import Any, TextIO

_reserved: TextIO | None = None


def _wait_until(descriptor: int, event: int) -> None:
    """Stands in for blocking. A parent may have made the descriptor non-blocking, and shares that setting."""
    with selectors.DefaultSelector() as selector:
        selector.register(descriptor, event)
        selector.select()


def write_some(descriptor: int, data: bytes | memoryview) -> int:
    """`os.write`, as it is for a blocking descriptor."""
    while True:
        try:
            return os.write(descriptor, data)
        except BlockingIOError:
            _wait_until(descriptor, selectors.EVENT_WRITE)


def read_some(descriptor: int, most: int) -> bytes:
    """`os.read`, as it is for a blocking descriptor."""
    while True:
        try:
            return os.read(descriptor, most)
        except BlockingIOError:
            _wait_until(descriptor, selectors.EVENT_READ)


class _Output(io.FileIO):
    _has_failed = False

    def write(self, data: Any, /) -> int:
        # What a failed write left in the buffer is tried again at exit, where Python 3.13 prints a traceback.
        if self._has_failed and sys.is_finalizing():
            return len(data)
        try:
            return write_some(self.fileno(), data)
        except OSError:
            self._has_failed = True
            raise


def reserve_stdout() -> TextIO:
    """The real standard output. From now until exit, all else that is written there goes to standard error.

    That covers `print`, writes to descriptor 1, child processes and exit handlers. Text that
    `print` has buffered but not yet written goes to standard error too.
    """
    global _reserved
    if _reserved is None:
        _reserved = open(os.dup(1), "w", encoding="utf-8", newline="\n", closefd=False)  # noqa: SIM115
        if not _reserved.isatty():  # A Windows console needs the class that `open` chose.
            raw = _Output(_reserved.fileno(), "w", closefd=False)
            _reserved = io.TextIOWrapper(io.BufferedWriter(raw), encoding="utf-8", newline="\n")
        os.dup2(2, 1)
        sys.stdout.flush()
        sys.stdout = sys.stderr
    return _reserved


@cache
def reserve_stdin() -> int:
    """A descriptor for the real standard input. From now on, all else that reads it finds it empty."""
    real = os.dup(0)
    with open(os.devnull, "rb") as empty:
        os.dup2(empty.fileno(), 0)
    return real


@contextmanager
def diverted_stdout() -> Iterator[TextIO]:
    """Send standard output to standard error for a while, in a process that is the host's own.

    It gives a stream that still leads to where results go.
    """
    sys.stdout.flush()
    real = os.dup(1)
    os.dup2(2, 1)
    results, is_opened = result_stream(), False
    with suppress(OSError, ValueError, AttributeError):  # A test's stand-in has no descriptor.
        if results.fileno() == 1:
            results, is_opened = open(real, "w", encoding=results.encoding, closefd=False), True  # noqa: SIM115
    try:
        with redirect_stdout(sys.stderr):
            yield results
    finally:
        if is_opened:
            with suppress(OSError):  # A write that failed has been reported.
                results.close()
        sys.stdout.flush()
        os.dup2(real, 1)
        os.close(real)


def result_stream() -> TextIO:
    """Where a command prints its result."""
    return _reserved or sys.stdout
