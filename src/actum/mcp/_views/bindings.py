"""What a view is made of, and what refuses one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from actum import Tool
from actum._core.action.spec import ActionSpec, Fact
from actum._core.call.gate import StatementGate
from actum._core.schema.walk import Schema, inline, walk
from actum._core.service.given import services_of
from actum._core.service.service import Service
from actum._core.service.tools import ServedTool, has_object_root
from actum._settings import listed
from actum.mcp._server.table import Owner, TableEntry, ToolTable

_SHAPES = {"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}


class ProjectionError(Exception):
    """A view was refused, and nothing was published. `service` and `operation` are None if no binding is at fault."""

    def __init__(self, service: str | None, operation: str | None, reason: str) -> None:
        super().__init__(service, operation, reason)
        self.service = service
        self.operation = operation
        self.reason = reason

    def __str__(self) -> str:
        return self.reason if self.operation is None else f"{self.operation} of {self.service}: {self.reason}"


class ProjectionConflict(Exception):
    """A view of this name is already live, on this server or under the same governor."""

    def __init__(self, view: str) -> None:
        super().__init__(view)
        self.view = view

    def __str__(self) -> str:
        return f"The view {self.view!r} already has a live owner. Update that view, or leave its block first."


@dataclass(frozen=True)
class Binding:
    """One action of one service, as one tool. `bind` makes it, and a view checks it."""

    service: Any
    method: Callable[..., Any]
    tool: Tool | None = None


def bind(service: object, method: Callable[..., Any], tool: Tool | None = None) -> Binding:
    """Join an action to the tool text that a model sees, for a `View` to offer.

    Args:
        service: The service that runs the action.
        method: The action, such as `Weather.forecast` or a function of an `Actions`.
        tool: Its text. By default, the `Tool` that the action has as its `mcp=`.
    """
    return Binding(service, method, tool)


def project(bindings: Iterable[Binding], owner: Owner, table: ToolTable, *, exact: bool) -> list[TableEntry]:
    """Check a view whole, and prepare its tools. Raises `ProjectionError`."""
    entries: dict[str, TableEntry] = {}
    bound: set[tuple[Service, ActionSpec]] = set()
    for binding in listed("bindings", bindings):
        if not isinstance(binding, Binding):
            raise ProjectionError(
                None, None, f"{binding!r} is no binding. Make it with bind(service, method, tool)."
            )
        service, action = _resolve(binding)
        try:
            tool = _tool(binding, action)
            holder = table.holder(tool.name)
            if (service, action) in bound:
                raise ValueError("it is bound twice. Bind it once in a view")
            if tool.name in entries:
                raise ValueError(f"the tool name {tool.name} is used twice. Give each tool its own")
            if holder not in (None, owner):
                where = f"the view {holder.view!r}" if holder and holder.view else "the server"
                raise ValueError(f"{where} holds the tool name {tool.name}. Choose another")
            _check_input(action)
            entries[tool.name] = TableEntry(ServedTool(service, action, tool, owner.view), owner, exact=exact)
        except ValueError as error:
            raise ProjectionError(service.name, action.id, f"{error}.") from None
        bound.add((service, action))
    return list(entries.values())


def statement_gate(service: Service) -> StatementGate | None:
    """The gate whose statement includes the views of this service, if it has one."""
    return service.gate if isinstance(service.gate, StatementGate) else None


def facts_by_gate(
    entries: Iterable[TableEntry], before: Iterable[TableEntry] = ()
) -> dict[StatementGate, list[Fact]]:
    """A view's facts for each governed service. One that only `before` binds has none."""
    facts: dict[StatementGate, list[Fact]] = {
        gate: [] for entry in before if (gate := statement_gate(entry.service))
    }
    for entry in entries:
        if (gate := statement_gate(entry.service)) is not None:
            facts.setdefault(gate, []).append(entry.action.fact(entry.tool))
    return facts


def _resolve(binding: Binding) -> tuple[Service, ActionSpec]:
    services = services_of(binding.service)
    for service in services:
        action = service.contract.action_of(binding.method)
        if action is not None and action.id in service.actions:
            return service, action
    offered = ", ".join(
        f"{services[0].contract.source.cls.__name__}.{each.method}".removeprefix("object.")
        for each in services[0].actions.values()
    )
    name = getattr(binding.method, "__qualname__", repr(binding.method))
    raise ProjectionError(services[0].name, name, f"it is no action of that service. Bind one of: {offered}.")


def _tool(binding: Binding, action: ActionSpec) -> Tool:
    if action.mcp.kind != "tool":
        raise ValueError(
            f"it is a {action.mcp.kind}, and a view has only tools. Give its service to the server"
        )
    if action.mcp.tool is None:
        raise ValueError("the action has mcp=False. Remove that to offer it as a tool")
    tool = binding.tool or (action.mcp.tool if action.mcp.tool_is_declared else None)
    if not isinstance(tool, Tool):
        raise ValueError(
            "it has no Tool, and a view infers nothing. Give one to bind, or as the action's mcp="
        )
    return tool


def _check_input(action: ActionSpec) -> None:
    """A reviewer must be able to read all that a tool takes."""
    schema = inline(action.input.schema)
    if not has_object_root(action):
        raise ValueError("its input has no object root. Remove the `/`, so that it has a named parameter")
    if "$defs" in schema:
        raise ValueError("its input is recursive. Give it a type of bounded depth")
    if any(map(_is_opaque, walk(schema))):
        raise ValueError("its input is opaque: it holds Any or a bare dict. Give every part a type")


def _is_opaque(node: Schema) -> bool:
    if node.get("type") == "object":
        values = node.get("additionalProperties", "patternProperties" not in node)
        return values is True and not node.get("properties")
    if node.get("type") == "array":
        return node.get("maxItems") != 0 and "items" not in node and "prefixItems" not in node
    # What constrains a key or describes a string's content is no value of its own.
    return _SHAPES.isdisjoint(node) and node.keys().isdisjoint(
        {"format", "pattern", "minLength", "maxLength"}
    )
