"""The quick check of a result, which spares right results the cost of `_output_variants.checker`.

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

Nothing is refused here: when in doubt the caller asks the checker, which also words the reason.

A plain type has no alias, serializer, union or the like. If each part of its value has just the declared
class, msgspec writes the same bytes as pydantic in a third of the time.
"""

import datetime as dt
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from operator import attrgetter
from typing import Any
from uuid import UUID

from msgspec.json import Encoder
from pydantic_core import SchemaValidator, ValidationError

from actum._core.codec.core_schema import VALIDATORS, Node
from actum._core.codec.output import validators as _output_variants

#: The values that are set aside, by the number of their column.
Aside = dict[int, list[Any]]
#: The number of a column that stands for a value that couldn't be gone through.
_REFUSING = 0

_CLASSES: dict[str, type] = {"str": str, "int": int, "bool": bool, "float": float, "none": type(None)}
_CLASSES |= {"date": dt.date, "datetime": dt.datetime, "uuid": UUID, "decimal": Decimal}
#: A node's keys that set no rule.
_NO_RULE = {"type", "metadata", "ref", "strict", "microseconds_precision"}
_BOUNDS = {"gt": "{} > {}", "ge": "{} >= {}", "lt": "{} < {}", "le": "{} <= {}"}
_LENGTHS = {"min_length": "len({}) >= {}", "max_length": "len({}) <= {}"}
_FIELD_WRITING = ("serialization_alias", "serialization_exclude", "serialization_exclude_if")
#: Python compiles no more than 20 loops, one inside another.
_DEEPEST = 16
#: A call to the checker for one more column pays for itself in a result of about this many bytes.
_BYTES_A_COLUMN = 500
_ANY: Node = {"type": "any"}
_encode = Encoder(enc_hook=attrgetter("__dict__")).encode


@dataclass
class _Column:
    """One place in a type."""

    node: Node
    #: That of the model or `TypedDict` around it.
    config: Node
    definitions: list[Node]
    #: Whether msgspec may write the values that are set aside here, once they prove valid.
    is_plain: bool

    def accepts(self, values: list[Any]) -> bool:
        try:
            self._validator.validate_python({"column": values}, strict=False)
        except ValidationError:
            return False
        return True

    @cached_property
    def _validator(self) -> SchemaValidator:
        field = {"type": "typed-dict-field", "schema": {"type": "list", "items_schema": self.node}}
        holder = {"type": "typed-dict", "fields": {"column": field}, "config": self.config}
        return _output_variants.checker(
            {"type": "definitions", "schema": holder, "definitions": self.definitions}
        )


class QuickCheck:
    def __init__(self, schema: Any) -> None:
        compiler = _Compiler(schema)
        self._sift = compiler.names[compiler.function(schema)]
        self._columns = compiler.columns
        self.is_plain = compiler.is_plain
        #: The size of JSON from which `passes` is quicker than the checker.
        self.worth_from = _BYTES_A_COLUMN * compiler.unsettled

    def sift(self, value: Any) -> Aside:
        """What the value leaves in doubt. It uses up no iterator, so it may come before the serializer."""
        aside: Aside = defaultdict(list)
        try:
            self._sift(value, aside)
        except Exception:  # A missing field, or a broken time zone.
            return {_REFUSING: [True]}
        return aside

    def write(self, value: Any, aside: Aside) -> bytes | None:
        """A plain type's value as JSON, or None if pydantic must write it."""
        for index, values in aside.items():
            if not ((column := self._columns[index]).is_plain and column.accepts(values)):
                return None
        try:
            return _encode(value)
        except ValueError:  # Half a surrogate pair, or an integer of thousands of digits.
            return None

    def passes(self, aside: Aside) -> bool:
        """True only if the checker would accept the value, which pydantic has written."""
        return not aside or all(self._columns[index].accepts(values) for index, values in aside.items())


class _Compiler:
    """Writes the source. All that comes from a type, even a field's name, enters it by `_name`, never as text."""

    def __init__(self, schema: Any) -> None:
        self._definitions: dict[str, Node] = {each["ref"]: each for each in schema.get("definitions", ())}
        self._functions: dict[str, str | None] = {}
        self.names: dict[str, Any] = {}
        self.columns = [_Column({"type": "none"}, {}, [], is_plain=False)]
        self.is_plain = True
        #: How many places have all of their values set aside.
        self.unsettled = 0

    def function(self, node: Node) -> str:
        body, name = self._lines(node, {}, 0), self._name(None)
        exec("\n".join(_block(f"def {name}(v0, columns)", body)), self.names)
        return name

    def _name(self, constant: Any) -> str:
        self.names[name := f"k{len(self.names)}"] = constant
        return name

    def _aside(self, node: Node, config: Node, depth: int, *, is_plain: bool = False) -> list[str]:
        self.columns.append(_Column(node, config, list(self._definitions.values()), is_plain))
        return [f"columns[{len(self.columns) - 1}].append(v{depth})"]

    def _unsettled(self, node: Node, config: Node, depth: int) -> list[str]:
        self.is_plain = False
        if node["type"] == "any":
            return []
        self.unsettled += 1
        return self._aside(node, config, depth)

    def _lines(self, node: Node, config: Node, depth: int) -> list[str]:
        """The statements that sift the value in the variable `v<depth>`."""
        kind, value, inner = node["type"], f"v{depth}", f"v{depth + 1}"
        if "serialization" in node or depth > _DEEPEST:
            return self._unsettled(node, config, depth)
        if kind in VALIDATORS or kind in ("default", "definitions"):
            return self._lines(node["schema"], config, depth)
        if kind == "nullable":
            return _block(f"if {value} is not None", self._lines(node["schema"], config, depth))
        if kind == "definition-ref":
            if (ref := node["schema_ref"]) not in self._functions:
                self._functions[ref] = None
                self._functions[ref] = self.function(self._definitions[ref])
            # A type that holds itself is left to pydantic, which knows a value that holds itself.
            function = self._functions[ref]
            return [f"{function}({value}, columns)"] if function else self._unsettled(node, config, depth)

        if kind == "list":
            tests = [f"type({value}) is list", *self._limits(node, _LENGTHS, value)]
            items = self._lines(node.get("items_schema") or _ANY, config, depth + 1)
            body = _block(f"for {inner} in {value}", items) if items else []
        elif kind == "dict" and _LENGTHS.keys().isdisjoint(node):
            keys, values = node.get("keys_schema") or _ANY, node.get("values_schema") or _ANY
            self.is_plain &= keys["type"] == "str"
            tests, body = [f"type({value}) is dict"], []
            for part, source in (keys, value), (values, f"{value}.values()"):
                if lines := self._lines(part, config, depth + 1):
                    body += _block(f"for {inner} in {source}", lines)
        elif kind == "typed-dict":
            tests, body = [f"type({value}) is dict"], self._fields(node, node.get("config", {}), depth, value)
        elif kind == "model" and (fields := _own_fields(node)):
            tests = [f"type({value}) is {self._name(node['cls'])}"]
            body = self._fields(fields, node.get("config", {}), depth, f"{value}.__dict__")
        elif scalar := self._scalar(node, config, depth):
            tests, body = scalar
        else:
            return self._unsettled(node, config, depth)
        passes, aside = " and ".join(tests), self._aside(node, config, depth)
        if not body:
            return _block(f"if not ({passes})", aside)
        return _block(f"if {passes}", body) + _block("else", aside)

    def _fields(self, node: Node, config: Node, depth: int, source: str) -> list[str]:
        self.is_plain &= _is_written_plainly(node, config)
        held, lines, required, optional = f"d{depth}", [], 0, []
        for name, field in node["fields"].items():
            if field.get("serialization_exclude"):
                continue
            key = self._name(name)
            body = [f"v{depth + 1} = {held}[{key}]", *self._lines(field["schema"], config, depth + 1)]
            if field.get("required", node.get("total", True)):
                required += 1
                lines += body
            else:
                optional.append(f" + ({key} in {held})")
                lines += _block(f"if {key} in {held}", body)
        if self.is_plain:  # msgspec would write an undeclared key too.
            lines += _block(f"if len({held}) != {required}{''.join(optional)}", self._aside(_ANY, {}, depth))
        return [f"{held} = {source}", *lines]

    def _scalar(self, node: Node, config: Node, depth: int) -> tuple[list[str], list[str]] | None:
        """The tests that a plain value passes, and what is then left to do."""
        kind, value = node["type"], f"v{depth}"
        settled = {key for key in node if key in _NO_RULE}
        if kind == "literal" and all(type(each) is str for each in node["expected"]):
            tests = [f"type({value}) is str", f"{value} in {self._name(frozenset(node['expected']))}"]
            settled.add("expected")
        elif kind == "enum" and all(_is_plain_member(each) for each in node["members"]):
            # Members are compared with `is`: hashing one is slow, and a `Flag` has values that aren't members.
            tests = [f"id({value}) in {self._name({id(each): each for each in node['members']})}"]
            settled |= {"cls", "members", "sub_type", "missing"}
        elif kind in _CLASSES:
            tests = [f"type({value}) is {self._name(_CLASSES[kind])}"]
        else:
            return None
        if kind == "float":  # From here on pydantic writes `1e+16`, and msgspec `1e16`. NaN fails this too.
            tests += [f"{value} > -1e16", f"{value} < 1e16"]
        if kind == "decimal":
            tests.append(f"{value}.is_finite()")
        if kind == "datetime":
            zone = f"{value}.tzinfo"
            tests.append(
                f"({zone} is {self._name(dt.UTC)} or {zone} is None or {self._name(_has_whole_minutes)}({value}))"
            )
        if kind in ("int", "float", "str"):
            forms = _LENGTHS if kind == "str" else _BOUNDS
            forms = {key: form for key, form in forms.items() if type(node.get(key)) in (int, _CLASSES[kind])}
            tests += self._limits(node, forms, value)
            settled |= forms.keys()
        has_setting = kind == "str" and any(key.startswith("str_") for key in config)
        if has_setting or node.keys() - settled:
            self.unsettled += 1
            return tests, self._aside(node, config, depth, is_plain=True)
        return tests, []

    def _limits(self, node: Node, forms: dict[str, str], value: str) -> list[str]:
        return [form.format(value, self._name(node[key])) for key, form in forms.items() if key in node]


def _block(head: str, body: list[str]) -> list[str]:
    return [f"{head}:", *(f"    {line}" for line in body or ["pass"])]


def _own_fields(model: Node) -> Node | None:
    """A model's fields, if its JSON is made from them."""
    inner: Node = model["schema"]
    while inner["type"] in VALIDATORS and "serialization" not in inner:
        inner = inner["schema"]
    # msgspec has its own way to write a model that is also one of these.
    is_hybrid = any(hasattr(model["cls"], mark) for mark in ("__dataclass_fields__", "__attrs_attrs__"))
    is_other = model.get("root_model") or is_hybrid or "serialization" in inner
    return inner if inner["type"] == "model-fields" and not is_other else None


def _is_written_plainly(node: Node, config: Node) -> bool:
    """Whether an object's JSON is just its fields, under their own names."""
    return not (
        node.get("computed_fields")
        or "allow" in (node.get("extra_behavior"), config.get("extra_fields_behavior"))
        or any(setting.startswith("ser_json_") for setting in config)
        or any(field.get(key) is not None for field in node["fields"].values() for key in _FIELD_WRITING)
    )


def _is_plain_member(member: Any) -> bool:
    return type(member.value) in (str, int) and member.value is member._value_


def _has_whole_minutes(moment: dt.datetime) -> bool:
    """The two writers round a zone's seconds differently."""
    offset = moment.utcoffset()
    return offset is not None and not (offset.seconds % 60 or offset.microseconds)
