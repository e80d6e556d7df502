"""Small valid input can't take a server's memory or time, alone or with others."""

import asyncio
import json
import re
from collections.abc import Iterable
from fractions import Fraction
from typing import Literal

import pytest
from pydantic import BaseModel, Field, TypeAdapter, create_model

from actum import InvalidInput, Overloaded
from actum._core.codec.input.cost import UNCOUNTED, BulkLimit
from actum.core import schema_action
from actum.mcp._relayed import relayed_action
from actum.toolkit import Toolkit
from tests.contracts import floods
from tests.contracts.test_recursive_unions import Leaf, Reads, codec
from tests.support.actions import declare


class Row(BaseModel):
    pass


#: Its presence makes each object of the input count as large, though the test sends only small ones.
Wide = create_model("Wide", **{f"field_{number}": (int, Field(default_factory=int)) for number in range(50)})


async def test_calls_in_flight_share_one_budget_for_their_decoded_input():
    started, finish = asyncio.Semaphore(0), asyncio.Event()

    async def run(self, rows: list[Row], wide: list[Wide] = []) -> int:
        started.release()
        await finish.wait()
        return len(rows)

    async with Toolkit(declare(run)()) as toolkit:
        held = []
        for _ in range(2):
            held.append(asyncio.create_task(toolkit.call("run", {"rows": [{}] * 5000})))
            await started.acquire()
        try:
            with pytest.raises(Overloaded):
                await asyncio.wait_for(toolkit.call("run", {"rows": [{}] * 5000}), 10)
            held.append(asyncio.create_task(toolkit.call("run", {"rows": [{}]})))
        finally:
            finish.set()
        assert await asyncio.gather(*held) == [5000, 5000, 1]
        for _ in range(4):  # Calls that have ended hold nothing, and nor do refused ones.
            assert await toolkit.call("run", {"rows": [{}] * 10_000}) == 10_000
            with pytest.raises(InvalidInput):
                await toolkit.call("run", {"rows": [{}] * 10_000 + [1]})


@pytest.mark.parametrize(
    "action",
    [
        schema_action("far", "run", "Run.", {"type": "object"}),
        relayed_action("far", "tool", {"name": "run", "inputSchema": {"type": "object"}}),
    ],
    ids=["from a schema", "relayed"],
)
def test_untyped_input_takes_its_share_of_the_budget(action, monkeypatch):
    monkeypatch.setattr("actum._core.codec.input.budget.MOST_MEMORY", 1024 * 1024)

    def body():
        return json.dumps({"rows": [{}] * 4000}).encode()

    held = action.input.decode(body())
    with pytest.raises(Overloaded):
        action.input.decode(body())
    assert action.input.decode(b'{"rows": []}') == {"rows": []}
    del held
    assert len(action.input.decode(body())["rows"]) == 4000


@pytest.mark.parametrize("text", ["{{{", '"{{{', "{{{\\", '\\"{{{\\\\'])
def test_brackets_count_only_outside_strings(text):
    mixed = codec(list[Wide | str])
    assert len(mixed.decode(json.dumps([text] * 10_000).encode())["it"]) == 10_000
    with pytest.raises(InvalidInput, match="too many items"):
        mixed.decode(json.dumps([text, {}] * 15_000).encode())


def deep_filter(tag):
    leaves = ",".join(['{"op":"eq"}'] * 30_000)
    return (f'{{{tag}"args":[' * 80 + leaves + "]}" * 80).encode()


def test_a_large_filter_whose_tags_have_defaults_is_not_copied_at_each_level(monkeypatch):
    monkeypatch.setattr(
        "actum._core.codec.input.unions._Member.fit", lambda *_: pytest.fail("It was copied.")
    )
    found = codec(floods.And | floods.Or | floods.Cond).decode(deep_filter('"op":"or",'))["it"]
    assert type(found) is type(found.args[0]) is floods.Or


def test_one_that_leaves_its_tags_out_must_be_smaller_or_flatter():
    filters = codec(floods.And | floods.Or | floods.Cond)
    with pytest.raises(InvalidInput, match="Send each object's tag"):
        filters.decode(deep_filter(""))
    flat = json.dumps({"op": "or", "args": [{"args": []}] * 5000}).encode()
    assert filters.decode(flat)["it"].args == [floods.And(args=[])] * 5000


@pytest.mark.parametrize("tag", [{"kind": "c"}, {}])
def test_nested_unions_whose_tags_have_defaults_read_a_value_only_a_few_times(tag):
    Reads.count, annotation, value = 0, Leaf, 1
    for _ in range(5):
        a, b, c = (create_model(each, of=annotation, kind=(Literal[each], each)) for each in "abc")
        annotation, value = a | b | c, {"of": value, **tag}
    assert codec(annotation).decode(json.dumps(value).encode())["it"].of.kind == tag.get("kind", "a")
    assert Reads.count <= 3


def test_an_iterable_in_a_model_is_checked_before_the_handler_starts():
    holder = codec(create_model("Holder", rows=Iterable[Row]))
    assert list(holder.decode(b'{"rows": [{}]}')["it"].rows) == [Row()]
    with pytest.raises(InvalidInput, match="rows.0.dryrun: Unknown field"):
        holder.decode(b'{"rows": [{"dryrun": true}]}')


@pytest.mark.parametrize(
    "costly",
    [["(a|b)" * 10_000], ["(?i)" + "[ -\uffff]" * 20], [r"[ -\uffff]" * 20], [f"a{n}" for n in range(5000)]],
    ids=["long", "wide ranges", "escaped ranges", "many"],
)
def test_patterns_that_take_long_to_compile_are_refused(costly):
    patterns = codec(list[re.Pattern[str]])
    with pytest.raises(InvalidInput, match="too long to compile"):
        patterns.decode(json.dumps(costly).encode())
    assert patterns.decode('["[α-ω]+|b"]'.encode())["it"] == [re.compile("[α-ω]+|b")]


def test_a_fraction_of_millions_of_digits_is_refused():
    assert codec(Fraction).decode(b'"1e3"')["it"] == 1000
    with pytest.raises(InvalidInput, match="at most three digits"):
        codec(Fraction).decode(b'"1e3000000"')


@pytest.mark.parametrize("item", [b"{}", b"[]", b"0", b'{"":0}', b"[[[0]]]"])
@pytest.mark.parametrize("kind", [Row, Wide, Fraction, set[int], dict[str, int], int])
def test_the_quick_look_spares_only_input_that_weighs_little(kind, item):
    limit = BulkLimit(TypeAdapter(list[kind]).core_schema)
    inputs = [b"[%b]" % b",".join([item] * round(1.3**power)) for power in range(36)]
    spared = [each for each in inputs if limit.is_cheap(each)]
    assert 0 < len(spared) < len(inputs)
    assert max(map(limit.weigh, spared)) <= UNCOUNTED
