"""Rewriting a pydantic-core schema, for the directions that pydantic has no mode for.

A rewritten schema must be compiled by `rebuilding.py`.
"""

from collections.abc import Callable
from typing import Any

Node = dict[str, Any]

_CHILDREN = frozenset(
    {"schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "definitions", "steps"}
    | {"lax_schema", "strict_schema", "json_schema", "python_schema", "arguments_schema"}
)
OBJECTS = frozenset({"model-fields", "typed-dict", "dataclass-args"})
MAPS = frozenset({"dict", "frozendict", "ordered-dict", "counter"})
ARRAYS = frozenset({"list", "tuple", "set", "frozenset", "deque"})
VALIDATORS = frozenset({"function-before", "function-after", "function-wrap"})
#: Nodes that may turn JSON into another type, which only their own serializer can turn back.
CONVERTERS = VALIDATORS | {"function-plain", "json-or-python", "lax-or-strict", "chain"}


def rewrite(node: Any, change: Callable[[Node], Node], keep: Callable[[Node], bool] = lambda _: False) -> Any:
    """Copy a schema, leaves first, through `change`. What `keep` picks is left as it is, whole."""
    if isinstance(node, list | tuple):
        return type(node)(rewrite(each, change, keep) for each in node)
    if not isinstance(node, dict) or ("type" in node and keep(node)):
        return node
    copy = dict(node)
    for key, value in node.items():
        if key in ("fields", "choices") and isinstance(value, dict):
            copy[key] = {name: rewrite(each, change, keep) for name, each in value.items()}
        elif key in _CHILDREN or key in ("fields", "choices"):
            copy[key] = rewrite(value, change, keep)
    return change(copy) if "type" in copy else copy  # A call's parameter has no type of its own.


def without(node: Node, *keys: str) -> Node:
    return {key: value for key, value in node.items() if key not in keys}


def replaced(node: Node, other: Node) -> Node:
    """`other`, standing where references expect `node`."""
    if "ref" in node:
        if "ref" not in other and other["type"] != "definition-ref":
            return {**other, "ref": node["ref"]}
        return {"type": "chain", "steps": [{"type": "any"}, other], "ref": node["ref"]}
    return other


def named_fields(node: Node) -> dict[str, Node]:
    fields = node["fields"]
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def map_fields(node: Node, change: Callable[[str, Node], Node | None]) -> Node:
    changed = {
        name: new for name, old in named_fields(node).items() if (new := change(name, old)) is not None
    }
    return {**node, "fields": changed if isinstance(node["fields"], dict) else list(changed.values())}


def fields_node(model: Node) -> Node:
    """What a model or a dataclass holds, inside any validators of the whole."""
    inner: Node = model["schema"]
    while inner["type"] in VALIDATORS:
        inner = inner["schema"]
    return inner


def all_nodes(schema: Any) -> list[Node]:
    """Each node that `rewrite` would visit. References are not followed."""
    nodes, pending = [], [schema]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            if "type" in node:
                nodes.append(node)
            for key, value in node.items():
                if key in _CHILDREN:
                    pending.append(value)
                elif key in ("fields", "choices"):
                    pending += value.values() if isinstance(value, dict) else value
        elif isinstance(node, list | tuple):
            pending += node
    return nodes


def definitions_of(schema: Node) -> dict[str, Node]:
    """The types that are used more than once, or inside themselves, by the name that refers to each."""
    return {each["ref"]: each for each in schema.get("definitions", ())}


def members(union: Node) -> list[Node]:
    choices = union["choices"]
    if isinstance(choices, dict):  # Several tags may lead to one member.
        return list({id(each): each for each in choices.values()}.values())
    return [each[0] if isinstance(each, tuple) else each for each in choices]


def references(node: Any, definitions: dict[str, Node]) -> set[str]:
    """The names of the definitions that a value of this type may hold, at any depth."""
    found: set[str] = set()
    pending = [node]
    while pending:
        named = {each["schema_ref"] for each in all_nodes(pending.pop()) if "schema_ref" in each} - found
        found |= named
        pending += [definitions[name] for name in named]
    return found


def is_recursive(schema: Node) -> bool:
    definitions = definitions_of(schema)
    return any(name in references(each, definitions) for name, each in definitions.items())


def input_keys(name: str, field: Node) -> set[str]:
    """The keys of an object that a field may be read from. An `AliasPath` starts at such a key."""
    alias = field.get("validation_alias") or name
    if isinstance(alias, str):
        return {name, alias}
    paths = alias if isinstance(alias[0], list) else [alias]
    return {name, *(path[0] for path in paths)}
