"""A number reaches the handler, or the caller, as the number that it was, or not at all."""

import math
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, BeforeValidator, JsonValue

from actum import Internal, InvalidInput
from actum.core import JsonCodec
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
