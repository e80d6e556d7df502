"""A recursive union takes work in step with its input. Each case counts how often its innermost value is read."""

import json
from collections import defaultdict
from inspect import Parameter
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, create_model
from typing_extensions import TypeAliasType, TypedDict

from actum import ContractError, InvalidInput
from actum._core.codec.input.codec import InputCodec
from actum._core.codec.mend import mended
from actum._core.codec.output.codec import BadResult, OutputCodec
from tests.support.actions import call, declare, returning

DEPTH = 40


class Reads:
    count = 0


def counted(value):
    Reads.count += 1
    if Reads.count > 50:
        pytest.fail("The work grows with the depth.")
    if value < 0:
        raise ValueError("negative")
    return value


Leaf = Annotated[int, AfterValidator(counted)]


@pytest.fixture(autouse=True)
def _fresh_count():
    Reads.count = 0


class Cond(BaseModel):
    op: Literal["eq"]
    value: Leaf


class And(BaseModel):
    op: Literal["and"]
    args: list["And | Or | Cond"]


class Or(BaseModel):
    op: Literal["or"]
    args: list["And | Or | Cond"]


class All(BaseModel):
    op: Literal["and"] = Field("and", alias="do")
    args: list["Choice"]


class Some(BaseModel):
    op: Literal["or"] = Field("or", alias="do")
    args: list["Choice"]


Choice = TypeAliasType("Choice", All | Some | Leaf | None)


class Folder(BaseModel):
    path: str
    inside: "Holder"


class Group(BaseModel):
    title: str
    inside: "Holder"


class Holder(BaseModel):
    item: Folder | Group | Leaf


class Plus(TypedDict):
    of: "Plus | Minus | Leaf"
    op: Literal["plus"]


class Minus(TypedDict):
    of: "Plus | Minus | Leaf"
    op: Literal["minus"]


class Not(BaseModel):
    no: "Not | Maybe | Leaf"


class Maybe(BaseModel):
    maybe: "Not | Maybe | Leaf"


Data = TypeAliasType("Data", Leaf | str | list["Data"] | dict[str, "Data"])
Counts = TypeAliasType("Counts", Leaf | defaultdict[str, Annotated["Counts", Field(default_factory=int)]])
for model in (And, Or, All, Some, Folder, Group, Not, Maybe):
    model.model_rebuild()

#: A type, its innermost value, and one more level around a value.
CASES = {
    "required tags": (
        And | Or | Cond,
        lambda n: {"op": "eq", "value": n},
        lambda it: {"op": "or", "args": [it]},
    ),
    "tags with defaults": (Choice, lambda n: n, lambda it: {"do": "or", "args": [it]}),
    "mutual, with no tags": (
        Holder,
        lambda n: {"item": n},
        lambda it: {"item": {"title": "t", "inside": it}},
    ),
    "typed dicts": (Plus | Minus, lambda n: n, lambda it: {"of": it, "op": "minus"}),
    "different keys": (Not | Maybe, lambda n: n, lambda it: {"maybe": it}),
    "alias": (Data, lambda n: n, lambda it: {"a": [it]}),
    "defaultdict": (Counts, lambda n: n, lambda it: {"a": it}),
}


def deep(name, leaf):
    annotation, innermost, around = CASES[name]
    value = innermost(leaf)
    for _ in range(DEPTH):
        value = around(value)
    return annotation, value


def codec(annotation):
    return InputCodec([Parameter("it", Parameter.POSITIONAL_ONLY, annotation=annotation)], {})


@pytest.mark.parametrize("padding", [0, 20_000])
@pytest.mark.parametrize("name", CASES)
def test_deep_input_is_accepted_or_refused_at_once(name, padding):
    annotation, good = deep(name, 1)
    value = codec(annotation).decode(json.dumps(good).encode() + b" " * padding)["it"]
    assert json.loads(OutputCodec(annotation).encode(value)) == good
    with pytest.raises(InvalidInput):
        codec(annotation).decode(json.dumps(deep(name, -1)[1]).encode() + b" " * padding)


@pytest.mark.parametrize("name", CASES)
def test_a_deep_result_is_written_read_and_passed_on_at_once(name):
    annotation, good = deep(name, 1)
    output = OutputCodec(annotation)
    written = output.encode(output.decode(json.dumps(good).encode()))
    assert json.loads(output.conform(written)) == good
    with pytest.raises(BadResult):
        output.decode(json.dumps(deep(name, 1.5)[1]).encode())


@pytest.mark.parametrize("name", CASES)
def test_a_deep_result_of_plain_dicts_is_converted_or_refused_at_once(name):
    annotation, good = deep(name, 1)
    assert json.loads(OutputCodec(annotation).encode(good)) == good
    with pytest.raises(BadResult):
        OutputCodec(annotation).encode(deep(name, 1.5)[1])


def test_deep_input_is_mended_at_once():
    value = 1.0
    for _ in range(DEPTH):
        value = {"args": [value]}
    meant = mended(json.dumps(value).encode(), codec(Choice).schema, from_model=True)
    assert json.loads(meant) == value and b"1.0" not in meant


async def test_a_tag_that_has_a_default_may_be_left_out():
    async def run(self, it: Choice) -> str:
        return type(it.args[0]).__name__

    assert await call(declare(run), {"args": [{"args": []}]}) == "All"
    assert await call(declare(run), {"args": [{"do": "or", "args": []}]}) == "Some"


def test_tagged_unions_that_are_only_nested_take_no_more_work():
    annotation, value = Leaf, 1
    for level in range(8):
        a, b = (create_model(f"{tag}{level}", of=annotation, op=Literal[tag]) for tag in "ab")
        annotation, value = a | b, {"of": value, "op": "b"}
    assert type(codec(annotation).decode(json.dumps(value).encode())["it"]).__name__ == "b7"


class Left(BaseModel):
    size: int
    below: list["Left | Right"]


class Right(BaseModel):
    size: str
    below: list["Left | Right"]


Left.model_rebuild()
Either = TypeAliasType("Either", int | list["Either"] | tuple["Either", ...])


@pytest.mark.parametrize(("annotation", "names"), [(Left, "Left and Right"), (Either, "a list and a tuple")])
def test_members_that_cannot_be_told_apart_are_refused_when_declared(annotation, names):
    async def run(self, it: annotation) -> None: ...

    with pytest.raises(ContractError, match=f"parameter it .* {names} .*Literal tag"):
        declare(run)
    with pytest.raises(ContractError, match=f"the result .* {names}"):
        returning(annotation, None)


def test_bulk_that_is_nested_very_deeply_is_refused():
    bulk = b"1," * 300_000 + b"1"
    with pytest.raises(InvalidInput, match="deeply nested"):
        codec(Data).decode(b"[" * 150 + bulk + b"]" * 150)
    assert len(codec(Data).decode(b'["' + b"[" * 150 + bulk + b'"]')["it"]) == 1
