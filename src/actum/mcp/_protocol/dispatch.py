"""MCP without I/O: a message goes in, and what the transport must do comes out.

A transport gives each message to `Protocol.receive`, which reads it and finds its era. In the modern era
(2026-07-28) every request names its revision. In the legacy era a client opens with `initialize`. The handler
of the method then returns one of the steps in `steps.py`: most often a `Reply` to send, or a `ToolCall` to make.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pydantic_core import PydanticSerializationError, to_json

from actum._core.action.spec import ActionSpec
from actum._core.action.uri import MAX_URI
from actum._core.call.invocation import Invocation
from actum._core.call.telemetry import observe_mcp_error
from actum._core.questions.state import Answers
from actum.mcp._protocol import headers as _headers
from actum.mcp._protocol import messages as _messages
from actum.mcp._protocol.envelope import (
    Envelope,
    Message,
    Params,
    TooManyValues,
    members,
    object_of,
    read_request,
)
from actum.mcp._protocol.headers import Headers
from actum.mcp._protocol.messages import (
    BATCHING,
    CAPABILITIES_KEY,
    INVALID_PARAMS,
    INVALID_REQUEST,
    LEGACY,
    METHOD_NOT_FOUND,
    MODERN,
    PARSE_ERROR,
    SERVER_INFO_KEY,
    SUBSCRIPTION_KEY,
    UNSUPPORTED_VERSION,
    VERSION_KEY,
    ProtocolError,
    RequestId,
)
from actum.mcp._protocol.results import ToolCall, not_found
from actum.mcp._protocol.steps import Batch, Cancel, Listen, Reply, Response, Step
from actum.mcp._server.completion import choices, completion
from actum.mcp._server.table import MCP, TableEntry, ToolTable

_EMPTY: dict[str, Any] = {}
_NO_PARAMS: Params = {}
_MOST_BATCHED = 100
_MODERN_HEADER = MODERN.encode()
IDS = (int, str)
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


@dataclass(slots=True)
class Request:
    """A request that has passed the rules of its era."""

    id: RequestId
    method: str
    params: Params
    meta: dict[str, Any]
    modern: bool
    revision: str
    headers: Headers | None
    identity: Any
    private: bool


_Handler = Callable[["Protocol", Request], Step]
#: Each method's handler, by whether the request is of the 2026-07-28 era.
_Methods = dict[bool, dict[str, _Handler]]


def _changes(lists: Iterable[str], params: dict[str, Any] | None = None) -> dict[str, bytes]:
    return {each: _messages.notification(f"notifications/{each}/list_changed", params) for each in lists}


#: How a client of an older revision listens: with no request, and no acknowledgement.
LEGACY_LISTEN = Listen(None, None, _changes(["tools", "prompts", "resources"]), None)


class Protocol:
    """One server's side of MCP. It keeps nothing about any client, so every connection can share it."""

    #: Whether its transport can tell clients that a list has changed.
    notifies = True

    def __init__(
        self, table: ToolTable, *, name: str, version: str, instructions: str | None, protocols: Iterable[str]
    ) -> None:
        wanted = [protocols] if isinstance(protocols, str) else list(protocols)
        known = (MODERN, *LEGACY)
        if not wanted or not set(wanted) <= set(known):
            raise ValueError(f"protocols is {wanted!r}. Give one or more of: {', '.join(known)}.")
        self._versions = [each for each in known if each in wanted]
        self._speaks_modern = MODERN in wanted
        self.legacy = [each for each in LEGACY if each in wanted]
        self._info = {"name": name, "version": version}
        self._instructions = [instructions] if instructions else []
        self._table = table
        self._complete = {"resultType": "complete", "_meta": {SERVER_INFO_KEY: self._info}}
        self._tail = _messages.members(self._complete)

    def receive(
        self,
        body: bytes,
        headers: Headers | None,
        identity: Any,
        private: bool = False,
        agreed: str | None = None,
    ) -> Step:
        """`headers` is None on stdio. `private` says that the endpoint authenticates its callers.

        `agreed` is the revision that the session's `initialize` settled on, where that is known.
        """
        try:
            message = read_request(body)
            batch = None
            if type(message) is list and agreed == BATCHING and 0 < len(message) <= _MOST_BATCHED:
                batch = [read_request(bytes(each)) for each in message]
        except TooManyValues as error:
            return Reply(ProtocolError(INVALID_REQUEST, str(error)).encode(error.id), 400)
        except ValueError as error:
            return Reply(
                ProtocolError(PARSE_ERROR, f"The message is not JSON: {error}.").encode(_id_in(body)), 400
            )
        if batch is not None:
            return Batch(
                [self._step(each, headers, identity, private, agreed, self._BATCHED) for each in batch],
                identity,
            )
        return self._step(message, headers, identity, private, agreed, self._METHODS)

    def _step(
        self,
        message: Message,
        headers: Headers | None,
        identity: Any,
        private: bool,
        agreed: str | None,
        methods: _Methods,
    ) -> Step:
        request: RequestId | None = None
        meta = _EMPTY
        try:
            if type(message) is not Envelope:
                most = (
                    f"A batch has 1 to {_MOST_BATCHED} of them" if agreed == BATCHING else "Send no batches"
                )
                raise ProtocolError(INVALID_REQUEST, f"A message is one JSON object. {most}.")
            if type(message.id) in IDS:
                request = message.id
            method, params = message.method, _NO_PARAMS if message.params is None else message.params
            if type(method) is not str or not isinstance(params, dict) or message.jsonrpc != "2.0":
                _require_response(message)
                return None if request is None else Response(request, bytes(message.result))
            if request is None:
                return _notification(message, method, params)
            if type(given := params.get("_meta")) is dict:
                meta = given
            modern = self._is_modern(method, meta, headers)
            handler = methods[modern].get(method)
            if handler is None or (method != "tools/call" and not self._serves(method)):
                # To a 2025 client, 404 would mean that its session has ended.
                raise ProtocolError(
                    METHOD_NOT_FOUND, f"There is no method {method[:200]!r}.", 404 if modern else 200
                )
            revision = MODERN if modern else agreed or LEGACY[0]
            return handler(
                self, Request(request, method, params, meta, modern, revision, headers, identity, private)
            )
        except ProtocolError as error:
            if request is not None and type(message) is Envelope:
                # A client may make up any number of methods, and each would begin a series in a metric.
                name = message.method if message.method in self._KNOWN_METHODS else "_OTHER"
                observe_mcp_error(request, name, error.code, meta if "traceparent" in meta else headers)
            return Reply(error.encode(request), error.status)

    def _serves(self, method: str) -> bool:
        """A server with no prompts or resources has none of their methods."""
        family = method.partition("/")[0]
        return (
            family not in ("prompts", "resources", "completion")
            or family in self._table.lists
            or (family == "completion" and len(self._table.lists) > 1)
        )

    def _is_modern(self, method: str, meta: dict[str, Any], headers: Headers | None) -> bool:
        """Which era the request is of. Raises if it breaks that era's rules."""
        version = meta.get(VERSION_KEY)
        header = None if headers is None else headers.get(b"mcp-protocol-version")
        if version is None and header != _MODERN_HEADER:
            if method == "initialize":
                return False
            if self.legacy and method not in self._ONLY_MODERN:
                if header is not None and header.decode("latin-1") not in self.legacy:
                    raise self._unsupported(header.decode("latin-1"))
                return False
        if type(version) is not str or type(meta.get(CAPABILITIES_KEY)) is not dict:
            raise ProtocolError(INVALID_PARAMS, f"params._meta needs {VERSION_KEY} and {CAPABILITIES_KEY}.")
        if headers is not None:
            if header != _MODERN_HEADER or version != MODERN:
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
            each: {"listChanged": self.notifies} for each in sorted(self._table.lists)
        }
        completions: dict[str, Any] = {"completions": {}} if len(capabilities) > 1 else {}
        text = "\n\n".join([*self._instructions, *self._table.instructions(request.identity)])
        return {"capabilities": capabilities | completions, **({"instructions": text} if text else {})}

    def _discover(self, request: Request) -> Reply:
        body = {
            "supportedVersions": self._versions,
            **self._about(request),
            **self._cacheable(request.private),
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
        may_ask = agreed > BATCHING and _messages.shows_forms(request.params.get("capabilities"))
        return Reply(_messages.result(request.id, body), opens_session=agreed, may_ask=may_ask)

    def _ping(self, request: Request) -> Reply:
        return Reply(_messages.result(request.id, {}))

    def _listen(self, request: Request) -> Listen:
        wanted = request.params.get("notifications")
        if not isinstance(wanted, dict):
            raise ProtocolError(INVALID_PARAMS, "subscriptions/listen needs notifications as an object.", 200)
        meta = {SUBSCRIPTION_KEY: request.id}
        lists = [each for each in sorted(self._table.lists) if wanted.get(f"{each}ListChanged") is True]
        granted = {f"{each}ListChanged": True for each in lists}
        return Listen(
            request.id,
            _messages.notification(
                "notifications/subscriptions/acknowledged", {"_meta": meta, "notifications": granted}
            ),
            _changes(lists, {"_meta": meta}),
            _messages.result(request.id, {**self._complete, "_meta": {**meta, SERVER_INFO_KEY: self._info}}),
        )

    def _named(self, request: Request, kind: str, key: Literal["name", "uri"] = "name") -> tuple[str, bytes]:
        """The name or the URI that a request asks for, and its arguments as they were written."""
        name, arguments = request.params.get(key), bytes(request.params.get("arguments", b"null"))
        if type(name) is not str:
            raise ProtocolError(
                INVALID_PARAMS, f"{request.method} needs the {kind}'s {key} as a string.", 200
            )
        headers = request.headers if request.modern else None
        if headers is not None and not (
            headers.get(b"mcp-name") == name.encode() and name in self._table.entries
        ):
            _headers.require(headers, b"mcp-name", name)
        if arguments == b"null":
            return name, b"{}"
        if arguments[:1] != b"{":
            raise ProtocolError(INVALID_PARAMS, f"The arguments of {request.method} must be an object.", 200)
        return name, arguments

    def _prompt(self, name: str) -> TableEntry:
        entry = self._table.entries.get(f"prompt {name}")
        if entry is None or entry.action.mcp.kind != "prompt":
            raise _no_such("prompt", name)
        return entry

    def _begin(
        self, request: Request, entry: TableEntry, spec: ActionSpec, arguments: bytes | dict[str, Any]
    ) -> ToolCall:
        meta, token = request.meta, request.meta.get("progressToken")
        payload = arguments if type(arguments) is bytes else to_json(arguments)
        carrier = meta if "traceparent" in meta else request.headers
        params, answers = request.params, None
        if "inputResponses" in params or "requestState" in params:
            answers = Answers(params.get("inputResponses"), params.get("requestState"))
        key = meta.get("actum/idempotency-key")
        call = Invocation(spec, payload, MCP, request.identity, carrier, None, entry.tool.name, answers, key)
        if entry.owner.view is not None:
            call.occupy(entry.owner.calls)
        tail = self._tail if request.modern else b""
        return ToolCall(
            request.id,
            request.method,
            entry,
            call,
            request.modern,
            request.revision,
            tail,
            None if token is None or type(token) not in IDS else token,
            meta,
        )

    def _call(self, request: Request) -> ToolCall:
        name, arguments = self._named(request, "tool")
        entry = self._table.entries.get(name)
        if entry is None or entry.action.mcp.kind != "tool":
            raise _no_such("tool", name)
        # A mismatch names the header, which is the tool's own text.
        if entry.mirrors and request.modern and request.headers is not None and _is_approved(entry):
            _headers.require_mirrors(request.headers, entry.mirrors, arguments)
        return self._begin(request, entry, entry.action, arguments)

    def _get_prompt(self, request: Request) -> ToolCall:
        name, arguments = self._named(request, "prompt")
        entry = self._prompt(name)
        if entry.action.mcp.is_relayed:
            return self._begin(request, entry, entry.action, arguments)
        # A form sends the fields that were left blank, too.
        needed = entry.action.input.schema.get("required", ())
        filled = {key: value for key, value in members(arguments).items() if value != b'""' or key in needed}
        return self._begin(request, entry, entry.action, object_of(filled))

    def _read(self, request: Request) -> ToolCall:
        uri = self._named(request, "resource", "uri")[0]
        if len(uri) > MAX_URI:
            raise ProtocolError(
                INVALID_PARAMS, f"The URI is over {MAX_URI} characters. Send a shorter one.", 200
            )
        entry = self._table.resource_at(uri, request.identity)
        if entry is None or (template := entry.action.mcp.uri) is None:
            raise not_found(uri, request.revision, "There is no such resource. See resources/list.")
        try:
            if entry.action.mcp.is_relayed:
                values = {"uri": uri}
            else:  # A call that will be refused needs no values, and an error about them would name the template.
                is_refused = not (_is_approved(entry) and entry.served.is_shown(MCP, request.identity))
                values = {} if is_refused else template.values(uri)
        except ValueError as error:
            raise ProtocolError(INVALID_PARAMS, f"The URI {error}.", 200, {"uri": uri}) from None
        step = self._begin(request, entry, entry.action, values)
        step.uri, step.tail = uri, _messages.members(self._cacheable(True)) if request.modern else b""
        return step

    def _suggest(self, request: Request) -> Reply | ToolCall:
        match request.params:
            case {
                "ref": {"type": "ref/prompt", "name": str(name)},
                "argument": {"name": str(parameter), "value": str(typed)},
            }:
                entry: TableEntry | None = self._prompt(name)
            case {
                "ref": {"type": "ref/resource", "uri": str(name)},
                "argument": {"name": str(parameter), "value": str(typed)},
            }:
                entry = next(
                    (
                        each
                        for each in self._table.resources
                        if each.action.mcp.uri and each.action.mcp.uri.text == name
                    ),
                    None,
                )
            case _:
                raise ProtocolError(
                    INVALID_PARAMS, "completion/complete needs a ref, and an argument's name and value.", 200
                )
        if entry is None:
            raise ProtocolError(
                INVALID_PARAMS, "There is no such template. See resources/templates/list.", 200
            )
        may_see = _is_approved(entry) and entry.served.is_shown(MCP, request.identity)
        if may_see and entry.completing is not None and parameter in entry.completing.functions:
            context = request.params.get("context")
            others = context.get("arguments") if isinstance(context, dict) else None
            asked = {"name": parameter, "value": typed, "others": others if isinstance(others, dict) else {}}
            step = self._begin(request, entry, entry.completing.spec, asked)
            step.service = entry.completing.service
            return step
        found = completion(choices(entry.action, parameter, typed) if may_see else ())
        return Reply(
            _messages.result(request.id, {"completion": found, **(self._complete if request.modern else {})})
        )

    def _cacheable(self, private: bool) -> dict[str, Any]:
        # The list may change at any moment, so no lifetime is promised.
        return {**self._complete, "ttlMs": 0, "cacheScope": "private" if private else "public"}

    def _list(self, request: Request) -> Reply:
        if request.params.get("cursor") is not None:
            raise ProtocolError(INVALID_PARAMS, "The list is one page. Send no cursor.", 200)
        private, key = request.private or self._table.hides_forbidden, LISTS[request.method]
        tail = _messages.members(self._cacheable(private)) if request.modern else b""
        return Reply(
            _messages.listing(
                request.id, key, self._table.listing(key, request.identity, request.modern), tail
            )
        )

    _IN_BOTH_ERAS: ClassVar[dict[str, _Handler]] = {
        **dict.fromkeys(LISTS, _list),
        "tools/call": _call,
        "prompts/get": _get_prompt,
        "resources/read": _read,
        "completion/complete": _suggest,
    }
    _METHODS: ClassVar[_Methods] = {
        True: _IN_BOTH_ERAS | {"server/discover": _discover, "subscriptions/listen": _listen},
        False: _IN_BOTH_ERAS | {"initialize": _initialize, "ping": _ping},
    }
    _BATCHED: ClassVar[_Methods] = {True: {}, False: _IN_BOTH_ERAS | {"ping": _ping}}
    _KNOWN_METHODS = (*_METHODS[True], *_METHODS[False])
    _ONLY_MODERN = _METHODS[True].keys() - _METHODS[False].keys()


def _is_approved(entry: TableEntry) -> bool:
    gate = entry.service.gate
    return gate is None or gate.refusal(MCP, entry.action.id) is None


def _no_such(kind: str, name: str) -> ProtocolError:
    return ProtocolError(INVALID_PARAMS, f"There is no {kind} {name[:200]!r}. See {kind}s/list.", 200)


def _id_in(body: bytes) -> RequestId | None:
    """The id of a request that is not quite JSON, such as one with half a surrogate pair. Its client is waiting."""
    try:
        found = json.loads(body.decode(errors="replace"), strict=False)["id"]
        return found if type(found) in IDS and to_json(found) else None
    except (ValueError, RecursionError, TypeError, KeyError, PydanticSerializationError):
        return None


def _require_response(message: Envelope) -> None:
    """What is no request must be a response."""
    if message.jsonrpc != "2.0" or message.has_method or not (message.result or message.error):
        raise ProtocolError(
            INVALID_REQUEST, 'A request has "jsonrpc": "2.0", a method, and params as an object.'
        )


def _notification(message: Envelope, method: str, params: Params) -> Cancel | None:
    if message.has_id:
        raise ProtocolError(INVALID_REQUEST, "A request's id must be a string or an integer.")
    if method == "notifications/cancelled" and type(params.get("requestId")) in IDS:
        return Cancel(params["requestId"])
    return None
