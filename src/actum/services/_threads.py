"""Blocking code, in a bounded pool of threads."""

import asyncio
import contextvars
import functools
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from types import CoroutineType
from typing import Any, ParamSpec, TypeVar, cast

from actum.contracts._errors import ContractError
from actum.contracts._functions import is_async
from actum.services._call import running_call
from actum.services._waiting import outlast

P = ParamSpec("P")
T = TypeVar("T")

THREADED = "__actum_threaded__"


class Lane:
    """One thread and one context, lent to one call, so that a connection opened there is used there."""

    def __init__(self, thread: ThreadPoolExecutor) -> None:
        self._thread = thread
        self._seen = contextvars.copy_context()
        self._context = self._seen.copy()

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        """A thread can't be interrupted, so a cancelled wait still lasts until `function` returns."""
        seen, self._seen = self._seen, contextvars.copy_context()
        for variable, value in self._seen.items():
            if variable not in seen or seen[variable] is not value:
                self._context.run(variable.set, value)
        loop = asyncio.get_running_loop()
        future = loop.run_in_executor(self._thread, self._context.run, _catching_stop, function, *args)
        return await outlast(future)


def _catching_stop(function: Callable[..., T], *args: Any) -> T:
    try:
        return function(*args)
    except StopIteration as error:  # A future can't hold one, and its waiter would never wake.
        raise RuntimeError("The threaded function raised StopIteration.") from error


class Threads:
    def __init__(self, most: int) -> None:
        self.loop = asyncio.get_running_loop()
        self._free = asyncio.Semaphore(most)
        self._idle: list[ThreadPoolExecutor] = []

    @asynccontextmanager
    async def lane(self) -> AsyncIterator[Lane]:
        async with self._free:
            thread = self._idle.pop() if self._idle else ThreadPoolExecutor(1, "actum")
            try:
                yield Lane(thread)
            finally:
                self._idle.append(thread)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().shutdown()


def threaded(function: Callable[P, T]) -> Callable[P, "CoroutineType[Any, Any, T]"]:
    """Make a blocking method awaitable. It runs in its service's thread pool, with the call's context."""
    if is_async(function):
        raise ContractError(
            f"@threaded was put on {function.__qualname__}, which is async. Remove one of the two."
        )

    @functools.wraps(function)
    async def in_thread(*args: P.args, **kwargs: P.kwargs) -> T:
        work = functools.partial(function, *args, **kwargs)
        call = running_call.get()
        if (
            call is None
            or call.ended
            or call.threads is None
            or call.threads.loop is not asyncio.get_running_loop()
        ):
            return await asyncio.to_thread(work)
        if call.lane is not None:
            return await call.lane.run(work)
        async with call.threads.lane() as lane:
            return await lane.run(work)

    setattr(in_thread, THREADED, True)
    return cast("Callable[P, CoroutineType[Any, Any, T]]", in_thread)
