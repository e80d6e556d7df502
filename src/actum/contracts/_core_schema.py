"""Variants of a pydantic-core schema, for the directions that pydantic has no mode for.

Each is compiled with `_use_prebuilt=False`. Otherwise pydantic-core would use a model's own
validator or serializer and ignore the changes.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from pydantic_core import SchemaSerializer, SchemaValidator, to_json

Node = dict[str, Any]

_CHILDREN = frozenset(
    {"schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "definitions", "steps"}
    | {"lax_schema", "strict_schema", "json_schema", "python_schema", "arguments_schema"}
)
_FIELDS = frozenset({"model-field", "typed-dict-field", "dataclass-field"})
_OBJECTS = frozenset({"model-fields", "typed-dict", "dataclass-args"})
_VALIDATORS = frozenset({"function-before", "function-after", "function-wrap"})
#: Nodes that may turn JSON into another type, which only their own serializer can turn back.
_CONVERTERS = _VALIDATORS | {"function-plain", "json-or-python", "lax-or-strict", "chain"}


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


def _without(node: Node, *keys: str) -> Node:
    return {key: value for key, value in node.items() if key not in keys}


def _replace(node: Node, other: Node) -> Node:
    """`other`, standing where references expect `node`."""
    if "ref" in node:
        return {"type": "chain", "steps": [other, {"type": "any"}], "ref": node["ref"]}
    return other


def _map_fields(node: Node, change: Callable[[str, Node], Node | None]) -> Node:
    fields = node["fields"]
    named = fields.items() if isinstance(fields, dict) else [(field["name"], field) for field in fields]
    changed = {name: new for name, field in named if (new := change(name, field)) is not None}
    return {**node, "fields": changed if isinstance(fields, dict) else list(changed.values())}


def decoder(schema: Any, config: Any, parameters: type | None) -> SchemaValidator:
    """Validates input. The parameters' own numbers and booleans must come as such; models choose for themselves."""

    def strict(node: Node) -> Node:
        return {"strict": True, **node} if node["type"] in ("int", "float", "bool") else node

    def has_own_rules(node: Node) -> bool:
        return node["type"] in ("function-before", "function-wrap") or node.get("cls") not in (
            None,
            parameters,
        )

    return SchemaValidator(rewrite(schema, strict, has_own_rules), config)


def reader(schema: Any, config: Any) -> SchemaValidator:
    """Validates what the serializer wrote: its aliases, computed fields, and fields added since."""

    def as_written(name: str, field: Node) -> Node | None:
        if field.get("init_only") or field.get("serialization_exclude"):
            return field if field["schema"]["type"] == "default" else None
        field = {**field, "validation_alias": field.get("serialization_alias", name)}
        return {**field, "init": True} if "init" in field else field

    def change(node: Node) -> Node:
        if "config" in node:
            node["config"] = {**node["config"], "validate_by_alias": True, "validate_by_name": False}
        if node["type"] == "model":
            node["custom_init"] = False
        if node["type"] not in _OBJECTS:
            return node
        allows = node.get("extra_behavior") == "allow"
        return {**_map_fields(node, as_written), "extra_behavior": "allow" if allows else "ignore"}

    def spread_config(node: Node) -> Node:
        if node["type"] in ("model", "dataclass"):
            behavior = node.get("config", {}).get("extra_fields_behavior")
            inner = node["schema"]
            while inner["type"] in _VALIDATORS:
                inner = inner["schema"]
            if behavior and inner["type"] in _OBJECTS:
                inner.setdefault("extra_behavior", behavior)
        return node

    return SchemaValidator(rewrite(rewrite(schema, spread_config), change), config, _use_prebuilt=False)


def checker(schema: Any, config: Any) -> SchemaValidator:
    """Validates a result again, at every depth, without running its author's validators a second time."""

    def by_name(name: str, field: Node) -> Node | None:
        if field.get("init_only") or field.get("serialization_exclude"):
            return None
        return _without(field, "validation_alias")

    def change(node: Node) -> Node:
        kind = node["type"]
        converted = kind in _CONVERTERS and node.get("serialization", {}).get("type") not in (
            None,
            "function-wrap",
        )
        if converted or kind in ("function-plain", "json", "generator"):
            return _replace(node, {"type": "any"})
        if kind in _VALIDATORS or kind == "default":
            return _replace(node, node["schema"])
        if kind == "model":
            return _replace(node, _instance_check(node))
        if kind == "dataclass":
            return {**_without(node, "post_init"), "revalidate_instances": "always"}
        if kind in ("set", "frozenset"):  # A checked model is no longer hashable.
            return {**node, "type": "list"}
        if kind in _OBJECTS:
            return {**_without(_map_fields(node, by_name), "extras_schema"), "extra_behavior": "ignore"}
        return {**node, "allow_inf_nan": False} if kind == "float" else node

    return SchemaValidator(rewrite(schema, change), config, _use_prebuilt=False)


def _instance_check(model: Node) -> Node:
    """Checks a model's attributes where they are: building a copy would cost several times as much."""
    inner = model["schema"]
    if inner["type"] == "model-fields" and not model.get("root_model"):
        fields = {
            name: {"type": "typed-dict-field", "schema": field["schema"]}
            for name, field in inner["fields"].items()
        }
        inner = {
            "type": "typed-dict",
            "fields": fields,
            "extra_behavior": "ignore",
            "config": model.get("config", {}),
        }
    read = attrgetter("root" if model.get("root_model") else "__dict__")
    contents = {"type": "function-before", "function": {"type": "no-info", "function": read}, "schema": inner}
    return {
        "type": "chain",
        "steps": [{"type": "is-instance", "cls": model.get("generic_origin", model["cls"])}, contents],
    }


_SERIALIZER_CHECKS = {"str", "int", "float", "bool", "none", "list", "dict", "nullable", "default"}
_SERIALIZER_CHECKS |= {"datetime", "date", "uuid"}
_CONSTRAINTS = {"gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern", "version"}
_CONSTRAINTS |= {"tz_constraint", "now_op"}


def survey(schema: Any) -> tuple[bool, bool]:
    """Whether a type has rules that its serializer doesn't check, and whether it has untyped parts."""
    rules = untyped = False

    def look(node: Node) -> Node:
        nonlocal rules, untyped
        rules |= node["type"] not in _SERIALIZER_CHECKS or not _CONSTRAINTS.isdisjoint(node)
        untyped |= (
            node["type"] in ("any", "json", "function-plain")
            or "serialization" in node
            or bool(node.get("computed_fields"))
            or "allow" in (node.get("extra_behavior"), node.get("config", {}).get("extra_fields_behavior"))
        )
        return node

    rewrite(schema, look)
    return rules, untyped


#: Starts a key that stands for an `AliasPath`; the path follows as JSON.
PATH_KEY = "\0path"


def input_key(name: str, field: Node) -> str:
    alias = field.get("validation_alias", name)
    if isinstance(alias, str):
        return alias
    path = min(alias, key=len) if isinstance(alias[0], list) else alias
    return str(path[0]) if len(path) == 1 else PATH_KEY + to_json(path).decode()


def writer(schema: Any, config: Any) -> SchemaSerializer:
    """Serializes arguments into what validation expects: its aliases, real secrets, no output formatting."""

    def as_expected(name: str, field: Node) -> Node:
        plain = _without(field, "serialization_exclude", "serialization_exclude_if")
        return {
            **plain,
            "serialization_alias": input_key(name, field),
            "serialization_exclude": field.get("init") is False,
        }

    def change(node: Node) -> Node:
        custom = node.get("serialization", {})
        if getattr(custom.get("function"), "__name__", "").startswith("_serialize_secret"):
            return {**node, "serialization": {"type": "function-plain", "function": _reveal}}
        if custom.get("is_field_serializer") or node["type"] not in _CONVERTERS:
            node = _without(node, "serialization")
        if "config" in node:
            node["config"] = _wire_config(node["config"])
        if node["type"] == "model" and not node.get("root_model"):
            node["serialization"] = {"type": "function-wrap", "function": _leaving_unset(node)}
        return (
            _without(_map_fields(node, as_expected), "computed_fields") if node["type"] in _OBJECTS else node
        )

    return SchemaSerializer(rewrite(schema, change), _wire_config(config), _use_prebuilt=False)


def _wire_config(config: Node) -> Any:
    return {**config, "ser_json_inf_nan": "constants", "ser_json_bytes": config.get("val_json_bytes", "utf8")}


def _reveal(value: Any) -> Any:
    return value.get_secret_value() if hasattr(value, "get_secret_value") else value


def _leaving_unset(model: Node) -> Callable[[Any, Callable[[Any], Any]], Any]:
    """Leaves out the defaults that the caller didn't set, so that a patch stays a patch.

    A literal is always sent: it may be the tag of a union.
    """
    inner = model["schema"]
    while inner["type"] in _VALIDATORS:
        inner = inner["schema"]
    defaults = [
        (name, field["serialization_alias"], field["schema"]["default"])
        for name, field in inner.get("fields", {}).items()
        if "default" in field["schema"] and field["schema"]["schema"]["type"] != "literal"
    ]

    def serialize(value: Any, handler: Callable[[Any], Any]) -> Any:
        data = handler(value)
        if isinstance(value, model["cls"]):
            for name, key, default in defaults:
                if name not in value.model_fields_set and getattr(value, name) == default:
                    data.pop(key, None)
        return data

    return serialize
