"""A 2025 client gets a form that its revision allows, and only the caller who was asked can answer."""

import asyncio
import contextlib
import enum
import json
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from actum import Actions, Identity, current_call
from actum.http import Bearer
from actum.mcp import McpServer
from tests.support.mcp import failure, over_http, value

pizza = Actions("pizza")


class Size(enum.IntEnum):
    SMALL = 20
    LARGE = 30


class Order(BaseModel):
    toppings: list[Literal["ham", "egg"]] = Field(title="On top")
    sides: list[Literal["dip", "slaw"]] = ["dip"]
    size: Size
    crust: Literal["thin", "thick"] = "thin"
    note: str = Field("none", description="For the cook.", pattern="^[a-z]*$")
    hot: bool = True


@pizza.action(asks=True)
async def order() -> Order:
    """Order a pizza."""
    return await current_call().ask("order", "Which pizza?", Order)


async def verify(token):
    issuer, tenant, number = token.split(".")
    return Identity("ada", claims={"iss": issuer, "tid": tenant, "jti": number})


def as_(token):
    return {"authorization": f"Bearer {token}"}


@contextlib.asynccontextmanager
async def asked(revision):
    """The form, what posts a message in the session, and what gives the call's answer."""
    async with over_http(McpServer(pizza), sticky=True, auth=Bearer(verify)) as client:
        client.version, client.extra = revision, as_("a.acme.1")
        about = {"capabilities": {"elicitation": {}}, "clientInfo": {"name": "tests", "version": "1"}}
        await client.request("initialize", {"protocolVersion": revision, **about})
        call = client.message("tools/call", {"name": "order"}, id="call")
        async with client.http.stream("POST", "/mcp", json=call, headers=client.headers(call)) as response:
            lines = response.aiter_lines()

            async def receive():
                while not (line := await asyncio.wait_for(anext(lines), 30)).startswith("data: "):
                    pass
                return json.loads(line[6:])

            async def post(token="a.acme.2", **message):
                sent = {
                    "jsonrpc": "2.0",
                    **({} if "method" in message else {"id": question["id"]}),
                    **message,
                }
                await client.http.post("/mcp", json=sent, headers=client.headers(call) | as_(token))

            async with contextlib.aclosing(lines):
                question = await receive()
                yield question["params"]["requestedSchema"], post, receive


def accept(content):
    return {"action": "accept", "content": content}


async def test_a_form_of_2025_06_18_has_only_what_that_revision_has():
    async with asked("2025-06-18") as (form, post, receive):
        assert form["required"] == ["size"]
        assert form["properties"].pop("toppings.ham") == {
            "type": "boolean",
            "title": "On top: ham",
            "default": False,
        }
        assert {
            name: {key: each for key, each in field.items() if key != "title"}
            for name, field in form["properties"].items()
        } == {
            "toppings.egg": {"type": "boolean", "default": False},
            "sides.dip": {"type": "boolean", "default": True},
            "sides.slaw": {"type": "boolean", "default": False},
            "size": {"type": "string", "enum": ["20", "30"]},
            "crust": {"type": "string", "enum": ["thin", "thick"], "description": "Default: thin"},
            "note": {"type": "string", "description": "For the cook. (Default: none)"},
            "hot": {"type": "boolean", "default": True},
        }
        await post(result=accept({"toppings.egg": True, "size": "30"}))
        defaults = {"sides": ["dip"], "crust": "thin", "note": "none", "hot": True}
        assert value(await receive()) == {"toppings": ["egg"], "size": 30, **defaults}


async def test_checkboxes_that_are_all_cleared_are_an_empty_list():
    async with asked("2025-06-18") as (_, post, receive):
        await post(result=accept({"sides.dip": False, "size": "20"}))
        ordered = value(await receive())
        assert ordered["toppings"] == ordered["sides"] == []


async def test_a_client_that_can_not_ask_ends_the_call():
    async with asked("2025-06-18") as (_, post, receive):
        await post(error={"code": -32601, "message": "No forms here."})
        assert failure(await receive())["code"] == "InputRequired"


async def test_a_checkbox_that_is_no_boolean_is_refused():
    async with asked("2025-06-18") as (_, post, receive):
        await post(result=accept({"toppings.ham": "false", "size": "20"}))
        assert "toppings" in json.dumps((await receive())["error"])


@pytest.mark.parametrize("stranger", ["a.other.1", "b.acme.1"])
async def test_the_same_subject_of_another_tenant_or_issuer_can_neither_answer_nor_cancel(stranger):
    async with asked("2025-11-25") as (form, post, receive):
        assert form["properties"]["toppings"]["type"] == "array"
        await post(stranger, result=accept({"toppings": ["ham"], "size": 20}))
        await post(stranger, method="notifications/cancelled", params={"requestId": "call"})
        await post(result={"action": "decline"})
        assert failure(await receive())["code"] == "Declined"
