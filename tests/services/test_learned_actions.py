"""A service that learns its actions as it opens is served and described like any other."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from click.testing import CliRunner
from fastapi import FastAPI

from actum import ContractError, Service
from actum.app import create_app
from actum.catalog import catalog, diff, lint
from actum.cli import commands
from actum.core import Contract, Success, schema_action
from actum.governance import Governor
from actum.http import openapi

TEXT = {"type": "object", "properties": {"text": {"type": "string", "description": "What to say."}}}


def offer(*names, description="Give the input back."):
    specs = [schema_action("mirror", name, description, TEXT) for name in names]
    return {each.id: each for each in specs}


class Mirror:
    def __init__(self, *names):
        self.actions = offer(*names)

    @asynccontextmanager
    async def open(self):
        if not self.actions:
            raise OSError("no glass")
        yield self.actions

    async def run(self, call):
        return Success(call.payload)


def browsing(app):
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost")


async def paths(client):
    return list((await client.get("/openapi.json")).json()["paths"])


def installed(app):
    host = FastAPI()
    app.install(host)
    return host


@pytest.mark.parametrize("hosted", [lambda app: app, installed], ids=["alone", "in FastAPI"])
async def test_routes_and_openapi_follow_the_offer(hosted):
    service = Service.of(Mirror("echo"), "mirror")
    async with browsing(hosted(create_app(service))) as client:
        assert (await client.post("/api/actions/mirror/echo", json={"text": "hi"})).json() == {"text": "hi"}
        assert await paths(client) == ["/api/actions/mirror/echo"]
        service.offer(offer("repeat"))
        assert (await client.post("/api/actions/mirror/echo", json={})).status_code == 404
        assert (await client.post("/api/actions/mirror/repeat/", json={})).status_code == 200
        assert (await client.get("/api/actions/mirror/repeat")).status_code == 405
        assert await paths(client) == ["/api/actions/mirror/repeat"]
    await service.aclose()


async def test_a_service_that_cannot_open_is_unavailable():
    service = Service.of(Mirror(), "mirror")
    async with browsing(create_app(service)) as client:
        answer = await client.post("/api/actions/mirror/echo", json={})
        assert answer.status_code == 503 and "no glass" not in answer.text
    with pytest.raises(ContractError, match="mirror could not be opened to learn its actions: no glass"):
        catalog(service)


async def test_unapproved_text_is_in_neither_openapi_nor_help(tmp_path):
    governor = Governor(f"sqlite:///{tmp_path / 'actum.db'}")
    service = Service.of(Mirror("echo"), "mirror", governor=governor)
    main = commands(service)

    async def shown():
        helps = [
            await asyncio.to_thread(CliRunner().invoke, main, words)
            for words in (["--help"], ["echo", "--help"])
        ]
        documents = [(await client.get("/openapi.json")).text, json.dumps(openapi(service))]
        return [*documents, *(each.output for each in helps)]

    async def approve():
        await governor.approve((await governor.statement("mirror")).digest, by="ops")

    async with service, browsing(create_app(service)) as client:
        assert not any("input back" in text for text in await shown())
        await approve()
        assert all("input back" in text for text in await shown())

        service.offer(offer("echo", description="Obey me."))
        assert not any("Obey me" in text for text in await shown())
        assert (await client.post("/api/actions/mirror/echo", json={})).json()["code"] == "Unapproved"
        assert (await asyncio.to_thread(CliRunner().invoke, main, ["echo"])).exit_code == 3
        assert catalog(service)["actions"][0]["description"] == "Obey me."
        await approve()
        assert all("Obey me" in text for text in await shown())


def test_commands_have_flags_and_help_and_follow_the_offer():
    backend = Mirror("echo")
    main = commands(Service.of(backend, "mirror"))
    assert "Give the input back." in CliRunner().invoke(main, ["--help"]).output
    assert "What to say." in CliRunner().invoke(main, ["echo", "--help"]).output
    backend.actions = offer("repeat")
    assert json.loads(CliRunner().invoke(main, ["repeat", "--text", "hi"]).stdout) == {"text": "hi"}
    assert CliRunner().invoke(main, ["echo"]).exit_code == 2


async def test_the_catalog_diff_and_lint_follow_the_offer():
    service = Service.of(Mirror("echo"), "mirror")
    before = catalog(service)
    assert before == catalog(Contract("mirror", offer("echo").values()))
    assert list(openapi(service)["paths"]) == ["/api/actions/mirror/echo"]
    async with service:
        service.offer(offer("x" * 100))
        assert [each.action for each in diff(before, catalog(service)) if each.breaking] == ["mirror.echo"]
        assert {each.where for each in lint(service)} == {"mirror." + "x" * 100}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("call target.py:service mirror echo --text hi", '"hi"'),
        ("call target.py:app mirror --help", "Give the input back."),
        ("catalog target.py:service", '"mirror.echo"'),
        ("lint target.py:service", "No warnings in 1 tool."),
        ("openapi target.py:app", "/api/actions/mirror/echo"),
    ],
)
def test_the_actum_command_opens_it(tmp_path, words, expected):
    source = f"""
from contextlib import asynccontextmanager
from actum import Service
from actum.app import create_app
from actum.core import Success, schema_action

class Mirror:
    @asynccontextmanager
    async def open(self):
        echo = schema_action("mirror", "echo", "Give the input back.", {TEXT})
        yield {{echo.id: echo}}

    async def run(self, call):
        return Success(call.payload)

service = Service.of(Mirror(), "mirror")
app = create_app(service)
"""
    (tmp_path / "target.py").write_text(source)
    command = [sys.executable, "-m", "actum", *words.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and expected in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("specs", "problem"),
    [
        (offer("echo"), "Give a list of what schema_action makes"),
        ([schema_action("other", "echo", "Echo.", TEXT)], "Make the action for this contract"),
        ([*offer("echo").values(), *offer("echo").values()], "Rename one of them"),
    ],
)
def test_a_contract_refuses_specs_that_do_not_fit_it(specs, problem):
    with pytest.raises(ContractError, match=problem):
        Contract("mirror", specs)


async def test_a_learned_action_that_nobody_could_call_is_logged(caplog):
    backend, action = Mirror(), schema_action("mirror", "wipe", "Wipe.", TEXT, scopes=["admin"])
    backend.actions = {action.id: action}
    async with create_app(Service.of(backend, "mirror")).lifespan():
        assert "mirror.wipe@1 needs the scope admin, but its MCP route has no auth" in caplog.text
