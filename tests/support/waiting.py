"""Waiting for a state that no event announces, such as one that another process brings about."""

import asyncio
import inspect


async def until(check, seconds=60):
    """Call `check`, which may be async, until it gives a true value, and return that."""
    async with asyncio.timeout(seconds):
        while True:
            found = check()
            if inspect.iscoroutine(found):
                found = await found
            if found:
                return found
            await asyncio.sleep(0.01)
