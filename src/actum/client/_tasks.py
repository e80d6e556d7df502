"""A server's tasks, for `connect`. They are followed by asking now and then, so a wait outlasts any connection."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

import httpx2
import msgspec

from actum import InputRequired, NotFound, Overloaded, Question, Service, TransportError, Unavailable
from actum._backoff import Backoff
from actum._core.action.outcome import Failure, Outcome, Success
from actum._core.action.spec import ActionSpec
from actum._core.call.invocation import Invocation
from actum._core.call.task_link import Enqueued, TaskStart
from actum._core.codec.output.codec import BadResult
from actum._core.questions.rounds import MOST_ROUNDS
from actum._core.tasks.following import NO_SUCH_TASK, until_needed
from actum._core.tasks.task import Progress, Started, State, TaskStatus

T = TypeVar("T")

#: For how many seconds a wait goes on while the server is away, as it is during a deployment.
_LONGEST_OUTAGE = 60


class TaskServer(Protocol):
    """The backend of `connect`."""

    async def task_request(
        self, method: str, path: str, *, json: object = None, most: int | None = None
    ) -> httpx2.Response:
        """A successful answer from a path under that of the tasks. Raises a `CallError`."""

    async def task_file(self, action: ActionSpec, path: str) -> Success:
        """The file at such a path. Raises a `CallError`."""


class _SentQuestion(msgspec.Struct):
    key: str
    message: str
    schema: dict[str, Any]
    url: str | None = None


class _SentProgress(msgspec.Struct):
    done: float
    total: float | None = None


class _SentTask(msgspec.Struct):
    """What `summary_of` writes."""

    id: str
    action: str
    status: State
    created: datetime
    updated: datetime
    expires: datetime | None = None
    message: str | None = None
    progress: _SentProgress | None = None
    questions: dict[str, _SentQuestion] = {}
    result: msgspec.Raw = msgspec.Raw(b"null")
    error: dict[str, Any] | None = None

    def as_status(self, action: ActionSpec) -> TaskStatus:
        """A result is not checked yet, nor a file fetched."""
        outcome: Outcome | None = Success(bytes(self.result)) if self.status == "completed" else None
        if self.error is not None:
            sent = {"failure": self.error, "text": self.error.get("message")}
            unfit = f"The task ended with an error that doesn't fit {action.id} here. Compare the contracts."
            outcome = Failure.from_json(action, sent) or Failure(TransportError(unfit))
        return TaskStatus(
            self.id,
            self.created,
            self.updated,
            expires=self.expires,
            message=self.message,
            progress=Progress(self.progress.done, self.progress.total) if self.progress else None,
            questions={
                key: Question(each.key, each.message, each.schema, url=each.url)
                for key, each in self.questions.items()
            },
            outcome=outcome,
        )


def _read(response: httpx2.Response, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(response.content, type=shape)
    except msgspec.DecodeError as error:
        raise TransportError(f"The server's answer is no task ({error}). Check the URL.") from None


def enqueued(action: ActionSpec, response: httpx2.Response, *, replayed: bool) -> Enqueued:
    """The outcome of a call that was answered with 202."""
    status = replace(_read(response, _SentTask).as_status(action), outcome=None)
    return Enqueued(msgspec.json.encode(status.id), status, replayed)


def _path_of(task_id: str) -> str:
    return "/" + quote(task_id, safe="")


class RemoteTask:
    """Implements `Task`."""

    def __init__(
        self, server: TaskServer, spec: ActionSpec, task_id: str, unread: _SentTask | None = None
    ) -> None:
        self.action = spec.id
        self._server, self._spec, self._path, self._unread = server, spec, _path_of(task_id), unread

    async def status(self, after: TaskStatus | None = None) -> TaskStatus:
        summary, self._unread = self._unread, None
        if after is not None and after.outcome is None:
            summary = await self._newer(after.updated)
        status = (summary or await self._fetch()).as_status(self._spec)
        if not isinstance(status.outcome, Success):
            return status
        if self._spec.returns == "file":
            return replace(status, outcome=await self._server.task_file(self._spec, f"{self._path}/result"))
        try:
            return replace(status, outcome=Success(self._spec.conform(status.outcome.data)))
        except BadResult as error:
            raise TransportError(f"The result of {self.action} could not be decoded. {error}") from None

    async def _fetch(self) -> _SentTask:
        return _read(await self._server.task_request("GET", self._path), _SentTask)

    async def _newer(self, seen: datetime) -> _SentTask:
        pauses, heard = Backoff(0.1, 1), time.monotonic()
        while True:
            await asyncio.sleep(pauses.pause())
            try:
                if (summary := await self._fetch()).updated > seen:
                    return summary
                heard = time.monotonic()
            except (TransportError, Unavailable, Overloaded) as error:
                if time.monotonic() - heard > _LONGEST_OUTAGE:
                    raise TransportError(f"{error} The task {self._path[1:]} may go on.") from error

    async def answer(self, answers: Mapping[str, Any]) -> None:
        self._unread = None
        # The server refuses the key of a question that somebody else has answered meanwhile.
        if wanted := {key: answers[key] for key in (await self._fetch()).questions if key in answers}:
            await self._server.task_request("POST", self._path, json={"answers": wanted})

    async def cancel(self) -> None:
        self._unread = None
        await self._server.task_request("DELETE", self._path)


class RemoteTasks:
    """Implements `Tasks`. The server decides who calls, so `identity` means nothing here.

    For that reason no surface that has callers of its own hands these tasks out.
    """

    is_stored = True

    def __init__(self, server: TaskServer, service: Service) -> None:
        self._server, self._service = server, service

    def through(self, front: Service) -> "RemoteTasks":
        """The tasks of a selection, which are only those of its actions."""
        return RemoteTasks(self._server, front)

    async def start(self, call: Invocation) -> Outcome:
        if call.spec.task:
            call.start_task(TaskStart("", 0))
        if isinstance(outcome := await self._service.call(call), Enqueued):
            return Started(b"null", replayed=outcome.replayed, status=outcome.value)
        return outcome

    async def find(self, task_id: str, identity: object) -> RemoteTask | None:
        if not isinstance(task_id, str) or not task_id.isalnum():
            return None
        await self._open()
        try:
            summary = _read(await self._server.task_request("GET", _path_of(task_id)), _SentTask)
        except NotFound as error:
            if error.reason != NO_SUCH_TASK:  # The URL is wrong, or the server keeps no tasks.
                raise
            return None
        spec = self._service.actions.get(summary.action)
        return RemoteTask(self._server, spec, task_id, summary) if spec else None

    async def newest(self, identity: object, most: int = 50) -> list[tuple[str, TaskStatus]]:
        await self._open()
        listed = _read(await self._server.task_request("GET", "", most=most), list[_SentTask])
        known = self._service.actions
        return [(each.action, each.as_status(known[each.action])) for each in listed if each.action in known]

    async def _open(self) -> None:
        if not self._service.lifetime.is_open:
            await self._service.lifetime.open_for_call()


async def outcome_of_task(
    server: TaskServer, call: Invocation, start: Callable[[], Awaitable[Outcome]]
) -> Outcome:
    """A plain call of a task's action. The task's questions become the call's own.

    Their state carries the task's id, so that the next round goes on with the same task.
    """
    task_id, replayed = call.dialogue.carried if call.dialogue else None, False
    if task_id is None:
        if not isinstance(started := await start(), Enqueued):
            return started
        task_id, replayed = started.value.id, started.replayed
    task = RemoteTask(server, call.spec, task_id)

    def report(status: TaskStatus) -> None:
        if status.progress is not None:
            call.report(*status.progress, status.message)

    for _ in range(MOST_ROUNDS):
        if (status := await until_needed(task, report)).outcome is not None:
            status.outcome.replayed = replayed
            return status.outcome
        dialogue = call.open_dialogue()
        await dialogue.begin()
        try:
            given = dialogue.answers_to(status.questions.values())
        except InputRequired as asked:
            raise InputRequired(asked.questions.values(), dialogue.carrying(task_id)) from None
        await task.answer({key: given[each.key] for key, each in status.questions.items()})
    raise TransportError(f"The task {task_id} still asks after {MOST_ROUNDS} rounds of questions.")
