import asyncio
import json
from contextlib import asynccontextmanager
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, SecretStr
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as Model

from actum import (
    ActionError,
    ContractError,
    Forbidden,
    Identity,
    InvalidInput,
    NotFound,
    Service,
    Tool,
    Unapproved,
    action,
    contract,
    current_call,
)
from actum.client import connect
from actum.deploy import Managed
from actum.governance import Governor
from actum.toolkit import Toolkit
from tests.support.programs import free_port


class SoldOut(ActionError):
    """There is none left."""

    item: str


class Address(BaseModel):
    zip: str
    floor: int = 1


class Pickup(BaseModel):
    kind: Literal["pickup"]
    floor: int | None = 2


class Post(BaseModel):
    kind: Literal["post"]
    floor: int = 3


class Order(BaseModel):
    item: str = Field(serialization_alias="itemName")
    qty: int
    to: list[Address]
    note: str | None
    cap: int | None


HINTS = {"read_only": False, "destructive": False, "idempotent": True, "open_world": False}


@contract("shop")
class Shop:
    @action(errors=[SoldOut])
    async def order(
        self, item: str, qty: int = 1, to: list[Address] = [], note: str | None = "none", cap: int | None = 9
    ) -> Order:
        """Order an item."""
        if item == "unicorn":
            raise SoldOut(item=item)
        if item == "bomb":
            raise RuntimeError("the password is hunter2")
        return Order(item=item, qty=qty, to=to, note=note, cap=cap)

    @action
    async def floor(self, by: Annotated[Pickup | Post, Field(discriminator="kind")]) -> int | None:
        """Tell the floor."""
        return by.floor

    @action(scopes=["me"], tool_name="who_am_i")
    async def who(self) -> str:
        """Tell who calls."""
        await asyncio.sleep(0)
        return f"{current_call().identity.subject} on {current_call().surface}"

    @action(mcp=Tool(name="ping", title="Ping", description="Ping.", output="void", **HINTS))
    async def ping(self) -> str:
        """Ping."""
        return "for HTTP alone"

    @action(mcp=False)
    async def reindex(self) -> None:
        """Be no tool."""


ADA, BOB = Identity("ada", ["me"]), Identity("bob", ["me"])


@pytest.fixture
async def toolkit():
    async with Toolkit(Shop(), identity=ADA) as toolkit:
        yield toolkit


async def test_a_call_returns_the_python_result_or_raises_the_declared_error(toolkit):
    assert await toolkit.call("order", {"item": "tea"}) == Order(item="tea", qty=1, to=[], note="none", cap=9)
    assert json.loads(await toolkit.call_json("order", '{"item": "tea"}'))["itemName"] == "tea"
    with pytest.raises(SoldOut):
        await toolkit.call("order", {"item": "unicorn"})


async def test_only_tools_are_offered_and_by_their_tool_names(toolkit):
    assert [each["name"] for each in toolkit.definitions("anthropic")] == [
        "order",
        "floor",
        "who_am_i",
        "ping",
    ]
    for name in ("reindex", "who"):
        with pytest.raises(NotFound, match="who_am_i"):
            await toolkit.call(name)


async def test_null_means_the_default_at_any_depth_unless_it_is_a_value(toolkit):
    sent = {"item": "tea", "qty": None, "to": [{"zip": "1", "floor": None}], "note": None, "cap": None}
    assert await toolkit.call("order", sent) == Order(
        item="tea", qty=1, to=[Address(zip="1")], note=None, cap=None
    )
    assert await toolkit.call("floor", {"by": {"kind": "post", "floor": None}}) == 3
    assert await toolkit.call("floor", {"by": {"kind": "pickup", "floor": None}}) is None


async def test_json_that_a_model_sent_as_text_is_decoded_where_no_text_can_stand(toolkit):
    sent = {
        "item": "null",
        "qty": "3",
        "to": '[{"zip": "0150", "floor": null}]',
        "note": "[1]",
        "cap": "null",
    }
    expected = Order(item="null", qty=3, to=[Address(zip="0150")], note="[1]", cap=None)
    assert await toolkit.call("order", sent) == expected


@pytest.mark.parametrize(
    "arguments",
    [
        {"item": None},
        {"item": "a", "other": None},
        '{"item": null',
        "[]",
        b"\xff",
        "\ud800",
        {"item": object()},
    ],
)
async def test_bad_arguments_are_invalid_input(toolkit, arguments):
    with pytest.raises(InvalidInput):
        await toolkit.call("order", arguments)


@pytest.mark.parametrize("nothing", [None, {}, "", "null", "{}"])
async def test_no_arguments_may_be_said_in_any_way(toolkit, nothing):
    assert await toolkit.call("who_am_i", nothing) == "ada on toolkit"


async def test_secrets_and_models_that_the_host_puts_among_the_arguments_arrive_whole():
    class Login(BaseModel):
        password: SecretStr = Field(validation_alias="pass", serialization_alias="hidden")

    @contract("vault")
    class Vault:
        @action
        async def unlock(self, key: SecretStr, logins: list[Login]) -> list[str]:
            """Tell the secrets."""
            return [key.get_secret_value(), logins[0].password.get_secret_value()]

    async with Toolkit(Vault()) as toolkit:
        arguments = {"key": SecretStr("a"), "logins": [Login(**{"pass": "b"})]}
        assert await toolkit.call("unlock", arguments) == ["a", "b"]


async def test_a_void_tool_discards_its_result(toolkit):
    assert (await toolkit.call("ping"), await toolkit.call_json("ping")) == (None, "null")


async def test_a_calls_identity_replaces_the_toolkits_even_with_nobody(toolkit):
    assert await toolkit.call("who_am_i", identity=BOB) == "bob on toolkit"
    with pytest.raises(Forbidden):
        await toolkit.call("who_am_i", identity=None)


def test_a_tool_name_that_two_services_have_is_refused():
    with pytest.raises(ContractError, match="order"):
        Toolkit(Shop(), Shop())


async def test_a_service_opens_once_and_only_if_it_has_a_tool():
    @contract("chores")
    class Chores:
        @action(mcp=False)
        async def sweep(self) -> None:
            """Sweep."""

    events = []

    def tracked(cls):
        @asynccontextmanager
        async def opened():
            events.append(f"open {cls.__name__}")
            yield cls()
            events.append(f"close {cls.__name__}")

        return Service(cls, opened)

    toolkit = Toolkit(tracked(Shop), tracked(Chores))
    async with toolkit:
        await toolkit.call("ping")
        await toolkit.call("ping")
    await toolkit.call("ping")
    assert events == ["open Shop", "close Shop", "open Shop"]
    await toolkit.aclose()
    assert events[3:] == ["close Shop"]


async def test_unapproved_tools_are_neither_shown_nor_called(tmp_path):
    governor = Governor(f"sqlite:///{tmp_path}/actum.db")
    async with Toolkit(Managed(Shop, Service(Shop, Shop()), name="shop", governor=governor)) as toolkit:
        assert toolkit.definitions("openai") == []
        with pytest.raises(Unapproved):
            await toolkit.call("ping")
        await governor.approve((await governor.statement("shop")).digest, by="ops")
        assert len(toolkit.definitions("openai")) == 4
        await governor.revoke("shop", by="ops", reason="test")
        assert toolkit.definitions("openai") == []


def parts(result, kind):
    return [part for message in result.all_messages() for part in message.parts if isinstance(part, kind)]


def ordering(*attempts, tool="order"):
    """A model that calls the tool with each of these arguments in turn, and then ends."""

    def answer(messages, info):
        step = len(messages) // 2
        return ModelResponse(
            [ToolCallPart(tool, attempts[step]) if step < len(attempts) else TextPart("done")]
        )

    return FunctionModel(answer)


async def test_an_agent_sees_every_tool_and_calls_from_its_schema():
    model = Model(call_tools=["order", "who_am_i", "ping"])  # Older test models can't fill in a oneOf.
    result = await Agent(model, toolsets=[Toolkit(Shop(), identity=ADA).pydantic_ai()]).run("go")
    returned = {part.tool_name: part.content for part in parts(result, ToolReturnPart)}
    assert returned.keys() == {"order", "who_am_i", "ping"}
    assert (returned["order"]["itemName"], returned["who_am_i"]) == ("a", "ada on toolkit")
    tools = model.last_model_request_parameters.function_tools
    assert [tool.name for tool in tools] == ["order", "floor", "who_am_i", "ping"]
    assert tools[0].description == "Order an item."


async def test_an_agent_calls_a_tool_that_takes_a_tagged_union():
    model = ordering({"by": {"kind": "post"}}, tool="floor")
    result = await Agent(model, toolsets=[Toolkit(Shop()).pydantic_ai()]).run("go")
    assert [part.content for part in parts(result, ToolReturnPart)] == [3]


async def test_identity_is_per_run():
    toolset = Toolkit(Shop(), identity=ADA).pydantic_ai(identity=lambda ctx: ctx.deps)
    agent = Agent(Model(call_tools=["who_am_i"]), toolsets=[toolset])
    callers = [Identity(f"user{index}", ["me"]) for index in range(10)]
    *named, nobody = await asyncio.gather(*(agent.run("go", deps=each) for each in [*callers, None]))
    assert [parts(each, ToolReturnPart)[0].content for each in named] == [
        f"user{i} on toolkit" for i in range(10)
    ]
    assert json.loads(parts(nobody, ToolReturnPart)[0].content)["code"] == "Forbidden"


async def test_a_model_can_act_on_bad_arguments_and_on_declared_errors():
    model = ordering(
        {"item": "tea", "qty": "many"}, {"item": "unicorn"}, {"item": "unicorn"}, {"item": "tea"}
    )
    result = await Agent(model, toolsets=[Toolkit(Shop()).pydantic_ai()]).run("go")
    retry, *returned = [part for message in result.all_messages()[2::2] for part in message.parts]
    assert json.loads(retry.content)["value"]["issues"][0]["path"] == ["qty"]
    assert [part.outcome for part in returned] == ["failed", "failed", "success"]
    assert json.loads(returned[0].content) == SoldOut(item="unicorn").to_json()


@pytest.mark.parametrize("remote", [False, True])
async def test_a_model_learns_only_the_ref_of_a_system_failure(remote):
    service = connect(Shop, f"http://127.0.0.1:{free_port()}") if remote else Shop()
    result = await Agent(ordering({"item": "bomb"}), toolsets=[Toolkit(service).pydantic_ai()]).run("go")
    failure = json.loads(parts(result, ToolReturnPart)[0].content)
    assert (failure["code"], list(failure["value"])) == ("Internal", ["ref"])
