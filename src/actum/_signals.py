"""Hearing that the process has been told to stop."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

#: Python runs a signal's handler when the main thread next wakes. A signal that comes just as it falls
#: asleep, or to another thread, doesn't wake it, so it must not sleep for longer than this.
_LONGEST_SLEEP = 0.25


@contextmanager
def wakeful_loop() -> Iterator[None]:
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def wake() -> None:
        nonlocal timer
        timer = loop.call_later(_LONGEST_SLEEP, wake)

    timer = loop.call_later(_LONGEST_SLEEP, wake)
    try:
        yield
    finally:
        timer.cancel()


def wakeful_result(future: Future[T]) -> T:
    while not future.done():
        with suppress(TimeoutError):
            future.exception(_LONGEST_SLEEP)
    return future.result()


@contextmanager
def on_shutdown_signal(callback: Callable[[], object], *, instead_of_exit: bool = False) -> Iterator[None]:
    """Run `callback` on this loop at SIGTERM or SIGINT, ahead of the handler that the host has installed.

    An ASGI server waits for open responses before it tells the application of a shutdown, so only
    the signal can end a stream in time. Where the host has no handler, the signal keeps its
    default effect, unless `instead_of_exit`.
    """
    loop = asyncio.get_running_loop()
    previous: dict[int, Any] = {}
    active = True

    def handle(number: int, frame: FrameType | None) -> None:
        if active:
            loop.call_soon_threadsafe(callback)
        if callable(previous[number]):
            previous[number](number, frame)

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            handler = signal.getsignal(number)
            if callable(handler) or (instead_of_exit and handler is signal.SIG_DFL):
                previous[number] = handler
                signal.signal(number, handle)
    try:
        with wakeful_loop():
            yield
    finally:
        active = False
        for each, handler in previous.items():
            if signal.getsignal(each) is handle:  # Otherwise a later handler calls this one.
                signal.signal(each, handler)
