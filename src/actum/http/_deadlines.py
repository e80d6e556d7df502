"""Time limits for waits that nearly always end at once.

`asyncio.timeout` sets and cancels a timer each time, which is a large part of the cost of a small request.
Here a task only writes its limit into a dict before it waits, and takes it out afterwards. One timer for each
event loop counts those limits down, and cancels the tasks that run out. A limit may be overrun by two ticks.
"""

import asyncio
import math
from contextvars import Context
from typing import Any

TICK = 0.1
#: Stands in for the seconds that a task has left, once it has been cancelled for being late.
EXPIRED = -math.inf

SecondsLeft = dict[asyncio.Task[Any] | None, float | None]
"""By waiting task. One that has None seconds left has no limit."""


class Countdowns(dict[asyncio.AbstractEventLoop, SecondsLeft]):
    """The waiting tasks of each event loop. Looking a loop up starts its timer, which stops when none waits."""

    def __missing__(self, loop: asyncio.AbstractEventLoop) -> SecondsLeft:
        for other in list(self):
            if other.is_closed():  # It was closed before its timer ran.
                self.pop(other, None)
        # An empty context, so that the timer doesn't keep the first request's variables alive.
        loop.call_later(TICK, self._tick, loop, context=Context())
        return self.setdefault(loop, {})

    def _tick(self, loop: asyncio.AbstractEventLoop) -> None:
        waiting = self[loop]
        for task, left in waiting.items():
            if task is None or left is None or left == EXPIRED:
                continue
            if left > 0:
                waiting[task] = left - TICK
            else:
                waiting[task] = EXPIRED
                task.cancel()
        if waiting:
            loop.call_later(TICK, self._tick, loop)
        else:
            del self[loop]
