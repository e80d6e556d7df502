"""What the quick check in `columns.py` asks of a type: which values are right, and which msgspec may write."""

import datetime as dt
import keyword
import math
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from typing import Any, cast
from uuid import UUID

from msgspec import defstruct

from actum._core.codec.core_schema import VALIDATORS, Node, named_fields

CLASSES: dict[str, type] = {"str": str, "int": int, "bool": bool, "float": float, "none": type(None)}
CLASSES |= {"date": dt.date, "datetime": dt.datetime, "uuid": UUID, "decimal": Decimal}
_CONTAINERS: dict[str, type] = {"list": list, "dict": dict, "typed-dict": dict}
#: A node's keys that set no rule.
_NO_RULE = {"type", "metadata", "ref", "strict", "microseconds_precision"}
#: The two writers round a zone's seconds differently, and every zone of today has one of these offsets.
USUAL_OFFSETS = frozenset(dt.timedelta(minutes=minutes) for minutes in range(-1425, 1440, 15))
#: From here on pydantic writes `1e+16`, and msgspec `1e16`.
_LARGE = 1e16
#: Every value of these classes is written alike by the two.
ALWAYS_PLAIN = frozenset({str, int, bool, type(None), dt.date, UUID})
#: pydantic has a limit to a value's depth, which is far beyond this.
_DEEPEST_UNTYPED = 32
_PLAIN_COMPUTED = {"type", "property_name", "return_schema", "alias", "metadata"}


def are_plain(values: Iterable[Any], depth: int = 0) -> bool:
    """Whether these values, which have no declared type, are right and msgspec may write them."""
    for value in values:
        cls = type(value)
        if cls in ALWAYS_PLAIN or (cls is float and -_LARGE < value < _LARGE):
            continue
        if cls is dict:
            for key in value:
                if type(key) is not str:
                    return False
            value = value.values()
        elif cls is dt.datetime and (value.tzinfo is None or has_whole_minutes(value)):
            continue
        elif cls is not list and cls is not tuple:
            return False
        if depth == _DEEPEST_UNTYPED or not are_plain(value, depth + 1):
            return False
    return True


def rules_of(node: Node, config: Node) -> set[str]:
    """The names of all that a value must obey, besides its class."""
    settings = {key for key in config if key.startswith("str_")} if node["type"] == "str" else set()
    return node.keys() - _NO_RULE | settings


def open_range(node: Node) -> tuple[float, float, set[str]]:
    """The floats between which a float is right and plain, and which of the node's bounds that takes in."""
    least, most = -_LARGE, _LARGE
    bounds = {
        key
        for key in ("gt", "ge", "lt", "le")
        if type(node.get(key)) in (int, float) and abs(node[key]) < 2**53
    }
    for key in bounds:
        bound = float(node[key])
        if key in ("gt", "ge"):
            least = max(least, bound if key == "gt" else math.nextafter(bound, -math.inf))
        else:
            most = min(most, bound if key == "lt" else math.nextafter(bound, math.inf))
    return least, most, bounds


def class_of(node: Node) -> type | None:
    """The one class that such values have, if there is one."""
    kind = node["type"]
    if kind == "literal":
        return str if all(type(each) is str for each in node["expected"]) else None
    if kind in ("model", "dataclass", "enum"):
        return cast(type, node["cls"])
    return CLASSES.get(kind) or _CONTAINERS.get(kind)


def has_its_tag_checked(member: Node, union: Node) -> bool:
    """Whether a value that passes as this member is sure to have the member's tag. A function may give any tag."""
    fields = own_fields(member) if member["type"] == "model" else None
    if fields is None or callable(union["discriminator"]):
        return False
    return not any(each.get("serialization_exclude") for each in fields["fields"].values())


def struct_for(node: Node) -> type | None:
    """A class that msgspec writes as pydantic writes this object. None if a `Struct` can't have such keys."""
    kept = {name: field for name, field in node["fields"].items() if not field.get("serialization_exclude")}
    written = [field.get("serialization_alias", name) for name, field in kept.items()]
    written += [each.get("alias", each["property_name"]) for each in node.get("computed_fields", ())]
    keys = {f"f{number}": key for number, key in enumerate(written)}
    try:
        return defstruct("StandIn", list(keys), rename=keys, gc=False)
    except ValueError:  # Two are the same, or one has a quote or the like.
        return None


def own_fields(model: Node) -> Node | None:
    """A model's fields, if its JSON is made from them."""
    inner = _inside(model)
    is_other = model.get("root_model") or has_own_form(model["cls"]) or "serialization" in inner
    return inner if inner["type"] == "model-fields" and not is_other else None


def dataclass_fields(node: Node) -> Node | None:
    """A dataclass's fields, by name and in the order of its JSON. None if they aren't all ordinary ones."""
    inner = _inside(node)
    if inner["type"] != "dataclass-args" or "serialization" in inner:
        return None
    fields = named_fields(inner)
    if fields.keys() != set(node["fields"]) or not all(each.get("init", True) for each in fields.values()):
        return None
    if not all(map(is_attribute, fields)):
        return None
    return {**inner, "fields": {name: fields[name] for name in node["fields"]}}


def _inside(node: Node) -> Node:
    """What a class holds, behind any validators of the whole."""
    inner: Node = node["schema"]
    while inner["type"] in VALIDATORS and "serialization" not in inner:
        inner = inner["schema"]
    return inner


def is_attribute(name: str) -> bool:
    """Whether the name may stand after a dot in Python's source."""
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def has_own_form(cls: type) -> bool:
    """msgspec has its own way to write a dataclass, or a class of attrs, whatever else it is."""
    return hasattr(cls, "__dataclass_fields__") or hasattr(cls, "__attrs_attrs__")


def caches(cls: type) -> bool:
    """Whether merely reading an attribute, on any thread, may add a key to an instance's `__dict__`."""
    return any(isinstance(each, cached_property) for base in cls.__mro__ for each in vars(base).values())


def is_written_plainly(node: Node, config: Node) -> bool:
    """Whether an object's JSON is just the values of its fields, computed ones included."""
    return not (
        any(each.keys() - _PLAIN_COMPUTED for each in node.get("computed_fields", ()))
        or "allow" in (node.get("extra_behavior"), config.get("extra_fields_behavior"))
        or any(setting.startswith("ser_json_") for setting in config)
        or any(field.get("serialization_exclude_if") is not None for field in node["fields"].values())
    )


def is_required(node: Node, name: str) -> bool:
    return bool(node["fields"][name].get("required", node.get("total", True)))


def is_reshaped(node: Node) -> bool:
    """Whether an object's JSON differs from its dict: it renames a field, leaves one out, or computes one."""
    return bool(node.get("computed_fields")) or any(
        field.get("serialization_exclude") or field.get("serialization_alias", name) != name
        for name, field in node["fields"].items()
    )


def is_plain_member(member: Any) -> bool:
    """msgspec writes a member that is also a `str`, a tuple or the like as that, whatever its value is."""
    value, mixed_in = member.value, member._member_type_
    if type(value) not in (str, int) or value is not member._value_:
        return False
    return mixed_in is object or (mixed_in is type(value) and value.__eq__(member) is True)


def has_whole_minutes(moment: dt.datetime) -> bool:
    offset = moment.utcoffset()
    return offset is not None and not (offset.seconds % 60 or offset.microseconds)
