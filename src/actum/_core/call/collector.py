"""Collecting a stream's items, for a caller that takes one result."""

import time
from collections.abc import Callable

from actum._core.action.spec import ActionSpec
from actum._core.errors import ResultTooLarge

#: Seconds between two reports of the count.
_COUNT_EVERY = 0.1


class Collector:
    """One call's encoded items. `report` is told their count now and then, as the call's progress."""

    def __init__(self, spec: ActionSpec, report: Callable[[int], None] | None) -> None:
        self._spec, self._report = spec, report
        self._items: list[bytes] = []
        self._next_count = 0.0

    def add(self, item: bytes) -> None:
        if len(self._items) >= self._spec.max_items:
            raise ResultTooLarge(
                f"{self._spec.id} has over {self._spec.max_items} items, which is all that one result may hold. "
                "Ask for fewer, or read it as a stream."
            )
        self._items.append(item)
        if self._report is not None and (now := time.monotonic()) > self._next_count:
            self._next_count = now + _COUNT_EVERY
            self._report(len(self._items))

    def result(self) -> bytes:
        return b"[%b]" % b",".join(self._items)
