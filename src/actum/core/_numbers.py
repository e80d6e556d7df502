"""Numbers that JSON can't hold, or that Python would read as something else."""

import json
import math
import re
from typing import Any

#: Writes every digit as 0 and drops the exponent's plus, so that a plain search finds a number's shape.
_SHAPE = bytes.maketrans(b"123456789E", b"000000000e")
_LONG_EXPONENT = re.compile(rb"0e000+\s*(?:[,\]}]|$)")
#: With an exponent of two digits, it takes over this many more to reach infinity.
_LONG_NUMBER = b"0" * 200


def refuse_overflow(payload: bytes) -> None:
    """Raises `ValueError` if the JSON has a number such as 1e999, which would be read as infinity."""
    shape = payload.translate(_SHAPE, b"+")
    if _LONG_EXPONENT.search(shape) or _LONG_NUMBER in shape:
        try:
            json.loads(payload, parse_float=_check, parse_int=len, object_pairs_hook=len)
        except OverflowError:
            raise ValueError("a number is too large for a float, whose limit is about 1.8e308") from None
        except (ValueError, RecursionError):  # It isn't JSON, which its decoder will say.
            return


def _check(text: str) -> None:
    if math.isinf(float(text)):
        raise OverflowError


def from_numpy(value: Any) -> Any:
    """numpy's numbers and booleans, and arrays of them, as Python's own. Any other value is left as it is."""
    is_numpy = type(value).__module__ == "numpy"
    is_numeric = is_numpy and getattr(getattr(value, "dtype", None), "kind", None) in ("b", "i", "u", "f")
    return value.tolist() if is_numeric else value
