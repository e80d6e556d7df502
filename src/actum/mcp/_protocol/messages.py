"""The messages that the server sends, as bytes."""

from typing import Any

from pydantic_core import to_json

from actum._core.errors import Question
from actum._core.questions.respondent import Mode, mode_of
from actum._core.tasks.task import TaskStatus

MODERN = "2026-07-28"
"""The newest revision of MCP. It has no `initialize`, and each request names the revision."""
MODERN_HEADER = MODERN.encode()
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
"""The revisions that open with `initialize`, newest first."""
#: The one revision that has batches.
BATCHING = "2025-03-26"

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
"""The key in a `MODERN` request's `_meta` that names its revision."""
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
"""The key in a `MODERN` request's `_meta` that holds the client's capabilities."""
CLIENT_INFO_KEY = "io.modelcontextprotocol/clientInfo"
PROGRESS_KEY = "progressToken"
SERVER_INFO_KEY = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"
TASKS = "io.modelcontextprotocol/tasks"
#: How often a client is told to ask how its task is doing.
_POLL_EVERY_MS = 1000

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
"""The JSON-RPC error code for a method that the server doesn't have."""
INVALID_PARAMS = -32602
"""The JSON-RPC error code for a request whose parameters are wrong."""
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
"""The error code for a revision that the server doesn't speak."""
#: In 2025-11-25, the error that says that links must be opened before a call can work.
URL_ELICITATION_REQUIRED = -32042

RequestId = str | int
#: The types that an id may have. A bool is no `int` here.
IDS = (int, str)


class ProtocolError(Exception):
    """A JSON-RPC error, with the status that it has over HTTP."""

    def __init__(self, code: int, message: str, status: int = 400, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.status = code, status
        self._error = {"code": code, "message": message} | ({} if data is None else {"data": data})

    def encode(self, request: RequestId | None) -> bytes:
        """MCP allows no null id: where the request's is unknown, it is left out."""
        return to_json(
            {"jsonrpc": "2.0", **({} if request is None else {"id": request}), "error": self._error}
        )


def result(request: RequestId, body: dict[str, Any]) -> bytes:
    return to_json({"jsonrpc": "2.0", "id": request, "result": body})


def notification(method: str, params: dict[str, Any] | None = None) -> bytes:
    """A JSON-RPC notification of `method`, encoded. With no `params` it has no such member."""
    return to_json({"jsonrpc": "2.0", "method": method} | ({} if params is None else {"params": params}))


def progress(token: RequestId, done: float, total: float | None, message: str | None) -> bytes:
    known = {key: value for key, value in (("total", total), ("message", message)) if value is not None}
    return notification("notifications/progress", {PROGRESS_KEY: token, "progress": done, **known})


def request_of(question: Question) -> dict[str, Any]:
    """The method and the params that put a question to a client."""
    if mode_of(question) == "roots":
        return {"method": "roots/list", "params": {}}
    asked = {"mode": "url", "url": question.url} if question.url else {"requestedSchema": question.schema}
    return {"method": "elicitation/create", "params": {"message": question.message, **asked}}


def modes_of(capabilities: object, revision: str) -> frozenset[Mode]:
    """The kinds of question that a client can answer. Elicitation that names no mode means forms."""
    if not capabilities or not isinstance(capabilities, dict):
        return frozenset()
    modes: set[Mode] = {"roots"} if isinstance(capabilities.get("roots"), dict) else set()
    if isinstance(named := capabilities.get("elicitation"), dict) and revision > BATCHING:
        if "form" in named or "url" not in named:
            modes.add("form")
        if "url" in named and revision >= LEGACY[0]:
            modes.add("url")
    return frozenset(modes)


def takes_tasks(meta: dict[str, Any]) -> bool:
    """Whether a 2026 request's `_meta` declares the tasks extension."""
    extensions = meta[CAPABILITIES_KEY].get("extensions")
    return isinstance(extensions, dict) and isinstance(extensions.get(TASKS), dict)


def tasks_needed() -> "ProtocolError":
    needed: dict[str, Any] = {"requiredCapabilities": {"extensions": {TASKS: {}}}}
    return ProtocolError(MISSING_CAPABILITY, f"Declare the extension {TASKS} in this request.", data=needed)


def task_fields(status: TaskStatus) -> dict[str, Any]:
    """What is said of a task in any state."""
    kept = None if status.expires is None else int((status.expires - status.created).total_seconds() * 1000)
    return {
        "taskId": status.id,
        "status": status.state,
        "createdAt": status.created,
        "lastUpdatedAt": status.updated,
        "ttlMs": kept,
        "pollIntervalMs": _POLL_EVERY_MS,
        **({} if status.message is None else {"statusMessage": status.message}),
    }


def as_tail(body: dict[str, Any]) -> bytes:
    """An object's members as the `tail` of a result that splices JSON that is already encoded."""
    return b"," + to_json(body)[1:-1] if body else b""


def listing(request: RequestId, key: str, entries: bytes, tail: bytes) -> bytes:
    return b'{"jsonrpc":"2.0","id":%b,"result":{"%b":[%b]%b}}' % (
        to_json(request),
        key.encode(),
        entries,
        tail,
    )
