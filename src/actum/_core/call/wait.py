"""Waiting for admitted calls: a caller for its answer or its timeout, and a closing service for every cleanup."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from actum._core.call.invocation import Invocation
from actum._core.errors import Timeout
from actum._log import report
from actum._os.tasks import outlast

#: How long a timed-out call's answer waits for its cleanup. Its slots are held to the end all the same.
_TIMEOUT_GRACE = 0.5
#: Watching for a caller's leaving takes a task, which a call that ends sooner than this is spared.
_WATCH_AFTER = 0.02


async def wait_for(call: Invocation, service: str) -> None:
    """Return when the caller is to be answered, and meanwhile watch for its leaving."""
    # A loop that is closing may cancel the task before its first step.
    if call._task is None or call._task.done():
        return
    loop = call._task.get_loop()
    call._waiter = loop.create_future()
    _start_clock(call, service)
    gone = call.peer.gone
    delay = loop.call_later(_WATCH_AFTER, _watch, call, gone) if gone else None
    try:
        await call._waiter
    finally:
        if delay is not None:
            delay.cancel()
        if call._watcher is not None:
            call._watcher.cancel()


async def abandon(call: Invocation, service: str) -> None:
    """The caller's own task was cancelled. The call may go on, so it still needs its timeout."""
    call.leave()
    _start_clock(call, service)
    if call._task is not None:
        await outlast(call._task)


def _start_clock(call: Invocation, service: str) -> None:
    if call.spec.timeout is not None and call._clock is None and call._task is not None:
        call._clock = call._task.get_loop().call_later(call.spec.timeout, _expire, call, service)


def _expire(call: Invocation, service: str) -> None:
    if call.cause is None:
        call._interrupt(Timeout(report(f"timed out after {call.spec.timeout} s", service, call.action)))
        call._clock = asyncio.get_running_loop().call_later(_TIMEOUT_GRACE, call._stop_waiting)


def _watch(call: Invocation, gone: Callable[[], Coroutine[Any, Any, object]]) -> None:
    def watched(watcher: asyncio.Task[object]) -> None:
        call._watcher = None
        if not watcher.cancelled() and watcher.exception() is None:
            call.leave()

    call._watcher = asyncio.create_task(gone())
    call._watcher.add_done_callback(watched)


async def drain(calls: set[Invocation]) -> None:
    """Wait until a set of admitted calls is empty: every one has finished its cleanup."""
    while waiting := list(calls):
        if running := [call._task for call in waiting if call._task is not None and not call._task.done()]:
            await asyncio.wait(running)
        calls.difference_update(waiting)
