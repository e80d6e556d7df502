"""Hearing that the process has been told to stop, also while synchronous code waits."""

import asyncio
import concurrent.futures
import signal
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

#: Python runs a signal's handler when the main thread next wakes. A signal that comes just as it falls
#: asleep, or to another thread, doesn't wake it, so it must not sleep for longer than this.
_LONGEST_SLEEP = 0.25
#: How long the answer to a call that shutdown has cancelled waits for its cleanup.
_CLEANUP_WAIT = 0.5


class _Cancellable(Protocol):
    def cancel(self, reason: str, *, answer_within: float) -> None: ...


def end_calls(calls: Iterable[_Cancellable]) -> None:
    """Cancel calls at shutdown. Each is soon answered, even if it is in a thread, which nothing can interrupt."""
    for call in list(calls):
        call.cancel("The server is shutting down.", answer_within=_CLEANUP_WAIT)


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


def _is_running_here(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return loop is asyncio.get_running_loop()
    except RuntimeError:
        return False


def run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Wait, in synchronous code, for work on another thread's loop. Ctrl-C cancels it, and waits for its cleanup."""
    if _is_running_here(loop):
        work.close()
        raise RuntimeError("This would block the loop that runs the service. Use `async with`, or a thread.")
    task: asyncio.Task[Any] | None = None

    async def watched() -> T:
        nonlocal task
        task = asyncio.current_task()
        return await work

    async def stop() -> None:
        if task is not None:  # Tasks start in order, so otherwise the work was never handed over.
            task.cancel()
            await asyncio.wait([task])

    try:
        return wakeful_result(asyncio.run_coroutine_threadsafe(watched(), loop))
    except KeyboardInterrupt:
        asyncio.run_coroutine_threadsafe(stop(), loop).result()
        raise
    except concurrent.futures.CancelledError:
        raise RuntimeError("The event loop that runs this service has stopped.") from None


def wakeful_result(future: concurrent.futures.Future[T]) -> T:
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
