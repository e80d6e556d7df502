"""For any type: reshaped schemas say what the exact one says, and repair changes only what was wrong."""

import json

from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from actum import InvalidInput
from actum._core.schema.walk import enveloped, portable, walk
from actum.catalog import catalog
from actum.toolkit import Toolkit
from tests.fuzz.shapes import NAMES, SHAPES, echoing
from tests.support.fuzz import fuzz, json_values, mutated, places

VALUES = json_values([*NAMES, "kind", "cat", "name", "children"])
KEYS = st.sampled_from([*NAMES, "kind"])


def judge(schema):
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema).is_valid


def holds_null(document):
    return any(parent[key] is None for parent, key in places(document))


@fuzz(40)
def test_published_schemas_accept_what_the_exact_ones_do(draw):
    shape = draw(SHAPES)
    contract = echoing(shape.annotation)
    [exact], toolkit = catalog(contract)["actions"], Toolkit(contract())
    [tool], [openai], [gemini], [anthropic] = map(
        toolkit.definitions, ["mcp", "openai", "gemini", "anthropic"]
    )
    exact_in, exact_out = judge(exact["input"]), judge(exact["success"])
    shown_in, shown_out = judge(tool["inputSchema"]), judge(tool["outputSchema"])
    for_gemini, for_openai = judge(gemini["parameters_json_schema"]), judge(openai["function"]["parameters"])
    assert anthropic["input_schema"] == tool["inputSchema"]
    for node in [*walk(tool["inputSchema"]), *walk(tool["outputSchema"])]:
        assert node.get("$ref", "Folder").endswith("Folder"), "only a cycle keeps its reference"
        assert node.get("type") != "array" or "items" in node

    good = {"value": draw(shape.values)}
    assert exact_in(good) and shown_out(good)
    # An optional input is shown without its null.
    assert holds_null(good) or (shown_in(good) and for_openai(good))
    for value in [good["value"], *(mutated(draw, good["value"], VALUES, KEYS) for _ in range(4))]:
        assert shown_out({"value": value}) == exact_out(value)
        if shown_in({"value": value}):
            assert exact_in({"value": value}) and for_gemini({"value": value})


def _compound(inner):
    listed = st.lists(inner, min_size=1, max_size=2)
    return st.one_of(
        st.fixed_dictionaries(
            {"type": st.just("array")},
            optional={"items": inner, "prefixItems": listed, "maxItems": st.integers(0, 3)},
        ),
        st.fixed_dictionaries(
            {"properties": st.dictionaries(KEYS, inner, max_size=2)},
            optional={"additionalProperties": inner, "required": st.lists(KEYS, max_size=1)},
        ),
        st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), listed, min_size=1, max_size=1),
        st.dictionaries(st.sampled_from(["not", "if", "then", "else", "contains"]), inner, max_size=2),
    )


#: Data that looks like a schema, and must come through as it is.
LOOKALIKES = [{"$ref": "#/$defs/A"}, {"type": "array"}, {"discriminator": 1}]
PLAIN = [{}, True, False, *({"type": each} for each in ("integer", "string", "null", "array", "object"))]
PLAIN += [{"const": each} for each in LOOKALIKES] + [{"enum": LOOKALIKES, "default": LOOKALIKES[0]}]
REFERENCES = [{"$ref": "#/$defs/A"}, {"$ref": "#/$defs/B", "description": "Another."}]
SCHEMAS = st.recursive(st.sampled_from(PLAIN + REFERENCES), _compound, max_leaves=5)
#: A definition refers onward only from inside a value, as any that a validator can finish must.
DEFINITIONS = SCHEMAS.map(lambda each: {"items": each}) | SCHEMAS.map(
    lambda each: {"properties": {"type": each}}
)
SAMPLES = st.recursive(
    st.sampled_from([None, 1, "a", *LOOKALIKES]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@fuzz(100)
def test_reshaping_any_schema_keeps_its_meaning_and_leaves_it_untouched(draw):
    schema = draw(_compound(SCHEMAS)) | {"$defs": {"A": draw(DEFINITIONS), "B": draw(DEFINITIONS)}}
    text = json.dumps(schema)
    exact, reshaped = (
        Draft202012Validator(schema).is_valid,
        judge(enveloped(portable(schema, is_input=False))),
    )
    assert json.dumps(schema) == text
    for node in walk(portable(schema, is_input=True)):
        assert all(node[key] in LOOKALIKES for key in ("const", "default") if key in node)
    for value in draw(st.lists(SAMPLES, min_size=5, max_size=5)):
        assert reshaped({"value": value}) == exact(value)


async def outcomes(contract, *arguments):
    """For each, the JSON that comes back, or InvalidInput. Any other failure is raised."""
    found = []
    async with Toolkit(contract()) as toolkit:
        for each in arguments:
            try:
                found.append(json.loads(await toolkit.call_json("echo", json.dumps({"value": each}))))
            except InvalidInput:
                found.append(InvalidInput)
    return found


@fuzz(80)
def test_repair_keeps_good_arguments_mends_quoted_ones_and_survives_any(draw, run):
    shape = draw(SHAPES)
    contract, good = echoing(shape.annotation), draw(shape.values)
    [entry] = catalog(contract)["actions"]
    spoilt = [mutated(draw, good, VALUES | VALUES.map(json.dumps), KEYS) for _ in range(4)]
    plain, quoted, *others = run(outcomes(contract, good, json.dumps(good), *spoilt))

    assert plain is not InvalidInput
    is_ambiguous = any("anyOf" in node for node in walk(entry["input"]))
    assert is_ambiguous or plain == good
    takes = Draft202012Validator(entry["input"]).is_valid
    if not any(takes({"value": text}) for text in ("a", "all", "slow")):
        assert quoted == plain
    gives = Draft202012Validator(entry["success"]).is_valid
    assert all(gives(each) for each in (plain, quoted, *others) if each is not InvalidInput)
