"""What an open service does for its stored tasks: it stores new ones, runs some, and tells those who wait.

Whenever it has a free slot, it asks DBOS for tickets from the lanes that it may run. What happens in this process
is taken up at once. What other processes have done is found by asking the store, a few times a second.

A thread renews the process's *lease*, so that a busy event loop doesn't look dead. The same thread takes back the
tickets of processes whose leases have ended. It does so only after a few renewals in a row. When a database comes
back, all leases have ended, and the living need a moment to renew theirs.
"""

import asyncio
import functools
import json
import os
import threading
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

from actum._core.action.outcome import Failure, Outcome, Success
from actum._core.call.invocation import Invocation
from actum._core.call.task_link import Enqueued
from actum._core.errors import Overloaded, Unavailable
from actum._core.local.places import holding_place
from actum._core.tasks.record import (
    TaskLane,
    TaskRow,
    TaskStoreError,
    failure_text,
    first_columns,
    new_id,
    owner_of,
)
from actum._core.tasks.run import Running, TaskHost, last_revocation, revoked
from actum._core.tasks.settings import TaskSettings
from actum._extras import extra
from actum._log import logger, report
from actum._os.tasks import detached, outlast

if TYPE_CHECKING:
    from actum._core.tasks.shelf import Shelf
    from actum._core.tasks.store import TaskStore

#: How many renewals in a row come before other processes are judged.
_STEADY = 4
#: For how many polls a lane rests after its service has refused one of its tasks.
_REST = 5
_FEATURE = "An action with task=True"
_NOT_STARTED = "The task was not started"


class TaskKeeper:
    """A service has one, which its selections share. `store` and `shelf` are there while it is open."""

    store: "TaskStore"
    shelf: "Shelf"

    def __init__(self, name: str, settings: TaskSettings) -> None:
        self.name, self.settings = name, settings
        self.is_open = self._is_stopping = False
        #: Which lanes this process wants to run, of those that it may.
        self.wants: Callable[[TaskLane], bool] = lambda lane: True
        #: The action of the command that this process is, if it is one.
        self.command: str | None = None
        #: The service that runs each lane's tasks, by the lane's `front`.
        self.hosts: dict[str, TaskHost] = {}
        self._runs: dict[Running, asyncio.Future[None]] = {}
        #: Those of them that wait for other tasks, and so take no slot.
        self._idle: set[Running] = set()
        #: For each task, those who wait for it, with the `updated` that each has seen.
        self._waiters: dict[str, dict[asyncio.Future[TaskRow | None], int]] = {}
        #: In a command, how often each unfinished task's status was asked for.
        self._looks: Counter[str] = Counter()
        #: The tasks that this process has changed most lately.
        self.lately_changed: deque[str] = deque(maxlen=256)
        #: The lanes that may have tickets, in the order of their turns.
        self._ready: dict[TaskLane, None] = {}
        self._resting: dict[TaskLane, float] = {}
        self._revocations: dict[str, float] = {}

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """A store that is down doesn't keep it from opening."""
        self.store, self.shelf = await asyncio.to_thread(self._make_store)
        self._wake, self.is_open, self._is_stopping = asyncio.Event(), True, False
        self._revocations.clear()
        self._looks.clear()
        stop = threading.Event()
        heart = threading.Thread(target=self._stay_alive, args=(stop,), name="actum-tasks", daemon=True)
        heart.start()
        taking = detached(self._take_tasks())
        upkeep = [detached(self._watch_store()), detached(self._sweep())]

        async def close() -> None:
            self.is_open = False
            self._wake.set()
            for each in upkeep:
                each.cancel()
            await asyncio.wait([taking, *upkeep])
            for run in self._runs:
                run.hurry()
            if self._runs:
                await asyncio.wait(self._runs.values())
            for task_id in list(self._waiters):
                self.changed(task_id, None)
            stop.set()
            await asyncio.to_thread(heart.join)
            with suppress(TaskStoreError):
                await asyncio.to_thread(self.store.close)

        try:
            yield
        finally:
            await outlast(detached(close()))

    def check_extra(self) -> None:
        """Raises `MissingExtra`. It imports nothing, so a command can ask before it opens a service."""
        with extra("tasks", _FEATURE):
            for name in "dbos", "sqlalchemy", "fsspec":
                if find_spec(name) is None:
                    raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    def _make_store(self) -> "tuple[TaskStore, Shelf]":
        """In a thread, since DBOS takes half a second to import."""
        with extra("tasks", _FEATURE):
            from actum._core.tasks.shelf import Shelf
            from actum._core.tasks.store import TaskStore

        return TaskStore(self.name, self.settings), Shelf(self.settings)

    # Starting.

    async def add(self, call: Invocation, ended: Success | None) -> Outcome:
        """A `StoreTask`."""
        assert call.task_start is not None
        store, task_id = self.store, new_id()
        front = call.task_start.front
        is_governed = front not in self.hosts or self.hosts[front].gate is not None
        lane = TaskLane(self.name, front, call.action, call.via, is_governed)
        if not self.wants(lane):
            lane = lane._replace(command=self.command)
        with call.before_work():
            owner = owner_of(call.identity)
            columns, files = first_columns(call, ended)
            try:
                if files:
                    await store.submit(store.reserve, task_id, lane)
                for name, file in files.items():
                    await asyncio.to_thread(self.shelf.put, task_id, name, file)
            except Exception as error:
                return Failure(self.unavailable(error, _NOT_STARTED), may_have_run=False)
            call.stop_if_cancelled()
        try:
            with call.protected():  # Otherwise nobody would know whether the task was stored.
                row = await store.submit(store.add, task_id, lane, owner, columns, call.spec.has_files)
        except TaskStoreError as error:
            fate = f"The task {task_id} may have been stored" if error.is_unsure else _NOT_STARTED
            return Failure(self.unavailable(error, fate), may_have_run=error.is_unsure)
        if row is not None:
            self.offer(lane)
            return Enqueued(json.dumps(task_id).encode(), row)
        if files:
            with call.before_work(), suppress(OSError):
                await asyncio.to_thread(self.shelf.remove, task_id)
        full = f"You have {self.settings.max_unfinished} unfinished tasks. Wait for some, or cancel them."
        return Failure(Overloaded(full, retry_after=5), may_have_run=False)

    def unavailable(self, error: Exception, consequence: str) -> Unavailable:
        ref = report(f"could not use its task store ({error})", self.name, "A task")
        return Unavailable(f"{consequence}: the store of {self.name}'s tasks can't be used now (ref {ref}).")

    # Waiting.

    @contextmanager
    def waiter(self, task_id: str, seen: int) -> Iterator["asyncio.Future[TaskRow | None]"]:
        """A future that is done when the task may have changed. It has the new row, if that is at hand."""
        future: asyncio.Future[TaskRow | None] = asyncio.get_running_loop().create_future()
        waiters = self._waiters.setdefault(task_id, {})
        waiters[future] = seen
        if self.command is not None and self.is_open:
            self._wake.set()
        try:
            yield future
        finally:
            del waiters[future]
            if not waiters:
                del self._waiters[task_id]

    def note_look(self, task_id: str, *, has_ended: bool) -> None:
        """Somebody has read the task's status. A second look is a wait too, since code may ask in a loop."""
        if has_ended:
            del self._looks[task_id]
        elif self.command is not None and self.is_open:
            self._looks[task_id] += 1
            self._wake.set()

    def changed(self, task_id: str, row: TaskRow | None) -> None:
        self.lately_changed.append(task_id)
        for future in self._waiters.get(task_id, ()):
            if not future.done():
                future.set_result(row)

    # Running.

    def offer(self, lane: TaskLane) -> None:
        """The lane has a ticket."""
        self._ready[lane] = None
        self._wake.set()

    def stop(self) -> None:
        """The process will close the service soon. Take no more tasks, and let others have those that can move."""
        self._is_stopping = True
        for run in self._runs:
            run.move()
        for task_id in self._waiters:
            self.changed(task_id, None)

    def calls(self) -> list[Invocation]:
        """Those of its runs, for a shutdown whose grace is over. They are not among a selection's `calls`."""
        return [run.call for run in self._runs if run.call is not None]

    def may_wait_for(self, task_id: str) -> bool:
        """A caller who waits for a task in another process must not hold up this one's end."""
        if self._is_stopping or not self.is_open:
            return any(run.task_id == task_id for run in self._runs)
        return True

    def cancel_here(self, task_id: str, failure: str) -> None:
        for run in self._runs:
            if run.task_id == task_id:
                run.cancel(failure)

    def _may_run(self, lane: TaskLane) -> bool:
        host = self.hosts.get(lane.front)
        return (
            host is not None
            and not self._is_stopping
            and host.lifetime.is_open
            and lane.action in host.actions
            and (self.wants(lane) or self._holds_up_command(lane, host))
            and self._resting.get(lane, 0) < time.monotonic()
            and (
                not lane.is_governed
                if host.gate is None
                else host.gate.refusal(lane.via, lane.action) is None
            )
        )

    def _holds_up_command(self, lane: TaskLane, host: TaskHost) -> bool:
        """A command runs the tasks that its code started only while that code waits. Its end would cut others short."""
        if lane.command is None or lane.command != self.command:
            return False
        spec = host.actions.get(lane.command)
        own = 0 if spec is not None and not spec.task else 1  # A command waits for its own task too.
        awaited = {*self._waiters, *(task_id for task_id, looks in self._looks.items() if looks > 1)}
        return len(awaited) > own

    def _free_slots(self) -> int:
        return self.settings.max_tasks - len(self._runs) + len(self._idle)

    def _vacate(self, run: Running, is_idle: bool) -> None:
        if is_idle:
            self._idle.add(run)
            self._wake.set()
        else:
            self._idle.remove(run)

    async def _take_tasks(self) -> None:
        while self.is_open:
            room = self._free_slots()
            if room > 0 and (lane := next(filter(self._may_run, self._ready), None)) is not None:
                await self._take(lane, room)
            else:
                self._wake.clear()
                await self._wake.wait()

    async def _take(self, lane: TaskLane, room: int) -> None:
        del self._ready[lane]
        host, token, again = self.hosts[lane.front], os.urandom(16).hex(), False
        while True:
            try:
                rows = await self.store.submit(self.store.claim, lane, room, token, again=again)
                break
            except TaskStoreError:
                if not self.is_open:
                    return
                again = True
                await asyncio.sleep(self.settings.poll)
        if len(rows) == room:
            self._ready[lane] = None
        for row in rows:
            run = Running(row, token, host, self.store, self.shelf, self.changed, self.settings)
            self._runs[run] = detached(self._run(run))
            if self._is_stopping:
                run.move()

    async def _run(self, run: Running) -> None:
        try:
            with holding_place(functools.partial(self._vacate, run)):
                await run.run()
        finally:
            del self._runs[run]
            if self._is_stopping:
                self.changed(run.task_id, None)
            if run.was_refused:
                self._resting[run.lane] = time.monotonic() + _REST * self.settings.poll
            self._wake.set()

    # Upkeep.

    async def _watch_store(self) -> None:
        while True:
            with suppress(TaskStoreError):  # The heartbeat logs it.
                await self._follow_revocations()
                await self._follow_tasks()
                if self._free_slots() > 0:
                    for lane in await self.store.submit(self.store.waiting_lanes):
                        self.offer(lane)
            await asyncio.sleep(self.settings.poll)

    async def _follow_revocations(self) -> None:
        """Even one that came while no process was running."""
        for front, host in list(self.hosts.items()):
            if (revocation := last_revocation(host)) > self._revocations.get(front, 0):
                await self.store.submit(self.store.revoke, front, revocation, failure_text(revoked(host)))
                self._revocations[front] = revocation

    async def _follow_tasks(self) -> None:
        runs, awaited = list(self._runs), list(self._waiters)
        if not runs and not awaited:
            return
        found = await self.store.submit(self.store.glance, [*awaited, *(run.task_id for run in runs)])
        for run in runs:
            if (row := found.get(run.task_id)) is None or row["runner"] != run.token:
                run.lose()
            elif row["cancel"] is not None:
                run.cancel(row["cancel"])
        for task_id in awaited:
            seen = self._waiters.get(task_id, {}).values()
            if task_id not in found or any(each < found[task_id]["updated"] for each in seen):
                self.changed(task_id, None)

    async def _sweep(self) -> None:
        while True:
            with suppress(TaskStoreError):  # The heartbeat logs it.
                while cleared := await self._without_files(await self.store.submit(self.store.expire)):
                    await self.store.submit(self.store.remove, cleared)
            await asyncio.sleep(self.settings.sweep)

    async def _without_files(self, expired: dict[str, bool]) -> list[str]:
        """Those whose files are gone now. The others keep their rows, so the next sweep tries again."""
        cleared = []
        for task_id, has_files in expired.items():
            try:
                if has_files:
                    await asyncio.to_thread(self.shelf.remove, task_id)
                cleared.append(task_id)
            except Exception as error:
                logger.warning(
                    "The files of an expired task of %s could not be removed: %s", self.name, error
                )
        return cleared

    def _stay_alive(self, stop: threading.Event) -> None:
        store, beat = self.store, self.settings.beat
        in_a_row, last, is_down = 0, 0.0, False
        while True:
            try:
                store.attempt(store.beat)
                in_a_row = in_a_row + 1 if time.monotonic() - last < self.settings.lease / 2 else 1
                last, is_down = time.monotonic(), False
                if in_a_row >= _STEADY:
                    store.attempt(store.recover)
            except TaskStoreError as error:
                if not is_down:
                    logger.warning("The task store of %s can't be used: %s", self.name, error)
                in_a_row, is_down = 0, True
            if stop.wait(beat):
                return
