"""Blocking code, in a bounded pool of threads.

`ThreadPoolExecutor` can't lend one thread for several jobs, and its futures cost more than the rest of a call.
"""

import asyncio
import contextvars
import functools
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from queue import SimpleQueue
from types import CoroutineType
from typing import Any, ParamSpec, TypeVar, cast

from actum._core.action.declared_errors import ContractError
from actum._core.call.invocation import Invocation
from actum._core.call.request import running_call
from actum._core.call.task_link import held_places
from actum._functions import is_async
from actum._os.tasks import outlast, post_to

P = ParamSpec("P")
T = TypeVar("T")

THREADED = "__actum_threaded__"

#: None sends one thread away.
_Jobs = SimpleQueue[Callable[[], None] | None]


def _work(jobs: _Jobs) -> None:
    while (job := jobs.get()) is not None:
        job()
        del job  # An idle thread keeps no result.


async def _finish(jobs: _Jobs, context: contextvars.Context, function: Callable[[], T]) -> T:
    """A thread can't be interrupted, so a cancelled wait still lasts until `function` returns."""
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[Any] = loop.create_future()
    # Taken out as it is raised: these frames are in its traceback, and must not go on holding it.
    failures: list[BaseException] = []

    def job() -> None:
        result = None
        try:
            result = context.run(function)
        except BaseException as error:
            failures.append(error)
        post_to(loop, ended.set_result, result)

    jobs.put(job)
    try:
        result: T = await asyncio.shield(ended)
    except asyncio.CancelledError as cancelled:
        with suppress(asyncio.CancelledError):
            await outlast(ended)
        raise cancelled from (failures.pop() if failures else None)
    if failures:
        raise failures.pop()
    return result


class Lane:
    """One thread and one context, lent to one call, so that a connection opened there is used there."""

    def __init__(self, jobs: _Jobs, pool: "Threads") -> None:
        self.loop = pool.loop
        self._jobs: _Jobs | None = jobs
        self._pool = pool
        self._seen = contextvars.copy_context()
        self._context = self._seen.copy()

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        if self._jobs is None:  # It has been given back.
            return await self._pool.run(functools.partial(function, *args))
        seen, self._seen = self._seen, contextvars.copy_context()
        for variable, value in self._seen.items():
            if variable not in seen or seen[variable] is not value:
                self._context.run(variable.set, value)
        return await _finish(self._jobs, self._context, functools.partial(function, *args))

    def vacate(self, is_vacant: bool) -> None:
        self._pool.vacate(is_vacant)


class Threads:
    """A service's pool. A job or a lane takes one of its places, and a place always has a thread."""

    def __init__(self, most: int) -> None:
        self.loop = asyncio.get_running_loop()
        self._free = asyncio.Semaphore(most)
        self._taken = 0
        #: How many places are in use twice, since their holders have come back from waiting.
        self._owed = 0
        self._threads: list[threading.Thread] = []
        self._jobs: _Jobs = SimpleQueue()

    async def run(self, function: Callable[[], T]) -> T:
        await self._take()
        try:
            return await _finish(self._jobs, contextvars.copy_context(), function)
        finally:
            self._give_back()

    @asynccontextmanager
    async def lane(self) -> AsyncIterator[Lane]:
        await self._take()
        own: _Jobs = SimpleQueue()
        self._jobs.put(functools.partial(_work, own))
        lane = Lane(own, self)
        try:
            yield lane
        finally:
            lane._jobs = None
            own.put(None)
            self._give_back()

    def vacate(self, is_vacant: bool) -> None:
        """One of its threads has begun or ceased to wait for a task. Meanwhile another may have its place."""
        if is_vacant:
            self._free_place()
        else:
            self._owed += 1

    def close(self) -> None:
        threads, self._threads = self._threads, []
        for _ in threads:
            self._jobs.put(None)
        if not self._taken:  # A task that a handler left behind may still use one.
            for thread in threads:
                thread.join()

    async def _take(self) -> None:
        await self._free.acquire()
        while self._owed:  # That place is one whose holder has come back.
            self._owed -= 1
            await self._free.acquire()
        self._taken += 1
        if self._taken > len(self._threads):
            # A daemon, since a service that no lifespan closes must not keep its process from ending.
            thread = threading.Thread(target=_work, args=[self._jobs], name="actum", daemon=True)
            try:
                thread.start()
            except RuntimeError:
                self._give_back()
                raise
            self._threads.append(thread)

    def _give_back(self) -> None:
        self._taken -= 1
        self._free_place()

    def _free_place(self) -> None:
        if self._owed:
            self._owed -= 1
        else:
            self._free.release()


def threaded(function: Callable[P, T]) -> Callable[P, "CoroutineType[Any, Any, T]"]:
    """Make a blocking method awaitable. It runs in its service's thread pool, with the call's context.

    ```python
    import time

    @contract("clock")
    class Clock:
        @action
        @threaded
        def nap(self, seconds: float) -> None:
            "Sleep, and hold up no other call."
            time.sleep(seconds)

    async with Service(Clock()) as clock:
        await clock.nap(0.01)
    ```
    """
    if is_async(function):
        raise ContractError(
            f"@threaded was put on {function.__qualname__}, which is async. Remove one of the two."
        )

    @functools.wraps(function)
    async def in_thread(*args: P.args, **kwargs: P.kwargs) -> T:
        work = functools.partial(function, *args, **kwargs)
        call = cast("Invocation | None", running_call.get())
        lent: Threads | Lane | None = None if call is None or call.phase == "ended" else call.threads
        if lent is None or lent.loop is not asyncio.get_running_loop():
            return await asyncio.to_thread(work)
        if held_places.get():
            from actum._core.local.places import holding_place  # Most programs have no tasks.

            with holding_place(lent.vacate):
                return await lent.run(work)
        return await lent.run(work)

    setattr(in_thread, THREADED, True)
    return cast("Callable[P, CoroutineType[Any, Any, T]]", in_thread)
