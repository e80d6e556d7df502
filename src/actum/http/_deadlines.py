"""Time limits for waits that nearly always end at once.

`asyncio.timeout` sets and cancels a timer each time, which is a large part of the cost of a small request.
Here a waiting task is only noted in a dict. One timer for each event loop looks through that dict now and then,
and cancels the tasks that are late. A limit may therefore be overrun by up to `_LOOK_EVERY` seconds.
"""

import asyncio
import math
from contextvars import Context
from time import monotonic
from typing import Any

_LOOK_EVERY = 0.1


class Deadlines:
    """Call `start` before a wait, and `stop` after it, however it ended."""

    def __init__(self) -> None:
        #: For each event loop whose timer is set: when each of its waiting tasks will be late.
        self._loops: dict[asyncio.AbstractEventLoop, dict[asyncio.Task[Any], float]] = {}
        self._expired: set[asyncio.Task[Any]] = set()

    def start(self, seconds: float | None) -> asyncio.Task[Any]:
        """Cancel the current task, which is returned, if it has not stopped within `seconds`."""
        task = asyncio.current_task()
        if task is None:
            raise RuntimeError("A request must be answered in an asyncio task.")
        waiting = self._loops.get(task.get_loop())
        if waiting is None:
            waiting = self._watch(task.get_loop())
        waiting[task] = math.inf if seconds is None else monotonic() + seconds
        return task

    def has_expired(self, task: asyncio.Task[Any]) -> bool:
        """Whether the task was cancelled for being late."""
        return task in self._expired

    def stop(self, task: asyncio.Task[Any]) -> None:
        if task in self._expired:
            self._expired.remove(task)
        elif waiting := self._loops.get(task.get_loop()):
            waiting.pop(task, None)

    def _watch(self, loop: asyncio.AbstractEventLoop) -> dict[asyncio.Task[Any], float]:
        for other in list(self._loops):
            if other.is_closed():  # It was closed before its timer ran.
                self._loops.pop(other, None)
        # An empty context, so that the timer doesn't keep the first request's variables alive.
        loop.call_later(_LOOK_EVERY, self._look, loop, context=Context())
        return self._loops.setdefault(loop, {})

    def _look(self, loop: asyncio.AbstractEventLoop) -> None:
        waiting, now = self._loops[loop], monotonic()
        for task in [task for task, deadline in waiting.items() if deadline <= now]:
            del waiting[task]
            self._expired.add(task)
            task.cancel()
        if waiting:
            loop.call_later(_LOOK_EVERY, self._look, loop)
        else:
            del self._loops[loop]
