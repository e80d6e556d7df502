"""Parameters of JSON's own types are compiled without pydantic's `TypedDict`. Nobody may see a difference."""

import inspect
import json
import math
from typing import Annotated, Any, Literal

import pytest

from actum import Actions, InvalidInput

TYPES = [
    str,
    int,
    float,
    bool,
    None,
    Any,
    list,
    dict,
    list[float],
    dict[int, list[str | None]],
    dict[str, Any],
]
TYPES += [
    int | str,
    float | None,
    Literal["a"] | None,
    Literal["a"],
    Literal["a", 1, None],
    list[int] | dict[str, int],
]
DEFAULTS = [inspect.Parameter.empty, None, "a", 0, True, 1.5, math.inf]
VALUES = [
    "null",
    "true",
    "1",
    "1.0",
    "1e999",
    "NaN",
    '"a"',
    '"1"',
    "[1]",
    "[1e999]",
    '{"1": ["a"]}',
    '{"a": 1}',
]
PAYLOADS = ["{}", "[]", '{"other": 1}', *(f'{{"it": {value}}}' for value in VALUES)]


def seen(annotation, default):
    """The schema with its keys in order, and what becomes of each payload."""

    def act(it):
        """Act.

        Args:
            it: The thing.
        """

    act.__annotations__ = {"it": annotation, "return": None}
    act.__defaults__ = None if default is inspect.Parameter.empty else (default,)
    lab = Actions("lab")
    lab.action(act)
    [codec] = (each.input for each in lab.actions.values())
    outcomes = [json.dumps(codec.schema)]
    for payload in PAYLOADS:
        try:
            arguments = codec.decode(payload.encode())
            outcomes.append(repr((arguments, codec.encode(arguments))))
        except InvalidInput as error:
            outcomes.append(error.issues)
    return outcomes


@pytest.mark.parametrize("annotation", TYPES, ids=str)
def test_a_plain_parameter_is_read_and_described_as_pydantic_would(annotation):
    for default in DEFAULTS:
        # pydantic ignores the mark, and with it the parameter is not a plain one.
        assert seen(annotation, default) == seen(Annotated[annotation, object()], default)
