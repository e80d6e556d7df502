"""The server's reader of messages agrees with pydantic on what is JSON, and leaves arguments as they were sent."""

import json
from codecs import BOM_UTF8
from decimal import Decimal
from typing import Any

import pytest
from hypothesis import strategies as st
from pydantic import BaseModel
from pydantic_core import from_json

from actum import Actions
from actum.app import create_app
from actum.mcp._protocol.envelope import members as members_of
from actum.mcp._protocol.envelope import object_of, read_answer
from tests.support.fuzz import damaged, exchange, fuzz, sometimes
from tests.support.mcp import LEGACY, META, MODERN, value

shown = Actions("shown")


class Row(BaseModel):
    a: int = 0
    b: float = 0


@shown.action
async def show(
    a: Any = None,
    b: float = 0,
    text: str = "",
    price: Decimal = Decimal(0),
    counts: dict[str, int] = {},
    rows: list[Row] = [],
) -> str:
    """Show what arrived."""
    return ascii([a, b, text, price, counts, rows])


@shown.action(confirm="Pay {amount}?")
async def pay(amount: float) -> float:
    """Pay."""
    return amount


def nested(depth):
    return b"[" * depth + b"]" * depth


ODD = [
    *b"0 -0 1 3.0 1.50 1e-07 1E2 -0.0 1e308 1e999 -1.5E+0400 1e-999 0.1234567890123456789012".split(),
    *b"NaN Infinity -Infinity null true 01 1. .5 +1 0x1 18446744073709551616".split(),
    *(b"9" * size + end for size in (308, 309, 4300, 4301) for end in (b"", b".5")),
    *rb'"1" "[1]" "\ud800" "\udc00" "\ud83d\ude9a" "\ud83dx" "\u003a" "\u0000" "\q" "1e999"'.split(),
    *(b'"%b"' % each for each in (b"\xff", b"\xc3", b"\xc3\xa5", b"\xed\xa0\x80", b"\xc0\x80", b"\t")),
    *map(nested, (197, 198, 199, 200, 201, 3000)),
    b"[%b]" % b",".join([b"[]"] * 300),
    b'"%b"' % (b"[" * 300),
]
KEYS = st.sampled_from([*rb"a a b text price counts rows \u0061 other \ud800".split(), b"\xff"])
PARTS = [b"id", b"params", b"name", b"arguments", b"_meta", b"progressToken"]


def members(pairs):
    return b"{%b}" % b", ".join(b'"%b": %b' % each for each in pairs)


def objects(values):
    return st.lists(st.tuples(KEYS, values), max_size=3).map(members)


VALUES = st.recursive(
    st.sampled_from(ODD),
    lambda inner: objects(inner) | st.lists(inner, max_size=2).map(lambda each: b"[%b]" % b",".join(each)),
    max_leaves=3,
)


def call(arguments, extra=(b"", b"")):
    """`extra` is a member to put first in its object, which may repeat a key."""

    def first(*keys):
        return [extra] if extra[0] in keys else []

    meta = members(first(b"progressToken"))
    params = [*first(b"name", b"arguments", b"_meta"), (b"name", b'"show"'), (b"arguments", arguments)]
    envelope = [*first(b"id", b"params"), (b"jsonrpc", b'"2.0"'), (b"id", b"1"), (b"method", b'"tools/call"')]
    return members([*envelope, (b"params", members([*params, (b"_meta", meta)]))])


@pytest.fixture
def post(run):
    app = create_app(shown)

    def post(body, version=LEGACY[0], **more):
        headers = {"host": "localhost", "content-type": "application/json", "mcp-protocol-version": version}
        sent = [(key.replace("_", "-").encode(), text.encode()) for key, text in (headers | more).items()]
        answer = run(exchange(app, "/mcp", sent, body))
        return answer.status, answer.body

    return post


def check_alike(post, body):
    """A line break changes nothing, and what is not JSON never reaches a handler."""
    text = body.removeprefix(BOM_UTF8)  # The mark is taken only at the very start.
    answers = [json.loads(post(each)[1] or "{}") for each in (body, b"\r\n%b\n" % text)]
    codes = [each.get("error", {}).get("code") for each in answers]
    assert codes[0] == codes[1] != -32603, body[:300]
    assert answers[0].get("result") == answers[1].get("result")
    try:
        from_json(text, allow_inf_nan=False)
    except ValueError as error:
        # Values are counted before a message is read, so one with too many may be refused for that alone.
        if codes[0] == -32600 and "values outside its arguments" in answers[0]["error"]["message"]:
            assert sum(map(body.count, b",[{")) > 1000
        # A number that is too long for Python does no harm in a member that nothing reads.
        elif "out of range" not in str(error):
            assert codes[0] == -32700, body[:300]
    else:
        assert codes[0] != -32700 or b"9" * 308 in body or b"e999" in body or b"E+0400" in body, body[:300]


def test_each_odd_value_in_each_place(post):
    for odd in ODD:
        for key in b"a", b"b", b"text", b"price", b"other":
            check_alike(post, call(members([(key, odd)])))
            check_alike(post, call(members([(key, odd), (key, b"1")])))
        check_alike(post, call(b'{"counts": {"a": %b, "\\u0061": 1}}' % odd))
        check_alike(post, call(b'{"counts": {"a": %b, "a": 1, "\\u003a": 2}}' % odd))
        for part in PARTS:
            check_alike(post, call(b"{}", (part, odd)))


@fuzz(300)
def test_any_call(draw, post):
    extra = (draw(st.sampled_from(PARTS)), draw(VALUES)) if sometimes(draw) else (b"", b"")
    body = call(draw(objects(VALUES)), extra)
    check_alike(post, damaged(draw, body) if sometimes(draw) else body)


@fuzz(300)
def test_an_answer_and_its_members_keep_their_bytes(draw):
    halves = st.sampled_from([rb'"\ud83d"', rb'"\uDC00\uD800"', rb'"\\ud83d"', rb'"\\\ud83d\ude9a\ud83d"'])
    first, second = draw(VALUES), draw(halves | VALUES)
    result = b'{"a":%b,"\\ud83d":%b}' % (first, second)
    try:
        json.loads(result.decode(), parse_int=str, parse_constant=int)
    except (ValueError, RecursionError):
        return
    if nested(3000) not in result:
        assert bytes(read_answer(b'{"result": %b, "id": 1}' % result).result) == result
        assert list(members_of(result).values()) == [first, second]
        assert object_of(members_of(result)) == result


@pytest.mark.parametrize("amount", ["1.50", "1e-07", "1E2"])
def test_a_yes_counts_however_a_number_is_written(post, amount):
    def send(**more):
        meta = META | {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}
        params = {"name": "pay", "arguments": {"amount": "?"}, "_meta": meta, **more}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        sent = body.replace('"?"', amount).encode()
        return json.loads(post(sent, MODERN, mcp_method="tools/call", mcp_name="pay")[1])

    state = send()["result"]["requestState"]
    assert value(send(requestState=state, inputResponses={"confirm": {"action": "accept"}})) == float(amount)
