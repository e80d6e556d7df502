"""Waiting for admitted calls to finish their cleanup."""

import asyncio

from actum._core.call.invocation import Invocation


async def drain(calls: set[Invocation]) -> None:
    """Wait until a set of admitted calls is empty: every one has finished its cleanup."""
    while waiting := list(calls):
        if running := [call.task for call in waiting if call.task is not None and not call.task.done()]:
            await asyncio.wait(running)
        calls.difference_update(waiting)
