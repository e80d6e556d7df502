"""Tools that a service finds as it opens, whose schemas Actum didn't write."""

from contextlib import asynccontextmanager

import jsonschema
import pytest
from pydantic import BaseModel, ConfigDict

from actum import Actions, NotFound, Service, Unavailable
from actum.core import Success, schema_action
from actum.toolkit import Toolkit

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
BY_ID = {"properties": {"id": NUMBER, "kind": {"const": "id"}}, "required": ["id", "kind"]}
BY_NAME = {"properties": {"name": TEXT, "kind": {"const": "name"}}, "required": ["name", "kind"]}
INPUTS = {
    "openai": lambda tool: tool["function"]["parameters"],
    "openai-responses": lambda tool: tool["parameters"],
    "anthropic": lambda tool: tool["input_schema"],
    "gemini": lambda tool: tool["parameters_json_schema"],
}


class Mirror:
    def __init__(self, **schema):
        self.schema, self.opened, self.is_open = {"type": "object", **schema}, 0, False

    @asynccontextmanager
    async def open(self):
        echo = schema_action("mirror", "echo", "Give the input back.", self.schema)
        self.opened, self.is_open = self.opened + 1, True
        yield {echo.id: echo}
        self.is_open = False

    async def run(self, call):
        return Success(call.payload)


class Broken(Mirror):
    def open(self):
        raise OSError("It is down.")


async def test_a_call_opens_the_service_that_has_the_tool():
    mirror = Mirror()
    toolkit = Toolkit(Service.of(Broken(), "broken"), Service.of(mirror, "mirror"))
    assert await toolkit.call("echo", {"a": 1}) == {"a": 1}
    assert await toolkit.call_json("echo", {"a": 2}) == '{"a":2}'
    assert [each["name"] for each in toolkit.definitions("mcp")] == ["echo"]
    with pytest.raises(Unavailable, match="broken could not be opened"):
        await toolkit.call("other")
    await toolkit.aclose()
    assert (mirror.opened, mirror.is_open) == (1, False)


async def test_an_unknown_tool_is_told_the_ones_that_were_found():
    toolkit = Toolkit(Service.of(Mirror(), "mirror"))
    with pytest.raises(NotFound, match="The tools are: echo"):
        await toolkit.call("other")
    await toolkit.aclose()


@pytest.mark.parametrize("dialect", INPUTS)
@pytest.mark.parametrize(
    "schema",
    [
        {"anyOf": [BY_ID, BY_NAME]},
        {"oneOf": [{"$ref": "#/$defs/id"}, BY_NAME], "$defs": {"id": BY_ID}},
        {"allOf": [{"oneOf": [BY_ID, BY_NAME]}, {"not": {"required": ["id", "name"]}}]},
    ],
)
async def test_a_root_with_branches_becomes_one_object_that_takes_each_of_them(dialect, schema):
    async with Toolkit(Service.of(Mirror(**schema), "mirror")) as toolkit:
        [tool] = toolkit.definitions(dialect)
    given = INPUTS[dialect](tool)
    assert given.keys() == {"type", "properties", "required", "description"}
    assert (given["properties"].keys(), given["required"]) == ({"id", "name", "kind"}, ["kind"])
    assert '"required": ["name", "kind"]' in given["description"]
    takes = jsonschema.Draft202012Validator(given).is_valid
    assert takes({"kind": "id", "id": 1}) and takes({"kind": "name", "name": "a"})
    assert not takes({"kind": "id", "id": "1"})


class Lookup(BaseModel):
    model_config = ConfigDict(json_schema_extra={"anyOf": [{"required": ["id"]}, {"required": ["name"]}]})
    id: int = 0
    name: str = ""


@pytest.mark.parametrize("dialect", INPUTS)
def test_a_model_that_needs_one_of_two_fields_says_so_in_words(dialect):
    users = Actions("users")

    @users.action
    def find(lookup: Lookup, /) -> None:
        """Find a user."""

    given = INPUTS[dialect](Toolkit(users).definitions(dialect)[0])
    assert "anyOf" not in given and given["required"] == []
    assert '[{"required": ["id"]}, {"required": ["name"]}]' in given["description"]
