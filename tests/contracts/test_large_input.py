"""Large JSON is validated in another way than small, which must give the same verdict in bounded memory."""

import datetime as dt
import gc
import json
import subprocess
import sys
import weakref
from collections import deque
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

import pytest
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, OnErrorOmit, RootModel, ValidationError, create_model

from actum import Internal, InvalidInput
from actum._core.codec.input.codec import InputCodec
from tests.contracts.floods import FLOODS, Closed, Row
from tests.contracts.test_arguments import BOTH_WAYS, Aliased
from tests.fuzz.shapes import NAMES, SHAPES
from tests.support.actions import call, declare
from tests.support.fuzz import fuzz, json_values, mutated

PADDING = b" " * 20_000


def codec(annotation):
    return InputCodec([Parameter("it", Parameter.KEYWORD_ONLY, annotation=annotation)], {})


def outcome(annotation, sent, padding=PADDING):
    try:
        return codec(annotation).decode(json.dumps({"it": sent}).encode() + padding)
    except InvalidInput as error:
        return error.issues


def memory(*arguments):
    command = [sys.executable, "-m", "tests.contracts.floods", *arguments, "1000000"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.stdout.startswith(arguments[1].split()[0]), done.stderr[-2000:]
    return int(done.stdout.split()[1])


@pytest.mark.once
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("name", FLOODS)
def test_an_invalid_body_takes_at_most_three_times_the_memory_of_a_valid_one(name):
    assert memory(name, "invalid") <= 3 * memory(name, "valid")


@pytest.mark.once
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_so_does_an_invalid_answer():
    assert memory("rows", "invalid answer") <= 3 * memory("rows", "valid answer")


@fuzz(150)
def test_size_changes_no_verdict_and_invents_no_issue(draw):
    shape = draw(SHAPES)
    good = draw(shape.values)
    for sent in [good, *(mutated(draw, good, json_values(NAMES), st.sampled_from(NAMES)) for _ in range(3))]:
        small, large = outcome(shape.annotation, sent, b""), outcome(shape.annotation, sent)
        if isinstance(small, dict):
            assert repr(large) == repr(small)
        else:
            assert isinstance(large, list)
            assert_is_among(large[0], small)


def assert_is_among(issue, found):
    """A tuple that is too long may be blamed for that, or for a fault at any depth inside an item."""
    path = issue["path"]
    too_long = [each["path"] for each in found if "should have at most" in each["message"]]
    is_inside = any(path[: len(each)] == each for each in too_long)
    assert not path or is_inside or path in [each["path"] for each in found]


def test_a_tuple_that_is_too_long_and_wrong_deep_inside_is_refused_for_one_of_the_two():
    annotation, sent = tuple[list[list[int]]], [[["x"]], 1]
    assert_is_among(outcome(annotation, sent)[0], outcome(annotation, sent, b""))


@pytest.mark.parametrize(("annotation", "sent"), BOTH_WAYS, ids=str)
async def test_a_value_survives_the_round_trip_beside_a_large_one(annotation, sent):
    async def run(self, it: annotation, bulk: str) -> tuple[annotation, str]:
        return it, bulk

    assert await call(declare(run), it=sent, bulk="x" * 20_000) == (sent, "x" * 20_000)


class Exact(BaseModel, strict=True):
    at: dt.datetime
    pair: tuple[int, int]
    counts: dict[int, int]


EXACT = {"at": "2030-01-02T00:00:00Z", "pair": [1, 2], "counts": {"1": 1}}
ROW = dict.fromkeys(Row.model_fields, 1)
WIDE = {str(n): 0 for n in range(30)} | {"in": 1, "deux": 2, "deep": [0, {"down": 3}], "private": "p"}


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (list[Row], [ROW, {"id": "x"}]),
        (list[Closed | None], [None, ROW | {"other": 1}]),
        (dict[int, list[int]], {"1": [1, "2"]}),
        (Row | list[int], [1, None]),
        (Exact, EXACT | {"pair": [1, "2"]}),
        (list[OnErrorOmit[Row]], [{}, ROW]),
    ],
    ids=str,
)
def test_one_bad_item_of_a_large_input_gets_the_issues_that_it_gets_in_a_small_one(annotation, sent):
    assert outcome(annotation, sent) == outcome(annotation, sent, b"")


def test_a_large_input_lists_only_the_first_bad_item_and_a_few_unknown_keys():
    assert [each["path"] for each in outcome(list[int], [1, "a", "b"])] == [["it", 1]]
    found = outcome(Aliased, WIDE | {"card": "c", "token": "t"})
    assert {each["message"] for each in found} == {"Unknown field"} and len(found) < 30


Sparse = create_model("Sparse", **{f"field_{number}": (list[int], []) for number in range(50)})


@pytest.mark.parametrize(
    ("annotation", "item"), [(Sparse, b"{}"), (RootModel[int], b"1"), (deque[int], b"[]")], ids=str
)
def test_valid_input_that_would_fill_the_memory_is_refused_before_it_is_decoded(annotation, item):
    items = b",".join([item] * 1_000_000)
    with pytest.raises(InvalidInput, match="too many items"):
        codec(list[annotation]).decode(b'{"it": [%b]}' % items)
    assert len(codec(list[annotation] | str).decode(b'{"it": "%b"}' % items)["it"]) == len(items)


def test_a_small_input_of_a_wide_type_lists_only_its_first_bad_item():
    wide = create_model("Wide", **{f"field_{number}": int for number in range(200)})
    found = outcome(list[wide], [{}] * 3000, b"")
    assert {each["path"][1] for each in found} == {0}


def test_a_long_key_is_cut_in_a_path():
    assert outcome(dict[str, int], {"k" * 20_000: None})[0]["path"] == ["it", "k" * 1024]


def test_what_only_a_strict_model_refuses_is_refused_at_any_size():
    [issue] = outcome(Exact, EXACT | {"at": 5})
    assert "Send less of it" in issue["message"]


async def test_a_validator_that_crashes_in_a_union_is_internal_at_any_size():
    class Buggy(BaseModel):
        text: Annotated[str, AfterValidator(lambda _: {}["bug"])]

    async def run(self, it: Buggy | dict[str, Any]) -> None: ...

    with pytest.raises(Internal):
        await call(declare(run), it={"text": "x" * 20_000})


@pytest.mark.parametrize("padding", [b"", PADDING], ids=["small", "large"])
def test_a_refusal_is_freed_at_once_without_the_collector(padding):
    class Refused(ValueError):
        pass

    made = weakref.WeakSet()

    def refusal():
        made.add(error := Refused())
        return error

    def refuse(_):
        raise refusal()

    decoder = codec(list[Annotated[int, AfterValidator(refuse)]])
    gc.disable()
    try:
        try:
            decoder.decode(b'{"it": [1, 2]}' + padding)
        except InvalidInput as error:
            assert isinstance(error.__cause__, ValidationError) and len(made) == len(error.issues)
            made.add(error)
        assert not made
    finally:
        gc.enable()
