"""The validator and the serializer of an action's input."""

import functools
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, cast

from pydantic_core import (
    PydanticKnownError,
    SchemaSerializer,
    SchemaValidator,
    core_schema,
    from_json,
    to_json,
)

from actum._core.codec.core_schema import (
    CONVERTERS,
    OBJECTS,
    Node,
    all_nodes,
    definitions_of,
    fields_node,
    map_fields,
    replaced,
    rewrite,
    without,
)
from actum._core.codec.input.large import Decoder, with_few_errors
from actum._core.codec.input.patterns import affordable, is_pattern
from actum._core.codec.input.unions import by_sent_tags, discriminated
from actum._core.codec.numbers import ROUNDED, refuse_overflow
from actum._core.codec.rebuilding import serializer_of, validator_of

_DATES = {
    "date": "Input should be a date with dashes, such as 2030-01-31",
    "datetime": "Input should be a date and time with dashes, such as 2030-01-31T09:00:00Z",
}
#: Any number but 0, seconds in 9 or 10 digits, and milliseconds in 13.
_NOT_UNIX_TIME = re.compile(
    r"(?!-?(?:0|[0-9]{9,10}|[0-9]{13})(?:\.[0-9]*)?$)[+-]?[0-9.]+(?:[eE][+-]?[0-9]+)?"
)
#: 20300304, with or without a time of day.
_CALENDAR = re.compile(r"(?:19|20|21)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:\d{4}|\d{6})?(?:\.0)?")
_VAST_EXPONENT = re.compile(r"[eE][+-]?[\d_]{4}")


def decoder(schema: Any, config: Any, parameters: type | None) -> Decoder:
    """Validates input. The parameters' own numbers and booleans must come as such; models choose for themselves."""

    def strict(node: Node) -> Node:
        return {"strict": True, **node} if node["type"] in ("int", "float", "bool") else node

    def has_own_rules(node: Node) -> bool:
        return node["type"] in ("function-before", "function-wrap") or node.get("cls") not in (
            None,
            parameters,
        )

    # The unions come first, while every member still shows its fields.
    schema = rewrite(schema, strict, has_own_rules)
    return Decoder(
        rewrite(discriminated(schema), _guarded), config, lambda: rewrite(by_sent_tags(schema), _guarded)
    )


def _guarded(node: Node) -> Node:
    """Closes the ways in which pydantic would give a handler something else than was declared and sent."""
    if node["type"] in _DATES:
        # A discriminator sees the value and leaves it JSON. After a validator, strict models and unions
        # would judge it by Python's rules.
        guard = {"type": "tagged-union", "discriminator": _unless_digits, "custom_error_type": "date_digits"}
        choices = {"[date]": without(node, "ref")}
        return replaced(node, {**guard, "choices": choices, "custom_error_message": _DATES[node["type"]]})
    if node["type"] == "generator":  # pydantic would check each item only as the handler reads it.
        items = {**without(node, "ref", "serialization"), "type": "list"}
        return replaced(node, dict(core_schema.no_info_after_validator_function(iter, items)))
    if is_pattern(node):
        return replaced(
            node, dict(core_schema.no_info_before_validator_function(affordable, without(node, "ref")))
        )
    if node["type"] == "fraction":
        guard = {"type": "tagged-union", "discriminator": _unless_vast, "custom_error_type": "fraction_size"}
        choices = {"[fraction]": without(node, "ref")}
        message = "Input should have an exponent of at most three digits"
        return replaced(node, {**guard, "choices": choices, "custom_error_message": message})
    if node["type"] == "decimal":
        return replaced(node, _with_every_digit(without(node, "ref")))
    if node["type"] == "json":
        return replaced(
            node, dict(core_schema.no_info_before_validator_function(_finite, without(node, "ref")))
        )
    if node["type"] == "default" and type(default := node.get("default")) in (list, dict) and not default:
        return {**without(node, "default"), "default_factory": type(default)}  # Far quicker than a deep copy.
    node = _closed(node)
    if "config" in node:  # pydantic would read "inf" and 1e999 as infinity.
        node["config"] = {"allow_inf_nan": False, **node["config"]}
    if _is_table(node):
        return replaced(node, _checked_table(node))
    if _has_sqlmodels_init(node):
        return {**node, "custom_init": False}
    return replaced(node, _through_own_init(node["cls"])) if node.get("custom_init") else node


def _unless_vast(value: object) -> str | None:
    """A `Fraction` works out every digit of "1e3000000"."""
    return None if isinstance(value, str) and _VAST_EXPONENT.search(value) else "[fraction]"


def _with_every_digit(decimal: Node) -> Node:
    """A `Decimal` that gets the number as it was sent, where pydantic would give it the nearest float."""

    def way(value: Any) -> str:
        return "[rounded]" if type(value) is float and value in ROUNDED.get({}) else "[exact]"

    def as_sent(value: float) -> Decimal:
        if (sent := ROUNDED.get()[value]) is None:
            raise ValueError("Input has more digits than a float holds. Send it as a string")
        return sent

    choices = {
        "[exact]": decimal,
        "[rounded]": core_schema.no_info_before_validator_function(as_sent, decimal),
    }
    return {"type": "tagged-union", "discriminator": way, "choices": choices}


def _finite(text: Any) -> Any:
    """JSON inside a string has the same numbers as any other."""
    if isinstance(text, str):
        refuse_overflow(text.encode())
        if "NaN" in text or "Infinity" in text:
            from_json(text, allow_inf_nan=False)
    return text


def _closed(node: Node) -> Node:
    if refuses_unknown_keys(node):
        (node if node["type"] == "typed-dict" else fields_node(node))["extra_behavior"] = "forbid"
    return node


def refuses_unknown_keys(node: Node) -> bool:
    """An object does, unless its class itself says what becomes of them."""
    if node["type"] not in ("model", "dataclass", "typed-dict") or node.get("root_model"):
        return False
    fields = node if node["type"] == "typed-dict" else fields_node(node)
    rule = fields.get("extra_behavior") or node.get("config", {}).get("extra_fields_behavior")
    return fields["type"] in OBJECTS and rule != "allow" and _own_rule(node.get("cls")) != "ignore"


def _own_rule(cls: Any) -> str | None:
    """A class's `extra` setting. A `TypedDict` doesn't inherit attributes, so its bases are asked too."""
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", None)
    if config is not None:
        return cast(str | None, config.get("extra"))
    return next(filter(None, map(_own_rule, getattr(cls, "__orig_bases__", ()))), None)


def _through_own_init(cls: Any) -> Node:
    """A model with its own `__init__` validates itself, with its class's validator, which has no guards.

    pydantic looks that validator up on the new instance, so the instance is lent a guarded one. Validating
    replaces the instance's attributes, which takes the loan back.
    """

    @functools.cache
    def validator() -> SchemaValidator:
        def guard(node: Node) -> Node:
            return with_few_errors(_guarded(node))

        def guard_own(node: Node) -> Node:
            is_own = node["type"] == "model" and node["cls"] is cls  # Its `__init__` is running already.
            return guard({**node, "custom_init": False} if is_own else node)

        schema = discriminated(cls.__pydantic_core_schema__)
        own = schema["schema"] if schema["type"] == "definitions" else schema
        root = rewrite(definitions_of(schema).get(own.get("schema_ref", ""), own), guard_own)
        definitions = rewrite(schema.get("definitions", []), guard)
        whole = {"type": "definitions", "schema": without(root, "ref"), "definitions": definitions}
        return validator_of(whole)

    def build(value: Any) -> Any:
        if isinstance(value, cls):
            return value
        is_root = cls.__pydantic_root_model__
        if not is_root and not isinstance(value, dict):
            raise PydanticKnownError("model_type", {"class_name": cls.__name__})
        instance = cls.__new__(cls)
        vars(instance)["__pydantic_validator__"] = validator()
        if is_root and not isinstance(value, dict):
            instance.__init__(value)
        else:
            instance.__init__(**value)
        vars(instance).pop("__pydantic_validator__", None)
        return instance

    return dict(core_schema.no_info_plain_validator_function(build))


def _unless_digits(value: object) -> str | None:
    """pydantic reads any number as Unix time, also one in a string."""
    if isinstance(value, str):
        # Most have a time of day, and its colon is found much sooner than the pattern fails.
        return None if ":" not in value and _NOT_UNIX_TIME.fullmatch(value) else "[date]"
    return None if isinstance(value, int | float) and _CALENDAR.fullmatch(str(value)) else "[date]"


def _is_table(node: Node) -> bool:
    return node["type"] == "model" and bool(getattr(node["cls"], "model_config", {}).get("table"))


def _has_sqlmodels_init(node: Node) -> bool:
    """Outside a table that one only validates, but with the class's own validator, which has no guards."""
    return node["type"] == "model" and getattr(node["cls"].__init__, "__module__", None) == "sqlmodel.main"


def _checked_table(node: Node) -> Node:
    """A SQLModel table's `__init__` checks nothing, and only it makes a row that a session can store."""
    table = node["cls"]
    slots = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
    holder = type(table.__name__, (), {"__slots__": slots})
    fields = {**without(node, "ref", "post_init"), "cls": holder, "custom_init": False}

    def build(checked: Any) -> Any:
        sent = checked.__pydantic_fields_set__
        return table(**{name: value for name, value in vars(checked).items() if name in sent})

    return dict(core_schema.no_info_after_validator_function(build, fields))


def depends_on_mending(schema: Any) -> bool:
    """Whether unmended input could do more than fail: reach an author's code, or fit a union's other member."""
    return any(
        node["type"] in ("function-before", "function-wrap", "function-plain", "union")
        or any(node.get(key) for key in ("custom_init", "missing", "on_error"))
        or callable(node.get("discriminator"))
        for node in all_nodes(schema)
    )


def has_untyped_parts(schema: Any) -> bool:
    """Whether a number may reach the handler, or an author's code, with no `float` to check it."""
    return any(
        node["type"] in ("any", "function-before", "function-wrap", "function-plain")
        or node.get("custom_init")
        or "allow" in (node.get("extra_behavior"), node.get("config", {}).get("extra_fields_behavior"))
        for node in all_nodes(schema)
    )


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
        plain = without(field, "serialization_exclude", "serialization_exclude_if")
        return {
            **plain,
            "serialization_alias": input_key(name, field),
            "serialization_exclude": field.get("init") is False,
        }

    def change(node: Node) -> Node:
        custom = node.get("serialization", {})
        if getattr(custom.get("function"), "__name__", "").startswith("_serialize_secret"):
            return {**node, "serialization": {"type": "function-plain", "function": _reveal}}
        if custom.get("is_field_serializer") or node["type"] not in CONVERTERS:
            node = without(node, "serialization")
        if "config" in node:
            node["config"] = _wire_config(node["config"])
        if node["type"] == "model" and not node.get("root_model"):
            node["serialization"] = {"type": "function-wrap", "function": _leaving_unset(node)}
        return without(map_fields(node, as_expected), "computed_fields") if node["type"] in OBJECTS else node

    return serializer_of(rewrite(schema, change), _wire_config(config))


def _wire_config(config: Node) -> Any:
    return {**config, "ser_json_inf_nan": "constants", "ser_json_bytes": config.get("val_json_bytes", "utf8")}


def _reveal(value: Any) -> Any:
    return value.get_secret_value() if hasattr(value, "get_secret_value") else value


def _leaving_unset(model: Node) -> Callable[[Any, Callable[[Any], Any]], Any]:
    """Leaves out the defaults that the caller didn't set, so that a patch stays a patch.

    A literal is always sent: it may be the tag of a union.
    """
    defaults = [
        (name, field["serialization_alias"], field["schema"]["default"])
        for name, field in fields_node(model).get("fields", {}).items()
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
