"""The actions that a model is offered, for MCP and the toolkit alike."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from pydantic_core import from_json

from actum._core.action.declared_errors import ContractError
from actum._core.action.spec import ActionSpec, Kind, Tool
from actum._core.call.request import Surface
from actum._core.caller.identity import scopes_of
from actum._core.schema.walk import enveloped, for_results, inline, portable
from actum._core.service.service import Service
from actum._log import logger

#: The clashes that each service was in when its tools were last listed, so that one that lasts is logged once.
_clashes: WeakKeyDictionary[Service, set[Hashable]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class ServedTool:
    """An action of a service, as a tool: its contract's own, or the one that `view` binds."""

    service: Service
    action: ActionSpec
    tool: Tool
    view: str | None = None

    @property
    def is_withheld(self) -> bool:
        """Whether the service's gate keeps this one action from models."""
        gate = self.service.gate
        return gate is not None and gate.withholds(self.action.id)

    def is_shown(self, surface: Surface, identity: object = ..., *, unapproved: bool = False) -> bool:
        """Whether a model may see it. Given an `identity`, only if that holds the action's scopes."""
        gate = self.service.gate
        if self.is_withheld:
            return False
        if gate is not None and not unapproved and not gate.shows(surface, self.view):
            return False
        return identity is ... or scopes_of(identity).issuperset(self.action.scopes)

    def definition(self, *, exact: bool = False) -> dict[str, Any]:
        """The tool as MCP lists it. With `exact`, its schemas are as pydantic made them, references and all."""
        action, tool = self.action, self.tool
        if (listed := action.mcp.own_listing(tool.name)) is not None:
            return listed
        given, result = action.input.schema, action.output.schema
        return {
            "name": tool.name,
            **({"title": tool.title} if tool.title else {}),
            "description": tool.description,
            # A recursive model's exact root is a bare reference, and the protocol needs the type there.
            "inputSchema": {"type": "object", **given} if exact else portable(given, is_input=True),
            **(
                {
                    "outputSchema": enveloped(
                        result if exact else for_results(portable(result, is_input=False))
                    )
                }
                if action.has_output_schema(tool)
                else {}
            ),
            "annotations": {
                "readOnlyHint": tool.read_only,
                "destructiveHint": tool.destructive,
                "idempotentHint": tool.idempotent,
                "openWorldHint": tool.open_world,
            },
            **({"icons": action.mcp.icons} if action.mcp.icons else {}),
            **({"_meta": action.mcp.meta} if action.mcp.meta else {}),
        }

    def content(self, encoded: bytes) -> list[Any]:
        """A result that has no output schema, as a model gets it: strings, and content blocks in their JSON form."""
        if self.tool.output == "void" or (value := from_json(encoded)) is None:
            return []
        if self.action.returns in ("blocks", "content"):
            return value if isinstance(value, list) else [value]
        return [value if isinstance(value, str) else encoded.decode()]


def has_object_root(action: ActionSpec) -> bool:
    """Whether the action's input is a JSON object, as a tool's must be."""
    return not action.whole or inline(action.input.schema).get("type") == "object"


def tools_now(services: Iterable[Service], *kinds: Kind) -> list[ServedTool]:
    """Like `tools_of`, for actions that change while they are served, when it is too late to raise.

    Those that share a name or a URI are all left out, and logged once. A withheld one gives way to the others.
    """
    rivals: dict[Hashable, list[ServedTool]] = {}
    logged: dict[Service, set[Hashable]] = {}
    for service in services:
        logged.setdefault(service, _clashes.pop(service, set()))
        for action in service.actions.values():
            if action.mcp.tool is not None and action.mcp.kind in kinds and has_object_root(action):
                served = _served(service, action, action.mcp.tool)
                key = action.mcp.uri.pattern if action.mcp.uri else served.tool.name
                rivals.setdefault((action.mcp.kind, key), []).append(served)
    found = []
    for clash, sharing in rivals.items():
        offered = [each for each in sharing if not each.is_withheld] or sharing[:1]
        if len(offered) == 1:
            found += offered
            continue
        for each in offered:
            _clashes.setdefault(each.service, set()).add(clash)
        if not all(clash in logged[each.service] for each in offered):
            action = offered[0].action
            logger.error(
                "The %s %r is left out, as %s each have it. Give one of them another prefix, or leave it out.",
                *(action.mcp.kind, action.mcp.uri.text if action.mcp.uri else offered[0].tool.name),
                " and ".join(each.service.name for each in offered),
            )
    return found


@contextmanager
def watching(services: Iterable[Service], list_again: Callable[[], None]) -> Iterator[None]:
    """Call `list_again` now, and whenever one of the services changes its offer, until the block is left."""
    with ExitStack() as stack:
        for service in services:
            stack.callback(service.watch(list_again))
        list_again()
        yield


def _served(service: Service, action: ActionSpec, tool: Tool) -> ServedTool:
    return ServedTool(
        service, action, replace(tool, name=service.prefix + tool.name) if service.prefix else tool
    )


def tools_of(services: Iterable[Service], *kinds: Kind) -> dict[str, ServedTool]:
    """The services' own tools, resources or prompts, as `kinds` says, by name. Raises `ContractError` for a clash."""
    tools: dict[str, ServedTool] = {}
    for service in services:
        for action in service.actions.values():
            if action.mcp.tool is None or action.mcp.kind not in kinds:
                continue
            if not has_object_root(action):
                raise ContractError(
                    f"{action.id}: the parameter {action.parameters[0]} is the whole input, and a tool's input "
                    "must be one object. Remove the `/` so that it is a named parameter, or set mcp=False."
                )
            served = _served(service, action, action.mcp.tool)
            tool = served.tool
            if (other := tools.setdefault(tool.name, served)) is not served:
                if other.action is action:
                    raise ContractError(
                        f"Two services offer {action.id} as a {action.mcp.kind}. Give only one of them."
                    )
                raise ContractError(
                    f"The {action.mcp.kind} name {tool.name} is taken by both {other.action.id} and {action.id}. "
                    f"Give one of them another {'tool_name' if action.mcp.kind == 'tool' else 'name'}=, "
                    "or a prefix with select()."
                )
    return tools
