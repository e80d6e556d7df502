"""Numbers that JSON can't hold, or that Python would read as something else."""

import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from decimal import Decimal, InvalidOperation
from typing import Any

#: Writes every digit as 0 and drops the exponent's plus, so that a plain search finds a number's shape.
_SHAPE = bytes.maketrans(b"123456789E", b"000000000e")
_LONG_EXPONENT = re.compile(rb"0e000+\s*(?:[,\]}]|$)")
#: With an exponent of two digits, it takes over this many more to reach infinity.
_LONG_NUMBER = b"0" * 200
#: A float holds any number of fewer digits.
_MANY_DIGITS = b"0" * 16

#: `rounded_numbers` of the input that is being decoded.
ROUNDED: ContextVar[dict[float, Decimal | None]] = ContextVar("rounded")


def refuse_overflow(payload: bytes) -> None:
    """Raises `ValueError` if the JSON has a number such as 1e999, which would be read as infinity."""
    shape = payload.translate(_SHAPE, b"+")
    if _LONG_EXPONENT.search(shape) or _LONG_NUMBER in shape:
        try:
            _each_float(payload, _check)
        except OverflowError:
            raise ValueError("a number is too large for a float, whose limit is about 1.8e308") from None


def _check(text: str) -> None:
    if math.isinf(float(text)):
        raise OverflowError


def rounded_numbers(payload: bytes) -> dict[float, Decimal | None]:
    """The floats that differ from what the JSON says, each with what it says, or None if that isn't one number.

    pydantic reads a number as a float before it makes a `Decimal` of it.
    """
    shape = payload.translate(_SHAPE, b"+-.")
    found: dict[float, Decimal | None] = {}

    def note_rounded(text: str) -> None:
        if not fits_float(text) and math.isfinite(number := float(text)):
            found[number] = _exactly(text)

    def note_shared(text: str) -> None:
        if (number := float(text)) in found and found[number] != _exactly(text):
            found[number] = None

    if _MANY_DIGITS in shape or _LONG_EXPONENT.search(shape):
        _each_float(payload, note_rounded)
    if found:
        _each_float(payload, note_shared)
    return found


def fits_float(text: str) -> bool:
    """Whether a number is still the same number after it is read as a float and written again."""
    return (shortest := repr(float(text))) == text or Decimal(shortest) == _exactly(text)


def _exactly(text: str) -> Decimal | None:
    try:
        return Decimal(text)
    except InvalidOperation:  # Its exponent has about twenty digits.
        return None


def _each_float(payload: bytes, look: Callable[[str], None]) -> None:
    """Shows `look` the text of each number that has a fraction or an exponent, and keeps no value."""
    with suppress(ValueError, RecursionError):  # If it isn't JSON, its decoder will say so.
        json.loads(payload, parse_float=look, parse_int=len, object_pairs_hook=len)


def from_numpy(value: Any) -> Any:
    """numpy's numbers and booleans, and arrays of them, as Python's own. Any other value is left as it is."""
    is_numpy = type(value).__module__ == "numpy"
    is_numeric = is_numpy and getattr(getattr(value, "dtype", None), "kind", None) in ("b", "i", "u", "f")
    return value.tolist() if is_numeric else value
