"""The validators of a result: before it is sent, as a caller reads it, and as it is passed on."""

from operator import attrgetter
from typing import Any

import pydantic
from pydantic_core import SchemaValidator, to_json

from actum._core.codec.core_schema import (
    CONVERTERS,
    OBJECTS,
    VALIDATORS,
    Node,
    fields_node,
    map_fields,
    named_fields,
    replaced,
    rewrite,
    without,
)
from actum._core.codec.input.large import Decoder
from actum._core.codec.rebuilding import validator_of


def reader(schema: Any) -> Decoder:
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
        if node["type"] not in OBJECTS:
            return node
        allows = node.get("extra_behavior") == "allow"
        return {**map_fields(node, as_written), "extra_behavior": "allow" if allows else "ignore"}

    return Decoder(rewrite(rewrite(schema, _spread_extra), change))


def _spread_extra(node: Node) -> Node:
    """Put a model's rule for unknown keys on its fields' node, where a rewrite can see it."""
    rule = node.get("config", {}).get("extra_fields_behavior")
    if rule and node["type"] in ("model", "dataclass") and (inner := fields_node(node))["type"] in OBJECTS:
        inner.setdefault("extra_behavior", rule)
    return node


def as_sent(schema: Any) -> Any:
    """The shape of the JSON itself, which passes through unchanged but for unknown fields: no author's code runs."""

    def as_key(name: str, field: Node) -> Node | None:
        return None if field.get("init_only") or field.get("serialization_exclude") else field

    def change(node: Node) -> Node:
        kind = node["type"]
        if any(setting.startswith("ser_json_") for setting in node.get("config", ())):
            node = rewrite(node, _unformatted)
        if kind == "json-or-python" and node.get("serialization", {}).get("type") in (None, "function-wrap"):
            return replaced(node, node["json_schema"])
        if "serialization" in node or kind in ("function-plain", "json", "generator", "chain", "call"):
            return replaced(node, {"type": "any"})
        if kind in VALIDATORS:
            return replaced(node, node["schema"])
        if kind in ("model", "dataclass"):
            inner = node["schema"]
            return replaced(
                node, {"config": node.get("config", {}), **inner} if inner["type"] in OBJECTS else inner
            )
        if kind == "tagged-union":  # Its tag is looked up by its name on input.
            return replaced(node, {"type": "union", "choices": list(node["choices"].values())})
        if kind in ("set", "frozenset"):
            return {**node, "type": "list"}
        if kind not in OBJECTS:
            return {**node, "allow_inf_nan": False} if kind == "float" else node
        kept = named_fields(map_fields(node, as_key))
        fields = {field.get("serialization_alias", name): _sent_field(field) for name, field in kept.items()}
        for computed in node.get("computed_fields", ()):
            fields[computed.get("alias", computed["property_name"])] = _sent_field(
                {"schema": {"type": "any"}}
            )
        extra = "allow" if node.get("extra_behavior") == "allow" else "ignore"
        own: Node = {key: node[key] for key in ("config", "ref") if key in node}
        return {"type": "typed-dict", "fields": fields, "extra_behavior": extra, **own}

    return rewrite(rewrite(schema, _spread_extra), change)


def _unformatted(node: Node) -> Node:
    """A model's settings choose how these are written, and the shape of its JSON has no such settings."""
    formatted = node["type"] in ("timedelta", "datetime", "date", "time", "bytes")
    return replaced(node, {"type": "any"}) if formatted else node


def _sent_field(field: Node) -> Node:
    has_default = field["schema"]["type"] == "default"
    required = field.get("required", True) and not has_default and "serialization_exclude_if" not in field
    schema = field["schema"]["schema"] if has_default else field["schema"]
    return {"type": "typed-dict-field", "schema": schema, "required": required}


def checker(schema: Any) -> SchemaValidator:
    """Validates a result again, at every depth, without running its author's validators a second time."""

    def by_name(name: str, field: Node) -> Node | None:
        if field.get("init_only") or field.get("serialization_exclude"):
            return None
        return without(field, "validation_alias")

    def change(node: Node) -> Node:
        kind = node["type"]
        converted = kind in CONVERTERS and node.get("serialization", {}).get("type") not in (
            None,
            "function-wrap",
        )
        if _is_secret(node):
            classes = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
            return replaced(node, {"type": "is-instance", "cls": classes, "cls_repr": "Secret"})
        if kind == "literal":
            return replaced(node, _literal_check(without(node, "ref")))
        if converted or kind in ("function-plain", "json", "generator"):
            return replaced(node, {"type": "any"})
        if kind in VALIDATORS or kind == "default":
            return replaced(node, node["schema"])
        if kind == "model":
            return replaced(node, _instance_check(node))
        if kind == "dataclass":
            return {**without(node, "post_init"), "revalidate_instances": "always"}
        if kind in ("set", "frozenset"):  # A checked model is no longer hashable.
            return {**node, "type": "list"}
        if kind in OBJECTS:
            return {**without(map_fields(node, by_name), "extras_schema"), "extra_behavior": "ignore"}
        return {**node, "allow_inf_nan": False} if kind == "float" else node

    return validator_of(rewrite(schema, change, _is_pydantics_parser))


def _is_pydantics_parser(node: Node) -> bool:
    """Such a type, as an IP address, has a serializer that writes any string. Only its parser checks it."""
    parser = node.get("lax_schema", node)
    module = parser["type"] == "function-plain" and getattr(parser["function"]["function"], "__module__", "")
    return module in ("pydantic.networks", "pydantic._internal._validators")


def _is_secret(node: Node) -> bool:
    """The serializer of a `Secret[...]` writes any other value in the clear."""
    write = node.get("serialization", {}).get("function")
    is_pydantics = getattr(write, "__module__", "") == "pydantic.types"
    return is_pydantics and getattr(write, "__name__", "").startswith("_serialize_secret")


def _literal_check(literal: Node) -> Node:
    """pydantic takes whatever equals a literal, such as `True` for 1, but writes it as what it is."""
    classes = {type(each) for each in literal["expected"]}
    sure = classes.pop() if len(classes) == 1 else None
    validator = SchemaValidator(literal)

    def written_alike(value: Any) -> Any:
        if type(value) is sure or (own := validator.validate_python(value)) is value:
            return value
        if to_json(value, serialize_unknown=True) != to_json(own, serialize_unknown=True):
            raise ValueError(f"Input should be {own!r} itself, not a {type(value).__name__} that equals it")
        return value

    return {
        "type": "function-before",
        "function": {"type": "no-info", "function": written_alike},
        "schema": literal,
    }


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
