import contextlib
import copy
import itertools
import json
from datetime import date
from typing import Annotated, Any, Literal, Union

import pytest
from hypothesis import Phase, given, settings
from hypothesis_jsonschema import from_schema
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, create_model

from actum import ActionError, InvalidInput, SchemaErrorPolicy, Service, action, contract
from actum._core.schema.walk import transform
from actum.catalog import catalog, diff


def declare(takes=int, gives=None, policy=None, **options):
    @contract("c", schema_error=policy)
    class Contract:
        @action(**options)
        async def act(self, x: takes) -> gives:
            """Act."""

    return Contract


def changes(old, new):
    return [(each.message, each.breaking) for each in diff(catalog(old), catalog(new))]


def breaks(old, new):
    return any(breaking for _, breaking in changes(old, new))


def model(extra=None, **fields):
    fields = {name: each if isinstance(each, tuple) else (each, ...) for name, each in fields.items()}
    return create_model("Thing", __config__=ConfigDict(extra=extra), **fields)


def limited(annotation, **limits):
    return Annotated[annotation, Field(**limits)]


def tree(leaf):
    class Node(BaseModel):
        value: leaf
        children: list["Node"] = []

    return Node


Cat = create_model("Cat", kind=(Literal["cat"], "cat"), lives=(int, 9))
Dog = create_model("Dog", kind=(Literal["dog"], "dog"))
Eel = create_model("Eel", kind=(Literal["eel"], "eel"))


def tagged(*members):
    return Annotated[Union[members], Field(discriminator="kind")]  # noqa: UP007


NARROW_AND_WIDE = [
    (int, float),
    (int, int | None),
    (int, Any),
    (PositiveInt, int),
    (limited(float, gt=0), limited(float, ge=0)),
    (limited(int, le=5), limited(int, lt=7)),
    (limited(int, multiple_of=4), limited(int, multiple_of=2)),
    (limited(str, max_length=3), limited(str, max_length=4)),
    (limited(str, pattern="^a"), str),
    (date, str),
    (Literal["a"], Literal["a", "b"]),
    (Literal["aa", "ab"], limited(str, pattern="^a", max_length=2)),
    (Literal[True], bool),
    (list[int], list[int | str]),
    (limited(list[int], min_length=1), list[int]),
    (set[int], list[int]),
    (tuple[int, int], list[int]),
    (tuple[int, str], tuple[float, str]),
    (dict[str, int], dict[str, float]),
    (dict[str, int], Any),
    (dict[int, int], dict[str, int]),
    (dict[limited(str, max_length=2), int], dict[str, int]),
    (dict[Literal["a", "b"], int], dict[str, int]),
    (model(a=int), model(a=(int, 0))),
    (model(a=list[model(b=int)]), model(a=list[model(b=int | None)])),
    (tagged(Cat, Dog), tagged(Cat, Dog, Eel)),
    (tree(int), tree(int | str)),
]


@pytest.mark.parametrize(("narrow", "wide"), NARROW_AND_WIDE)
def test_input_may_only_widen_and_a_result_may_only_narrow(narrow, wide):
    assert breaks(declare(takes=wide), declare(takes=narrow))
    assert breaks(declare(gives=narrow), declare(gives=wide))
    for found in (
        changes(declare(takes=narrow), declare(takes=wide)),
        changes(declare(gives=wide), declare(gives=narrow)),
    ):
        assert {breaking for _, breaking in found} == {False}, found


@pytest.mark.parametrize(
    ("side", "old", "new", "message", "breaking"),
    [
        ("takes", model(), model(a=int), "input.x.a was added, and is required.", True),
        ("takes", model(), model(a=(int, 0)), "input.x.a was added, and is optional.", False),
        ("takes", model(a=(int, 0)), model(), "input.x.a was removed.", True),
        ("takes", model(a=(int, 0)), model(a=(int, 1)), "input.x.a now defaults to 1, not 0.", True),
        (
            "takes",
            model(a=(int, 1)),
            model(a=(int, Field(default_factory=int))),
            "input.x.a changed in a way that can't be classified (default).",
            True,
        ),
        ("takes", model(), model("forbid"), "input.x now refuses other keys.", True),
        ("takes", float, int, "input.x no longer accepts a number, only an integer.", True),
        ("takes", int, PositiveInt, "input.x must now be above 0.", True),
        ("takes", Literal["a", "b"], Literal["a"], 'input.x no longer accepts "b".', True),
        ("takes", Cat | Dog, tagged(Cat, Dog), "input.x.kind is now required.", True),
        ("takes", tree(int | str), tree(int), "input.x.value no longer accepts a string.", True),
        ("takes", int, limited(int, description="New."), "input.x has another description.", False),
        ("gives", model("forbid"), model("forbid", a=int), "result.a was added.", False),
        ("gives", model(a=(int, 0)), model(), "result.a was removed.", True),
        ("gives", list[str], list[str | None], "result[] may now be null.", True),
        (
            "gives",
            tagged(Cat, Dog),
            tagged(Cat, Dog, Eel),
            'result may now be an object with kind "eel".',
            True,
        ),
    ],
)
def test_a_change_is_said_once_in_plain_words(side, old, new, message, breaking):
    assert changes(declare(**{side: old}), declare(**{side: new})) == [(message, breaking)]


def error(status=422, **fields):
    return type("Oops", (ActionError,), {"__annotations__": fields}, status=status)


POLICY = SchemaErrorPolicy(errors=[error()], map=print)


@pytest.mark.parametrize(
    ("old", "new", "forwards", "backwards"),
    [
        ({}, {"http": False}, True, False),
        ({}, {"mcp": False}, True, False),
        ({}, {"tool_name": "other"}, True, True),
        ({}, {"name": "other"}, True, True),
        ({}, {"version": 2}, True, True),
        ({}, {"scopes": ["admin"]}, True, False),
        ({}, {"read_only": True}, False, False),
        ({}, {"errors": [error()]}, True, False),
        ({}, {"policy": POLICY}, True, True),
        ({"errors": [error()]}, {"errors": [error(404)]}, True, True),
        ({"errors": [error(a=int)]}, {"errors": [error(a=int | None)]}, True, False),
        ({"errors": [error(a=int)]}, {"errors": [error()]}, True, False),
    ],
)
def test_surfaces_versions_scopes_and_errors_are_judged(old, new, forwards, backwards):
    old, new = declare(**old), declare(**new)
    assert changes(old, new) != []
    assert (breaks(old, new), breaks(new, old)) == (forwards, backwards)
    assert changes(new, new) == []


@pytest.mark.parametrize(
    "alter",
    [
        lambda entry: entry.update(streaming=True),
        lambda entry: entry["mcp"].update(task="required"),
        lambda entry: entry["input"]["properties"]["x"].update({"not": {"const": 3}}),
        lambda entry: entry["input"]["properties"]["x"].update({"$ref": "#/$defs/Missing"}),
        lambda entry: entry["success"].update({"x-unit": "km"}),
    ],
)
def test_a_change_that_cannot_be_classified_is_breaking(alter):
    old = catalog(declare())
    new = copy.deepcopy(old)
    alter(new["actions"][0])
    [change] = diff(old, new)
    assert change.breaking
    assert "can't be classified" in change.message


def test_a_break_inside_a_cycle_is_found_by_every_way_into_it():
    def document(root, leaf):
        definitions = {
            "A": {"type": "object", "properties": {"b": {"$ref": "#/$defs/B"}, "n": {"type": leaf}}},
            "B": {"type": "object", "properties": {"a": {"$ref": "#/$defs/A"}}},
            "OldA": {
                "type": "object",
                "properties": {"b": {"$ref": "#/$defs/OldB"}, "n": {"type": "number"}},
            },
            "OldB": {"type": "object", "properties": {"a": {"$ref": "#/$defs/OldA"}}},
        }
        found = catalog(declare())
        found["actions"][0]["input"] = {"$defs": definitions, "type": "object", "properties": root}
        return found

    holding_a = {"type": "object", "properties": {"it": {"$ref": "#/$defs/A"}}}
    holding_old = {"type": "object", "properties": {"it": {"$ref": "#/$defs/OldA"}}}
    # The first field finds another member that fits, so only the second shows the break.
    old = document({"first": holding_a, "second": {"$ref": "#/$defs/B"}}, "number")
    new = document({"first": {"anyOf": [holding_a, holding_old]}, "second": {"$ref": "#/$defs/B"}}, "integer")
    assert any(each.breaking and each.message.startswith("input.second") for each in diff(old, new))


NUMBERS = [int, float, bool, Literal[0, 4], Literal[2], Literal[True], limited(int, multiple_of=2)]
NUMBERS += [limited(kind, **{bound: 2}) for kind in (int, float) for bound in ("ge", "gt", "le", "lt")]
NUMBERS += [limited(int, ge=3), limited(int, multiple_of=6), int | None, Any]
TEXTS = [str, date, Literal["a"], Literal["a", "bcd"], limited(str, pattern="^a"), str | int, str | None]
TEXTS += [limited(str, **{bound: size}) for bound in ("min_length", "max_length") for size in (1, 3)]
ITEMS = [int, PositiveInt, int | str]
LISTS = [
    kind
    for item in ITEMS
    for kind in (list[item], set[item], limited(list[item], max_length=2), tuple[item, int], tuple[item])
]
OBJECTS = [
    dict[key, item] for key in (str, Literal["a", "b"], limited(str, pattern="^a")) for item in ITEMS[::2]
]
OBJECTS += [
    model(extra, **fields)
    for extra in (None, "forbid", "allow")
    for fields in ({}, {"a": int}, {"a": (int, 0)}, {"a": int | str}, {"a": int, "b": (int, 0)})
]
UNIONS = [Cat, Cat | Dog, tagged(Cat, Dog), tagged(Cat, Dog, Eel), tagged(Dog, Eel), dict[str, Any], Any]
UNIONS += [tree(int), tree(int | str), tree(int) | None]


def with_declared_keys_only(node):
    return {"additionalProperties": False, **node} if "properties" in node else node


def inputs_of(schema):
    found = []

    @settings(max_examples=10, phases=[Phase.generate])
    @given(from_schema(transform(schema, with_declared_keys_only)))
    def collect(value):
        found.append(value["x"])

    collect()
    return found


def without_cycles(document):
    """hypothesis-jsonschema can't follow a cycle, so a tree is generated two levels deep."""
    schema = json.dumps(document["actions"][0]["input"])
    node = json.dumps(document["actions"][0]["input"].get("$defs", {}).get("Node"))
    reference = '{"$ref": "#/$defs/Node"}'
    schema = schema.replace(reference, node).replace(reference, node).replace(reference, "false")
    return json.loads(schema)


async def decoded(declared, values):
    """The indexes of the values that decode."""
    found = set()
    async with Service(declared, declared()) as client:
        for index, value in enumerate(values):
            with contextlib.suppress(InvalidInput):
                await client.act(x=value)
                found.add(index)
    return found


@pytest.mark.parametrize(
    "types", [NUMBERS, TEXTS, LISTS, OBJECTS, UNIONS], ids=lambda types: f"{len(types)} types"
)
async def test_where_it_says_compatible_old_input_still_decodes(types):
    contracts = [declare(each) for each in types]
    documents = [catalog(each) for each in contracts]
    inputs = [inputs_of(without_cycles(each)) for each in documents]
    checked = 0
    for old, new in itertools.permutations(range(len(types)), 2):
        if not any(change.breaking for change in diff(documents[old], documents[new])):
            valid = await decoded(contracts[old], inputs[old])
            assert valid <= await decoded(contracts[new], inputs[old]), (types[old], types[new], inputs[old])
            checked += len(valid)
    assert checked > 5 * len(types)


def test_a_contract_or_a_file_name_in_place_of_a_catalog_is_told_the_fix():
    for wrong in (declare(), "catalog.json"):
        with pytest.raises(ValueError, match="It is no catalog"):
            diff(wrong, wrong)
