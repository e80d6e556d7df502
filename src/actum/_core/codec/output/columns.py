"""The quick check of a result, which spares right results the cost of `validators.checker`.

Each type is compiled to a Python function that goes through a value once. It settles what is cheap, such as
a class or a bound, and sets every other value aside in a column: one list for each place in the type. The
checker then takes a whole column in one call. For `list[Line]` the function is like this:

    def sift(v0, columns):
        if type(v0) is list:
            for v1 in v0:
                if type(v1) is Line:
                    d2 = v1.__dict__
                    v2 = d2['quantity']
                    if not (type(v2) is int and v2 > 0):
                        columns[1].append(v2)
                    ...

A long list has a second loop, which leaves the rows' simple fields to `rows.py`: it only sets each row's dict aside.

Nothing is refused here: when in doubt the caller asks the checker, which also words the reason.

A plain type has no serializer or the like. If each part of its value has just the declared
class, msgspec writes the same bytes as pydantic in a third of the time. msgspec knows no models, so for a plain
type the function also returns the value with a stand-in for each model: its `__dict__`, or a `Struct` if it has
aliases, computed fields or fields to leave out. A dataclass always gets a `Struct`.

What has been checked must not change before it is written. A computed field's code runs in between, and may
sort a list or fill a `cached_property`. So in a type that has one, each dict and list is copied as it is checked.
"""

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter, countOf
from typing import Any

from msgspec import Raw
from msgspec.json import Encoder
from pydantic_core import SchemaValidator, ValidationError

from actum._core.codec.core_schema import VALIDATORS, Node, all_nodes, definitions_of, members
from actum._core.codec.output import validators
from actum._core.codec.output.plain_types import (
    ALWAYS_PLAIN,
    CLASSES,
    USUAL_OFFSETS,
    are_plain,
    caches,
    class_of,
    dataclass_fields,
    has_its_tag_checked,
    has_whole_minutes,
    is_plain_member,
    is_required,
    is_reshaped,
    is_written_plainly,
    open_range,
    own_fields,
    rules_of,
    struct_for,
)
from actum._core.codec.output.rows import (
    MANY,
    RowCheck,
    RowChecks,
    encode_without_decimals,
)

#: The values that are set aside, by the number of their column.
Aside = dict[int, list[Any]]
#: What msgspec would write in a value's place, and what is left in doubt.
Sifted = tuple[Any, Aside]
#: The number of a column that stands for a value that couldn't be gone through.
_REFUSING = 0

_BOUNDS = {"gt": "{} > {}", "ge": "{} >= {}", "lt": "{} < {}", "le": "{} <= {}"}
_LENGTHS = {"min_length": "len({}) >= {}", "max_length": "len({}) <= {}"}
#: Python compiles no more than 20 loops, one inside another.
_DEEPEST = 16
#: A union's members are tried one by one, so a wide one is left to pydantic.
_MOST_MEMBERS = 24
#: Up to this many of a literal's values are tried by identity, which takes less time than to look one up.
_FEW_LITERALS = 4
#: A call to the checker for one more column pays for itself in a result of about this many bytes.
_BYTES_A_COLUMN = 500
_CONSTANT = re.compile(r"\b(?:k\d+|type|len)\b")
_HOLDERS = ("model", "dataclass", "typed-dict", "definition-ref")
_REPLACED = ("model", "dataclass", "definition-ref")
_MUTABLE = ("model-fields", "typed-dict", "dict", "list", "any")
_ANY: Node = {"type": "any"}
_encode = Encoder().encode


@dataclass
class _Column:
    """One place in a type."""

    node: Node
    #: That of the model or `TypedDict` around it.
    config: Node
    definitions: list[Node]
    #: Whether msgspec may write the values that are set aside here, once they prove valid.
    is_plain: bool
    #: For a column of rows' dicts.
    rows: RowCheck | None = None

    def lets_write(self, values: list[Any]) -> bool:
        if self.rows:
            return self.rows.lets_write(values)
        return self.is_plain and self.accepts(values)

    def accepts(self, values: list[Any]) -> bool:
        if self.rows and self.rows.accepts(values):
            return True
        try:
            self._validator.validate_python({"column": values}, strict=False)
        except (ValidationError, AttributeError):  # The second is for a dataclass that lacks a field.
            return False
        return True

    @cached_property
    def _validator(self) -> SchemaValidator:
        field = {"type": "typed-dict-field", "schema": {"type": "list", "items_schema": self.node}}
        holder = {"type": "typed-dict", "fields": {"column": field}, "config": self.config}
        return validators.checker({"type": "definitions", "schema": holder, "definitions": self.definitions})


class QuickCheck:
    def __init__(self, schema: Any) -> None:
        compiler = _Compiler(schema, is_plain=True)
        name = compiler.function(schema)
        if not compiler.is_plain:  # pydantic will write it, so stand-ins would be made in vain.
            compiler = _Compiler(schema, is_plain=False)
            name = compiler.function(schema)
        self._sift = compiler.names[name]
        self._columns = compiler.columns
        self._encode = _encode if compiler.row_checks.has_decimals else encode_without_decimals
        self.is_plain = compiler.is_plain
        #: The size of JSON from which `passes` is quicker than the checker.
        self.worth_from = _BYTES_A_COLUMN * compiler.unsettled

    def sift(self, value: Any) -> Sifted:
        """It uses up no iterator, so it may come before the serializer."""
        aside: Aside = defaultdict(list)
        try:
            return self._sift(value, aside), aside
        except Exception:  # A missing field, or a broken time zone.
            return None, {_REFUSING: [True]}

    def write(self, sifted: Sifted) -> bytes | None:
        """A plain type's value as JSON, or None if pydantic must write it."""
        value, aside = sifted
        for index, values in aside.items():
            if not self._columns[index].lets_write(values):
                return None
        try:
            return self._encode(value)
        except (ValueError, TypeError):  # Half a surrogate pair, thousands of digits, or a subclass.
            return None

    def passes(self, sifted: Sifted) -> bool:
        """True only if the checker would accept the value, which pydantic has written."""
        aside = sifted[1]
        return not aside or all(self._columns[index].accepts(values) for index, values in aside.items())


class _Compiler:
    """Writes the source. All that comes from a type enters it by `_name`, but for a dataclass's field names."""

    def __init__(self, schema: Any, *, is_plain: bool) -> None:
        self._definitions = definitions_of(schema)
        self._functions: dict[tuple[str, bool], str | None] = {}
        self.row_checks = RowChecks(schema)
        #: The kinds of value that get a stand-in.
        self._replaced = _REPLACED + _MUTABLE if self.row_checks.has_computed else _REPLACED
        #: Whether the source at hand is inside the loop for a long list.
        self._is_long = False
        self.names: dict[str, Any] = {}
        self.columns = [_Column({"type": "none"}, {}, [], is_plain=False)]
        #: True until a part of the type proves otherwise.
        self.is_plain = is_plain
        #: How many places have all of their values set aside.
        self.unsettled = 0

    def function(self, node: Node) -> str:
        body, name = self._lines(node, {}, 0), self._name(None)
        # As parameters the constants are local, and so quicker to read.
        constants = "".join(f", {each}={each}" for each in sorted(set(_CONSTANT.findall("\n".join(body)))))
        exec("\n".join(_block(f"def {name}(v0, columns{constants})", [*body, "return v0"])), self.names)
        return name

    def _name(self, constant: Any) -> str:
        self.names[name := f"k{len(self.names)}"] = constant
        return name

    def _aside(self, node: Node, config: Node, depth: int, *, is_plain: bool = False) -> list[str]:
        return [f"{self._column(node, config, is_plain=is_plain)}.append(v{depth})"]

    def _column(
        self, node: Node, config: Node, *, is_plain: bool = False, rows: RowCheck | None = None
    ) -> str:
        self.columns.append(_Column(node, config, list(self._definitions.values()), is_plain, rows))
        return f"columns[{len(self.columns) - 1}]"

    def _unsettled(self, node: Node, config: Node, depth: int) -> list[str]:
        self.is_plain = False
        if node["type"] == "any":
            return []
        self.unsettled += 1
        return self._aside(node, config, depth)

    def _lines(self, node: Node, config: Node, depth: int, known: type | None = None) -> list[str]:
        """The statements that sift the value in the variable `v<depth>`, and leave any stand-in for it there.

        `known` is the value's class, if that has been tested already.
        """
        kind, value = node["type"], f"v{depth}"
        if "serialization" in node or depth > _DEEPEST:
            return self._unsettled(node, config, depth)
        if kind in VALIDATORS or kind in ("default", "definitions"):
            return self._lines(node["schema"], config, depth, known)
        if kind == "any":
            return self._untyped(depth)
        if kind == "nullable":
            return _block(f"if {value} is not None", self._lines(node["schema"], config, depth))
        if kind == "definition-ref":
            if (key := (node["schema_ref"], self._is_long)) not in self._functions:
                self._functions[key] = None
                self._functions[key] = self.function(self._definitions[node["schema_ref"]])
            # A type that holds itself is left to pydantic, which knows a value that holds itself.
            function = self._functions[key]
            if function is None:
                return self._unsettled(node, config, depth)
            return [f"{value} = {function}({value}, columns)"]
        if kind in ("union", "tagged-union") and (by_class := self._members_by_class(node)):
            lines: list[str] = []
            for cls, member in by_class.items():
                head = f"{'elif' if lines else 'if'} type({value}) is {self._name(cls)}"
                lines += _block(head, self._lines(member, config, depth, cls))
            return lines + _block("else", self._aside(node, config, depth))

        if kind == "list":
            tests = self._limits(node, _LENGTHS, value)
            body = self._items(node, config, depth)
        elif kind == "dict" and _LENGTHS.keys().isdisjoint(node):
            tests, body = [], self._entries(node, config, depth)
        elif kind == "typed-dict":
            tests, body = [], self._fields(node, node.get("config", {}), depth, value)
        elif kind == "model" and (fields := own_fields(node)):
            source = f"{value}.__dict__.copy()" if caches(node["cls"]) else f"{value}.__dict__"
            tests, body = [], self._fields(fields, node.get("config", {}), depth, source)
        elif kind == "dataclass" and (fields := dataclass_fields(node)):
            tests, body = [], self._dataclass(fields, node.get("config", {}), depth)
        elif scalar := self._scalar(node, config, depth):
            tests, body = scalar
        else:
            return self._unsettled(node, config, depth)
        if known is None and kind not in ("literal", "enum"):
            tests.insert(0, f"type({value}) is {self._name(class_of(node))}")
        if not tests:
            return body
        passes, aside = " and ".join(tests), self._aside(node, config, depth)
        if not body:
            return _block(f"if not ({passes})", aside)
        return _block(f"if {passes}", body) + _block("else", aside)

    def _items(self, node: Node, config: Node, depth: int) -> list[str]:
        item, value = node.get("items_schema") or _ANY, f"v{depth}"
        short = self._loop(item, config, depth)
        if self._is_long or not any(each["type"] in _HOLDERS for each in all_nodes(item)):
            return short
        unsettled, self._is_long = self.unsettled, True
        tests, long = self._flat_rows(item, depth) or ([], self._loop(item, config, depth))
        self.unsettled, self._is_long = unsettled, False
        tests.insert(0, f"len({value}) >= {self._name(MANY)}")
        return _block(f"if {' and '.join(tests)}", long) + _block("else", short)

    def _flat_rows(self, item: Node, depth: int) -> tuple[list[str], list[str]] | None:
        """For models that need no copy, the test of all their classes, and a loop over only what else is left."""
        model, value = self._unwrapped(item), f"v{depth}"
        fields = own_fields(model) if model["type"] == "model" and "serialization" not in model else None
        if not fields or self._has_stand_in(fields) or (self.is_plain and is_reshaped(fields)):
            return None
        config = model.get("config", {})
        if caches(model["cls"]) or not (rows := self.row_checks.of(fields, config)):
            return None
        lines = [f"{value} = [*map({self._name(attrgetter('__dict__'))}, {value})]"]
        lines.append(f"{self._rows_column(fields, config, rows)}.extend({value})")
        if left := self._each_field(fields, config, depth + 1, rows.names):
            lines += _block(f"for d{depth + 1} in {value}", left)
        count = f"{self._name(countOf)}(map(type, {value}), {self._name(model['cls'])})"
        return [f"{count} == len({value})"], lines

    def _loop(self, item: Node, config: Node, depth: int) -> list[str]:
        lines, loop = self._lines(item, config, depth + 1), f"for v{depth + 1} in v{depth}"
        if not self._has_stand_in(item):
            return self._copy(depth) + (_block(loop, lines) if lines else [])
        lines.append(f"w{depth}.append(v{depth + 1})")
        return [f"w{depth} = []", *_block(loop, lines), f"v{depth} = w{depth}"]

    def _copy(self, depth: int) -> list[str]:
        """For a list or a dict whose items need no stand-ins."""
        return [f"v{depth} = v{depth}.copy()"] if self.is_plain and self.row_checks.has_computed else []

    def _entries(self, node: Node, config: Node, depth: int) -> list[str]:
        keys, values = node.get("keys_schema") or _ANY, node.get("values_schema") or _ANY
        if self.is_plain and keys["type"] == "any" and "serialization" not in keys:
            keys = {"type": "str"}  # Any other key is set aside, which leaves the result to pydantic.
        self.is_plain &= keys["type"] == "str"
        value, inner = f"v{depth}", f"v{depth + 1}"
        of_key, of_value = self._lines(keys, config, depth + 1), self._lines(values, config, depth + 1)
        lines = _block(f"for {inner} in {value}", of_key) if of_key else []
        if not self._has_stand_in(values):
            lines += _block(f"for {inner} in {value}.values()", of_value) if of_value else []
            return self._copy(depth) + lines
        loop = _block(
            f"for key{depth}, {inner} in {value}.items()", [*of_value, f"w{depth}[key{depth}] = {inner}"]
        )
        return [*lines, f"w{depth} = {{}}", *loop, f"{value} = w{depth}"]

    def _fields(self, node: Node, config: Node, depth: int, source: str) -> list[str]:
        self.is_plain &= is_written_plainly(node, config)
        if self.is_plain and is_reshaped(node):
            if node["type"] == "model-fields" and (struct := struct_for(node)):
                return self._reshaped_model(node, config, depth, struct)
            self.is_plain = False
        held, rows = f"d{depth}", self.row_checks.of(node, config) if self._is_long else None
        lines = self._each_field(node, config, depth, rows.names if rows else ())
        if rows:
            lines.append(f"{self._rows_column(node, config, rows)}.append({held})")
        elif self.is_plain:  # msgspec would write an undeclared key too.
            optional = [name for name in node["fields"] if not is_required(node, name)]
            counts = [str(len(node["fields"]) - len(optional))]
            counts += [f"({self._name(name)} in {held})" for name in optional]
            lines += _block(f"if len({held}) != {' + '.join(counts)}", self._aside(_ANY, {}, depth))
        if not self.is_plain:
            return [f"{held} = {source}", *lines]
        # Stand-ins go into a copy, since the value is its author's.
        copy = ".copy()" if self._has_stand_in(node) else ""
        return [f"{held} = {source}{copy}", *lines, f"v{depth} = {held}"]

    def _each_field(self, node: Node, config: Node, depth: int, but: Container[str]) -> list[str]:
        """Sifts the fields of the dict `d<depth>`."""
        held, lines = f"d{depth}", []
        for name, field in node["fields"].items():
            if field.get("serialization_exclude") or name in but:
                continue
            key = self._name(name)
            body = [f"v{depth + 1} = {held}[{key}]", *self._lines(field["schema"], config, depth + 1)]
            if self._has_stand_in(field["schema"]):
                body.append(f"{held}[{key}] = v{depth + 1}")
            lines += body if is_required(node, name) else _block(f"if {key} in {held}", body)
        return lines

    def _rows_column(self, node: Node, config: Node, rows: RowCheck) -> str:
        fields = {
            name: {"type": "typed-dict-field", "schema": field["schema"], "required": is_required(node, name)}
            for name, field in node["fields"].items()
            if name in rows.names
        }
        return self._column({"type": "typed-dict", "fields": fields, "config": config}, config, rows=rows)

    def _reshaped_model(self, node: Node, config: Node, depth: int, struct: type) -> list[str]:
        held = f"d{depth}"
        # pydantic writes the fields in the order that this instance has them.
        order = _block(f"if [*{held}] != {self._name(list(node['fields']))}", self._aside(_ANY, {}, depth))
        reads = {name: f"{held}[{self._name(name)}]" for name in node["fields"]}
        return [f"{held} = v{depth}.__dict__", *order, *self._as_struct(node, config, depth, reads, struct)]

    def _dataclass(self, node: Node, config: Node, depth: int) -> list[str]:
        struct = struct_for(node)
        self.is_plain &= struct is not None and is_written_plainly(node, config)
        reads = {name: f"v{depth}.{name}" for name in node["fields"]}
        return self._as_struct(node, config, depth, reads, struct)

    def _as_struct(
        self, node: Node, config: Node, depth: int, reads: dict[str, str], struct: type | None
    ) -> list[str]:
        """Sifts the fields, each of which has an expression in `reads`, and makes a `Struct` of them."""
        parts = [
            (reads[name], field["schema"])
            for name, field in node["fields"].items()
            if not field.get("serialization_exclude")
        ]
        # A dataclass that lacks a field is refused, even if the field is left out.
        lines = [reads[name] for name, field in node["fields"].items() if field.get("serialization_exclude")]
        for each in node.get("computed_fields", ()) if self.is_plain else ():
            parts.append((f"getattr(v{depth}, {self._name(each['property_name'])})", each["return_schema"]))
        kept = [f"f{depth}_{number}" for number in range(len(parts))]
        for name, (read, schema) in zip(kept, parts, strict=True):
            lines += [
                f"v{depth + 1} = {read}",
                *self._lines(schema, config, depth + 1),
                f"{name} = v{depth + 1}",
            ]
        return [*lines, f"v{depth} = {self._name(struct)}({', '.join(kept)})"] if self.is_plain else lines

    def _untyped(self, depth: int) -> list[str]:
        if not self.is_plain:
            return []
        value = f"v{depth}"
        lines = _block(f"if not {self._name(are_plain)}([{value}])", self._aside(_ANY, {}, depth))
        if self._has_stand_in(_ANY):  # Its JSON is the quickest deep copy.
            lines += _block("else", [f"{value} = {self._name(Raw)}({self._name(_encode)}({value}))"])
        return _block(f"if type({value}) not in {self._name(ALWAYS_PLAIN)}", lines)

    def _has_stand_in(self, node: Node) -> bool:
        """Whether msgspec may be given something else for such a value, or for a part of it."""
        return self.is_plain and any(
            each["type"] in self._replaced and self._unwrapped(each)["type"] != "enum"
            for each in all_nodes(node)
        )

    def _members_by_class(self, union: Node) -> dict[type, Node] | None:
        """None unless a value's class alone says which member pydantic takes it for."""
        found: dict[type, Node] = {}
        for member in members(union):
            inner = self._unwrapped(member)
            cls = None if "serialization" in inner else class_of(inner)
            if cls is None or found.setdefault(cls, member) != member:
                return None
            if union["type"] == "tagged-union" and not has_its_tag_checked(inner, union):
                return None
        return found if len(found) <= _MOST_MEMBERS else None

    def _unwrapped(self, node: Node) -> Node:
        """What stands behind validators and references."""
        while "serialization" not in node and node["type"] in (*VALIDATORS, "definition-ref"):
            node = node.get("schema") or self._definitions[node["schema_ref"]]
        return node

    def _scalar(self, node: Node, config: Node, depth: int) -> tuple[list[str], list[str]] | None:
        """The tests that a plain value passes besides that of its class, and what is then left to do."""
        kind, value = node["type"], f"v{depth}"
        settled: set[str] = set()
        if kind == "literal" and all(type(each) is str for each in node["expected"]):
            # pydantic puts the literal's own strings in a model.
            few = node["expected"] if len(node["expected"]) <= _FEW_LITERALS else []
            ways = [f"{value} is {self._name(each)}" for each in few]
            ways.append(f"type({value}) is str and {value} in {self._name(frozenset(node['expected']))}")
            tests = [f"({' or '.join(ways)})"]
            settled.add("expected")
        elif kind == "enum" and all(is_plain_member(each) for each in node["members"]):
            # Members are compared with `is`: hashing one is slow, and a `Flag` has values that aren't members.
            tests = [f"id({value}) in {self._name({id(each): each for each in node['members']})}"]
            settled |= {"cls", "members", "sub_type", "missing"}
        elif kind in CLASSES:
            tests = []
        else:
            return None
        if kind == "float":
            least, most, bounds = open_range(node)
            tests += [
                f"{value} > {self._name(least)}",
                f"{value} < {self._name(most)}",
            ]  # NaN fails these too.
            settled |= bounds
        if kind == "decimal":
            tests.append(f"{value}.is_finite()")
        if kind == "datetime":
            zone = f"{value}.tzinfo"
            ways = [f"{zone} is {self._name(dt.UTC)}", f"{zone} is None"]
            ways.append(f"{zone}.utcoffset({value}) in {self._name(USUAL_OFFSETS)}")
            ways.append(f"{self._name(has_whole_minutes)}({value})")
            tests.append(f"({' or '.join(ways)})")
        if kind in ("int", "str"):
            forms = _LENGTHS if kind == "str" else _BOUNDS
            forms = {key: form for key, form in forms.items() if type(node.get(key)) is int}
            tests += self._limits(node, forms, value)
            settled |= forms.keys()
        if rules_of(node, config) - settled:
            self.unsettled += 1
            return tests, self._aside(node, config, depth, is_plain=True)
        return tests, []

    def _limits(self, node: Node, forms: dict[str, str], value: str) -> list[str]:
        tests = {key: form.format(value, self._name(node[key])) for key, form in forms.items() if key in node}
        if "min_length" in tests and node["min_length"] == 1:
            tests["min_length"] = value  # The most common of limits needs no call.
        return list(tests.values())


def _block(head: str, body: list[str]) -> list[str]:
    return [f"{head}:", *(f"    {line}" for line in body or ["pass"])]
