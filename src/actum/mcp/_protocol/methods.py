"""The methods that list and use a server's tools, prompts and resources. They are the same in both eras."""

from typing import Any, Literal

from msgspec import Struct
from pydantic_core import to_json

from actum._core.action.spec import ActionSpec
from actum._core.action.uri import MAX_URI
from actum._core.call.invocation import Invocation
from actum._core.questions.state import Answers
from actum.mcp._protocol import headers as _headers
from actum.mcp._protocol import messages as _messages
from actum.mcp._protocol.envelope import (
    Params,
    members,
    object_of,
)
from actum.mcp._protocol.headers import Headers
from actum.mcp._protocol.messages import (
    INVALID_PARAMS,
    ProtocolError,
    RequestId,
)
from actum.mcp._protocol.results import ToolCall, not_found
from actum.mcp._protocol.steps import Reply
from actum.mcp._server.completion import choices, completion
from actum.mcp._server.table import MCP, TableEntry, ToolTable

IDS = (int, str)
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


class Request(Struct):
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


class TableMethods:
    """Each method takes a request, and gives the reply to send or the call to make. It may raise `ProtocolError`.

    Args:
        table: What the server offers.
        complete: The members that end each result of the modern era.
    """

    def __init__(self, table: ToolTable, complete: dict[str, Any]) -> None:
        self._table, self._complete = table, complete
        self._tail = _messages.members(complete)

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

    def call_tool(self, request: Request) -> ToolCall:
        name, arguments = self._named(request, "tool")
        entry = self._table.entries.get(name)
        if entry is None or entry.action.mcp.kind != "tool":
            raise _no_such("tool", name)
        # A mismatch names the header, which is the tool's own text.
        if entry.mirrors and request.modern and request.headers is not None and _is_approved(entry):
            _headers.require_mirrors(request.headers, entry.mirrors, arguments)
        return self._begin(request, entry, entry.action, arguments)

    def get_prompt(self, request: Request) -> ToolCall:
        name, arguments = self._named(request, "prompt")
        entry = self._prompt(name)
        if entry.action.mcp.is_relayed:
            return self._begin(request, entry, entry.action, arguments)
        # A form sends the fields that were left blank, too.
        needed = entry.action.input.schema.get("required", ())
        filled = {key: value for key, value in members(arguments).items() if value != b'""' or key in needed}
        return self._begin(request, entry, entry.action, object_of(filled))

    def read_resource(self, request: Request) -> ToolCall:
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
        step.uri, step.tail = uri, _messages.members(self.cacheable(True)) if request.modern else b""
        return step

    def suggest(self, request: Request) -> Reply | ToolCall:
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

    def cacheable(self, private: bool) -> dict[str, Any]:
        # The list may change at any moment, so no lifetime is promised.
        return {**self._complete, "ttlMs": 0, "cacheScope": "private" if private else "public"}

    def list_items(self, request: Request) -> Reply:
        if request.params.get("cursor") is not None:
            raise ProtocolError(INVALID_PARAMS, "The list is one page. Send no cursor.", 200)
        private, key = request.private or self._table.hides_forbidden, LISTS[request.method]
        tail = _messages.members(self.cacheable(private)) if request.modern else b""
        return Reply(
            _messages.listing(
                request.id, key, self._table.listing(key, request.identity, request.modern), tail
            )
        )


def _is_approved(entry: TableEntry) -> bool:
    gate = entry.service.gate
    return gate is None or gate.refusal(MCP, entry.action.id) is None


def _no_such(kind: str, name: str) -> ProtocolError:
    return ProtocolError(INVALID_PARAMS, f"There is no {kind} {name[:200]!r}. See {kind}s/list.", 200)
