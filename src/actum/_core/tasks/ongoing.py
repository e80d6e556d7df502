"""Tasks that are ordinary calls, which go on in this process after their callers have been answered.

A backend that finds its work to be a task, as the gateway's does when a server says so, calls `peer.became_task`.
The caller then gets an id, and the call goes on as if that caller still waited. So everything that holds for a
call holds for the task: interceptors see its real result, the call log gets its real outcome, `revoke` cancels
it, and a swap lets it finish. Its progress becomes the task's message, and its questions wait for `answer`.

Nothing is stored, so only this process knows the task.
"""

import asyncio
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from actum._core.action.outcome import Failure, Outcome, Success
from actum._core.call.invocation import Invocation
from actum._core.caller.identity import caller_key_of, check_scopes
from actum._core.errors import Cancelled, Declined, Forbidden, InputRequired, Unapproved
from actum._core.questions.rounds import HeldOpen
from actum._core.questions.state import ANSWER_WITHIN, Answers
from actum._core.service.service import Service
from actum._core.tasks.task import Progress, Started, TaskStatus
from actum._os.tasks import keep, outlast

#: How long an outcome is kept.
_KEPT_FOR = timedelta(days=1)
#: The most tasks that one service keeps, and the most bytes of their results. To make room, outcomes that have
#: been read are forgotten early. If that isn't enough, further callers wait for their results, and get no task.
_MOST_TASKS, _MOST_BYTES = 1024, 64 * 2**20


class OngoingCall:
    """One call, through all the rounds of its questions. It is a `Task` once `detach` has been called."""

    def __init__(self, service: Service, call: Invocation) -> None:
        """Raises `Forbidden` if the identity doesn't say who calls."""
        self.owner, self.action, self.via = caller_key_of(call.identity), call.action, call.via
        now = datetime.now(UTC)
        self.now = TaskStatus(os.urandom(24).hex(), now, now)
        #: Whether its caller has been given its outcome.
        self.is_read = False
        self.detached: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.service = service
        #: None once it has ended, so that its input and its caller's token aren't kept.
        self._call: Invocation | None = call
        self._answers: dict[str, Any] = {}
        self._changed = asyncio.Event()
        self._gone, call.peer.gone = call.peer.gone, self._caller_gone
        self.running = asyncio.create_task(self._run(call))

    async def status(self, after: TaskStatus | None = None) -> TaskStatus:
        while self.now is after:
            await self._changed.wait()
        self.is_read = self.now.outcome is not None
        return self.now

    async def answer(self, answers: Mapping[str, Any]) -> None:
        questions = dict(self.now.questions)
        if keys := questions.keys() & answers.keys():
            self._answers |= {questions.pop(key).key: answers[key] for key in keys}
            self._update(questions=questions)

    async def cancel(self) -> None:
        self.running.cancel()

    def detach(self) -> None:
        """From now on the call goes on without the request that began it."""
        if self._call is not None and not self.detached.done():
            self._call.peer.progress = self._take_progress
            self.detached.set_result(None)

    async def _caller_gone(self) -> None:
        if self._gone is not None and not self.detached.done():
            await self._gone()
            if not self.detached.done():
                return
        await asyncio.Event().wait()

    def _take_progress(self, done: float, total: float | None, message: str | None) -> None:
        if message != self.now.message and self.now.outcome is None:
            self._update(message=message, progress=Progress(done, total))

    def _update(self, **changes: Any) -> None:
        self.now = replace(self.now, updated=datetime.now(UTC), **changes)
        self._changed.set()
        self._changed.clear()

    async def _run(self, call: Invocation) -> Outcome:
        outcome: Outcome = Failure(Cancelled("The task was cancelled."))
        try:
            outcome = await self._rounds(call)
            if self.detached.done() and isinstance(outcome, Success):
                outcome = Success(outcome.data)  # Its Python value takes many times the memory of its JSON.
            return outcome
        finally:
            self._call = self._gone = None
            self._update(outcome=outcome, questions={}, expires=datetime.now(UTC) + _KEPT_FOR)

    async def _rounds(self, call: Invocation) -> Outcome:
        outcome, number = await self.service.call(call), 0
        while self.detached.done() and isinstance(outcome, Failure):
            if not isinstance(asked := outcome.error, InputRequired):
                break
            number += 1
            try:
                self._answers = {}
                self._update(questions={f"{number}:{key}": each for key, each in asked.questions.items()})
                async with asyncio.timeout(ANSWER_WITHIN):
                    while self.now.questions:
                        await self._changed.wait()
                outcome = await self.service.call(call.again(Answers(self._answers, asked.state)))
            except TimeoutError:
                return Failure(Declined(f"Nobody answered within {ANSWER_WITHIN // 60} minutes."))
            finally:
                if isinstance(asked, HeldOpen):
                    asked.withdraw()  # This does nothing if the answers have arrived.
        return outcome


class OngoingCalls:
    """A service's `Tasks`. It owns an asyncio task for each call, which `stop` ends."""

    is_stored = False

    def __init__(self, service: Service) -> None:
        self._service = service
        self._tasks: dict[str, OngoingCall] = {}
        self._running: set[asyncio.Future[Any]] = set()

    def through(self, front: Service) -> "OngoingCalls":
        """The tasks of a service in front of this one. They count towards the same limits, and stop with these."""
        other: OngoingCalls = OngoingCalls(front)
        other._tasks, other._running = self._tasks, self._running
        return other

    async def start(self, call: Invocation) -> Outcome:
        try:
            ongoing = OngoingCall(self._service, call)
        except Forbidden:  # Nothing could tell later whose task it is.
            return await self._service.call(call)
        call.peer.became_task = lambda: self._detach(ongoing)
        keep(ongoing.running, self._running)
        try:
            await asyncio.wait([ongoing.running, ongoing.detached], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            ongoing.running.cancel()
            await outlast(asyncio.ensure_future(asyncio.wait([ongoing.running])))
            raise
        finally:
            call.peer.became_task = None
        if ongoing.detached.done():
            return Started(b"null", status=replace(ongoing.now, questions={}, outcome=None))
        return ongoing.running.result()

    async def find(self, task_id: str, identity: object) -> OngoingCall | None:
        task = self._tasks.get(task_id)
        if (
            task is None
            or task.service is not self._service
            or _has_expired(task)
            or not _is_owner(identity, task)
        ):
            return None
        gate, action = self._service.gate, self._service.actions.get(task.action)
        if action is None:
            return None
        check_scopes(action, identity)
        if gate is not None and (refusal := gate.refusal(task.via, action.id)) is not None:
            raise Unapproved(refusal)
        return task

    async def newest(self, identity: object, most: int = 50) -> list[tuple[str, TaskStatus]]:
        found = []
        for task_id in reversed(list(self._tasks)):
            with suppress(Forbidden, Unapproved):
                if (task := await self.find(task_id, identity)) is not None:
                    found.append((task.action, task.now))
        return found[:most]

    def stop(self) -> list[asyncio.Future[Any]]:
        """Cancel every task. Returns what is still to end."""
        for task in self._tasks.values():
            task.running.cancel()
        return list(self._running)

    def _detach(self, ongoing: OngoingCall) -> None:
        self._forget(_has_expired)
        if self._is_full():
            self._forget(lambda task: task.is_read)
        if not self._is_full():
            self._tasks[ongoing.now.id] = ongoing
            ongoing.detach()

    def _forget(self, is_unwanted: Callable[[OngoingCall], bool]) -> None:
        for key in [key for key, task in self._tasks.items() if is_unwanted(task)]:
            del self._tasks[key]

    def _is_full(self) -> bool:
        outcomes = (task.now.outcome for task in self._tasks.values())
        size = sum(len(each.data) for each in outcomes if isinstance(each, Success))
        return len(self._tasks) >= _MOST_TASKS or size >= _MOST_BYTES


def _is_owner(identity: object, task: OngoingCall) -> bool:
    try:
        return caller_key_of(identity) == task.owner
    except Forbidden:
        return False


def _has_expired(task: OngoingCall) -> bool:
    return task.now.expires is not None and task.now.expires < datetime.now(UTC)
