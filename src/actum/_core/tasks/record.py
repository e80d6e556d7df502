"""A task as it is stored, and the JSON in its columns. Nothing here needs a database."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from actum._core.action.outcome import Failure, Outcome, Success
from actum._core.action.spec import ActionSpec
from actum._core.call.invocation import Invocation
from actum._core.call.request import CallRequest, Peer, Surface
from actum._core.call.telemetry import trace_headers
from actum._core.caller.credentials import without_credentials
from actum._core.caller.identity import caller_of, lasting_claims_of
from actum._core.caller.packed import pack_identity, unpack_identity
from actum._core.codec.output.codec import BadResult
from actum._core.errors import Internal, Question
from actum._core.files.file import File
from actum._core.idempotency.digest import digest_of
from actum._core.tasks.task import Progress, TaskStatus
from actum._log import report


class TaskStoreError(Exception):
    """The store has failed. The text is for the log."""

    #: Whether the change may have been committed all the same.
    is_unsure = False
    #: Whether the store refused this one change, so that trying again won't help.
    is_final = False


def new_id() -> str:
    return os.urandom(24).hex()


def is_id(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(r"[0-9a-f]{48}", text) is not None


def owner_of(identity: object) -> str:
    """The same for two identities only if they are the same caller of the same tenant. Raises `Forbidden`."""
    caller = caller_of(identity)
    return digest_of(json.dumps([caller and astuple(caller), lasting_claims_of(identity)]).encode())


class TaskLane(NamedTuple):
    """All that decides whether a process may run a task. Each lane is one of DBOS's queues.

    `front` is as in `TaskStart`. `is_governed` says that it was started under a governor, and so runs only under one.
    `command` is the action of the command whose code started it, if any. Such a command may have to run it too.
    """

    service: str
    front: str
    action: str
    via: Surface
    is_governed: bool = False
    command: str | None = None

    @property
    def queue(self) -> str:
        marks: list[object] = ["governed"] if self.is_governed else []
        if self.command is not None:
            marks.append({"command": self.command})
        return json.dumps([*self[:3], *astuple(self.via), *marks])

    @classmethod
    def of(cls, queue: str) -> Self:
        service, front, action, name, from_model, protocol, decodes, *marks = json.loads(queue)
        via = Surface(name, from_model=from_model, protocol=protocol, decodes=decodes)
        command = next((mark["command"] for mark in marks if isinstance(mark, dict)), None)
        return cls(service, front, action, via, "governed" in marks, command)


@dataclass
class TaskQuestions:
    """A task's questions and answers.

    Args:
        round: How many times it has asked.
        asked: The message and the schema of each of the last round's questions, by key.
        waiting: The keys of those that have no answer yet.
        answers: All answers so far, by their questions' fingerprints.
    """

    round: int = 0
    asked: dict[str, dict[str, Any]] = field(default_factory=dict)
    waiting: list[str] = field(default_factory=list)
    answers: dict[str, dict[str, Any]] = field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps(vars(self))

    def asking(self, questions: Mapping[str, Question]) -> "TaskQuestions":
        asked = {
            key: {"message": each.message, "schema": each.schema, "url": each.url}
            for key, each in questions.items()
        }
        return TaskQuestions(self.round + 1, asked, list(asked), self.answers)

    def question(self, key: str) -> Question:
        return Question(key, **self.asked[key])

    def open_questions(self) -> dict[str, Question]:
        """Each key begins with the round's number, so that no answer can count for a later question."""
        return {f"{self.round}:{key}": self.question(key) for key in self.waiting}


@dataclass(frozen=True)
class TaskRow:
    """One row of the table, whose columns `database.py` describes. A query may leave out the large ones."""

    id: str
    queue: str
    created: int
    updated: int
    expires: int
    ended: int | None
    runner: str | None
    progress: str | None
    exchange: str | None
    failure: str | None
    result: str | None = None
    result_file: str | None = None
    revocation: float = 0
    request: str | None = None
    context: str | None = None
    checkpoint: str | None = None
    interruptions: int = 0
    cancel: str | None = None

    @property
    def lane(self) -> TaskLane:
        return TaskLane.of(self.queue)

    @property
    def moment(self) -> datetime:
        """It is later after each change that a caller can see."""
        return _time(self.updated)

    def read_exchange(self) -> TaskQuestions:
        return TaskQuestions(**json.loads(self.exchange)) if self.exchange else TaskQuestions()

    def status(self, spec: ActionSpec) -> TaskStatus:
        """A `File` result is not in it yet."""
        done, total, message = json.loads(self.progress) if self.progress else (None, None, None)
        return TaskStatus(
            self.id,
            _time(self.created),
            self.moment,
            expires=None if self.runner else _time(self.expires),
            message=message,
            progress=None if done is None else Progress(done, total),
            questions={} if self.ended else self.read_exchange().open_questions(),
            outcome=self._outcome(spec) if self.ended else None,
        )

    def _outcome(self, spec: ActionSpec) -> Outcome:
        """Other code may have stored it, so it is held to the declaration that the caller knows."""
        try:
            if self.failure is None:
                return Success(b"null" if self.result is None else spec.conform(self.result.encode()))
            if (failure := Failure.from_json(spec, json.loads(self.failure))) is not None:
                return failure
            cause: Exception = ValueError("The action no longer declares its error.")
        except BadResult as error:
            cause = error
        return Failure(Internal(report("can't give a task's outcome", self.lane.service, spec.id, cause)))


def _time(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def failure_text(failure: Failure) -> str:
    return json.dumps(failure.to_json(), default=float)


def first_columns(call: Invocation, ended: Success | None) -> tuple[dict[str, Any], dict[str, File]]:
    """The row of a new task, and its files by their names on the shelf. Its input is what a person confirmed."""
    assert call.task_start is not None
    if ended is not None:
        files = {} if ended.file is None else {"result": ended.file}
        return {"result": ended.data.decode(), "result_file": "result" if files else None}, files
    context = {
        "identity": without_credentials(pack_identity(call.identity)),
        "trace": trace_headers(),
        "tool_name": call.tool_name,
        "files": [[each.name, each.media_type] for each in call.files],
        "idempotent": call.spec.idempotent,
    }
    request = replace(call.request, payload=call.payload, caller=None, answers=None)
    columns = {
        "request": request.to_json().decode(),
        "context": json.dumps(context, default=str),
        "exchange": TaskQuestions(answers=dict(call.dialogue.held) if call.dialogue else {}).to_json(),
        "revocation": call.task_start.revocation,
    }
    return columns, {str(number): file for number, file in enumerate(call.files)}


class StoredRequest:
    """Reads what `first_columns` wrote."""

    def __init__(self, row: TaskRow) -> None:
        assert row.request is not None and row.context is not None
        self._request, self._context = CallRequest.from_json(row.request.encode()), json.loads(row.context)
        self._via = row.lane.via
        #: The name and the media type of each of its files.
        self.files: list[list[str]] = self._context["files"]
        self.was_idempotent: bool = self._context["idempotent"]

    def call(self, spec: ActionSpec, peer: Peer) -> Invocation:
        context = self._context
        identity = unpack_identity(context["identity"])
        call = Invocation(
            spec, self._request.payload, self._via, identity, context["trace"], peer, context["tool_name"]
        )
        call.passed_on(self._request.key)
        return call
