"""The OpenAPI document, judged by openapi-spec-validator and by JSON Schema validators."""

import json
import subprocess
import sys
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal, Protocol

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate
from pydantic import BaseModel, Field, RootModel, computed_field, create_model
from typing_extensions import TypedDict

from actum import ActionError, Actions, Content, action, contract
from actum.app import App
from actum.http import ApiKey, Bearer, HttpApi, openapi
from tests.support.web import API, Desk, Vault, browsing, verify

Tool, Fruit = create_model("Item", size=int), create_model("Item", taste=str)
ToolBox, FruitBox = (create_model("Box", item=item) for item in (Tool, Fruit))


class Folder(BaseModel):
    name: str = Field(serialization_alias="label")
    children: list["Folder"] = []

    @computed_field
    def size(self) -> int:
        return len(self.children)


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class NotFound(ActionError, status=404):
    """Shares its code and status with a built-in error."""

    near: Folder | None


@contract("odd")
class Odd(Protocol):
    @action(errors=[NotFound])
    async def copy(self, folder: Folder, /) -> Folder:
        """Copy a tree."""

    @action
    async def swap(self, box: ToolBox, /) -> FruitBox:
        """Take and give two models of one name."""

    @action
    async def adopt(self, pet: Annotated[Cat | Dog, Field(discriminator="kind")], /) -> list[Content]:
        """Take a union."""

    @action
    async def keywords(self, title: str, type: int, default: dict[str, str] = {"title": "x"}) -> datetime:
        """Take fields that look like keywords."""


def accepts(document, name, where, value):
    operation = document["paths"][f"/v1/odd/{name}"]["post"]
    body = operation["requestBody"] if where == "input" else operation["responses"][where]
    schema = body["content"]["application/json"]["schema"] | {"components": document["components"]}
    return Draft202012Validator(schema).is_valid(value)


def test_awkward_types_give_a_valid_document_with_the_right_schemas():
    document = openapi(Odd, path="/v1/")
    validate(document)
    tool, fruit = {"item": {"size": 1}}, {"item": {"taste": "sour"}}
    assert [accepts(document, "swap", "input", each) for each in (tool, fruit)] == [True, False]
    assert [accepts(document, "swap", "200", each) for each in (tool, fruit)] == [False, True]
    sent = {"name": "a", "children": [{"name": "b"}]}
    answered = json.loads(Folder(**sent).model_dump_json(by_alias=True))
    assert [accepts(document, "copy", "input", each) for each in (sent, answered)] == [True, False]
    assert [accepts(document, "copy", "200", each) for each in (sent, answered)] == [False, True]
    assert accepts(document, "copy", "404", NotFound(near=Folder(**sent)).to_json())
    assert not accepts(document, "keywords", "input", {"title": "a", "type": "b"})
    assert "#/$defs/" not in json.dumps(document)


class Strict(BaseModel):
    a: int = 0


class Lenient(BaseModel, extra="ignore"):
    inner: Strict | None = None


class Roomy(BaseModel, extra="allow"):
    a: int = 0


@dataclass
class Plain:
    a: int = 0


class Keyed(TypedDict, total=False):
    a: int


@pytest.mark.parametrize(
    ("kind", "value", "is_taken"),
    [
        (Strict, {"a": 1}, True),
        (Strict, {"b": 1}, False),
        (Plain, {"b": 1}, False),
        (Keyed, {"b": 1}, False),
        (Roomy, {"b": 1}, True),
        (Lenient, {"b": 1}, True),
        (Lenient, {"inner": {"b": 1}}, False),
        (Folder, {"name": "a", "children": [{"name": "b", "c": 1}]}, False),
        (dict[str, list[Strict]], {"b": [{"a": 1}]}, True),
        (dict[str, list[Strict]], {"b": [{"b": 1}]}, False),
        (RootModel[Strict], {"b": 1}, False),
        (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "cat", "b": 1}, False),
    ],
)
async def test_the_document_takes_an_unknown_key_only_where_the_server_does(kind, value, is_taken):
    keys = Actions("keys")

    @keys.action(route="PUT /named/{id}", body="given")
    async def named(given: kind, id: int = 0) -> None:
        """Take it by name."""

    @keys.action
    async def whole(given: kind, /) -> None:
        """Take it as the whole input."""

    app = App(HttpApi(keys, path="/v1"))
    document = app.openapi()
    validate(document)
    async with browsing(app) as http:
        for method, path, body in [
            ("post", "/v1/keys/named", {"given": value}),
            ("post", "/v1/keys/whole", value),
            ("put", "/named/{id}", value),
        ]:
            schema = document["paths"][path][method]["requestBody"]["content"]["application/json"]["schema"]
            fits = Draft202012Validator(schema | {"components": document["components"]}).is_valid(body)
            got = await http.request(method, path.format(id=1), json=body)
            assert (fits, got.is_success) == (is_taken, is_taken), path


def test_a_model_that_goes_both_ways_keeps_its_name_and_stays_open_as_a_result():
    both = Actions("both")

    @both.action
    async def put(given: Strict, plain: Plain) -> None:
        """Take it."""

    @both.action
    async def get() -> Strict:
        """Give it."""

    schemas = openapi(both)["components"]["schemas"]
    found = {name: schemas[name].get("additionalProperties") for name in ("Strict", "StrictInput", "Plain")}
    assert found == {"Strict": None, "StrictInput": False, "Plain": False}
    assert schemas["StrictInput"]["title"] == "StrictInput"


def test_an_operation_has_its_names_and_every_error():
    document = openapi(Desk)
    assert list(document["paths"]) == [f"{API}/greet", f"{API}/who", f"{API}/hang"]
    greet = document["paths"][f"{API}/greet"]["post"]
    assert (greet["operationId"], greet["tags"]) == ("desk.greet", ["desk"])
    assert list(map(int, greet["responses"])) == [
        200,
        400,
        401,
        403,
        404,
        405,
        409,
        413,
        415,
        422,
        429,
        500,
        503,
        504,
    ]
    assert len(greet["responses"]["503"]["content"]["application/json"]["schema"]["oneOf"]) == 3


@pytest.mark.parametrize(
    ("settings", "scheme"),
    [
        ({"auth": Bearer(verify)}, {"type": "http", "scheme": "bearer"}),
        ({"auth": ApiKey(verify)}, {"type": "apiKey", "in": "header", "name": "X-API-Key"}),
        ({"auth": verify, "security_scheme": (basic := {"type": "http", "scheme": "basic"})}, basic),
    ],
)
def test_only_guarded_routes_name_a_security_scheme(settings, scheme):
    document = App(HttpApi(Desk()), HttpApi(Vault(), **settings)).openapi()
    validate(document)
    [(name, found)] = document["components"]["securitySchemes"].items()
    assert found == scheme
    assert document["paths"]["/api/actions/vault/unlock"]["post"]["security"] == [
        {name: ["vault:read", "vault:open"]}
    ]
    assert "security" not in document["paths"][f"{API}/greet"]["post"]


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "actum", "openapi", *arguments], capture_output=True, text=True
    )


def test_the_command_needs_no_implementation_and_prints_only_the_document(tmp_path):
    (tmp_path / "api.py").write_text(
        "import typing, actum\nprint('noise')\n@actum.contract('a')\nclass A(typing.Protocol):\n"
        "    @actum.action\n    async def b(self) -> int:\n        'Count.'\n"
    )
    document = json.loads(command(str(tmp_path / "api.py"), "--path", "/v2", "--version", "7").stdout)
    validate(document)
    assert (list(document["paths"]), document["info"]) == (["/v2/a/b"], {"title": "api", "version": "7"})
    wrong = command(str(tmp_path / "api.py"), "--path", "v2")
    assert (wrong.returncode, wrong.stderr.splitlines()[-1].startswith("Error: 'v2' can't be")) == (2, True)


def test_the_command_keeps_an_apps_name_and_security():
    document = json.loads(command("examples/shop/shop.py").stdout)
    validate(document)
    assert document["info"] == {"title": "shop", "version": "1.0"}
    assert document["paths"]["/api/actions/orders/refund"]["post"]["security"] == [
        {"bearer": ["orders:refund"]}
    ]
