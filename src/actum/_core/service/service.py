"""`Service`: a backend, with the call path in front of it. Every kind of service is made by its constructor."""

import asyncio
import hashlib
import os
import types
from collections.abc import AsyncIterator, Callable, Collection, Generator, Iterable, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    suppress,
)
from typing import TYPE_CHECKING, Any, NoReturn, Unpack, final, overload

from typing_extensions import TypeVar

from actum._core.action.declared_errors import ContractError
from actum._core.action.outcome import Failure, Outcome, Success
from actum._core.action.spec import ActionSpec
from actum._core.call.checks import check_approval
from actum._core.call.execution import execute, failure_of
from actum._core.call.gate import Gate, Governing, StatementGate
from actum._core.call.interceptors import Interceptor, check_early
from actum._core.call.invocation import Invocation
from actum._core.call.record import Sink, check_sink, report_to
from actum._core.call.request import Surface
from actum._core.call.telemetry import Observation, is_observed, look_for_providers
from actum._core.call.wait import drain
from actum._core.declare.contract import Contract, contract_of
from actum._core.errors import CallError, NotFound, Overloaded, Unavailable
from actum._core.idempotency.claim import Claims
from actum._core.idempotency.location import DefaultKeys, for_calling_code, located
from actum._core.idempotency.store import KeyStore
from actum._core.local.backend import LocalBackend
from actum._core.local.per_call import PerCall
from actum._core.questions.confirmation import Dialogues
from actum._core.questions.state import schema_digest_of
from actum._core.questions.used_answers import UsedAnswers
from actum._core.service.action_path import ActionPath, Steps
from actum._core.service.backend import Backend, Foundation
from actum._core.service.client_source import ClientSource
from actum._core.service.implementation import only_contract
from actum._core.service.lifetime import Lifetime
from actum._core.service.offer import checked_offer, facts_of
from actum._core.service.options import (
    LimitedOptions,
    check_name,
    check_options,
    checked_interceptors,
    gated_surfaces,
)
from actum._core.service.redeclared import call_redeclared
from actum._core.tasks.following import start_and_wait
from actum._core.tasks.settings import TaskSettings, task_settings
from actum._core.tasks.task import Tasks
from actum._os.tasks import outlast
from actum._settings import check_counts, listed

if TYPE_CHECKING:
    from actum._core.tasks.stored import StoredTasks

T = TypeVar("T", default=Any)
C = TypeVar("C", default=Any)

Opener = Callable[[], AbstractAsyncContextManager[T] | AbstractContextManager[T]]


class LocalOptions(LimitedOptions, total=False):
    resources: Iterable[PerCall[Any]]
    max_threads: int
    artifact: str | None


@types.coroutine
def _one_turn() -> Generator[None, None, None]:
    """What `asyncio.sleep(0)` does, without its two frames."""
    yield


class Service(ClientSource[T]):
    """An implementation in this process, behind its contract. Every surface takes one.

    ```python
    from quickstart import greeter

    async with Service(greeter) as client:
        assert await client.greet(name="Ann") == "Hello, Ann!"
    ```

    `async with` opens the service and gives a client, whose calls are checked as any surface's are.

    Args:
        contract: The class that `@contract` declared. Leave it out if the implementation has only one.
        implementation: An instance, an `Actions`, or a context manager function that yields one.
        resources: Entered in this order for each call, unless its action has `resources=` of its own.
        interceptors: Each is `async def (call, proceed)`; the first is the outermost.
        max_in_flight: Past this many calls, a call is refused with `Overloaded`.
        max_threads: How many threaded handlers run at once. Others wait. Each plain generator has as many again.
        artifact: A label for the code, which approvals then cover.
        keys: Where idempotency keys are kept: a file of the program's own by default, or PostgreSQL across machines.
        tasks: Where tasks are kept. By default, in the database of `keys`.
        max_tasks: How many tasks run at once in this process: 16. With 0, it only starts and follows them.
        files: Where tasks' files are kept: a folder or an fsspec URL. By default, beside a SQLite database.
        name: What logs, keys and approvals call it. The contract's name by default.
        governor: Admits calls only while an operator has approved what the service shows.
        gate: The surfaces on which the governor does so. All of them by default.
        on_call: A plain function that is given a `CallRecord` for each call, refused ones too.
    """

    #: Put before the names of its tools and prompts.
    prefix = ""
    #: Guidance for a model, which MCP gives to the callers that are shown any of the service's actions.
    instructions: str | None = None
    #: Whether it can put other code behind its actions, as a `Managed` can.
    replaces_code = False
    #: Its tasks, if any of its calls can become one.
    tasks: Tasks | None = None
    #: The group that gave it, as `gateway[name]` does.
    group: "Service | None" = None
    #: Its `tasks`, if it keeps them in a store.
    stored_tasks: "StoredTasks | None" = None
    #: Whether a service in front of it keeps the tasks that its code runs.
    _is_behind = False

    @overload
    def __init__(
        self,
        contract: Callable[..., T],
        implementation: T | Contract | Opener[T] | Foundation = ...,
        **options: Unpack[LocalOptions],
    ) -> None: ...
    @overload
    def __init__(self, contract: T, /, **options: Unpack[LocalOptions]) -> None: ...
    @overload
    def __init__(
        self, contract: Contract, implementation: object, **options: Unpack[LocalOptions]
    ) -> None: ...
    def __init__(
        self,
        contract: Any,
        implementation: Any = ...,
        *,
        resources: Iterable[PerCall[Any]] = (),
        interceptors: Iterable[Interceptor] = (),
        max_in_flight: int = 1024,
        max_threads: int = 40,
        artifact: str | None = None,
        keys: str | None = None,
        tasks: str | TaskSettings | None = None,
        max_tasks: int | None = None,
        files: str | os.PathLike[str] | None = None,
        name: str | None = None,
        governor: Governing | None = None,
        gate: Collection[str | Surface] | None = None,
        on_call: Sink | None = None,
    ) -> None:
        if implementation is ...:
            contract, implementation = (
                contract.contract if isinstance(contract, Service) else only_contract(contract),
                contract,
            )
        if isinstance(implementation, Service):
            raise ContractError(f"{implementation!r} is a service already. Give it to a surface as it is.")
        if not isinstance(artifact, str | None):
            raise TypeError(f"artifact is {artifact!r}. Give a string, such as a commit's hash.")
        check_name(name)
        surfaces = gated_surfaces(gate, governor)
        self.contract: Contract = contract_of(contract)
        if isinstance(implementation, Foundation):
            base = implementation
        else:
            local = LocalBackend(self.contract, implementation, listed("resources", resources), max_threads)
            base = Foundation(local, keys=located(keys, self.contract, implementation))
        self._base, self._artifact = base, artifact
        #: The `name=` that it was given, or that the service behind it was.
        self.given_name = name or base.name
        self._name = self.given_name or self.contract.name
        self.set_limit(max_in_flight)
        self.interceptors = checked_interceptors(interceptors)
        self._on_call = on_call
        #: Each is given every call as it arrives, and arranges for a sink to be told of its answer.
        self._reporters: list[Callable[[Invocation], None]] = []
        if on_call is not None:
            self.report_calls(on_call)
        if self.behind is not None:
            self._reporters.append(self._report_behind)
        #: The admitted calls, each until its cleanup has ended.
        self.calls: set[Invocation] = set()
        self.lifetime = Lifetime(self._name, self._running, self._drain)
        self._watchers: dict[object, Callable[[], None]] = {}

        location = located(base.keys if keys is None else keys, self.contract)
        self._store = KeyStore(location)
        #: The store of its idempotency keys. None if it leaves them to a server.
        self.keys: str | DefaultKeys | None = None if base.is_remote else location
        self.task_settings = task_settings(base.tasks, self.contract, tasks, max_tasks, files)
        self._used_answers = UsedAnswers(self._store)
        self._steps = Steps(
            backend=base.backend.run,
            interceptors=self.interceptors,
            claims=None if base.is_remote else Claims(self._store, self._name),
            dialogues=Dialogues(self._name, self._used_answers, self.defaults_digest),
            all_actions=self.all_actions,
            room=self,
            calls=self.calls,
            store_task=self._store_task,
        )

        #: The actions that it can run, by id: the contract's, until the backend has said what it offers.
        self.actions: Mapping[str, ActionSpec] = (
            self.contract.actions if base.actions is None else base.actions
        )
        self._paths = self._paths_of(self.actions)
        #: The gate that its own `governor=` gave it.
        self.own_gate: StatementGate | None = None
        if governor is not None:
            if not hasattr(governor, "authority"):
                raise TypeError("governor is not a Governor. Give governor=Governor(url).")
            if base.gate is not None:
                raise ValueError(f"{self._name} is under approval already. Give governor= only once.")
            if self.behind is not None and self.behind.replaces_code:
                raise ValueError(
                    f"The Managed behind {self._name} could replace its code without approval. "
                    "Give governor= to the Managed that the code is given to."
                )
            facts = facts_of(self.contract, self.actions.values())
            self.own_gate = governor.authority.gate(self._name, facts, surfaces, lambda: self.artifact)
        #: What says whether it is approved. None if it needs no approval.
        self.gate: Gate | None = self.own_gate or base.gate
        self._keep_tasks()

    @staticmethod
    def of(
        backend: Backend,
        contract: Callable[..., C] | Contract | str,
        *,
        grace: float | None = None,
        delegates: bool = False,
        **options: Unpack[LimitedOptions],
    ) -> "Service[C]":
        """A service whose calls run on `backend`.

        Args:
            contract: The class that `@contract` declared; or only a name, if the backend finds its actions as it opens.
            grace: At closing, the seconds that cancelled calls get before the backend is closed under them.
            delegates: The backend sends the program's own credentials to a server. That server then judges the
                scopes and the input of the program's own calls, and keeps the idempotency keys.
            options: `interceptors`, `max_in_flight`, `keys`, `name`, `governor`, `gate` and `on_call`, as for
                `Service`.
        """
        check_options(options, LimitedOptions, "Service.of")
        compiled = Contract(contract) if isinstance(contract, str) else contract_of(contract)
        keys = located(options.get("keys"), compiled, backend)
        return Service(compiled, Foundation(backend, grace=grace, keys=keys, is_remote=delegates), **options)

    @property
    def name(self) -> str:
        """What keys and approvals call the service. So do logs, unless it stands behind another."""
        return self._name

    @property
    def backend(self) -> Backend:
        """What runs its calls."""
        return self._base.backend

    @property
    def max_in_flight(self) -> int:
        """How many calls it admits at once."""
        return self._max_in_flight

    @property
    def artifact(self) -> str | None:
        """The label of its code, which approvals cover."""
        return self._artifact

    @property
    def used_answers(self) -> UsedAnswers:
        """The record of the answers that callers have used, in the key store."""
        return self._used_answers

    @property
    def behind(self) -> "Service | None":
        """The service whose code runs its calls now, if it is a selection or a managed service."""
        return None

    @property
    def on_call(self) -> Sink | None:
        """Its `on_call=`, or else that of the service behind it."""
        return self._on_call if self._on_call is not None or self.behind is None else self.behind.on_call

    @property
    def limited_by(self) -> "Service":
        """The service whose `max_in_flight` decides whether a call to this one is admitted."""
        return self if self.behind is None else self.behind.limited_by

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    # For surfaces and backends.

    @final
    async def call(self, call: Invocation) -> Outcome:
        """Take a call through the checks and its action's steps. Only the caller's own cancellation raises."""
        if call.spec.task and self.stored_tasks and not (call.task_start or call.task_run):
            return await start_and_wait(self.stored_tasks, call)
        lifetime = self.lifetime
        observation = Observation(call, lifetime.name) if is_observed() and not call.parent else None
        if self._reporters:
            self.report(call)
        try:
            try:
                checked = None if lifetime.is_open else await self._open_for(call)
                path = self._paths.get(call.spec.id) or self._refuse_unknown(call)
                path.checks.check_caller(call, self.gate)
                path.room.check_room()
            except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
                raise
            except BaseException as error:
                call.end(failure_of(call, error, lifetime.name, may_have_run=False))
            else:
                checks = None if checked is path.spec else path.checks
                call.admit(path.slots, execute(call, checks, self.gate, path.run, lifetime.name))
            try:
                # Many calls end in their first step. Answered at once, a loop of them would starve other tasks.
                await _one_turn()
                if call.phase != "ended":
                    await call.wait(lifetime.name)
            except asyncio.CancelledError:
                await call.abandon(lifetime.name)
                raise
        except BaseException:
            call.answer()
            raise
        else:
            return call.answer() if observation is None else observation.note(call.answer())
        finally:
            if observation is not None:
                observation.end()

    @final
    async def refusal(self, call: Invocation) -> Failure | None:
        """For a surface with a large input still to read: the call's answer, if it would be refused with any input.

        That answer ends the call. After None, give `call` a new `Invocation`, which is checked again in full.
        """
        lifetime = self.lifetime
        try:
            if not lifetime.is_open and self._must_open_to_check(call):
                await lifetime.open_or_refuse(call.action)
            path = self._paths.get(call.spec.id) or self._refuse_unknown(call)
            path.checks.check_caller(call, self.gate)
            path.room.check_room()
            # A replay, or the start of a task, never reaches the interceptors of a service behind this one.
            if not (call.spec.task or call.spec.idempotency_key):
                await check_early(self.all_interceptors(), call)
            elif not call.spec.task or call.answers is None:  # An answer to a task may pass no interceptor.
                await check_early(path.interceptors, call)
        except Exception as error:
            observation = Observation(call, lifetime.name) if is_observed() else None
            self.report(call)
            call.end(failure := failure_of(call, error, lifetime.name, may_have_run=False))
            call.answer()
            if observation is not None:
                observation.note(failure)
                observation.end()
            return failure
        return None

    @final
    async def forward(self, call: Invocation) -> Outcome:
        """Run a call that another service has admitted. That service's backend holds this one open."""
        path = self._paths.get(call.spec.id)
        try:
            if path is None or not self.lifetime.is_open:
                raise Unavailable(f"{self.lifetime.name} has no running code to take the call.")
            if path.spec is call.spec:  # Its scopes and its input have been checked already.
                if self._reporters:
                    self.report(call)
                if self.gate is not None:
                    check_approval(self.gate, call)
                path.room.check_room()
        except CallError as refusal:
            call.raising(refusal, may_have_run=False)
            raise
        try:
            if path.spec is call.spec:
                for slot in path.slots:
                    call.occupy(slot)
                outcome = await path.run_forwarded(call)
            else:
                outcome = await call_redeclared(call, path.spec, self.call)
        except BaseException as error:
            call.tried(error)
            raise
        call.tried(outcome)
        return outcome

    def offer(self, actions: Mapping[str, ActionSpec], instructions: str | None = None) -> None:
        """For a backend that finds its actions: these are on offer from now on. Admitted calls go on."""
        if self.lifetime.is_open and self._lacks_task_store(actions):
            raise ContractError(
                f"{self.name} opened with no task, so it has no store. Offer one as it opens."
            )
        self._take_up(actions, instructions)
        for changed in list(self._watchers.values()):
            changed()

    def watch(self, changed: Callable[[], None]) -> Callable[[], object]:
        """Call `changed` after each `offer`. Returns what ends that."""
        self._watchers[key := object()] = changed
        return lambda: self._watchers.pop(key, None)

    def report_calls(self, sink: Sink) -> Callable[[], None]:
        """Tell `sink` of each call from now on, as `on_call=` does. Returns what ends that."""
        check_sink(sink)

        def reporter(call: Invocation) -> None:
            report_to(sink, self.name, call)

        self._reporters.append(reporter)
        return lambda: self._reporters.remove(reporter)

    def take_over_from(self, replaced: "Service") -> None:
        """New code with no `on_call=` of its own keeps the old code's, so that a record of calls has no gap."""
        if self.on_call is None and replaced.on_call is not None:
            self._on_call = replaced.on_call
            self.report_calls(replaced.on_call)

    def set_limit(self, max_in_flight: int) -> None:
        """For a backend that learns how many calls it can take at once. Admitted calls go on."""
        check_counts(max_in_flight=max_in_flight)
        self._max_in_flight = max_in_flight

    def check_room(self) -> None:
        """Raises `Overloaded` if it has `max_in_flight` calls already."""
        if len(self.calls) >= self._max_in_flight:
            message = f"{self.lifetime.name} already has {self._max_in_flight} calls in flight."
            raise Overloaded(message, retry_after=1)

    def check_without_auth(self) -> None:
        """For a part with no `auth`. Raises `ValueError` if the service is set up to need known callers."""
        if self.behind is not None:
            self.behind.check_without_auth()

    def stand_behind(self, front: str) -> None:
        """Callers know it only as the service called `front`, so logs and refusals give that name from now on."""
        self.lifetime.name, self._is_behind = front, True
        if self.stored_tasks is not None:
            self.stored_tasks.run_only(lambda action, surface: False)
            self.tasks = self.stored_tasks = None
            self.lifetime.comes_back = False

    def all_interceptors(self) -> tuple[Interceptor, ...]:
        """Its own, and those of the services behind it in this process, outermost first."""
        return self.interceptors + (() if self.behind is None else self.behind.all_interceptors())

    def all_actions(self) -> Iterable[ActionSpec]:
        """Its actions, with those that a selection leaves out. Their scopes still protect their resources."""
        return self.actions.values()

    def keys_for_front(self) -> str | DefaultKeys:
        """Where a service that stands in front of this one keeps its keys, unless it is told where."""
        return self.keys or for_calling_code(self.contract).in_front()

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

    def report(self, call: Invocation) -> None:
        """Arrange for its sinks to be told of the call's answer."""
        for reporter in self._reporters:
            reporter(call)

    def _report_behind(self, call: Invocation) -> None:
        """The service behind is told even of the calls that never reach it: refused ones, and replays."""
        behind = self.behind
        assert behind is not None
        behind.report(call)

    def _must_open_to_check(self, call: Invocation) -> bool:
        """A gate, and an action that is not known yet, need the service open."""
        return self.gate is not None or call.action not in self._paths

    async def _open_for(self, call: Invocation) -> ActionSpec | None:
        """Check the call before opening the service, so that a refused call starts no backend.

        Returns the action that its input was checked for, if it was. The open service may offer something else.
        """
        checked = None
        if not self._must_open_to_check(call):
            path = self._paths[call.action]
            path.checks.check_caller(call, None)
            path.checks.check_input(call, None)
            checked = path.spec
        await self.lifetime.open_or_refuse(call.action)
        return checked

    def _refuse_unknown(self, call: Invocation) -> NoReturn:
        raise NotFound(f"This service can't reach {call.action}. Call it on a local service.")

    def _paths_of(self, actions: Mapping[str, ActionSpec]) -> dict[str, ActionPath]:
        return {action_id: self._steps.path_of(spec) for action_id, spec in actions.items()}

    def _take_up(self, actions: Mapping[str, ActionSpec], instructions: str | None) -> None:
        """Nothing here waits, so no call sees new actions under the approval of the old ones."""
        actions = checked_offer(self.contract, actions)
        paths = self._paths_of(actions)
        if self.own_gate is not None and (actions, instructions) != (self.actions, self.instructions):
            self.own_gate.set_facts(facts_of(self.contract, actions.values()), instructions)
        self.actions, self._paths, self.instructions = actions, paths, instructions

    def _lacks_task_store(self, actions: Mapping[str, ActionSpec]) -> bool:
        keeps_them = not (self._base.is_remote or self._is_behind)
        return keeps_them and self.stored_tasks is None and any(each.task for each in actions.values())

    def _keep_tasks(self) -> None:
        if self._lacks_task_store(self.actions):
            self.tasks = self.stored_tasks = self._new_tasks()

    def _new_tasks(self) -> "StoredTasks | None":
        from actum._core.tasks.stored import StoredTasks  # Most programs have no tasks.

        return StoredTasks.of(self, self.task_settings, self.keys)

    async def _store_task(self, call: Invocation, ended: Success | None = None) -> Outcome:
        if self.stored_tasks is None:
            raise Unavailable(f"{self.name} stands behind another service. Start its tasks there.")
        return await self.stored_tasks.keeper.add(call, ended)

    def _revoked(self) -> None:
        self.cancel_calls(f"An operator has revoked {self.name}.")

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        look_for_providers()
        try:
            # Tasks close after the backend, since closing that may be what ends their runs.
            async with AsyncExitStack() as last, self.backend.open() as actions, AsyncExitStack() as stack:
                # The gate opens last, so that the first statement that it reports has the backend's actions.
                self._take_up(actions, self.instructions)
                self._keep_tasks()
                if self.stored_tasks is not None:
                    await last.enter_async_context(self.stored_tasks.serving())
                if self.own_gate is not None and not self._base.opens_gate:
                    await stack.enter_async_context(self.own_gate.serving(self.artifact, self._revoked))
                yield
        finally:
            if self.calls:
                await outlast(asyncio.ensure_future(drain(self.calls)))
            if (closed := self._store.close()) is not None:
                await outlast(asyncio.wrap_future(closed))

    async def _drain(self, lost: bool) -> None:
        """Calls that are wanted get all the time they need. Once only cancelled ones are left, they get `grace`."""
        if lost:
            self.cancel_calls("The service is shutting down.")
        for call in list(self.calls):
            call.move_task()
        unwanted = False
        while self.calls and not unwanted:
            unwanted = all(call.cancelled for call in self.calls)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._base.grace):
                    await drain(self.calls)
