"""A service's `Tasks`, for its actions that have `task=True`."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import Any, Self

from msgspec import structs

from actum._core.action.outcome import Failure, Outcome, Success
from actum._core.action.spec import ActionSpec
from actum._core.call.invocation import Invocation
from actum._core.call.request import Surface
from actum._core.call.task_link import Enqueued, TaskStart
from actum._core.caller.identity import check_scopes
from actum._core.errors import CallError, Cancelled, Forbidden, Unapproved, Unavailable
from actum._core.idempotency.location import DefaultKeys
from actum._core.local.backend import LocalBackend
from actum._core.questions.state import checked_answer, fingerprint
from actum._core.tasks.following import no_such_task
from actum._core.tasks.keeper import TaskKeeper
from actum._core.tasks.record import TaskRow, TaskStoreError, failure_text, is_id, owner_of
from actum._core.tasks.run import CANCELLED, TaskHost, last_revocation
from actum._core.tasks.settings import TaskSettings
from actum._core.tasks.task import KeptFile, Started, TaskStatus

#: The open services that run the tasks of a program's own store, by their name and that store.
_in_default_stores: dict[tuple[str, DefaultKeys], list[TaskHost]] = {}


def _run_the_same_code(one: TaskHost, other: TaskHost) -> bool:
    first, second = one.backend, other.backend
    return (
        isinstance(first, LocalBackend)
        and isinstance(second, LocalBackend)
        and first.implementation is second.implementation
        and (first.resources, one.interceptors) == (second.resources, other.interceptors)
    )


class StoredTask:
    """Implements `Task`. Its methods raise `Unavailable` while the store is down, but a wait goes on."""

    def __init__(self, keeper: TaskKeeper, spec: ActionSpec, owner: str, row: TaskRow) -> None:
        self.id, self.action = row.id, spec.id
        self._keeper, self._spec, self._owner = keeper, spec, owner
        #: The row that it was found with serves for the first status.
        self._unread: TaskRow | None = row
        self._found_at = row.updated

    async def status(self, after: TaskStatus | None = None) -> TaskStatus:
        row, self._unread = self._unread, None
        if after is not None and after.outcome is None:
            row = await self._newer(round(after.updated.timestamp() * 1000))
        row = row or await self._read()
        status = row.status(self._spec)
        self._keeper.note_look(self.id, has_ended=status.outcome is not None)
        if row.result_file is None or not isinstance(status.outcome, Success):
            return status
        facts = json.loads(status.outcome.data)
        try:
            file = await asyncio.to_thread(
                self._keeper.shelf.get, row.id, row.result_file, facts["name"], facts["media_type"]
            )
        except Exception as error:
            raise self._keeper.unavailable(error, "The task's file can't be read") from None
        return replace(status, outcome=KeptFile(status.outcome.data, file.share(), task_id=row.id))

    async def _newer(self, seen: int) -> TaskRow:
        # If it was found just now, it needs no second reading. The next poll finds any change that this misses.
        is_fresh = self._found_at == seen and self.id not in self._keeper.lately_changed
        row = None
        while True:
            with self._keeper.waiter(self.id, seen) as changed:
                if not (is_fresh and self._keeper.may_wait_for(self.id)):
                    with suppress(TaskStoreError):
                        row = await self._find()
                is_fresh = False
                if row is None or row.updated <= seen:
                    if not changed.done() and not self._keeper.may_wait_for(self.id):
                        raise Unavailable(f"{self._keeper.name} is closing. Its task {self.id} is kept.")
                    row = await changed
                if row is not None and row.updated > seen:
                    return row

    async def answer(self, answers: Mapping[str, Any]) -> None:
        """Raises `InvalidAnswer` for one that is neither a yes nor a no."""
        store = self._keeper.store
        while not (row := await self._read()).ended:
            exchange = row.read_exchange()
            if not (
                asked := {key: each for key, each in exchange.open_questions().items() if key in answers}
            ):
                return
            for key, question in asked.items():
                exchange.answers[fingerprint(question)] = checked_answer(question.key, answers[key])
                exchange.waiting.remove(question.key)
            try:
                if await store.submit(store.answer, row, exchange):
                    self._keeper.changed(self.id, None)
                    return self._keeper.offer(row.lane)
            except TaskStoreError as error:
                raise self._keeper.unavailable(error, "The answer may not have arrived") from None

    async def cancel(self) -> None:
        """If its action has `cancellable=False`, it is cancelled only while it isn't running."""
        store, failure = self._keeper.store, failure_text(Failure(Cancelled(CANCELLED)))
        self._unread = None
        try:
            await store.submit(store.cancel, self.id, failure, even_if_running=self._spec.cancellable)
        except TaskStoreError as error:
            raise self._keeper.unavailable(error, "The task may go on") from None
        if self._spec.cancellable:
            self._keeper.cancel_here(self.id, failure)
        self._keeper.changed(self.id, None)

    async def _read(self) -> TaskRow:
        self._unread = None
        try:
            return await self._find()
        except TaskStoreError as error:
            raise self._keeper.unavailable(error, "The task can't be read") from None

    async def _find(self) -> TaskRow:
        store = self._keeper.store
        if (row := await store.submit(store.find, self.id, self._owner)) is None:
            raise no_such_task("The task has expired.")
        return row


class StoredTasks:
    """Implements `Tasks`. A selection has its own, with the keeper of the whole service.

    Args:
        front: As in `TaskStart`.
        runs: Whether `host` is the one that runs the tasks which have this `front`.
        owns_keeper: Whether the keeper opens and closes with `host`.
    """

    #: Any process with the same store can find them.
    is_stored = True

    def __init__(
        self, host: TaskHost, keeper: TaskKeeper, front: str, *, runs: bool, owns_keeper: bool
    ) -> None:
        self.keeper, self.front = keeper, front
        self._host, self._runs, self._owns_keeper = host, runs, owns_keeper

    @classmethod
    def of(cls, host: TaskHost, settings: TaskSettings, keys: str | DefaultKeys | None) -> Self:
        """For a service with a keeper of its own. Raises `ValueError`."""
        settings = structs.replace(settings, store=settings.store or keys)
        with_files = [each.id for each in host.actions.values() if each.task and each.has_files]
        if with_files and settings.is_shared and settings.files is None:
            raise ValueError(
                f"{with_files[0]} is a task with files, and any machine may run it. "
                "Give files= a folder that all of them share, or a URL such as 's3://bucket/tasks'."
            )
        return cls(host, TaskKeeper(host.name, settings), "", runs=True, owns_keeper=True)

    def selected(self, selection: TaskHost, *, is_governed: bool) -> "StoredTasks":
        """For a selection. One with its own governor runs its tasks itself, so that they need its approval."""
        front = selection.name if is_governed else self.front
        return StoredTasks(selection, self.keeper, front, runs=is_governed, owns_keeper=False)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Its service is open inside this block."""
        self._host.lifetime.comes_back = self.keeper.settings.max_tasks > 0
        async with AsyncExitStack() as stack:
            if self._owns_keeper:
                stack.enter_context(self._alone_in_its_store())
                await stack.enter_async_context(self.keeper.open())
            if self._runs and self.keeper.hosts.setdefault(self.front, self._host) is self._host:
                stack.callback(self.keeper.hosts.pop, self.front)
            yield

    @contextmanager
    def _alone_in_its_store(self) -> Iterator[None]:
        """Services with one name and one store run each other's tasks. By default, that must not be by accident."""
        host, settings = self._host, self.keeper.settings
        if not isinstance(settings.store, DefaultKeys) or not settings.max_tasks:
            yield
            return
        others = _in_default_stores.setdefault((host.name, settings.store), [])
        for other in list(others):
            is_open = other.lifetime.task is not None and not other.lifetime.is_closing
            if is_open and not _run_the_same_code(host, other):
                raise ValueError(
                    f"Two services called {host.name!r} are open with the same store, so either would run the "
                    "other's tasks. Give each its own name= or tasks=, or share one."
                )
        others.append(host)
        try:
            yield
        finally:
            others.remove(host)

    def run_only(self, wanted: Callable[[str, Surface], bool], command: str | None = None) -> None:
        """Take only tasks whose action's id and surface are `wanted`. It is for a process that will end soon.

        A command gives its action's id as `command`, so that it also runs the tasks that its code waits for.
        """
        self.keeper.command = command
        self.keeper.wants = lambda lane: wanted(lane.action, lane.via)

    def stop(self) -> None:
        """For a server that has been told to stop, and must answer its requests before it can close its services."""
        self._host.lifetime.comes_back = False
        self.keeper.stop()

    async def start(self, call: Invocation) -> Outcome:
        if not call.spec.task:
            return await self._host.call(call)
        if self._host.gate is not None:
            with suppress(Unavailable):  # The call itself is then refused, and reported.
                await self._open()
        call.start_task(TaskStart(self.front, last_revocation(self._host)))
        outcome = await self._host.call(call)
        if not isinstance(outcome, Enqueued):
            return outcome
        if isinstance(row := outcome.value, TaskRow):
            return Started(b"null", status=replace(row.status(call.spec), outcome=None))
        try:
            if (task := await self.find(json.loads(outcome.data), call.identity)) is None:
                raise no_such_task("The task that was started with this key has expired.")
            status = replace(await task.status(), questions={}, outcome=None)
        except CallError as error:
            return Failure(error)
        return Started(b"null", replayed=True, status=status)

    async def find(self, task_id: str, identity: object) -> StoredTask | None:
        """Raises `Unavailable` while the store is down."""
        try:
            owner = owner_of(identity)
        except Forbidden:
            return None
        if not is_id(task_id):
            return None
        await self._open()
        try:
            row = await self.keeper.store.submit(self.keeper.store.find, task_id, owner)
        except TaskStoreError as error:
            raise self.keeper.unavailable(error, "The task can't be read") from None
        spec = row and self._checked_action(row, identity)
        return StoredTask(self.keeper, spec, owner, row) if row and spec else None

    async def newest(self, identity: object, most: int = 50) -> list[tuple[str, TaskStatus]]:
        owner, before = owner_of(identity), (2**62, "")
        found: list[tuple[str, TaskStatus]] = []
        await self._open()
        while len(found) < most:
            try:
                rows = await self.keeper.store.submit(self.keeper.store.newest, owner, before, most)
            except TaskStoreError as error:
                raise self.keeper.unavailable(error, "The tasks can't be listed") from None
            for row in rows:
                with suppress(Forbidden, Unapproved):
                    if (spec := self._checked_action(row, identity)) is not None:
                        found.append((spec.id, row.status(spec)))
            if len(rows) < most:
                break
            before = rows[-1].created, rows[-1].id
        return found[:most]

    def _checked_action(self, row: TaskRow, identity: object) -> ActionSpec | None:
        lane, gate = row.lane, self._host.gate
        if (spec := self._host.actions.get(lane.action)) is not None:
            check_scopes(spec, identity)
            if gate is not None and (refusal := gate.refusal(lane.via, spec.id)) is not None:
                raise Unapproved(refusal)
        return spec

    async def _open(self) -> None:
        lifetime = self._host.lifetime
        if not lifetime.is_open and not (lifetime.is_closing and self.keeper.is_open):
            await lifetime.open_or_refuse("A task")
