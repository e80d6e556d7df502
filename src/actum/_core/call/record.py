"""Telling a service's `on_call` of each call."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from actum._core.action.outcome import Failure, Outcome
from actum._core.action.spec import ActionSpec
from actum._core.call.invocation import Invocation
from actum._core.caller.identity import Caller, caller_of
from actum._core.errors import CallError, Forbidden
from actum._functions import is_async
from actum._log import logger


@dataclass(frozen=True, kw_only=True, slots=True)
class CallRecord:
    """One call that a service has answered or refused, as `on_call=` is told of it.

    ```python
    from quickstart import greeter

    records = []
    async with Service(greeter, on_call=records.append).as_(Identity("ada")) as client:
        await client.greet(name="Ann")
    assert (records[0].caller.subject, records[0].code) == ("ada", "OK")
    ```

    Attributes:
        id: Random, and different for each call.
        service: The service's name.
        spec: The action that was called.
        surface: The way that the call came in, such as "http".
        identity: What `auth` returned, or what the host gave as `identity=`.
        outcome: A `Success` or a `Failure`. It holds the result, or the exception behind an error.
        at: When the call arrived, in UTC.
        seconds: How long it took to answer.
    """

    id: str
    service: str
    # A record may be logged as it is, so its repr leaves out what may hold secrets.
    spec: ActionSpec = field(repr=False)
    surface: str
    identity: Any = field(repr=False)
    outcome: Outcome = field(repr=False)
    at: datetime
    seconds: float

    @property
    def action(self) -> str:
        """The action's id, such as "weather.forecast@1"."""
        return self.spec.id

    @property
    def caller(self) -> Caller | None:
        """The identity's `issuer`, `tenant` and `subject`. None if there is no identity, or it has no subject."""
        try:
            return caller_of(self.identity)
        except Forbidden:
            return None

    @property
    def code(self) -> str:
        """The error's code, "ToolError" for a result that another MCP server marked as an error, or "OK"."""
        if isinstance(self.outcome, Failure):
            error = self.outcome.error
            return error.code if isinstance(error, CallError) else type(error).__name__
        return "ToolError" if self.spec.mcp.reports_failure(self.outcome.value) else "OK"


Sink = Callable[[CallRecord], object]


def check_sink(sink: object) -> None:
    if not callable(sink) or is_async(sink):
        raise TypeError(
            f"on_call is {sink!r}. Give a plain function that takes a CallRecord. "
            "For work that must wait, give a queue's put_nowait."
        )


def report_to(sink: Sink, service: str, call: Invocation) -> None:
    """Tell `sink` of the call when it is answered. It is told once, though several services on the way have it."""
    if not _is_told(sink, call):
        call.add_listener(_PendingRecord(sink, service, call))


def _is_told(sink: Sink, call: Invocation) -> bool:
    if any(isinstance(each, _PendingRecord) and each.sink == sink for each in call.listeners):
        return True
    return call.parent is not None and _is_told(sink, call.parent)


class _PendingRecord:
    def __init__(self, sink: Sink, service: str, call: Invocation) -> None:
        self.sink, self._service, self._call = sink, service, call
        self._at, self._began = datetime.now(UTC), time.perf_counter()

    def __call__(self, outcome: Outcome) -> None:
        call = self._call
        record = CallRecord(
            id=call.id,
            service=self._service,
            spec=call.spec,
            surface=call.surface,
            identity=call.identity,
            outcome=outcome,
            at=self._at,
            seconds=time.perf_counter() - self._began,
        )
        try:
            self.sink(record)
        except Exception:
            logger.exception("on_call failed for %s", call.action)
