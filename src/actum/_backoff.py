"""Pauses between tries that double each time, up to a limit."""

import math
import time


class Backoff:
    """Gives pauses of `first` seconds, then twice that, and so on up to `longest`.

    It starts again from `first` after `reset()`, or once `calm_after` seconds have passed since the last pause ended.
    """

    def __init__(self, first: float, longest: float, calm_after: float = math.inf) -> None:
        self._first, self._longest, self._calm_after = first, longest, calm_after
        self._next = first
        self._paused_until = time.monotonic()

    def pause(self) -> float:
        """How many seconds to wait now."""
        now = time.monotonic()
        pause = self._first if now - self._paused_until > self._calm_after else self._next
        self._next, self._paused_until = min(pause * 2, self._longest), now + pause
        return pause

    def reset(self) -> None:
        self._next = self._first
