"""One call, from its arrival to its outcome. Nothing outside this file changes a call's phase.

A call is *received* while the call path checks it. If it passes it is *admitted*: it takes its slots, and
gets a task of its own. In that task it is *running*, and a cancellation interrupts it. While it commits or
rolls back it is *protected*, and a cancellation has to wait. Once it has *ended*, its slots are free.
"""

import asyncio
import math
import sys
import time
from asyncio import get_running_loop
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple
from types import MappingProxyType
from typing import Any, Literal, Protocol

from pydantic_core import from_json, to_json

from actum._core.action.outcome import Failure, Outcome
from actum._core.action.spec import ActionSpec, conform
from actum._core.call.collector import Collector
from actum._core.call.request import Peer, Surface
from actum._core.caller.identity import caller_of
from actum._core.codec.payload import as_one_line
from actum._core.declare.abilities import key_of
from actum._core.errors import (
    CallError,
    Cancelled,
    Declined,
    Forbidden,
    InputRequired,
    InvalidAnswer,
)
from actum._core.idempotency.digest import digest_of
from actum._core.questions.state import Answers, Dialogue
from actum._core.questions.used_answers import IN_THIS_PROCESS, UsedAnswers

Phase = Literal["received", "admitted", "running", "protected", "ended"]

#: Each phase, and the phases that may follow it.
_NEXT: dict[Phase, tuple[Phase, ...]] = {
    "received": ("admitted", "ended"),
    "admitted": ("running", "ended"),
    "running": ("protected", "ended"),
    "protected": ("running", "ended"),
    "ended": (),
}

#: A stream that never waits gives other tasks a turn this often.
_TURN = 0.002
_NONE: Mapping[str, Any] = MappingProxyType({})


class Front(Protocol):
    """What a call's questions need of the service that has checked it."""

    name: str
    used_answers: UsedAnswers

    def defaults_digest(self, spec: ActionSpec) -> str: ...


class Invocation:
    """A `Call`, as surfaces and backends see it. A surface makes one for each request, for `Service.call`.

    Args:
        spec: The action, from the service's `actions`.
        payload: The input, as JSON.
        via: The surface that it came in on.
        identity: Who calls.
        meta: What came beside the input, such as HTTP's headers. Trace context is read from it.
        peer: The way back to the caller.
        tool_name: The name that a model called, where one did.
        answers: What the caller sent in answer to an earlier round's questions.
        idempotency_key: The key that the caller sent. The call is refused if its action can't honour that.
    """

    # What few calls use has its default here, which keeps a call cheap to make.
    #: The call that this one passes on, to a service that declares the action anew.
    parent: "Invocation | None" = None
    idempotency_key: str | None = None
    #: False where the key is the business of a service in front of this one, in this process or another.
    claims_key = True
    #: Whether its outcome is that of an earlier call with its key.
    replayed = False
    _is_key_sent = False
    #: Whether the handler has started; None where nobody can tell.
    _ran: bool | None = None
    #: How many items of a stream have been emitted.
    emitted = 0
    _collected: Collector | None = None
    _next_turn = 0.0
    _watcher: "asyncio.Task[object] | None" = None
    #: The input as it came, once a confirmation has written defaults into `payload`.
    _unconfirmed: bytes | None = None
    #: Set once its input is decoded.
    _front: Front

    def __init__(
        self,
        spec: ActionSpec,
        payload: bytes,
        via: Surface,
        identity: Any = None,
        meta: Mapping[Any, Any] | None = None,
        peer: Peer | None = None,
        tool_name: str | None = None,
        answers: Answers | None = None,
        idempotency_key: Any = None,
    ) -> None:
        self.spec = spec
        self.payload = payload
        self.via = via
        self.identity = identity
        self.meta = meta
        self.peer = peer or Peer()
        self.tool_name = tool_name
        self.answers = answers
        if idempotency_key is not None:
            self.idempotency_key = idempotency_key
        self.phase: Phase = "received"
        self.arguments: Mapping[str, Any] = _NONE
        #: Why the call was ended from outside. The first cause wins.
        self.cause: CallError | None = None
        self._slots: tuple[set[Invocation], ...] = ()
        #: Set once the call has answers or questions, which most never do.
        self._dialogue: Dialogue | None = None
        self._claim: Any = None
        #: Where its blocking code runs.
        self._threads: Any = None
        self._outcome: Outcome | None = None
        self._task: asyncio.Task[None] | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._clock: asyncio.TimerHandle | None = None

    def __repr__(self) -> str:
        return f"<Call {self.action} on {self.surface}>"

    @property
    def action(self) -> str:
        """The action's id, such as "weather.forecast@1"."""
        return self.spec.id

    @property
    def surface(self) -> str:
        """The name of the surface that it came in on."""
        return self.via.name

    @property
    def cancelled(self) -> bool:
        """Whether the call has been cancelled or has timed out."""
        return self.cause is not None

    @property
    def is_claimed(self) -> bool:
        """Whether a service on its way has taken charge of its key, so that no later one should."""
        return self._claim is not None or not self.claims_key

    async def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Tell the caller how far the work is, as `Call.progress` describes."""
        self.report(done, total, message)
        # Lets the report out, and a cancellation in, in a loop that awaits nothing else.
        await asyncio.sleep(0)

    def progress_from_thread(
        self, done: float, total: float | None = None, message: str | None = None
    ) -> None:
        """`progress`, for a threaded handler."""
        if self.peer.progress is not None and (task := self._task) is not None:
            task.get_loop().call_soon_threadsafe(self.report, done, total, message)

    def report(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """`progress`, for code on the event loop that can't wait."""
        sink = self.peer.progress
        if sink and self.phase != "ended" and self.cause is None and math.isfinite(done):
            known = total is not None and math.isfinite(total)
            sink(done, total if known else None, None if message is None else str(message))

    def ask(self, key: str, message: str, model: type | None = None) -> Coroutine[Any, Any, Any]:
        """Ask a person, as `Call.ask` describes."""
        if asyncio._get_running_loop() is None:  # Nothing could await it, so the handler would go on unasked.
            raise RuntimeError(f"{self.action} used ask() in a thread. Use ask_from_thread().")
        return self._may_ask().ask_when_awaited(
            key, lambda: self.ask_from_thread(key, message, model), sys._getframe(1)
        )

    def ask_from_thread(self, key: str, message: str, model: type | None = None) -> Any:
        """`ask`, for a plain `def` or a threaded handler."""
        return self._may_ask().ask(key, message, model)

    def _may_ask(self) -> Dialogue:
        if not self.spec.asks:
            raise RuntimeError(f"{self.action} used ask(). Declare it with asks=True.")
        if self.emitted:
            raise RuntimeError(f"{self.action} used ask() after its first item. Ask before the first yield.")
        return self._talk()

    async def emit(self, item: bytes) -> None:
        """For a backend: pass on a stream's next item, checked and encoded. It waits for a slow reader."""
        if self.cause is not None or self.phase == "ended":
            raise asyncio.CancelledError
        if self._dialogue is not None:
            self._dialogue.check_before_result()
        if not item.isascii() or b"\n" in item or b"\r" in item:
            item = as_one_line(item)
        self.emitted += 1
        if self.peer.item is not None:
            await self.peer.item(item)
        else:
            if self._collected is None:
                self._collected = Collector(self.spec, self.peer.progress and self.report)
            self._collected.add(item)
        if (now := time.monotonic()) > self._next_turn:
            self._next_turn = now + _TURN
            await asyncio.sleep(0)

    async def _end_stream(self, rest: bytes) -> bytes:
        """The result of a stream. What a backend or an interceptor gave as a list are its last items."""
        for each in from_json(rest):
            await self.emit(to_json(each))
        return b"[]" if self._collected is None else self._collected.result()

    async def _emit_redeclared(self, item: bytes) -> None:
        assert self.spec.item is not None
        await self.emit(conform(self.spec.item, item))

    def again(self, answers: Answers) -> "Invocation":
        """The next round of a call that ended with questions."""
        payload = self._unconfirmed or self.payload
        call = Invocation(
            self.spec, payload, self.via, self.identity, self.meta, self.peer, self.tool_name, answers
        )
        call._slots, call.idempotency_key = self._slots, self.idempotency_key
        return call

    def passed_on(self, key: str | None) -> None:
        """For a surface whose caller is another service's backend. That service has dealt with the key."""
        self.idempotency_key, self.claims_key = key, False

    def note_key_sent(self) -> None:
        """For a backend whose own server keeps the key. That finishes the call, so its caller may leave here."""
        self._is_key_sent = True

    def note_replayed(self) -> None:
        """For a backend whose own server has replayed the outcome."""
        self.replayed = True

    def note_run(self, has_run: bool | None) -> None:
        """For a backend that knows whether the handler has started. A key is freed if it has not."""
        if not self._ran:
            self._ran = has_run

    def may_have_run(self, error: BaseException) -> bool:
        """Whether a call that ended with `error` may have changed something."""
        if isinstance(error, InputRequired | Declined | InvalidAnswer):
            return False
        if self._ran is not None:
            return self._ran
        is_refusal = isinstance(error, CallError) and error.kind in ("refused", "invalid_input")
        return not is_refusal or isinstance(error, Forbidden)  # The one refusal that a handler may raise.

    def cancel(self, reason: str, *, answer_within: float | None = None) -> None:
        """The server ends the call, whether or not the action is cancellable.

        Its caller is answered once the cleanup has ended, or else after `answer_within` seconds.
        """
        self._interrupt(Cancelled(reason))
        if answer_within is not None:
            get_running_loop().call_later(answer_within, self._stop_waiting)

    def leave(self) -> None:
        """For a surface whose caller has gone away. This cancels the call, unless it has to run to its end."""
        # A caller with a key comes back for the outcome.
        must_finish = self.idempotency_key is not None and not self._is_key_sent
        if (self.spec.cancellable and not must_finish) or self.parent is not None:
            self.cancel("The caller went away.")

    def occupy(self, slot: "set[Invocation]") -> None:
        """Keep the call in the set `slot` from admission until its cleanup has ended. `drain` waits for such a set."""
        self._slots += (slot,)
        if self._task is not None:
            slot.add(self)

    def _enter(self, phase: Phase) -> None:
        if phase not in _NEXT[self.phase]:
            raise RuntimeError(f"A call that is {self.phase} can't be {phase}. Make one for each request.")
        self.phase = phase

    def _talk(self) -> Dialogue:
        """Raises `InvalidAnswer`, or `Forbidden` for an identity with no subject."""
        if self._dialogue is None:
            front, caller = self._front, caller_of(self.identity)
            bound = (front.name, self.action, caller and astuple(caller), digest_of(self.payload))
            # Only another program takes a state away. A service in front of this one answers at once.
            may_leave = self.via.protocol is not None and self.parent is None and self.claims_key
            used = front.used_answers if may_leave else IN_THIS_PROCESS
            self._dialogue = Dialogue(bound, self.spec, self.answers, used, front.defaults_digest(self.spec))
        return self._dialogue

    async def _confirm(self, dialogue: Dialogue) -> None:
        """Return only if the call may go on, with the input that the person saw."""
        await dialogue.begin()
        self._unconfirmed = self._unconfirmed or self.payload
        self.payload, self.arguments = dialogue.confirm(self.payload, self.arguments)
        dialogue.check()

    def _check_answered(self) -> None:
        if self._dialogue is not None:
            self._dialogue.check()

    def _child(self, spec: ActionSpec, answers: Answers | None) -> "Invocation":
        child = Invocation(
            spec, self.payload, self.via, self.identity, self.meta, None, self.tool_name, answers
        )
        child.parent, child.peer = self, Peer(self.peer.progress and self.report)
        if self.is_claimed:
            child.passed_on(self.idempotency_key)
        elif spec.idempotency_key is True:
            child.idempotency_key = self.idempotency_key
        if self.spec.item is not None:
            child.peer.item = self._emit_redeclared
        return child

    def _decoded(self, front: Front, spec: ActionSpec, payload: bytes, arguments: Mapping[str, Any]) -> None:
        self._front, self.spec = front, spec
        self.payload, self.arguments = payload, arguments
        if spec.is_plain and self.answers is None and self.idempotency_key is None:
            return
        self._dialogue = None
        if self.answers is not None or spec.confirm or spec.asks:
            self._talk()
        if self.claims_key:
            self.idempotency_key = key_of(spec, self.idempotency_key, arguments, self.identity)

    def _lend(self, threads: object) -> None:
        self._threads = threads

    def _hold(self, claim: object) -> None:
        self._claim = claim

    def _admit(
        self, slot: "set[Invocation]", work: "Callable[[Invocation], Coroutine[Any, Any, None]]"
    ) -> None:
        self._enter("admitted")
        self._slots += (slot,)
        for each in self._slots:
            each.add(self)
        # The task keeps the caller's cancellation, which anyio repeats, away from the handler's cleanup.
        self._task = asyncio.Task(work(self), loop=get_running_loop(), name="actum call")

    def _checkpoint(self) -> None:
        if self.cause is not None:
            raise asyncio.CancelledError

    @contextmanager
    def _protected(self) -> Iterator[None]:
        # An interceptor may run the backend twice at once, or leave it running.
        if protects := self.phase == "running":
            self._enter("protected")
        try:
            yield
        finally:
            if protects and self.phase != "ended":
                self._enter("running")

    def _interrupt(self, cause: CallError) -> None:
        if self.cause is None and self.phase != "ended":
            self.cause = cause
            if self.phase == "running" and self._task is not None:
                self._task.cancel()

    def _end(self, outcome: Outcome | None) -> None:
        self._enter("ended")
        # The task's context holds the call. Kept here, the task would close a cycle that only a collection frees.
        self._outcome, self._task = outcome if self.cause is None else None, None
        if not self.spec.is_plain:
            self._collected = None
        for slot in self._slots:
            slot.discard(self)
        if self._clock is not None:
            self._clock.cancel()
        if self._waiter is not None:
            self._stop_waiting()

    def _answer(self) -> Outcome:
        """Given once: an error's traceback holds the call, so the call must not go on holding the error."""
        outcome, self._outcome = self._outcome, None
        return outcome or Failure(self.cause or Cancelled("The server is shutting down."))

    def _stop_waiting(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)
