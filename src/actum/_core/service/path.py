"""The one call path, which every surface and every kind of service shares, and nothing overrides.

scopes -> approval -> decode -> admit -> (in a task of its own) interceptors -> key -> confirm -> backend
"""

import asyncio
import hashlib
import types
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Protocol, final

from actum._core.action.declared_errors import ActionError, as_declared
from actum._core.action.outcome import Failure, Outcome, Success, escaped
from actum._core.action.spec import ActionSpec
from actum._core.call.exception_groups import ungrouped
from actum._core.call.gate import Gate
from actum._core.call.interceptors import BackendError, Chain, Crashed, Interceptor
from actum._core.call.invocation import Invocation
from actum._core.call.request import running_call
from actum._core.call.telemetry import Observation, Timed, observe
from actum._core.call.uri_check import check_resource
from actum._core.call.wait import abandon, drain, wait_for
from actum._core.caller.identity import check_scopes
from actum._core.codec.mend import mended, remade
from actum._core.codec.output.codec import BadResult
from actum._core.declare.contract import Contract
from actum._core.errors import (
    CallError,
    Internal,
    InvalidInput,
    NotFound,
    Overloaded,
    TransportError,
    Unapproved,
    Unavailable,
)
from actum._core.idempotency.claim import run_once, settle
from actum._core.idempotency.location import DefaultKeys, located
from actum._core.idempotency.store import KeyStore
from actum._core.questions.rounds import relay
from actum._core.questions.state import Answers, schema_digest_of
from actum._core.questions.used_answers import UsedAnswers
from actum._core.service.lifetime import Lifetime
from actum._functions import may_be_async
from actum._log import logger, report
from actum._os.tasks import outlast
from actum._settings import check_counts, listed

_OUTCOMES = (Success, Failure)


class Backend(Protocol):
    """What runs a service's calls. `Service.of(backend, ...)` puts the call path in front of it.

    ```python
    from contextlib import asynccontextmanager

    class Mirror:
        @asynccontextmanager
        async def open(self):
            echo = schema_action("mirror", "echo", "Give the input back.", {"type": "object"})
            yield {echo.id: echo}

        async def run(self, call):
            return Success(call.payload)

    async with Service.of(Mirror(), "mirror") as mirror:
        assert await mirror.echo(text="hi") == {"text": "hi"}
    ```
    """

    def open(self) -> AbstractAsyncContextManager[Mapping[str, ActionSpec]]:
        """Start, and give the actions on offer, by id.

        It is entered and left in one task. A backend that dies cancels that task, as a task group does.
        """

    async def run(self, call: Invocation) -> Outcome:
        """Run an admitted call. A cancelled one sees one `CancelledError` here.

        It may also raise a declared error or a refusal. Any other exception is `Internal`.
        For a stream it awaits `call.emit` with each item, and then gives `Success(b"[]")`.
        """


@types.coroutine
def _one_turn() -> Generator[None, None, None]:
    """What `asyncio.sleep(0)` does, without its two frames."""
    yield


class CallPath:
    """The side of a `Service` that surfaces use. `Service.of` describes the arguments."""

    #: Set by a governed service.
    gate: Gate | None = None
    #: Labels the code, for approvals.
    artifact: str | None = None
    #: Put before the names of its tools and prompts.
    prefix = ""
    #: Whether it only forwards to a service that guards the call, inside that service's own interceptors.
    _only_forwards = False
    #: The store of its idempotency keys. None if it leaves them to a server.
    keys: str | DefaultKeys | None = None
    #: The record of the answers that callers have used, in the key store.
    used_answers: UsedAnswers
    #: Guidance for a model, which MCP gives to the callers that are shown any of the service's actions.
    instructions: str | None = None
    #: Told of each call, refused ones too: the call, its outcome or None if its caller left, and the seconds.
    on_outcome: Callable[[Invocation, Outcome | None, float], object] | None = None

    def __init__(
        self,
        backend: Backend,
        contract: Contract,
        *,
        interceptors: Iterable[Interceptor] = (),
        max_in_flight: int = 1024,
        grace: float | None = None,
        delegates: bool = False,
        keys: str | DefaultKeys | None = None,
    ) -> None:
        check_counts(max_in_flight=max_in_flight)
        self.interceptors = tuple(listed("interceptors", interceptors))
        for interceptor in self.interceptors:
            if not may_be_async(interceptor):
                raise TypeError(f"interceptors has {interceptor!r}. Give `async def (call, proceed)`.")
        self.backend, self.contract, self.max_in_flight = backend, contract, max_in_flight
        #: What logs and approvals call the service.
        self.name = contract.name
        #: The actions that it can run, by id: the contract's, until the backend has said what it offers.
        self.actions: Mapping[str, ActionSpec] = contract.actions
        #: The admitted calls, each until its cleanup has ended.
        self.calls: set[Invocation] = set()
        self.lifetime = Lifetime(self.name, self._running, self._drain)
        self._grace, self._delegates = grace, delegates
        self._store: KeyStore | None = None
        if not self._only_forwards:
            url = located(keys, contract)
            self._store = KeyStore(url)
            self.keys, self.used_answers = None if delegates else url, UsedAnswers(self._store)
        self._run = self._intercepted if self.interceptors else self._inner
        self._watchers: dict[object, Callable[[], None]] = {}

    @property
    def limited_by(self) -> "CallPath":
        """The service whose `max_in_flight` decides whether a call to this one is admitted."""
        return self

    @final
    async def call(self, call: Invocation) -> Outcome:
        """Take a call through the guards to the backend. Only the caller's own cancellation raises."""
        observation: Observation | Timed | None = observe(call, self.name)
        if self.on_outcome is not None:
            observation = Timed(call, self.on_outcome, observation)
        try:
            try:
                # Otherwise it opens last, so that a call which is refused opens nothing.
                if not self.lifetime.is_open and (self.gate or call.action not in self.actions):
                    await self._open(call)
                self._check(call)
                if not self.lifetime.is_open:
                    await self._open(call)
                    if self.actions.get(call.action) is not call.spec:  # It offers something else now.
                        self._check(call)
                if len(self.calls) >= self.max_in_flight:
                    raise self._overloaded()
            except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
                raise
            except BaseException as error:
                call._end(self._judge(call, error))
            else:
                call._admit(self.calls, self._execute)
            try:
                # Many calls end in their first step. Answered at once, a loop of them would starve other tasks.
                await _one_turn()
                if call.phase != "ended":
                    await wait_for(call, self.name)
            except asyncio.CancelledError:
                await abandon(call, self.name)
                raise
        except BaseException:
            call._answer()
            raise
        else:
            return call._answer() if observation is None else observation.note(call._answer())
        finally:
            if observation is not None:
                observation.end()

    @final
    async def forward(self, call: Invocation) -> Outcome:
        """Run a call that another service has admitted. That service's backend holds this one open."""
        spec = self.actions.get(call.action)
        if spec is None or not self.lifetime.is_open:
            raise Unavailable(f"{self.name} has no running code to take the call.")
        call.note_run(False)
        if spec is call.spec:  # Its scopes and its input have been checked already.
            if self.gate is not None:
                self._check_approval(self.gate, call)
            if len(self.calls) >= self.max_in_flight:
                raise self._overloaded()
            call.occupy(self.calls)
            return await self._run(call)
        outcome = await relay(call, lambda answers: self._call_child(call, spec, answers))
        if isinstance(outcome, Success):
            return Success(call.spec.conform(outcome.data))
        if isinstance(outcome.error, CallError):
            return outcome
        if (failure := Failure.from_json(call.spec, outcome.to_json())) is None:
            raise BackendError(
                f"The new code answered {type(outcome.error).__name__}, which {call.action} doesn't declare so."
            )
        return failure

    async def _call_child(self, call: Invocation, spec: ActionSpec, answers: Answers | None) -> Outcome:
        child = call._child(spec, answers)
        try:
            outcome = await self.call(child)
        except asyncio.CancelledError as error:
            call.note_run(child.may_have_run(error))
            raise
        call.note_run(isinstance(outcome, Success) or child.may_have_run(outcome.error))
        return outcome

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Keep the service open, as a surface does while it serves."""
        await self.lifetime.acquire()
        try:
            yield
        finally:
            await self.lifetime.release()

    def offer(self, actions: Mapping[str, ActionSpec], instructions: str | None = None) -> None:
        """For a backend that finds its actions: these are on offer from now on. Admitted calls go on."""
        self.actions, self.instructions = actions, instructions
        for changed in list(self._watchers.values()):
            changed()

    def watch(self, changed: Callable[[], None]) -> Callable[[], object]:
        """Call `changed` after each `offer`. Returns what ends that."""
        self._watchers[key := object()] = changed
        return lambda: self._watchers.pop(key, None)

    def all_actions(self) -> Iterable[ActionSpec]:
        """Its actions, with those that a selection leaves out. Their scopes still protect their resources."""
        return self.actions.values()

    def keys_for_front(self) -> str | DefaultKeys:
        """Where a service that stands in front of this one keeps its keys, unless it is told where."""
        return self.keys or located(None, self.contract).in_front()

    def defaults_digest(self, spec: ActionSpec) -> str:
        """Changes when an action's fixed defaults may have, here or in the code that its calls are passed to."""
        behind = self.limited_by
        own = behind.actions.get(spec.id, spec)
        # A worker's own defaults can't be seen from here, but its artifact changes with them.
        described = f"{schema_digest_of(spec)} {schema_digest_of(own)} {behind.artifact!r}"
        return hashlib.sha256(described.encode()).hexdigest()[:32]

    def cancel_calls(self, reason: str) -> None:
        """End every admitted call with `Cancelled`."""
        for call in list(self.calls):
            call.cancel(reason)

    def _check(self, call: Invocation) -> None:
        """Scopes, approval and decoding. An issue quotes the action's own text, so approval comes before it."""
        spec, payload = self.actions.get(call.spec.id), call.payload
        if spec is None:
            if self._only_forwards:
                raise NotFound(f"This selection leaves out {call.action}. Call it on the whole service.")
            raise NotFound(f"This service can't reach {call.action}. Call it on a local service.")
        delegates = self._delegates and call.via.is_direct
        if spec.scopes and not (delegates and call.identity is None):
            check_scopes(spec, call.identity)
        if self.gate is not None:
            self._check_approval(self.gate, call)
        if spec.withheld is not None:
            raise Unapproved(spec.withheld)
        if delegates and not self.interceptors and spec.is_plain:
            return call._decoded(self, spec, payload, {})
        if call.via.from_model and getattr(spec.input, "mend_first", False):
            payload = mended(payload, spec.input.schema, from_model=True) or payload
        try:
            arguments = spec.input.decode(payload)
        except (asyncio.CancelledError, GeneratorExit) as error:  # Nothing waited, so a validator raised it.
            raise Crashed("The input could not be decoded.") from error
        except InvalidInput:
            if (meant := remade(payload, spec.input.schema, from_model=call.via.from_model)) is None:
                raise
            payload, arguments = meant, spec.input.decode(meant)
        if spec.uri is not None and not (delegates and call.identity is None):
            check_resource(spec, payload, self.all_actions(), call.identity)
        call._decoded(self, spec, payload, arguments)

    def _check_approval(self, gate: Gate, call: Invocation) -> None:
        if (refusal := gate.refusal(call.via)) is not None:
            raise Unapproved(refusal)

    def _overloaded(self) -> Overloaded:
        return Overloaded(f"{self.name} already has {self.max_in_flight} calls in flight.", retry_after=1)

    def _intercepted(self, call: Invocation) -> Awaitable[Outcome]:
        return Chain(self.interceptors, self._inner, call).run()

    def _inner(self, call: Invocation) -> Awaitable[Outcome]:
        if call.spec.is_plain or self._only_forwards:
            return self.backend.run(call)
        if call.idempotency_key is not None and call.claims_key and self.keys and self._store:
            return run_once(self._store, self.name, call, self._committed)
        return self._guarded(call)

    async def _committed(self, call: Invocation) -> Outcome:
        """A key must not store a success whose commit then fails."""
        outcome = await self._guarded(call)
        if call.peer.commit is not None and isinstance(outcome, Success):
            call._checkpoint()
            with call._protected():
                await call.peer.commit()
        return outcome

    async def _guarded(self, call: Invocation) -> Outcome:
        if call._dialogue is not None:
            await call._confirm(call._dialogue)
        if call.emitted:
            raise BackendError(
                "An interceptor ran a stream again after its first item, which would repeat items."
            )
        call.note_run(None)
        outcome = await self.backend.run(call)
        call._check_answered()
        return outcome

    async def _execute(self, call: Invocation) -> None:
        running_call.set(call)
        call._enter("running")
        outcome: Outcome | None
        try:
            if call.cause is not None:
                raise asyncio.CancelledError
            is_bare = call.spec.is_plain and not self.interceptors  # Two calls fewer, for most.
            outcome = await (self.backend.run(call) if is_bare else self._run(call))
            if not isinstance(outcome, _OUTCOMES):
                raise TypeError(f"The backend gave a {type(outcome).__name__}. Give a Success or a Failure.")
            if call._dialogue is not None:
                call._dialogue.check()
            if call.spec.item is not None and isinstance(outcome, Success):
                outcome = Success(await call._end_stream(outcome.data))
        except BaseException as error:
            if call._task is None or call._task.get_loop().is_closed():  # The task is being collected.
                raise
            is_cancelled = isinstance(error, asyncio.CancelledError) and call._task.cancelling() > 0
            outcome = None if call.cause or is_cancelled else self._judge(call, error)
            if call.cause is not None:
                self._log_late(call, error.__cause__ if isinstance(error, asyncio.CancelledError) else error)
            if isinstance(error, KeyboardInterrupt):
                call._end(outcome)
                raise
        try:
            if call._claim is not None:
                await settle(call, outcome)
        finally:
            call._end(outcome)
            del outcome  # This frame is in its traceback.

    def _log_late(self, call: Invocation, error: BaseException | None) -> None:
        if error is not None:
            message = "%s failed after it was ended (service %s): %s"
            logger.error(message, call.action, self.name, call.cause, exc_info=error)

    def _judge(self, call: Invocation, error: BaseException) -> Failure:
        """What the caller is told of an exception."""
        error = ungrouped(error)
        if isinstance(error, CallError) and not escaped(error):
            if isinstance(error, InvalidInput) and isinstance(error.__cause__, ValueError):
                return Failure(InvalidInput(error.issues), error.__cause__, "input")
            if not isinstance(error, TransportError) or call.via.protocol is None:
                return Failure(error)
        elif isinstance(error, ActionError) and not escaped(error):
            try:
                if (declared := as_declared(error, call.spec.errors)) is not None:
                    return Failure(declared)
            except Exception as broken:
                return self._judge(call, broken)
        internal = Internal(report("failed", self.name, call.action, error))
        if isinstance(error, BadResult):
            return Failure(internal, error.cause, "output")
        return Failure(internal, error if isinstance(error, Exception) else None)

    async def _open(self, call: Invocation) -> None:
        if self.lifetime.is_closing:
            raise Unavailable(f"{self.name} is closing.")
        try:
            await self.lifetime.open_for_call()
        except Exception as error:
            ref = report("could not open its service", self.name, call.action, error)
            raise Unavailable(f"{self.name} could not be opened (ref {ref}).") from error

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        try:
            async with self.backend.open() as self.actions:
                yield
        finally:
            if self.calls:
                await outlast(asyncio.ensure_future(drain(self.calls)))
            if self._store is not None and (closed := self._store.close()) is not None:
                await outlast(asyncio.wrap_future(closed))

    async def _drain(self, lost: bool) -> None:
        """Calls that are wanted get all the time they need. Once only cancelled ones are left, they get `grace`."""
        if lost:
            self.cancel_calls("The service is shutting down.")
        unwanted = False
        while self.calls and not unwanted:
            unwanted = all(call.cancelled for call in self.calls)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._grace):
                    await drain(self.calls)


@asynccontextmanager
async def holding(services: Iterable[CallPath]) -> AsyncIterator[None]:
    """Keep several services open. They close in the reverse order."""
    async with AsyncExitStack() as stack:
        for service in services:
            await stack.enter_async_context(service.held())
        yield
