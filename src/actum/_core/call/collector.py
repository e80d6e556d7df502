"""The steps of a stream. Its items go to a caller who reads them, or are collected into one result."""

import time
from collections.abc import Callable

from pydantic_core import from_json, to_json

from actum._core.action.outcome import Outcome, Success
from actum._core.action.spec import ActionSpec
from actum._core.call.interceptors import BackendError
from actum._core.call.invocation import Invocation, Run
from actum._core.errors import ResultTooLarge

#: Seconds between two reports of the count.
_COUNT_EVERY = 0.1


def collecting(run: Run) -> Run:
    """The outermost step of a stream."""

    async def collect(call: Invocation) -> Outcome:
        collector = _Collector(call.spec, call.peer.progress and call.report)
        call.send_items_to(call.peer.item or collector.add)
        try:
            outcome = await run(call)
            if not isinstance(outcome, Success):
                return outcome
            call.check_answered()
            # What a backend or an interceptor gave as a list are the stream's last items.
            for each in from_json(outcome.data):
                await call.emit(to_json(each))
            return Success(collector.result())
        finally:
            call.send_items_to(None)

    return collect


def never_restarted(run: Run) -> Run:
    """The innermost step of a stream. An interceptor may proceed again, but not once items have gone out."""

    async def start(call: Invocation) -> Outcome:
        if call.emitted:
            raise BackendError(
                "An interceptor ran a stream again after its first item, which would repeat items."
            )
        return await run(call)

    return start


class _Collector:
    """One call's encoded items. `report` is told their count now and then, as the call's progress."""

    def __init__(self, spec: ActionSpec, report: Callable[[int], None] | None) -> None:
        self._spec, self._report = spec, report
        self._items: list[bytes] = []
        self._next_count = 0.0

    async def add(self, item: bytes) -> None:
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
