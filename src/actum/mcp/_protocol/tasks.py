"""MCP's tasks extension, for any service that has `tasks`. Only revision 2026-07-28 has it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from actum import CallError, Internal
from actum._core.action.outcome import Failure, Success
from actum._core.call.invocation import Invocation
from actum._core.task_tools import find_task
from actum._core.tasks.task import KeptFile, Task, TaskStatus
from actum.mcp._protocol import headers as _headers
from actum.mcp._protocol import messages as _messages
from actum.mcp._protocol.envelope import members, object_of
from actum.mcp._protocol.messages import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    SUBSCRIPTION_KEY,
    ProtocolError,
)
from actum.mcp._protocol.request import Request
from actum.mcp._protocol.results import ToolCall, answer
from actum.mcp._protocol.steps import FileLinks, Later, WantedTasks
from actum.mcp._server.table import MCP, TableEntry, ToolTable

#: The most tasks that one stream may watch.
_MOST_WATCHED = 256


class TaskMethods:
    """Each method takes a request, and may raise `ProtocolError`. `complete` ends each of its results."""

    def __init__(self, table: ToolTable, complete: dict[str, Any]) -> None:
        self._table, self._complete = table, complete
        self._tail = _messages.as_tail(complete)

    def get(self, request: Request) -> Later:
        async def read(task: Task, entry: TableEntry, links: FileLinks | None) -> dict[str, bytes]:
            return self._written(request, entry, await task.status(), links)

        return self._with_task(request, read)

    def update(self, request: Request) -> Later:
        async def give_answers(task: Task, entry: TableEntry, links: FileLinks | None) -> dict[str, bytes]:
            if not isinstance(answers := request.params.get("inputResponses"), dict):
                raise ProtocolError(INVALID_PARAMS, "tasks/update needs inputResponses as an object.")
            await task.answer(answers)
            return {}

        return self._with_task(request, give_answers)

    def cancel(self, request: Request) -> Later:
        async def stop(task: Task, entry: TableEntry, links: FileLinks | None) -> dict[str, bytes]:
            await task.cancel()
            return {}

        return self._with_task(request, stop)

    def watch(self, request: Request, wanted: object) -> WantedTasks:
        """For the `taskIds` of a `subscriptions/listen`: what gives the notifications of each that is granted."""
        _require_extension(request)
        if not isinstance(wanted, list) or len(wanted) > _MOST_WATCHED or {*map(type, wanted)} - {str}:
            raise ProtocolError(INVALID_PARAMS, f"taskIds is a list of up to {_MOST_WATCHED} strings.", 200)

        async def grant() -> dict[str, AsyncIterator[bytes]]:
            granted = {}
            for task_id in wanted:
                with suppress(CallError):
                    task, _ = await self._find(task_id, request.sender.identity)
                    granted[task_id] = self._notifications(request, task)
            return granted

        return grant

    async def _notifications(self, request: Request, task: Task) -> AsyncIterator[bytes]:
        """The status now, and then each newer one, for as long as the caller may see the task."""
        meta, status = {"_meta": to_json({SUBSCRIPTION_KEY: request.id})}, None
        while status is None or status.outcome is None:
            try:
                status = await task.status(after=status)
                _, entry = await self._find(status.id, request.sender.identity)
            except CallError:
                return
            params = object_of(self._written(request, entry, status) | meta)
            yield b'{"jsonrpc":"2.0","method":"notifications/tasks","params":%b}' % params

    def _with_task(
        self,
        request: Request,
        use: Callable[[Task, TableEntry, FileLinks | None], Awaitable[dict[str, bytes]]],
    ) -> Later:
        _require_extension(request)
        if type(task_id := request.params.get("taskId")) is not str:
            raise ProtocolError(INVALID_PARAMS, f"{request.method} needs taskId as a string.", 200)
        if request.sender.headers is not None:
            _headers.require(request.sender.headers, b"mcp-name", task_id)

        async def reply(links: FileLinks | None) -> bytes:
            try:
                written = await use(*await self._find(task_id, request.sender.identity), links)
            except ProtocolError as error:
                return error.encode(request.id)
            except CallError as error:
                return _as_protocol_error(error).encode(request.id)
            result = object_of(written | _each_as_json(self._complete))
            return b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (to_json(request.id), result)

        return Later(reply)

    async def _find(self, task_id: str, identity: object) -> tuple[Task, TableEntry]:
        entries = self._table.with_tasks()
        served, task = await find_task(list(entries), task_id, identity, MCP)
        return task, entries[served]

    def _written(
        self, request: Request, entry: TableEntry, status: TaskStatus, links: FileLinks | None = None
    ) -> dict[str, bytes]:
        """The whole task. Its result or error is the one that a waiting client would have been sent.

        A crash is the exception: the extension wants that as a JSON-RPC error.
        """
        fields, outcome = _messages.task_fields(status), {}
        if status.state == "input_required":
            fields["inputRequests"] = {
                key: _messages.request_of(each) for key, each in status.questions.items()
            }
        elif status.outcome is not None and status.state != "cancelled":
            call = Invocation(entry.action, b"{}", MCP, request.sender.identity)
            as_call = ToolCall(
                request.id, "tools/call", entry, call, True, request.revision, self._tail, request.meta
            )
            ended = status.outcome
            if links is not None and isinstance(ended, KeptFile):
                as_call.file_url = links(as_call, ended)
            if entry.routes is not None and isinstance(ended, Success):
                ended = entry.routes.handed_out(entry.served, request.sender.identity, None, ended)
            if entry.action.task and isinstance(ended, Failure) and isinstance(ended.error, Internal):
                failure = ended.error.to_json()
                message = members(
                    ProtocolError(INTERNAL_ERROR, failure["message"], data=failure).encode(None)
                )
            else:
                message = members(answer(as_call, ended))
            # MCP calls a task failed only for a JSON-RPC error, and not for a result with `isError`.
            key, fields["status"] = ("result", "completed") if "result" in message else ("error", "failed")
            outcome = {key: message[key]}
        return _each_as_json(fields) | outcome


def _require_extension(request: Request) -> None:
    if not _messages.takes_tasks(request.meta):
        raise _messages.tasks_needed()


def _as_protocol_error(error: CallError) -> ProtocolError:
    """A client gives a task up after INVALID_PARAMS, so a store that is down for a moment must not cause one."""
    code = INVALID_PARAMS if error.status < 500 else INTERNAL_ERROR
    return ProtocolError(code, str(error), 200, error.to_json())


def _each_as_json(fields: dict[str, Any]) -> dict[str, bytes]:
    return {key: to_json(value) for key, value in fields.items()}
