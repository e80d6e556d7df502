"""A call's outcome as the message that answers a tools/call, a prompts/get or a resources/read."""

import json
from typing import Any

from msgspec import Struct
from msgspec.json import Encoder
from pydantic_core import from_json, to_json

from actum import ActionError, Cancelled, InputRequired, InvalidInput, ResultTooLarge
from actum._core.action.outcome import Failure, Success
from actum._core.call.invocation import Invocation
from actum._core.errors import InvalidAnswer
from actum._core.files.for_models import block_of
from actum._core.questions.respondent import Mode, mode_of
from actum._core.service.service import Service
from actum._core.task_tools import StillRunning, is_task_tool
from actum._core.tasks.task import KeptFile, Started
from actum.mcp._protocol.messages import (
    CAPABILITIES_KEY,
    IDS,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    MISSING_CAPABILITY,
    PROGRESS_KEY,
    RESOURCE_NOT_FOUND,
    ProtocolError,
    RequestId,
    modes_of,
    request_of,
    result,
    takes_tasks,
    task_fields,
)
from actum.mcp._protocol.revisions import block_for, error_for, not_found_code, result_for, with_code
from actum.mcp._relayed import McpError
from actum.mcp._server.table import TableEntry, ToolTable

_CANT_ASK = "A person must answer first, and this client can't be asked. Use a client that has elicitation."
_NEEDS_SESSION = "Over HTTP, before revision 2026-07-28, the server also needs sticky=True."
#: For the parts of a usual answer, which it writes in half the time that pydantic takes.
_encode = Encoder().encode


class ToolCall(Struct):
    """Make this call, of a tool, a prompt or a resource, and send its outcome with `tail`."""

    id: RequestId
    method: str
    entry: TableEntry
    call: Invocation
    modern: bool
    revision: str
    tail: bytes
    #: The request's `_meta`.
    meta: dict[str, Any]
    #: The URI that was asked for, if it reads a resource.
    uri: str | None = None
    #: Set where the call is for suggestions, which another service than the entry's makes.
    service: Service | None = None
    #: Where the same result can be fetched over HTTP, if it is a file and the server has a route for it.
    file_url: str | None = None
    #: False where the client's next request may not find a task that this one starts.
    may_be_task: bool = True
    #: Set if the call may become a task, or is to follow one.
    table: ToolTable | None = None

    @property
    def progress_token(self) -> RequestId | None:
        token = self.meta.get(PROGRESS_KEY)
        return token if type(token) in IDS else None

    @property
    def takes_task(self) -> bool:
        """Whether it may be answered with a task of MCP's extension."""
        return self.modern and self.may_be_task and self.method == "tools/call" and takes_tasks(self.meta)


def answer(request: ToolCall, outcome: Success | Failure) -> bytes:
    if isinstance(outcome, Failure):
        if isinstance(outcome.error, McpError):
            return error_for(request.id, _in_this_era(request, outcome.error.error))
        return _failure(request, outcome)
    if type(outcome) is Started:
        if not request.takes_task:
            return _failure(request, Failure(StillRunning(outcome.status)))
        return _interim(request, {"resultType": "task", **task_fields(outcome.status)})
    data, entry = outcome.data, request.entry
    if request.service is not None:
        return _result(request, completion=from_json(data))
    if entry.action.native:
        try:
            relayed = result_for(outcome, request.revision, request.tail)
        except RecursionError:
            return ProtocolError(INTERNAL_ERROR, "The server's result is nested too deeply.").encode(
                request.id
            )
        return b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (_encode(request.id), relayed)
    if entry.is_enveloped:
        value = b'{"value":%b}' % data
        return (
            b'{"jsonrpc":"2.0","id":%b,"result":{"content":[{"type":"text","text":%b}],"structuredContent":%b%b}}'
            % (
                _encode(request.id),
                _encode(value.decode()),
                value,
                request.tail,
            )
        )
    if request.uri is not None:
        if data == b"null" and entry.action.returns == "content":  # Its type is `str | None`.
            return not_found(request.uri, request.revision, "There is no such resource.").encode(request.id)
        return _result(request, contents=[_contents(request, data)])
    if entry.action.mcp.kind == "prompt":
        said = from_json(data)
        messages = [{"role": "user", "content": said}] if isinstance(said, str) else said
        messages = [{**each, "content": _block(each["content"], request.revision)} for each in messages]
        return _result(request, description=entry.tool.description, messages=messages)
    if (file := outcome.file) is not None and entry.tool.output != "void":
        task_id = outcome.task_id if isinstance(outcome, KeptFile) else None
        try:
            block = block_of(file, request.file_url, task_id)
            return _result(request, content=[_block(block, request.revision)])
        except ResultTooLarge as error:
            return _failure(request, Failure(error))
    return _result(request, content=[_block(each, request.revision) for each in entry.served.content(data)])


def error_code(request: ToolCall, outcome: Success | Failure) -> int | None:
    """The code of the JSON-RPC error that `answer` gives, or None if it gives a result."""
    if isinstance(outcome, Success) and outcome.data != b"null":  # Null may mean that a resource is missing.
        return None
    if isinstance(outcome, Failure) and isinstance(outcome.error, InputRequired) and not request.modern:
        return None  # The transport puts the question to the client, and calls again.
    code: int | None = json.loads(answer(request, outcome)).get("error", {}).get("code")
    return code


def _in_this_era(request: ToolCall, error: dict[str, Any]) -> dict[str, Any]:
    if error["code"] == MISSING_CAPABILITY and not request.modern:
        return with_code(error, INTERNAL_ERROR)
    is_not_found = request.uri is not None and error["code"] == RESOURCE_NOT_FOUND
    return with_code(error, not_found_code(request.revision)) if is_not_found else error


def not_found(uri: str, revision: str, reason: str, **data: Any) -> ProtocolError:
    return ProtocolError(not_found_code(revision), reason, 200, {"uri": uri, **data})


def lacks_capability(request: ToolCall, failed: Failure) -> bool:
    """Whether a 2026 client is refused, since it can't put the call's questions to its user."""
    if isinstance(failed.error, McpError):
        return request.modern and failed.error.error["code"] == MISSING_CAPABILITY
    return bool(_lacking_modes(request, failed))


def _lacking_modes(request: ToolCall, failed: Failure) -> set[Mode]:
    if not (request.modern and isinstance(failed.error, InputRequired)):
        return set()
    declared = modes_of(request.meta.get(CAPABILITIES_KEY), request.revision)
    return {mode_of(each) for each in failed.error.questions.values()} - declared


def _questions(request: ToolCall, asked: InputRequired) -> bytes:
    requests = {key: request_of(each) for key, each in asked.questions.items()}
    body = {"resultType": "input_required", "inputRequests": requests, "requestState": asked.state}
    return _interim(request, body)


def _interim(request: ToolCall, body: dict[str, Any]) -> bytes:
    """A 2026 result whose `resultType` says that the call is not complete."""
    return result(request.id, {**body, "_meta": from_json(b"{%b}" % request.tail[1:])["_meta"]})


def _failure(request: ToolCall, failed: Failure) -> bytes:
    error, failure = failed.error, failed.error.to_json()
    if lacking := _lacking_modes(request, failed):
        modes: dict[str, Any] = {each: {} for each in lacking} if "url" in lacking else {}
        needed = {"requiredCapabilities": {"elicitation": modes}}
        return ProtocolError(MISSING_CAPABILITY, _CANT_ASK, data=needed).encode(request.id)
    if isinstance(error, InputRequired):
        if request.modern:
            return _questions(request, error)
        failure["message"], failure["value"]["state"] = f"{_CANT_ASK} {_NEEDS_SESSION}", ""
        if request.entry.action.mcp.kind != "tool":
            return ProtocolError(INTERNAL_ERROR, failure["message"], data=failure).encode(request.id)
    # A task may be cancelled from elsewhere, or by the model itself. That is its outcome, for the model to read.
    is_of_task = request.entry.action.task or is_task_tool(request.call.spec)
    is_for_client = isinstance(error, InvalidAnswer) or (isinstance(error, Cancelled) and not is_of_task)
    if request.entry.action.mcp.kind == "tool" and not is_for_client:
        return _result(request, content=[{"type": "text", "text": to_json(failure).decode()}], isError=True)
    # Only tools have `isError`.
    reason = failure["message"] if isinstance(error, ActionError) or "ref" in failure["value"] else str(error)
    if request.uri is not None and isinstance(error, ActionError) and failed.status == 404:
        return not_found(request.uri, request.revision, reason, **failure).encode(request.id)
    is_the_callers = isinstance(error, InvalidInput | ActionError) and failed.status < 500
    return ProtocolError(INVALID_PARAMS if is_the_callers else INTERNAL_ERROR, reason, data=failure).encode(
        request.id
    )


def _result(request: ToolCall, **members: Any) -> bytes:
    return b'{"jsonrpc":"2.0","id":%b,"result":%b%b}}' % (
        to_json(request.id),
        to_json(members)[:-1],
        request.tail,
    )


def _contents(request: ToolCall, data: bytes) -> dict[str, Any]:
    action = request.entry.action
    text = data.decode() if action.returns == "json" else from_json(data)
    meta = {"_meta": action.mcp.meta} if action.mcp.meta else {}
    return {
        "uri": request.uri,
        "mimeType": action.mcp.mime_type,
        "blob" if action.returns == "bytes" else "text": text,
        **meta,
    }


def _block(block: str | dict[str, Any], revision: str) -> Any:
    """One of Actum's content blocks in MCP's shape."""
    if isinstance(block, str):
        return {"type": "text", "text": block}
    fields = {
        "mimeType" if key == "mime_type" else key: value for key, value in block.items() if value is not None
    }
    kind = fields.pop("type")
    if kind == "blob":
        fields["blob"] = fields.pop("data")
    if kind in ("resource", "blob"):
        return {"type": "resource", "resource": fields}
    return block_for({"type": kind, **fields}, revision)
