"""The way that one action's calls take. It is put together once, when a service opens or changes its offer.

    in the caller's task   scopes -> approval -> admit
    in the call's task     decode -> files -> collect -> translate -> interceptors -> key -> confirm -> backend

A step takes the rest of the way, and gives a function that does its own work around that. An action has only
the steps that it needs, so a plain one goes straight to its backend. A new ability is one more step in `path_of`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from msgspec import Struct

from actum._core.action.outcome import Outcome, Success
from actum._core.action.spec import ActionSpec
from actum._core.call.checks import Checks, RemoteChecks, UndecodedChecks
from actum._core.call.collector import collecting, never_restarted
from actum._core.call.interceptors import Interceptor, intercepted
from actum._core.call.invocation import Invocation, Run
from actum._core.call.request import Surface
from actum._core.files.step import with_files
from actum._core.idempotency.claim import Claims
from actum._core.questions.confirmation import Dialogues, confirmed
from actum._core.tasks.step import StoreTask, as_task, leaving_once_stored


class Room(Protocol):
    """The service whose `max_in_flight` a call counts towards."""

    def check_room(self) -> None: ...


class ActionPath(Struct, frozen=True):
    spec: ActionSpec
    checks: Checks
    room: Room
    #: The sets of calls that an admitted call is in until it ends.
    slots: tuple[set[Invocation], ...]
    run: Run
    #: For a call that a service in front has admitted. That one keeps its key and collects its items.
    run_forwarded: Run
    #: Those that `run` has, outermost first.
    interceptors: Sequence[Interceptor]


class Steps(Struct, frozen=True):
    """What all the paths of one service share. `claims` is None if a server behind it keeps the keys."""

    backend: Run
    interceptors: Sequence[Interceptor]
    claims: Claims | None
    dialogues: Dialogues
    all_actions: Callable[[], Iterable[ActionSpec]]
    room: Room
    calls: set[Invocation]
    store_task: StoreTask

    def path_of(self, spec: ActionSpec) -> ActionPath:
        # From the backend outwards.
        run = self.backend
        if spec.item is not None:
            run = never_restarted(run)
        if spec.confirm or spec.asks:
            run = confirmed(run)
        if spec.idempotency_key and self.claims is not None:
            run_forwarded, run = self._intercepted(run), self._intercepted(self.claims.once(run))
        else:
            run_forwarded = run = self._intercepted(run)
        if spec.native is not None and spec.native.translate is not None:
            run = _translated(spec.native.protocol, spec.native.translate, run)
        if spec.item is not None:
            run = collecting(run)
        if spec.has_files:
            run = with_files(run)
        if spec.task:
            run = as_task(self._task_start(spec), run, self.store_task)

        kind = Checks
        if self.claims is None:
            kind = UndecodedChecks if run is self.backend and not spec.idempotency_key else RemoteChecks
        checks = kind(spec, self.all_actions, self.dialogues.new)
        return ActionPath(spec, checks, self.room, (self.calls,), run, run_forwarded, self.interceptors)

    def _task_start(self, spec: ActionSpec) -> Run:
        """The same steps, with the store of tasks in the backend's place, unless a server behind it has that."""
        start: Run = self.backend if self.claims is None else self.store_task
        if spec.confirm or spec.asks:
            start = confirmed(start)
        if spec.idempotency_key and self.claims is not None:
            start = self.claims.once(start)
        start = self._intercepted(leaving_once_stored(start))
        return with_files(start) if spec.has_files else start

    def _intercepted(self, run: Run) -> Run:
        return intercepted(self.interceptors, run) if self.interceptors else run


def _translated(protocol: str, translate: Callable[[Success, Surface], Outcome], run: Run) -> Run:
    """The step that gives a result its plain form, for the callers who don't speak the backend's protocol."""

    async def translating(call: Invocation) -> Outcome:
        outcome = await run(call)
        return translate(outcome, call.via) if isinstance(outcome, Success) else outcome

    return lambda call: run(call) if call.via.protocol == protocol else translating(call)
