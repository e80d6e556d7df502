"""A service's tasks over HTTP: the 202 that starts one, and the routes that follow it."""

import re
from typing import Any, Literal, NotRequired, TypedDict
from urllib.parse import parse_qs, quote

import msgspec
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from actum import CallError, Forbidden, InProgress, InvalidInput
from actum._core.action.outcome import Failure, Outcome, Success
from actum._core.action.spec import ActionSpec
from actum._core.call.invocation import Invocation
from actum._core.service.service import Service
from actum._core.tasks.following import answer_by_key, found, no_such_task, start_or_answer
from actum._core.tasks.summary import MOST_LISTED, TASKS_PATH, summary_of
from actum._core.tasks.task import Started, Task, Tasks, TaskStatus
from actum.http._files.download import Download
from actum.http._guard import Guard
from actum.http._part import Endpoint
from actum.http._preconditions import check_unconditional
from actum.http._wire import (
    NO_STORE,
    Header,
    Headers,
    check_json,
    read_body,
    refuse_method,
    send_failure,
    send_json,
)

#: The key of a request's `TaskRoutes` in its ASGI scope.
TASK_ROUTES = "actum.tasks"
_RESPOND_ASYNC = re.compile(rb"(^|,)\s*respond-async\s*($|[,;=])", re.IGNORECASE)
_ASK_AGAIN = (b"retry-after", b"1")


class _SentAnswer(TypedDict):
    action: Literal["accept", "decline", "cancel"]
    content: NotRequired[dict[str, Any]]


class _SentAnswers(TypedDict):
    answers: dict[str, _SentAnswer]


def prefers_task(headers: Headers) -> bool:
    return _RESPOND_ASYNC.search(headers.get(b"prefer", b"")) is not None


class TaskResultRoute(Route):
    """The route that gives the results of one service's tasks. MCP links to it for a large file."""

    def __init__(self, path: str, endpoint: Endpoint, service: Service) -> None:
        super().__init__(path, endpoint, name="actum", include_in_schema=False)
        self._service = service

    def serves(self, service: Service, action: ActionSpec) -> bool:
        """Whether it finds the tasks that `service` has of this action."""
        own, other = self._service.stored_tasks, service.stored_tasks
        is_same_store = own is not None and other is not None and own.keeper is other.keeper
        return is_same_store and bool(action.http) and action.id in self._service.actions


class TaskRoutes:
    """The routes under one contract's path. `guard` must pass their requests on to `answer`."""

    def __init__(self, under: str, service: Service, tasks: Tasks, guard: Guard) -> None:
        self._tasks, self._service, self._guard = tasks, service, guard
        self._path = f"{under}/{TASKS_PATH}"
        enter, one = Endpoint(self._enter), f"{self._path}/{{task_id}}"
        self.routes = [
            Route(each, enter, name="actum", include_in_schema=False) for each in (self._path, one)
        ]
        self.routes.append(TaskResultRoute(f"{one}/result", enter, service))

    async def _enter(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[TASK_ROUTES] = self
        await self._guard(scope, receive, send)

    async def start(self, call: Invocation) -> Outcome:
        """Gives `Started`, or the call's refusal."""
        try:
            return await start_or_answer(self._tasks, call)
        except CallError as error:
            return Failure(error)

    async def send_started(
        self, scope: Scope, send: Send, action: ActionSpec, started: Started, extra: list[Header]
    ) -> None:
        location = quote(f"{scope.get('root_path', '').removesuffix('/')}{self._path}/{started.status.id}")
        sent = [(b"location", location.encode()), (b"preference-applied", b"respond-async"), *extra]
        await self._send_status(send, 202, action, started.status, sent)

    async def answer(
        self, scope: Scope, receive: Receive, send: Send, headers: Headers, identity: Any
    ) -> None:
        task_id, method = scope["path_params"].get("task_id"), scope["method"]
        wants_result = scope["path"].endswith(f"/{task_id}/result")
        allowed = "GET, HEAD" if task_id is None or wants_result else "GET, HEAD, POST, DELETE"
        if method not in allowed.split(", "):
            return await refuse_method(send, allowed)
        try:
            if task_id is None:
                return await self._send_list(scope, send, identity)
            task, action = await self._find(task_id, identity)
            if method in ("POST", "DELETE"):
                check_unconditional(headers)
            if method == "DELETE":
                await task.cancel()
            elif method == "POST":
                await answer_by_key(task, await self._answers(receive, headers))
            status = await task.status()
            if wants_result and status.outcome is None:
                raise InProgress("The task has not ended. Ask again later.", retry_after=1)
        except CallError as error:
            return await send_failure(send, error, self._guard.challenge(error, identity))
        timeout = self._guard.send_timeout
        if not wants_result or status.outcome is None:
            await self._send_status(send, 200, action, status, [])
        elif isinstance(status.outcome, Failure):
            await send_failure(send, status.outcome.error, timeout=timeout)
        elif (file := status.outcome.file) is not None:
            await Download(file, action, None, headers, timeout, self._service.gate)(scope, receive, send)
        else:
            await send_json(send, 200, status.outcome.data, [NO_STORE], timeout)

    async def _find(self, task_id: str, identity: object) -> tuple[Task, ActionSpec]:
        task = await found(self._tasks, task_id, identity)
        if (action := self._served(task.action)) is None:
            raise no_such_task()
        return task, action

    def _served(self, action_id: str) -> ActionSpec | None:
        action = self._service.actions.get(action_id)
        return action if action and action.http else None

    async def _answers(self, receive: Receive, headers: Headers) -> dict[str, Any]:
        check_json(headers)
        body = await read_body(receive, headers, self._guard.max_body, self._guard.body_timeout)
        try:
            return msgspec.json.decode(body, type=_SentAnswers)["answers"]
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InvalidInput([{"path": ["answers"], "message": str(error)}]) from None

    async def _send_list(self, scope: Scope, send: Send, identity: object) -> None:
        if identity is None:  # All callers look like one, so a task's id is all that keeps it private.
            raise Forbidden(
                "This server has no auth, so it can't tell which tasks are yours. Use a task's id."
            )
        most = parse_qs(scope["query_string"].decode("latin-1"), True).get("most", ["50"])
        if len(most) > 1 or not re.fullmatch(r"[0-9]{1,9}", most[0]) or not 0 < int(most[0]) <= MOST_LISTED:
            raise InvalidInput([{"path": ["most"], "message": f"Input should be from 1 to {MOST_LISTED}"}])
        newest = await self._tasks.newest(identity, int(most[0]))
        listed = [summary_of(*each, with_result=False) for each in newest if self._served(each[0])]
        await send_json(send, 200, msgspec.json.encode(listed), [NO_STORE], self._guard.send_timeout)

    async def _send_status(
        self, send: Send, code: int, action: ActionSpec, status: TaskStatus, extra: list[Header]
    ) -> None:
        if isinstance(status.outcome, Success) and status.outcome.file is not None:
            status.outcome.file.close()
        sent = [*extra, NO_STORE, *([_ASK_AGAIN] if status.outcome is None else [])]
        body = msgspec.json.encode(summary_of(action.id, status))
        await send_json(send, code, body, sent, self._guard.send_timeout)
