"""Random Python types, each with a strategy for its values as JSON."""

import enum
import functools
import operator
from datetime import date
from typing import Annotated, Any, Literal, NamedTuple

from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, create_model

from actum import action, contract


class Shape(NamedTuple):
    annotation: Any
    values: st.SearchStrategy

    def __repr__(self):
        return describe(self.annotation)


def describe(annotation):
    """Generated models all have one name, so a failing example spells them out."""
    if getattr(annotation, "__name__", "") == "Item":
        fields = annotation.model_fields.values()
        return f"Item({', '.join(f'{f.alias}: {describe(f.annotation)} = {f.default}' for f in fields)})"
    inner = [describe(each) for each in getattr(annotation, "__args__", ())]
    return f"{getattr(annotation, '__name__', 'Union')}[{', '.join(inner)}]" if inner else repr(annotation)


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Folder(BaseModel):
    name: str
    children: list["Folder"] = []


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


def _folders(children):
    return st.fixed_dictionaries({"name": st.text(max_size=2), "children": children})


LEAVES = [
    Shape(int, st.integers(-9, 9)),
    Shape(str, st.sampled_from(["", "a", "3", "null", "[1]", "{}", "Å"])),
    Shape(bool, st.booleans()),
    Shape(float, st.sampled_from([0.5, -2.0, 1e20])),
    Shape(date, st.dates().map(str)),
    Shape(Speed, st.sampled_from(["slow", "fast"])),
    Shape(Literal[1, "all"], st.sampled_from([1, "all"])),
    Shape(Annotated[int, Field(gt=0, description="A count.")], st.integers(1, 9)),
    Shape(Annotated[str, Field(pattern="^a+$", max_length=2)], st.sampled_from(["a", "aa"])),
    Shape(Folder, _folders(st.lists(_folders(st.just([])), max_size=2))),
    Shape(
        Annotated[Cat | Dog, Field(discriminator="kind")],
        st.sampled_from([{"kind": "cat", "lives": 1}, {"kind": "dog"}]),
    ),
]
#: Each is also a keyword of JSON Schema.
NAMES = [
    "title",
    "type",
    "properties",
    "default",
    "items",
    "required",
    "anyOf",
    "discriminator",
    "enum",
    "const",
]


def _list(item):
    return Shape(list[item.annotation], st.lists(item.values, max_size=2))


def _map(item):
    return Shape(dict[str, item.annotation], st.dictionaries(st.sampled_from(NAMES), item.values, max_size=2))


def _tuple(items):
    values = st.tuples(*(each.values for each in items)).map(list)
    return Shape(tuple[*(each.annotation for each in items)], values)


def _union(members):
    annotation = functools.reduce(operator.or_, (each.annotation for each in members))
    return Shape(annotation, st.one_of(each.values for each in members))


def _optional(item):
    return Shape(item.annotation | None, item.values | st.none())


def _model(fields, extra):
    declared = {
        f"field_{index}": (shape.annotation, Field(alias=name))
        if is_required
        else (shape.annotation | None, Field(None, alias=name))
        for index, (name, (shape, is_required)) in enumerate(fields.items())
    }
    model = create_model("Item", __config__=ConfigDict(extra=extra), **declared)
    return Shape(model, st.fixed_dictionaries({name: shape.values for name, (shape, _) in fields.items()}))


def _around(inner):
    fields = st.dictionaries(st.sampled_from(NAMES), st.tuples(inner, st.booleans()), min_size=1, max_size=3)
    return st.one_of(
        inner.map(_list),
        inner.map(_map),
        inner.map(_optional),
        st.lists(inner, min_size=1, max_size=3).map(_tuple),
        st.lists(inner, min_size=2, max_size=3).map(_union),
        st.builds(_model, fields, st.sampled_from(["ignore", "forbid"])),
    )


SHAPES = st.recursive(st.sampled_from(LEAVES), _around, max_leaves=5)


def echoing(annotation):
    @contract("one")
    class One:
        @action
        async def echo(self, value: annotation) -> annotation:
            """Return the value."""
            return value

    return One
