"""Tasks that outlive their makers, and waiting that cancellation can't cut short."""

import asyncio
import contextvars
import sys
from collections.abc import Callable, Collection, Coroutine
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, TypeVar

T = TypeVar("T")

# The loop holds tasks weakly.
_detached: set[asyncio.Future[Any]] = set()


def keep(future: asyncio.Future[T], among: set[asyncio.Future[Any]]) -> asyncio.Future[T]:
    """Have `future` in the set until it is done."""
    among.add(future)
    future.add_done_callback(among.discard)
    return future


def detached(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task that outlives whoever asked for it, and has nothing of their call, trace or update."""
    task = asyncio.get_running_loop().create_task(work, context=contextvars.Context())
    keep(task, _detached)
    return task


async def cancel_all(tasks: Collection[asyncio.Future[Any]]) -> None:
    """Cancel them, and wait until they have ended. Their errors are dropped."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def post_to(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: object) -> None:
    """From any thread, have the loop call `callback`, unless the loop has closed."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *args)


async def wait_at_most(event: asyncio.Event, seconds: float | None) -> None:
    """Wait until the event is set, or the time is up. None is no limit."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def outlast(future: asyncio.Future[T]) -> T:
    """Wait until `future` is done, however often this task is cancelled, and only then be cancelled."""
    cancelled: asyncio.CancelledError | None = None
    with _shield():
        while not future.done():
            try:
                await asyncio.wait([future])
            except asyncio.CancelledError as error:
                cancelled = error
    if cancelled is not None:
        raise cancelled from None if future.cancelled() else future.exception()
    return future.result()


def _shield() -> AbstractContextManager[Any]:
    """anyio cancels a task again on every turn of the loop, which would spin the wait above."""
    anyio = sys.modules.get("anyio")
    return nullcontext() if anyio is None else anyio.CancelScope(shield=True)
