"""A number reaches the handler, or the caller, as the number that it was, or not at all."""

import math
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, BeforeValidator, Json, JsonValue

from actum import Internal, InvalidInput
from actum._core.action.spec import JsonCodec
from actum._core.codec.mend import mended
from tests.contracts.test_recursive_unions import codec
from tests.support.actions import call, returning


class Measure(BaseModel):
    x: float


class Open(BaseModel, extra="allow"):
    pass


UNTYPED = [Any, dict, dict[str, Any], JsonValue, Open, Annotated[Measure, BeforeValidator(dict)]]


@pytest.mark.parametrize(
    "number", ["1e999", "-1E+0999 ", "1.8e308", "9" * 300 + ".0e10"], ids=lambda n: n[:9]
)
@pytest.mark.parametrize("annotation", [*UNTYPED, Measure, dict[str, float], None], ids=str)
def test_a_number_past_the_largest_float_is_refused(annotation, number):
    reader = codec(annotation) if annotation else JsonCodec({})
    with pytest.raises(InvalidInput, match=r"too large|finite"):
        reader.decode(b'{"x": %b}' % number.encode())


def test_what_only_looks_like_one_is_accepted():
    sent = b'["1e999,", 1.7e308, 1e-999, 0e999, 1%b]' % (b"0" * 400)
    assert codec(Any).decode(sent)["it"] == ["1e999,", 1.7e308, 0, 0, 10**400]


def test_a_model_takes_infinity_as_text_only_if_it_says_so():
    class Unbounded(Measure, allow_inf_nan=True): ...

    with pytest.raises(InvalidInput, match="finite"):
        codec(Measure).decode(b'{"x": "inf"}')
    assert codec(Unbounded).decode(b'{"x": "inf"}')["it"].x == math.inf


@pytest.mark.parametrize("number", [b"1e999", b"NaN", b"-Infinity"])
def test_json_inside_a_string_is_held_to_the_same_rule(number):
    with pytest.raises(InvalidInput):
        codec(Json[Any]).decode(b'"[%b]"' % number)


class Price(BaseModel, strict=True):
    amount: Decimal
    weight: float = 0


@pytest.mark.parametrize("padding", [b"", b" " * 20_000], ids=["small", "large"])
@pytest.mark.parametrize(
    "number", ["1234567890.123456789012", "-0.10000000000000000001", "1e-999", "1.5", '"2.5"']
)
def test_a_decimal_gets_every_digit_that_was_sent(number, padding):
    sent = b'{"amount": %b, "weight": 0.300000000000000000001}%b' % (number.encode(), padding)
    assert codec(Price).decode(sent)["it"] == Price(amount=Decimal(number.strip('"')), weight=0.3)


def test_decimals_that_one_float_would_stand_for_are_refused_and_not_mixed_up():
    with pytest.raises(InvalidInput, match="Send it as a string"):
        codec(list[Decimal]).decode(b"[0.1, 0.10000000000000000001]")


def test_mending_rounds_no_decimal():
    sent = b'{"amount": 1234567890.123456789012, "weight": null}'
    meant = mended(sent, codec(Price).schema, from_model=True)
    assert codec(Price).decode(meant)["it"].amount == Decimal("1234567890.123456789012")


def test_mending_changes_no_number():
    schema = codec(tuple[int, Any]).schema
    assert mended(b"[1e23, 1e999]", schema, from_model=True) == b"[1%b,1e999]" % (b"0" * 23)


async def test_numpys_numbers_in_a_result_are_numbers():
    np = pytest.importorskip("numpy")
    row = {"n": np.int64(3), "x": np.float32(0.5), "ok": np.bool_(True), "all": [np.arange(2)]}
    got = await call(returning(dict[str, Any], row))
    assert repr(got) == "{'n': 3, 'x': 0.5, 'ok': True, 'all': [[0, 1]]}"
    assert await call(returning(tuple[int, float, bool], (row["n"], row["x"], row["ok"]))) == (3, 0.5, True)
    assert await call(returning(dict[int, list[int]], {np.int8(1): np.arange(2)})) == {1: [0, 1]}
    assert await call(returning(Measure, {"x": row["x"]})) == Measure(x=0.5)
    for unwritable in (np.float32("nan"), np.array([np.inf]), np.datetime64(1, "ns"), object()):
        with pytest.raises(Internal):
            await call(returning(dict[str, Any], {"x": unwritable}))
