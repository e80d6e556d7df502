"""The methods that list and use a server's tools, prompts and resources. They are the same in both eras."""

from typing import Any, Literal

from msgspec.structs import replace
from pydantic_core import to_json

from actum._core.action.spec import ActionSpec
from actum._core.action.uri import MAX_URI
from actum._core.call.invocation import Invocation
from actum._core.call.request import Peer
from actum._core.questions.state import Answers
from actum._core.service.service import Service
from actum.mcp._protocol import headers as _headers
from actum.mcp._protocol import messages as _messages
from actum.mcp._protocol.envelope import (
    Params,
    members,
    object_of,
)
from actum.mcp._protocol.messages import (
    CLIENT_INFO_KEY,
    INVALID_PARAMS,
    ProtocolError,
)
from actum.mcp._protocol.request import Request
from actum.mcp._protocol.results import ToolCall, not_found
from actum.mcp._protocol.steps import Reply
from actum.mcp._protocol.subscribing import Subscribe, Subscriber
from actum.mcp._relayed_server import SubscriptionCall, SuggestionCall
from actum.mcp._server.completion import choices, completion
from actum.mcp._server.routes import Ambiguous
from actum.mcp._server.table import MCP, TableEntry, ToolTable

_OPENING_BRACE = ord("{")
#: The params of a call that answers its earlier round's questions.
_ANSWERING = frozenset(["inputResponses", "requestState"])
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


class TableMethods:
    """Each method takes a request, and gives the reply to send or the call to make. It may raise `ProtocolError`.

    Args:
        table: What the server offers.
        complete: The members that end each result of the modern era.
    """

    def __init__(self, table: ToolTable, complete: dict[str, Any]) -> None:
        self._table, self._complete = table, complete
        self._tail = _messages.as_tail(complete)

    def _named(self, request: Request, kind: str, key: Literal["name", "uri"] = "name") -> tuple[str, bytes]:
        """The name or the URI that a request asks for, and its arguments as they were written."""
        name, arguments = request.params.get(key), bytes(request.params.get("arguments", b"{}"))
        if type(name) is not str:
            raise ProtocolError(
                INVALID_PARAMS, f"{request.method} needs the {kind}'s {key} as a string.", 200
            )
        if (
            request.modern
            and (headers := request.sender.headers) is not None
            and not (headers.get(b"mcp-name") == name.encode() and name in self._table.entries)
        ):
            _headers.require(headers, b"mcp-name", name)
        if arguments[0] == _OPENING_BRACE:
            return name, arguments
        if arguments == b"null":
            return name, b"{}"
        raise ProtocolError(INVALID_PARAMS, f"The arguments of {request.method} must be an object.", 200)

    def _prompt(self, name: str) -> TableEntry:
        entry = self._table.entries.get(f"prompt {name}")
        if entry is None or entry.action.mcp.kind != "prompt":
            raise _no_such("prompt", name)
        return entry

    def _begin(
        self,
        request: Request,
        entry: TableEntry,
        spec: ActionSpec,
        payload: bytes,
        kind: type[Invocation] = Invocation,
    ) -> ToolCall:
        meta, sender = request.meta, request.sender
        call = kind(
            spec,
            payload,
            MCP,
            sender.identity,
            meta if "traceparent" in meta else sender.headers,
            Peer(client=meta.get(CLIENT_INFO_KEY, sender.client)),
            entry.tool.name,
            None if _ANSWERING.isdisjoint(request.params) else _answers_in(request.params),
            meta.get("actum/idempotency-key"),
        )
        if entry.owner.view is not None:
            call.occupy(entry.owner.calls)
        tail = self._tail if request.modern else b""
        return ToolCall(request.id, request.method, entry, call, request.modern, request.revision, tail, meta)

    def call_tool(self, request: Request) -> ToolCall:
        name, arguments = self._named(request, "tool")
        entry = self._table.entries.get(name)
        if entry is None or entry.action.mcp.kind != "tool":
            if (entry := self._table.task_tools().get(name)) is None:
                return self._call_from_app(request, name, arguments)
            return self._begin_with_tasks(request, entry, arguments)
        # A mismatch names the header, which is the tool's own text.
        if entry.mirrors and request.modern and request.sender.headers is not None and _is_approved(entry):
            _headers.require_mirrors(request.sender.headers, entry.mirrors, arguments)
        if entry.may_be_task:
            return self._begin_with_tasks(request, entry, arguments)
        return self._begin(request, entry, entry.action, arguments)

    def _begin_with_tasks(self, request: Request, entry: TableEntry, arguments: bytes) -> ToolCall:
        step = self._begin(request, entry, entry.action, arguments)
        if self._table.requires_tasks and entry.action.task and not step.takes_task:
            raise _messages.tasks_needed()
        step.table = self._table
        return step

    def _call_from_app(self, request: Request, name: str, arguments: bytes) -> ToolCall:
        """An app's page calls a relayed tool by the name that its own server gives it."""
        try:
            entry = self._table.relayed(self._table.routes.app_tool(name))
        except Ambiguous as error:
            raise ProtocolError(INVALID_PARAMS, str(error), 200) from None
        if entry is None:
            raise _no_such("tool", name)
        return self._begin(request, entry, entry.action, arguments)

    def get_prompt(self, request: Request) -> ToolCall:
        name, arguments = self._named(request, "prompt")
        entry = self._prompt(name)
        if entry.action.native:
            return self._begin(request, entry, entry.action, arguments)
        # A form sends the fields that were left blank, too.
        needed = entry.action.input.schema.get("required", ())
        filled = {key: value for key, value in members(arguments).items() if value != b'""' or key in needed}
        return self._begin(request, entry, entry.action, object_of(filled))

    def read_resource(self, request: Request) -> ToolCall:
        return self._call_resource(request, self._named(request, "resource", "uri")[0], Invocation)

    def subscribe(self, request: Request) -> Subscribe:
        """Also unsubscribes."""
        uri = self._named(request, "resource", "uri")[0]
        return Subscribe(request.id, uri, request.method == "resources/subscribe", self.subscriber(request))

    def subscriber(self, request: Request) -> Subscriber:
        # It is kept for long, so it holds nothing whose size the client chooses.
        bare = replace(request, params={}, meta={}, sender=replace(request.sender, headers=None, client=None))

        def sent_by(identity: Any) -> Request:
            return replace(bare, sender=replace(bare.sender, identity=identity))

        return Subscriber(
            request.sender.identity,
            request.sender.is_private,
            lambda uri, identity: self._call_resource(sent_by(identity), uri, SubscriptionCall),
            lambda uri, identity: self._readable_from(sent_by(identity), uri),
        )

    def _readable_from(self, request: Request, uri: str) -> Service | None:
        try:
            entry = self._resource(request, uri)[0]
        except ProtocolError:
            return None
        return entry.service if _may_use(entry, request.sender.identity) else None

    def _resource(self, request: Request, uri: str) -> tuple[TableEntry, str]:
        """What reads a URI, and the URI as that knows it. Actum's own resources come before relayed ones."""
        if len(uri) > MAX_URI:
            raise ProtocolError(
                INVALID_PARAMS, f"The URI is over {MAX_URI} characters. Send a shorter one.", 200
            )
        if (entry := self._table.resource_at(uri, request.sender.identity)) is not None:
            return entry, uri
        try:
            served, own = self._table.routes.resource_at(uri, request.sender.identity) or (None, uri)
        except Ambiguous as error:
            raise not_found(uri, request.revision, str(error)) from None
        if (entry := self._table.relayed(served)) is None:
            raise not_found(uri, request.revision, "There is no such resource. See resources/list.")
        return entry, own

    def _call_resource(self, request: Request, uri: str, relayed_kind: type[Invocation]) -> ToolCall:
        entry, own = self._resource(request, uri)
        if entry.action.native or (template := entry.action.mcp.uri) is None:
            step = self._begin(request, entry, entry.action, to_json({"uri": own}), relayed_kind)
        else:
            try:  # A call that will be refused needs no values, and an error about them would name the template.
                values = template.values(uri) if _may_use(entry, request.sender.identity) else {}
            except ValueError as error:
                raise ProtocolError(INVALID_PARAMS, f"The URI {error}.", 200, {"uri": uri}) from None
            step = self._begin(request, entry, entry.action, to_json(values))
        step.uri, step.tail = uri, _messages.as_tail(self.cacheable(True)) if request.modern else b""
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
                ) or self._table.relayed(self._table.routes.template_named(name))
            case _:
                raise ProtocolError(
                    INVALID_PARAMS, "completion/complete needs a ref, and an argument's name and value.", 200
                )
        if entry is None:
            raise ProtocolError(
                INVALID_PARAMS, "There is no such template. See resources/templates/list.", 200
            )
        may_see, context = _may_use(entry, request.sender.identity), request.params.get("context")
        others = context.get("arguments") if isinstance(context, dict) else None
        others = others if isinstance(others, dict) else {}
        if may_see and entry.action.native:
            return self._relay_suggestions(request, entry, parameter, typed, others)
        if may_see and entry.completing is not None and parameter in entry.completing.functions:
            asked = {"name": parameter, "value": typed, "others": others}
            step = self._begin(request, entry, entry.completing.spec, to_json(asked))
            step.service = entry.completing.service
            return step
        found = completion(choices(entry.action, parameter, typed) if may_see else ())
        return Reply(
            _messages.result(request.id, {"completion": found, **(self._complete if request.modern else {})})
        )

    def _relay_suggestions(
        self, request: Request, entry: TableEntry, parameter: str, typed: str, others: dict[str, Any]
    ) -> ToolCall:
        """Interceptors see what has been typed so far as the call's arguments."""
        template = entry.action.mcp.uri
        arguments = {**others, parameter: typed, **({"uri": template.text} if template else {})}
        step = self._begin(request, entry, entry.action, to_json(arguments), SuggestionCall)
        assert isinstance(step.call, SuggestionCall)
        context = {"context": {"arguments": others}} if others else {}
        step.call.asked = {"argument": {"name": parameter, "value": typed}, **context}
        return step

    def cacheable(self, private: bool) -> dict[str, Any]:
        # The list may change at any moment, so no lifetime is promised.
        return {**self._complete, "ttlMs": 0, "cacheScope": "private" if private else "public"}

    def list_items(self, request: Request) -> Reply:
        if request.params.get("cursor") is not None:
            raise ProtocolError(INVALID_PARAMS, "The list is one page. Send no cursor.", 200)
        private, key = request.sender.is_private or self._table.hides_forbidden, LISTS[request.method]
        tail = _messages.as_tail(self.cacheable(private)) if request.modern else b""
        follows_tasks = request.modern and _messages.takes_tasks(request.meta)
        listed = self._table.listing(
            key, request.sender.identity, request.modern, follows_tasks, request.sender.is_sticky
        )
        return Reply(_messages.listing(request.id, key, listed, tail))


def _answers_in(params: Params) -> Answers:
    return Answers(params.get("inputResponses"), params.get("requestState"))


def _is_approved(entry: TableEntry) -> bool:
    gate = entry.service.gate
    return gate is None or gate.refusal(MCP, entry.action.id) is None


def _may_use(entry: TableEntry, identity: Any) -> bool:
    return _is_approved(entry) and entry.served.is_shown(MCP, identity)


def _no_such(kind: str, name: str) -> ProtocolError:
    return ProtocolError(INVALID_PARAMS, f"There is no {kind} {name[:200]!r}. See {kind}s/list.", 200)
