import asyncio
from contextlib import asynccontextmanager, nullcontext

import pytest

from actum import Service, Tool
from actum.app import App, create_app
from actum.deploy import Managed
from actum.governance import Governor
from actum.http import Health
from actum.mcp import McpServer, bind
from tests.support.web import Desk, browsing, client_of, lifespan


async def test_a_probe_opens_the_service_and_tries_again_after_a_failure():
    failures = [OSError("a secret")]

    @asynccontextmanager
    async def opened():
        if failures:
            raise failures.pop()
        yield Desk()

    desk = Service(Desk, opened)
    async with client_of(Health(desk)) as client:
        first = await client.get("/healthz")
        assert (first.status_code, first.json()["code"]) == (503, "Unavailable")
        assert "secret" not in first.text
        assert (await client.get("/healthz", headers={"Host": "10.0.0.7:8000"})).json() == {"status": "ok"}
    await desk.aclose()


async def test_a_closing_service_is_unhealthy():
    closing, may_close = asyncio.Event(), asyncio.Event()

    @asynccontextmanager
    async def opened():
        yield Desk()
        closing.set()
        await may_close.wait()

    desk = Service(Desk, opened)
    async with client_of(Health(desk)) as client:
        await client.get("/healthz")
        closed = asyncio.create_task(desk.aclose())
        await closing.wait()
        assert (await client.get("/healthz")).status_code == 503
        may_close.set()
        await closed


async def test_a_governed_service_is_healthy_from_its_first_approval_on(tmp_path):
    governor = Governor(f"sqlite:///{tmp_path}/actum.db")
    async with browsing(create_app(Managed(Desk, Desk(), governor=governor))) as client:
        assert (await client.get("/healthz")).json()["code"] == "Unapproved"
        await governor.approve((await governor.statement("desk")).digest, by="ops")
        assert (await client.get("/healthz")).status_code == 200
        await governor.revoke("desk", by="ops")
        assert (await client.get("/healthz")).status_code == 200


@pytest.mark.parametrize("running", [lifespan, nullcontext])
async def test_an_approval_that_lacks_a_declared_view_is_not_enough(tmp_path, running):
    governor = Governor(f"sqlite:///{tmp_path}/actum.db")
    desk = Managed(Desk, Desk(), governor=governor)
    async with desk:
        await governor.approve((await governor.statement("desk")).digest, by="ops")
    hints = dict.fromkeys(["read_only", "destructive", "idempotent", "open_world"], False)
    tool = Tool(name="hello", title="Hello", description="Unreviewed text", output="json", **hints)
    server = McpServer(views={"public": [bind(desk, Desk.greet, tool)]})
    app = App(Health(desk), server.http())
    async with running(app), client_of(app) as client:
        assert (await client.get("/healthz")).status_code == 503
        await governor.approve((await governor.statement("desk")).digest, by="ops")
        assert (await client.get("/healthz")).status_code == 200
    await server.aclose()
    await desk.aclose()
