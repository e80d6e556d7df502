"""The check of a long list's simple fields, which msgspec does in half the time that Python takes.

`msgspec.convert` is given each row's dict, and a `Struct` with the same fields and limits. Only its verdict is
used: the dicts themselves are written. So each thing that `convert` would change must be refused, or be written
as pydantic writes it:

- An `int` for a `float` is refused by `_NO_INT`, and a `Decimal` by the encoder, `encode_without_decimals`.
- Text for a date or a UUID is refused by `_AS_THEY_ARE`.
- A tuple or a set for a list is written as the list that `conversion.py` would make of it.
- A subclass of `str` or `int` is written as its text or number if it is an enum. The encoder refuses any
  other, unless it is also a dataclass: see `_has_scalar_with_fields`.
"""

import datetime as dt
from enum import EnumType
from typing import Annotated, Any, Literal, NoReturn
from uuid import UUID

from msgspec import NODEFAULT, Meta, ValidationError, convert, defstruct
from msgspec.json import Encoder

from actum._core.codec.core_schema import VALIDATORS, Node, all_nodes, members
from actum._core.codec.output.plain_types import (
    CLASSES,
    are_plain,
    has_own_form,
    is_required,
    open_range,
    rules_of,
)

#: A list is long from this many items on.
MANY = 256
#: Rows are converted this many at a time, so that their copies are freed before they cause a garbage collection.
_AT_A_TIME = 128
_AS_THEY_ARE = (dt.date, UUID)
_NO_INT = Annotated[int, Meta(gt=0, lt=0)]
_LENGTHS = {"min_length", "max_length"}
_LIMITS = {"str": _LENGTHS, "list": _LENGTHS, "int": {"gt", "ge", "lt", "le"}}


def _refuse(_: object) -> NoReturn:
    raise TypeError("The type has no Decimal")


encode_without_decimals = Encoder(decimal_format=_refuse).encode


class RowCheck:
    def __init__(self, fields: Node, exact: dict[str, Any], lax: dict[str, Any]) -> None:
        """`exact` and `lax` have msgspec's types for the simple fields."""
        self.names = exact.keys()
        self._exact, self._lax = _batch(fields, exact), _batch(fields, lax)
        self._with_literals = [
            name
            for name in exact
            if any(each["type"] == "literal" for each in all_nodes(fields["fields"][name]))
        ]

    def lets_write(self, rows: list[Any]) -> bool:
        """Whether each dict has just the declared keys, and simple fields that are right and plain."""
        return _fit(rows, self._exact) and not _has_scalar_with_fields()

    def accepts(self, rows: list[Any]) -> bool:
        """True only if the checker would accept the simple fields."""
        # msgspec takes an enum's text for a literal, where pydantic has written its value.
        literals = (row.get(name) for name in self._with_literals for row in rows)
        return _fit(rows, self._lax) and are_plain(literals)


def _batch(fields: Node, simple: dict[str, Any]) -> type:
    """A `Struct` that holds rows. msgspec compiles a `Struct` once, but any other type at each call."""
    keys = {f"f{number}": name for number, name in enumerate(fields["fields"])}
    declared = [
        (own, simple.get(name, Any), NODEFAULT if is_required(fields, name) else None)
        for own, name in keys.items()
    ]
    row: Any = defstruct("Row", declared, rename=keys, kw_only=True, forbid_unknown_fields=True, gc=False)
    return defstruct("Batch", [("rows", tuple[row, ...])], array_like=True)


def _fit(rows: list[Any], batch: type) -> bool:
    try:
        for start in range(0, len(rows), _AT_A_TIME):
            convert([rows[start : start + _AT_A_TIME]], batch, builtin_types=_AS_THEY_ARE)
    except (ValidationError, ValueError, OverflowError):
        return False
    return True


class RowChecks:
    """Makes the checks for the objects in one type."""

    def __init__(self, schema: Node) -> None:
        nodes = all_nodes(schema)
        for node in nodes:
            nodes += all_nodes([each["return_schema"] for each in node.get("computed_fields", ())])
        #: Then the encoder must write them, and can't refuse one in a float's place.
        self.has_decimals = any(each["type"] == "decimal" for each in nodes)
        #: Then a list must be copied as it is checked, which msgspec's check comes too late for.
        self.has_computed = any(each.get("computed_fields") for each in nodes)
        # To convert a tuple in one member of such a union, `conversion.py` may choose another member.
        self._has_object_union = any(
            member["type"] not in CLASSES
            for each in nodes
            if each["type"] in ("union", "tagged-union")
            for member in members(each)
        )

    def of(self, fields: Node, config: Node) -> RowCheck | None:
        """None if too few fields are simple: msgspec spends some time on every field, and on the row."""
        try:
            exact, lax = (self._simple(fields, config, is_lax) for is_lax in (False, True))
            return RowCheck(fields, exact, lax) if 2 * len(exact) > len(fields["fields"]) + 2 else None
        except ValueError:  # A key with a quote, or two lower bounds.
            return None

    def _simple(self, fields: Node, config: Node, is_lax: bool) -> dict[str, Any]:
        kept = {
            name: each for name, each in fields["fields"].items() if not each.get("serialization_exclude")
        }
        types = {name: self._type(each["schema"], config, is_lax) for name, each in kept.items()}
        return {name: each for name, each in types.items() if each is not None}

    def _type(self, node: Node, config: Node, is_lax: bool) -> Any:
        """msgspec's type for a simple value. None for any other. If it is lax, an `int` may be a `float`."""
        kind = node["type"]
        if "serialization" in node:
            return None
        if kind in VALIDATORS or kind == "default":
            return self._type(node["schema"], config, is_lax)
        if kind == "nullable":
            inner = self._type(node["schema"], config, is_lax)
            return inner and inner | None
        rules = rules_of(node, config)
        if kind == "literal":
            is_text = all(type(each) is str for each in node["expected"])
            return Literal[tuple(node["expected"])] if is_text else None
        if kind == "float":
            least, most, bounds = open_range(node)
            if rules - bounds or self.has_decimals:
                return None
            number: Any = Annotated[float, Meta(gt=least, lt=most)]
            return number if is_lax else number | _NO_INT
        limits = {key: node[key] for key in rules & _LIMITS.get(kind, set()) if _is_small(node[key])}
        if kind == "list" and "items_schema" in node and not (self._has_object_union or self.has_computed):
            item = self._type(node["items_schema"], config, is_lax)
            found = item and tuple[item, ...]  # type: ignore[valid-type]  # It is quicker to make than a list.
            rules -= {"items_schema"}
        else:
            found = CLASSES[kind] if kind in ("str", "int", "bool", "date", "uuid") else None
        if found is None or rules != limits.keys():
            return None
        return Annotated[found, Meta(**limits)] if limits else found


def _is_small(limit: object) -> bool:
    return type(limit) is int and abs(limit) < 2**62


def _has_scalar_with_fields() -> bool:
    """Whether this process has a kind of `str` or `int` that msgspec would accept, and write as an object."""
    classes: list[type] = [str, int]
    for cls in classes:
        below: list[type] = type.__subclasses__(cls)
        classes += [each for each in below if not isinstance(each, EnumType)]
    return any(map(has_own_form, classes))
