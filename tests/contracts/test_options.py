"""An option of the wrong type is refused with its fix, and the usual ways to write a right one are taken."""

from contextlib import nullcontext
from enum import StrEnum

import pytest

from actum import Actions, ContractError, PerCall
from actum.core import schema_action


def read() -> str:
    "Read."
    return ""


DECORATORS = {
    "action": lambda **options: Actions("lab").action(read, **options),
    "prompt": lambda **options: Actions("lab").prompt(read, **options),
    "resource": lambda **options: Actions("lab").resource("lab://it", **options)(read),
}


@pytest.mark.parametrize("declare", DECORATORS.values(), ids=DECORATORS)
@pytest.mark.parametrize("resources", [PerCall(nullcontext), [nullcontext], "db"])
def test_resources_must_be_a_list_of_per_calls(declare, resources):
    with pytest.raises(ContractError, match=r"lab\.read: resources is .*Give a list of PerCall"):
        declare(resources=resources)


def test_an_action_with_no_handler_takes_no_resources():
    with pytest.raises(ContractError, match="Open them in the backend"):
        schema_action("lab", "read", "Read.", {"type": "object"}, resources=[])


def test_a_hint_is_checked_though_the_action_is_no_tool():
    with pytest.raises(ContractError, match="read_only is 'yes'. Give True or False"):
        DECORATORS["action"](mcp=False, read_only="yes")


def test_any_iterable_and_a_string_enum_are_taken():
    class Word(StrEnum):
        READ = "read"

    options = {"scopes": iter(Word), "tags": {Word.READ}, "title": Word.READ, "read_only": None, "timeout": 2}
    spec = schema_action("lab", "read", "Read.", {"type": "object"}, **options)
    assert (spec.scopes, spec.tags, spec.read_only, spec.timeout) == (("read",), {"read"}, False, 2)


@pytest.mark.parametrize("option", ["version", "timeout", "max_items"])
@pytest.mark.parametrize("value", [0, -1, float("nan"), True, "1"])
def test_a_count_or_a_time_is_a_number_above_zero(option, value):
    with pytest.raises(ContractError, match=f"{option} is {value!r}. Give a"):
        DECORATORS["action"](**{option: value})
