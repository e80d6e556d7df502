"""What JavaScript's tools make of Actum's schemas: the official MCP client, `RegExp` and generated TypeScript."""

import json
import random
import re
import subprocess
import sys
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from fastapi import FastAPI
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from openapi_spec_validator import validate
from pydantic import BaseModel, Field, create_model
from pydantic_core import SchemaError, SchemaValidator

from actum import action, contract
from actum._core.schema.walk import for_results
from actum.app import create_app
from actum.catalog import catalog
from actum.http import openapi
from actum.toolkit import Toolkit
from tests.judges.results_server import CASES, Results
from tests.judges.test_openapi import Odd
from tests.support.judges import JUDGES, node, serve_command

STDIO = [*serve_command("results_server.py"), "--stdio"]
EXPECTED = {name: {"value": case[-1]} for name, case in CASES.items()}


def run_node(*arguments, **options):
    done = subprocess.run([node(), *arguments], capture_output=True, encoding="utf-8", timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_typescript_client_takes_every_result():
    assert json.loads(run_node(JUDGES / "results.mjs", *STDIO)) == EXPECTED


async def test_the_python_client_takes_every_result():
    process = StdioServerParameters(command=STDIO[0], args=STDIO[1:])
    async with Client(stdio_client(process, errlog=sys.__stderr__)) as client:
        assert {name: (await client.call_tool(name)).structured_content for name in CASES} == EXPECTED


def test_a_pattern_that_all_can_read_is_published_and_the_declared_schema_is_untouched():
    tools = {each["name"]: each for each in Toolkit(Results()).definitions("mcp")}
    assert tools["kept"]["outputSchema"]["properties"]["value"]["pattern"] == r"^[A-Z_]{2}-[^\n]$"
    declared = [each["success"].get("pattern") for each in catalog(Results)["actions"]]
    assert r"^\d{3}\-\d{4}$" in declared


def test_loosening_a_part_never_makes_the_whole_stricter():
    word = {"pattern": r"\w"}
    schema = {"not": word, "if": word, "then": False, "oneOf": [word, {"type": "string"}]}
    assert for_results(schema) == {"anyOf": [{}, {"type": "string"}]}


PIECES = [*"ab-.^$|*+?()[]{},&~ é🚚", "[^", "(?:", "(?i)", "{2}", "{1,}", "[a-c]", "[+--]", "[^a]", "(a|b)"]
PIECES += ["\\" + each for each in [*"-.dwsbnAz_&~,<]/ \\", "x41", "u00e9", "p{L}"]]
TEXTS = ["", *"abcA-.,&~_ ]/\\\n\ré🚚٣", "aa", "ab", "a-", "a\n", "-a", "a b", "abab"]


def test_a_published_pattern_means_to_javascript_and_to_re_what_it_does_to_pydantic():
    chance, expected = random.Random(1), []
    for _ in range(20_000):
        pattern = "".join(chance.choices(PIECES, k=chance.randint(1, 5)))
        pattern = chance.choice(["{}", "^{}$", "[{}]"]).format(pattern)
        if (published := for_results({"pattern": pattern}).get("pattern")) is not None:
            with suppress(SchemaError):
                fits = SchemaValidator({"type": "str", "pattern": pattern}).isinstance_python
                expected.append([published, [text for text in TEXTS if fits(text)]])
    assert len(expected) > 2000
    script = """const [patterns, texts] = JSON.parse(require("fs").readFileSync(0, "utf8"));
        console.log(JSON.stringify(patterns.map((p) => [p, texts.filter((t) => new RegExp(p, "u").test(t))])))"""
    found = json.loads(run_node("-e", script, input=json.dumps([[each for each, _ in expected], TEXTS])))
    assert [(one, other) for one, other in zip(found, expected, strict=True) if one != other] == []
    assert [each for each, texts in expected if not all(re.search(each, text) for text in texts)] == []


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Item(BaseModel):
    """For sale.\f Not for the public."""

    title: Annotated[str, Field(min_length=1, examples=["Pen"])]
    note: str | None = None
    added: datetime | None = None
    stock: dict[int, Annotated[int, Field(ge=0)]] | None = None
    photo: bytes | None = None
    labels: dict[str, Any] | None = Field(None, examples=[{"colour": None}])


class Bill(BaseModel):
    total: Decimal
    items: list[Item]
    earlier: list["Bill"] | None = None
    pet: Annotated[Cat | Dog, Field(discriminator="kind")] | None = None


class Coupon(BaseModel):
    code: str
    until: str | None = None


@contract("shop")
class Shop:
    @action
    async def add(self, item: Item, /) -> Item:
        """Add an item."""

    @action
    async def pay(self, bill: Bill, coupon: Coupon, tip: int | None = None) -> Bill:
        """Pay a bill."""


def hosted(*models):
    host = FastAPI()
    for model in models:

        def echo(body: model) -> model: ...

        host.post(f"/{model.__name__}", name=model.__name__)(echo)
    own = json.loads(json.dumps(host.openapi()["components"]["schemas"]))
    create_app(Shop()).install(host)
    validate(document := host.openapi())
    assert own.items() <= document["components"]["schemas"].items()
    return document


def test_a_model_that_the_host_also_uses_gains_only_a_schema_that_refuses_unknown_keys():
    names = hosted(Item, Bill)["components"]["schemas"]
    ours = sorted(name for name in names if name.startswith(("Item", "Bill", "Cat", "Dog")))
    closed = [name for name in ours if names[name].get("additionalProperties") is False]
    assert closed == ["BillInput", "CatInput", "DogInput", "ItemInput"]
    assert [name for name in ours if name not in closed] == [
        "Bill-Input",
        "Bill-Output",
        "Cat",
        "Dog",
        "Item",
    ]


def test_a_hosts_other_model_of_the_same_name_is_kept_apart_at_any_depth():
    other = create_model("Item", size=int)
    document = hosted(create_model("Bill", total=Decimal, items=list[other]))
    schemas = document["components"]["schemas"]
    result = document["paths"]["/api/actions/shop/pay"]["post"]["responses"]["200"]
    bill = schemas[result["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]]
    assert "note" in schemas[bill["properties"]["items"]["items"]["$ref"].rpartition("/")[2]]["properties"]


CALLER = """
import type { components, operations } from "./shop";
import type * as odd from "./odd";
type Body<Name extends "shop.add" | "shop.pay"> =
  NonNullable<operations[Name]["requestBody"]>["content"]["application/json"];

const item: Body<"shop.add"> = { title: "Pen" };
const hosts: components["schemas"]["Item"] = item;
const paying: Body<"shop.pay"> = { bill: { total: 1, items: [hosts] }, coupon: { code: "A" } };
// @ts-expect-error: the title is required.
const untitled: Body<"shop.add"> = {};
const cat: odd.components["schemas"]["Cat"] = { kind: "cat" };
"""


@pytest.mark.once
def test_generated_typescript_compiles_and_lets_a_caller_leave_out_what_is_optional(tmp_path):
    for name, document in {"shop": hosted(Item, Bill), "odd": openapi(Odd)}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
        generator = JUDGES / "node_modules/openapi-typescript/bin/cli.js"
        run_node(generator, f"{name}.json", "-o", f"{name}.ts", cwd=tmp_path)
    (tmp_path / "caller.ts").write_text(CALLER)
    run_node(JUDGES / "node_modules/typescript/bin/tsc", "--strict", "--noEmit", "caller.ts", cwd=tmp_path)
