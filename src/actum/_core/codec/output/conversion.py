"""Turning a result into its declared type, where nothing is lost by that.

It runs only after a result has failed its check, and what it gives is checked again. So whatever it can't
convert, it leaves as it is. It never alters the handler's own objects.
"""

import copy
from collections import deque
from collections.abc import Callable, Iterator, KeysView, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic_core import SchemaValidator, ValidationError, to_jsonable_python

from actum._core.codec.core_schema import (
    OBJECTS,
    VALIDATORS,
    Node,
    definitions_of,
    fields_node,
    named_fields,
    replaced,
    rewrite,
    without,
)
from actum._core.codec.core_schema import members as members_of
from actum._core.codec.numbers import from_numpy
from actum._core.codec.output.computed import checking_serializer
from actum._core.codec.rebuilding import validator_of

_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_FROM_TEXT = {"date", "datetime", "time", "timedelta", "uuid", "decimal"}
_PARSERS = {kind: SchemaValidator({"type": kind}) for kind in _FROM_TEXT}
_SCALARS = _FROM_TEXT | {"int", "float", "str", "bool", "bytes", "enum"}


class Unconvertible(ValueError):
    """Says why a result can't be converted, without its values."""


class Converter:
    def __init__(self, schema: Any, judge: Callable[[Any], Callable[[Any], bool]]) -> None:
        """`judge` makes, from a schema, the test of whether a value has that type."""
        self._schema = schema
        self._judge = judge
        self._definitions = definitions_of(schema)
        self._compiled: dict[tuple[str, int], Any] = {}
        #: Writes a converted value. A computed field has no value until then, so this converts those.
        self.serializer = checking_serializer(schema, self._convert)

    def convert(self, value: Any) -> Any:
        """Raises `Unconvertible`, or whatever a model's validator or a row's attribute raises."""
        return self._convert(self._schema, value)

    def _convert(self, node: Node, value: Any) -> Any:
        kind, value = node["type"], from_numpy(value)
        if value is None:
            return None
        if kind in _SCALARS:
            return _scalar(node, value)
        if kind == "literal":
            return _literal(node, value)
        if kind in ("model", "dataclass"):
            return self._instance(node, value)
        if kind in _COLLECTIONS:
            return self._collection(node, value)
        if kind in ("dict", "typed-dict") and isinstance(value, Mapping):
            return self._mapping(node, value)
        if kind in ("union", "tagged-union"):
            return self._member(node, value)
        if kind == "definition-ref":
            return self._convert(self._definitions[node["schema_ref"]], value)
        if (
            kind == "json-or-python"
            and node["json_schema"]["type"] == "list"
            and type(value) in (list, tuple)
        ):
            return self._convert(node["json_schema"], value)  # A `Sequence`.
        if kind in VALIDATORS or kind in ("default", "nullable", "definitions"):
            if node["schema"]["type"] in ("url", "multi-host-url") and isinstance(value, str):
                with suppress(ValidationError):
                    return self._once("url", node, SchemaValidator).validate_python(value)
            return self._convert(node["schema"], value)
        _refuse_iterators(value)
        return value

    def _collection(self, node: Node, value: Any) -> Any:
        if not _is_collection(value):
            return value
        items: Any = node.get("items_schema") or {"type": "any"}
        if node["type"] != "tuple":
            converted = [self._convert(items, each) for each in value]
        else:
            if (repeated := node.get("variadic_item_index")) is not None:
                more = [items[repeated]] * (len(value) - len(items) + 1)
                items = [*items[:repeated], *more, *items[repeated + 1 :]]
            if len(items) != len(value):
                return value
            converted = list(map(self._convert, items, value))
        result = _COLLECTIONS[node["type"]](converted)
        return result if len(result) == len(value) else value

    def _mapping(self, node: Node, value: Mapping[Any, Any]) -> Any:
        if node["type"] == "typed-dict":
            rest: Node = node.get("extras_schema") or {"type": "any"}
            fields = {name: field["schema"] for name, field in node["fields"].items()}
            return {key: self._convert(fields.get(key) or rest, each) for key, each in value.items()}
        keys, values = (node.get(part, {"type": "any"}) for part in ("keys_schema", "values_schema"))
        result = {self._convert(keys, key): self._convert(values, each) for key, each in value.items()}
        return result if len(result) == len(value) else value

    def _member(self, union: Node, value: Any) -> Any:
        """The value if a member takes it as it is; else what the first member that can makes of it."""
        members = members_of(union)
        if callable(choose := union.get("discriminator")) and isinstance(value, dict):
            members = [union["choices"][tag]] if (tag := choose(value)) in union["choices"] else members
        tests = [self._once("fits", each, self._judge) for each in members]
        if any(fits(value) for fits in tests):
            _refuse_iterators(value)
            return value
        for member, fits in zip(members, tests, strict=True):
            with suppress(Unconvertible):
                if fits(converted := self._convert(member, value)):
                    return converted
        return value

    def _instance(self, node: Node, value: Any) -> Any:
        if not isinstance(value, node.get("generic_origin") or node["cls"]):
            value = self._built(node, value)
        if node.get("root_model"):
            fields = {"root": node["schema"]}
        else:
            named = named_fields(fields_node(node)).items()
            fields = {name: each["schema"] for name, each in named if not each.get("serialization_exclude")}
        _refuse_iterators(getattr(value, "__pydantic_extra__", None))
        result = value
        for name, field in fields.items():
            old = vars(value).get(name) if node["type"] == "model" else getattr(value, name, None)
            if (new := self._convert(field, old)) is not old:
                result = copy.copy(value) if result is value else result
                if node["type"] == "model":  # Not by assignment, which an ORM would take for an update.
                    vars(result)[name] = new
                else:
                    object.__setattr__(result, name, new)
        return result

    def _built(self, node: Node, source: Any) -> Any:
        """An instance from a mapping, or from a row's attributes. Its validators run, for the first time."""
        problem = f"a {type(source).__name__} can't become a {node['cls'].__name__}"
        is_mapping = isinstance(source, Mapping)
        try:
            built = self._once("build", node, _builder).validate_python(
                dict(source) if is_mapping else source, by_name=True
            )
        except ValidationError as error:
            found = [
                f"{'.'.join(map(str, each['loc']))} {each['type']}".strip() for each in error.errors()[:5]
            ]
            raise Unconvertible(f"{problem} ({', '.join(found)})") from None
        if not is_mapping and not getattr(built, "model_fields_set", True):
            raise Unconvertible(f"{problem}: it has none of the fields")
        return built

    def _once(self, purpose: str, node: Node, make: Callable[[Any], Any]) -> Any:
        if (key := (purpose, id(node))) not in self._compiled:
            whole = {
                "type": "definitions",
                "schema": without(node, "ref"),
                "definitions": list(self._definitions.values()),
            }
            self._compiled[key] = make(whole)
        return self._compiled[key]


def _builder(schema: Any) -> SchemaValidator:
    """A model's own validator, less pydantic's looser conversions, and refusing keys that it would drop."""

    def change(node: Node) -> Node:
        kind = node["type"]
        if kind in _SCALARS or kind in _COLLECTIONS:
            before = {"type": "no-info", "function": partial(_scalar if kind in _SCALARS else _shallow, node)}
            strict = {**without(node, "ref"), "strict": True}
            return replaced(node, {"type": "function-before", "function": before, "schema": strict})
        if kind in ("model", "dataclass") and (inner := fields_node(node))["type"] in OBJECTS:
            rule = inner.get("extra_behavior") or node.get("config", {}).get("extra_fields_behavior")
            inner["extra_behavior"] = "allow" if rule == "allow" else "forbid"
        return node

    return validator_of(rewrite(schema, change))


def _shallow(node: Node, value: Any) -> Any:
    if _is_collection(value) and len(result := _COLLECTIONS[node["type"]](value)) == len(value):
        return result
    return value


def _is_collection(value: Any) -> bool:
    is_text = isinstance(value, str | bytes | bytearray | memoryview)
    return not is_text and isinstance(value, Sequence | Set | KeysView | ValuesView)


def _scalar(node: Node, value: Any) -> Any:
    kind, value = node["type"], from_numpy(value)
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    with suppress(ValueError, ArithmeticError):
        if kind == "decimal" and is_number and not isinstance(value, Decimal):
            return Decimal(str(float(value)) if isinstance(value, float) else int(value))
        if kind == "int" and is_number and not isinstance(value, int) and value == int(value):
            return int(value)
        if kind == "str" and isinstance(value, UUID | PurePath):
            return str(value)
        if kind == "str" and isinstance(value, Enum) and isinstance(value.value, str):
            return value.value
        if kind == "enum":
            same = (
                each for each in node["members"] if type(each.value) is type(value) and each.value == value
            )
            return next(same, value)
        if kind in _FROM_TEXT and isinstance(value, str):
            parsed = _PARSERS[kind].validate_python(value)
            # Only text that would be written back as it came: pydantic also reads "20300304", as a timestamp.
            return parsed if to_jsonable_python(parsed) == value.replace("+00:00", "Z") else value
    return value


def _literal(node: Node, value: Any) -> Any:
    """The literal's own value, for a text or a number that equals it. A `bool` is no number."""
    if not isinstance(value, str | int | float | Decimal) or isinstance(value, bool):
        return value
    with suppress(ArithmeticError):
        return next((each for each in node["expected"] if type(each) is not bool and each == value), value)
    return value


def _refuse_iterators(value: Any) -> None:
    """The attempt that failed has used up any iterator, and a second would write an empty list for it."""
    if isinstance(value, Iterator):
        raise Unconvertible("it can't be converted, as it holds an iterator. Give a list")
    if isinstance(value, dict):
        value = value.values()
    elif hasattr(value, "__pydantic_fields__") or hasattr(value, "__dataclass_fields__"):
        value = () if isinstance(value, type) else getattr(value, "__dict__", {}).values()
    elif not isinstance(value, list | tuple | set | frozenset | deque):
        return
    for each in value:
        _refuse_iterators(each)
