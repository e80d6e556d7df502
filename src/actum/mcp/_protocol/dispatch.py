"""MCP without I/O: a message goes in, and what the transport must do comes out.

A transport gives each message to `Protocol.receive`, which reads it and finds its era. In the modern era
(2026-07-28) every request names its revision. In the legacy era a client opens with `initialize`. The handler
of the method then returns one of the steps in `steps.py`: most often a `Reply` to send, or a `ToolCall` to make.
The handlers that open a connection are here, and those of tools, prompts and resources are in `methods.py`.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from actum._core.call.telemetry import observe_mcp_error
from actum.mcp._protocol import headers as _headers
from actum.mcp._protocol import messages as _messages
from actum.mcp._protocol.envelope import (
    Envelope,
    Message,
    Params,
    TooManyValues,
    read_request,
)
from actum.mcp._protocol.headers import Headers
from actum.mcp._protocol.messages import (
    BATCHING,
    CAPABILITIES_KEY,
    IDS,
    INVALID_PARAMS,
    INVALID_REQUEST,
    LEGACY,
    METHOD_NOT_FOUND,
    MODERN,
    MODERN_HEADER,
    PARSE_ERROR,
    SERVER_INFO_KEY,
    SUBSCRIPTION_KEY,
    TASKS,
    UNSUPPORTED_VERSION,
    VERSION_KEY,
    ProtocolError,
    RequestId,
)
from actum.mcp._protocol.methods import LISTS, TableMethods
from actum.mcp._protocol.request import Request, Sender
from actum.mcp._protocol.steps import Batch, Cancel, Listen, Reply, Response, Step
from actum.mcp._protocol.subscribing import WantedResources
from actum.mcp._protocol.tasks import TaskMethods
from actum.mcp._server.table import ToolTable

_EMPTY: dict[str, Any] = {}
_NO_PARAMS: Params = {}
_MOST_BATCHED = 100
_Handler = Callable[[Request], Step]
#: Each method's handler, by whether the request is of the 2026-07-28 era.
_Methods = dict[bool, dict[str, _Handler]]


def _changes(lists: Iterable[str], params: dict[str, Any] | None = None) -> dict[str, bytes]:
    return {each: _messages.notification(f"notifications/{each}/list_changed", params) for each in lists}


#: How a client of an older revision listens: with no request, and no acknowledgement.
LEGACY_LISTEN = Listen(None, None, _changes(["tools", "prompts", "resources"]), None)


class Protocol:
    """One server's side of MCP. It keeps nothing about any client, so every connection can share it."""

    def __init__(
        self,
        table: ToolTable,
        *,
        name: str,
        version: str,
        instructions: str | None,
        protocols: Iterable[str],
        notifies: bool = True,
    ) -> None:
        """`notifies` says whether its transport can tell clients that a list has changed."""
        wanted = [protocols] if isinstance(protocols, str) else list(protocols)
        known = (MODERN, *LEGACY)
        if not wanted or not set(wanted) <= set(known):
            raise ValueError(f"protocols is {wanted!r}. Give one or more of: {', '.join(known)}.")
        self._versions = [each for each in known if each in wanted]
        self._speaks_modern = MODERN in wanted
        self.legacy = [each for each in LEGACY if each in wanted]
        self._info = {"name": name, "version": version}
        self._instructions, self._notifies = instructions, notifies
        self._table = table
        self._complete = {"resultType": "complete", "_meta": {SERVER_INFO_KEY: self._info}}
        self._of_table = TableMethods(table, self._complete)
        self._of_tasks = TaskMethods(table, self._complete)
        in_both_eras: dict[str, _Handler] = {
            **dict.fromkeys(LISTS, self._of_table.list_items),
            "tools/call": self._of_table.call_tool,
            "prompts/get": self._of_table.get_prompt,
            "resources/read": self._of_table.read_resource,
            "completion/complete": self._of_table.suggest,
        }
        modern: dict[str, _Handler] = {
            **in_both_eras,
            "server/discover": self._discover,
            "subscriptions/listen": self._listen,
            "tasks/get": self._of_tasks.get,
            "tasks/update": self._of_tasks.update,
            "tasks/cancel": self._of_tasks.cancel,
        }
        legacy = in_both_eras | {"initialize": self._initialize, "ping": self._ping}
        if notifies:
            legacy |= dict.fromkeys(
                ["resources/subscribe", "resources/unsubscribe"], self._of_table.subscribe
            )
        self._methods: _Methods = {True: modern, False: legacy}
        self._batched: _Methods = {True: {}, False: in_both_eras | {"ping": self._ping}}
        self._known_methods = (*modern, *legacy)
        # 2025-11-25 has other tasks under the same names, which aren't served.
        self._only_modern = {each for each in modern.keys() - legacy.keys() if not each.startswith("tasks/")}

    def without_notifications(self) -> "Protocol":
        """The same, for a transport that can't stream."""
        return Protocol(
            self._table,
            **self._info,
            instructions=self._instructions,
            protocols=self._versions,
            notifies=False,
        )

    def receive(self, body: bytes, sender: Sender, *, in_batch: bool = False) -> Step:
        try:
            message = read_request(body)
        except ValueError as error:
            return _unreadable(body, error)
        if type(message) is not Envelope:
            return self._batch(message, sender, may_be_one=not in_batch)
        method, params, meta = message.method, message.params, _EMPTY
        if params is None:
            params = _NO_PARAMS
        if not (
            type(message.id) in IDS
            and type(method) is str
            and isinstance(params, dict)
            and message.jsonrpc == "2.0"
        ):
            return self._other_than_request(message, sender)
        if type(given := params.get("_meta")) is dict:
            meta = given
        try:
            modern = self._is_modern(method, meta, sender.headers)
            handler = (self._batched if in_batch else self._methods)[modern].get(method)
            if handler is None or (method != "tools/call" and not self._serves(method)):
                # To a 2025 client, 404 would mean that its session has ended.
                raise ProtocolError(
                    METHOD_NOT_FOUND, f"There is no method {method[:200]!r}.", 404 if modern else 200
                )
            revision = MODERN if modern else sender.agreed or LEGACY[0]
            return handler(Request(message.id, method, params, meta, modern, revision, sender))
        except ProtocolError as error:
            return self._refusal(message, error, meta if "traceparent" in meta else sender.headers)

    def _batch(self, message: Message, sender: Sender, *, may_be_one: bool) -> Batch | Reply:
        """For JSON that is no object."""
        batches = sender.agreed == BATCHING
        if batches and may_be_one and type(message) is list and 0 < len(message) <= _MOST_BATCHED:
            return Batch(
                [self.receive(bytes(each), sender, in_batch=True) for each in message], sender.identity
            )
        most = f"A batch has 1 to {_MOST_BATCHED} of them" if batches else "Send no batches"
        error = ProtocolError(INVALID_REQUEST, f"A message is one JSON object. {most}.")
        return Reply(error.encode(None), error.status)

    def _other_than_request(self, message: Envelope, sender: Sender) -> Response | Cancel | Reply | None:
        """For a notification, a response, or an object that is neither."""
        params = _NO_PARAMS if message.params is None else message.params
        try:
            if type(message.method) is str and isinstance(params, dict) and message.jsonrpc == "2.0":
                return _notification(message, message.method, params)
            return _response(message)
        except ProtocolError as error:
            return self._refusal(message, error, sender.headers)

    def _refusal(self, message: Envelope, error: ProtocolError, carrier: Mapping[Any, Any] | None) -> Reply:
        """`carrier` has the trace context."""
        if type(message.id) not in IDS:
            return Reply(error.encode(None), error.status)
        # A client may make up any number of methods, and each would begin a series in a metric.
        name = message.method if message.method in self._known_methods else "_OTHER"
        observe_mcp_error(message.id, name, error.code, carrier)
        return Reply(error.encode(message.id), error.status)

    def _serves(self, method: str) -> bool:
        """A server with no prompts, resources or tasks has none of their methods."""
        family, had = method.partition("/")[0], self._table.lists
        if family == "tasks":
            return bool(self._table.with_tasks())
        if self._table.routes.has_had_resources:
            had = had | {"resources"}
        return (
            family not in ("prompts", "resources", "completion")
            or family in had
            or (family == "completion" and len(had) > 1)
        )

    def _is_modern(self, method: str, meta: dict[str, Any], headers: Headers | None) -> bool:
        """Which era the request is of. Raises if it breaks that era's rules."""
        version = meta.get(VERSION_KEY)
        header = None if headers is None else headers.get(b"mcp-protocol-version")
        if version is None and header != MODERN_HEADER:
            if method == "initialize":
                return False
            if self.legacy and method not in self._only_modern:
                if header is not None and header.decode("latin-1") not in self.legacy:
                    raise self._unsupported(header.decode("latin-1"))
                return False
        if type(version) is not str or type(meta.get(CAPABILITIES_KEY)) is not dict:
            raise ProtocolError(INVALID_PARAMS, f"params._meta needs {VERSION_KEY} and {CAPABILITIES_KEY}.")
        if headers is not None:
            if header != MODERN_HEADER or version != MODERN:
                _headers.require(headers, b"mcp-protocol-version", version)
            if headers.get(b"mcp-method") != method.encode():
                _headers.require(headers, b"mcp-method", method)
        if version == MODERN and self._speaks_modern:
            return True
        if version not in self.legacy:
            raise self._unsupported(version)
        return False

    def _unsupported(self, version: str) -> ProtocolError:
        return ProtocolError(
            UNSUPPORTED_VERSION,
            f"The protocol version is not supported. Use one of: {', '.join(self._versions)}.",
            data={"supported": self._versions, "requested": version},
        )

    def _about(self, request: Request) -> dict[str, Any]:
        capabilities: dict[str, Any] = {
            each: {"listChanged": self._notifies} for each in self._table.lists_now()
        }
        if self._notifies and self._table.subscribes:
            capabilities["resources"]["subscribe"] = True
        if request.modern and self._table.with_tasks():
            capabilities.setdefault("extensions", {})[TASKS] = {}
        completions: dict[str, Any] = {"completions": {}} if self._table.completes else {}
        text = "\n\n".join(
            filter(None, [self._instructions, *self._table.instructions(request.sender.identity)])
        )
        return {"capabilities": capabilities | completions, **({"instructions": text} if text else {})}

    def _discover(self, request: Request) -> Reply:
        body = {
            "supportedVersions": self._versions,
            **self._about(request),
            **self._of_table.cacheable(request.sender.is_private),
        }
        return Reply(_messages.result(request.id, body))

    def _initialize(self, request: Request) -> Reply:
        wanted = request.params.get("protocolVersion")
        if not isinstance(wanted, str):
            raise ProtocolError(INVALID_PARAMS, "initialize needs protocolVersion as a string.")
        if not self.legacy:
            raise self._unsupported(wanted)
        agreed = wanted if wanted in self.legacy else self.legacy[0]
        body = {"protocolVersion": agreed, "serverInfo": self._info, **self._about(request)}
        modes = _messages.modes_of(request.params.get("capabilities"), agreed)
        return Reply(
            _messages.result(request.id, body),
            opens_session=agreed,
            modes=modes,
            client=request.params.get("clientInfo"),
        )

    def _ping(self, request: Request) -> Reply:
        return Reply(_messages.result(request.id, {}))

    def _listen(self, request: Request) -> Listen:
        wanted = request.params.get("notifications")
        if not isinstance(wanted, dict):
            raise ProtocolError(INVALID_PARAMS, "subscriptions/listen needs notifications as an object.", 200)
        meta = {SUBSCRIPTION_KEY: request.id}
        lists = [each for each in self._table.lists_now() if wanted.get(f"{each}ListChanged") is True]
        granted = {f"{each}ListChanged": True for each in lists}
        uris = wanted.get("resourceSubscriptions") or []
        if not isinstance(uris, list) or not all(isinstance(each, str) for each in uris):
            raise ProtocolError(INVALID_PARAMS, "resourceSubscriptions must be a list of URIs.", 200)
        tasks = self._of_tasks.watch(request, wanted["taskIds"]) if wanted.get("taskIds") else None

        def acknowledge(watched: list[str], task_ids: list[str]) -> bytes:
            named = {"resourceSubscriptions": watched, "taskIds": task_ids}
            all_granted = granted | {key: each for key, each in named.items() if each}
            params = {"_meta": meta, "notifications": all_granted}
            return _messages.notification("notifications/subscriptions/acknowledged", params)

        resources = WantedResources(
            list(dict.fromkeys(uris)), self._of_table.subscriber(request), acknowledge
        )
        return Listen(
            request.id,
            None if uris or tasks else acknowledge([], []),
            _changes(lists, {"_meta": meta}),
            _messages.result(request.id, {**self._complete, "_meta": {**meta, SERVER_INFO_KEY: self._info}}),
            resources if uris or tasks else None,
            tasks,
        )


def _unreadable(body: bytes, error: ValueError) -> Reply:
    if isinstance(error, TooManyValues):
        return Reply(ProtocolError(INVALID_REQUEST, str(error)).encode(error.id), 400)
    return Reply(ProtocolError(PARSE_ERROR, f"The message is not JSON: {error}.").encode(_id_in(body)), 400)


def _id_in(body: bytes) -> RequestId | None:
    """The id of a request that is not quite JSON, such as one with half a surrogate pair. Its client is waiting."""
    try:
        found = json.loads(body.decode(errors="replace"), strict=False)["id"]
        return found if type(found) in IDS and to_json(found) else None
    except (ValueError, RecursionError, TypeError, KeyError, PydanticSerializationError):
        return None


def _response(message: Envelope) -> Response | None:
    if message.jsonrpc != "2.0" or message.has_method or not (message.result or message.error):
        raise ProtocolError(
            INVALID_REQUEST, 'A request has "jsonrpc": "2.0", a method, and params as an object.'
        )
    return Response(message.id, bytes(message.result)) if type(message.id) in IDS else None


def _notification(message: Envelope, method: str, params: Params) -> Cancel | None:
    if message.has_id:
        raise ProtocolError(INVALID_REQUEST, "A request's id must be a string or an integer.")
    if method == "notifications/cancelled" and type(params.get("requestId")) in IDS:
        return Cancel(params["requestId"])
    return None
