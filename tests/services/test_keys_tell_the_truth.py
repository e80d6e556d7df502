"""A key is refused where it would protect nothing, and stays free when nothing ran."""

import asyncio
import hashlib
import json
import runpy
import socket

import httpx2
import pytest

from actum import Actions, Identity, InvalidInput, Service, Timeout, TransportError, current_call, select
from actum.app import create_app
from actum.client import connect
from actum.deploy import Managed, Worker
from actum.mcp import McpServer
from actum.toolkit import Toolkit
from tests.support.mcp import META, failure, over_http
from tests.support.servers import serving


def shop(**options):
    actions, ran = Actions("shop"), []

    @actions.action(**options)
    async def charge(cart: str | None = None) -> str | None:
        """Charge."""
        ran.append(cart)
        return current_call().idempotency_key

    return actions, ran


@pytest.mark.parametrize("options", [{}, {"idempotency_key": "cart"}, {"confirm": "Sure?"}], ids=str)
async def test_a_key_that_would_be_ignored_is_refused_on_every_surface(options):
    actions, ran = shop(**options)
    async with serving(create_app(actions)) as url, httpx2.AsyncClient() as http:
        for service in (
            Service(actions),
            select(actions),
            Managed(actions),
            connect(actions, f"{url}/api/actions"),
        ):
            async with service.using(idempotency_key="k") as client:
                with pytest.raises(InvalidInput, match="idempotency key: shop.charge@1 takes"):
                    await client.charge()
        response = await http.post(f"{url}/api/actions/shop/charge", headers={"Idempotency-Key": "k"})
        assert response.status_code == 400
    async with Toolkit(actions) as toolkit:
        with pytest.raises(InvalidInput):
            await toolkit.call("charge", {}, idempotency_key="k")
    async with over_http(McpServer(actions)) as client:
        params = {"name": "charge", "arguments": {}, "_meta": {**META, "actum/idempotency-key": "k"}}
        assert failure((await client.post(client.message("tools/call", params)))[1])["code"] == "InvalidInput"
    assert ran == []


@pytest.mark.parametrize(
    ("options", "key"),
    [({"read_only": True}, None), ({"idempotent": True}, None), ({"idempotency_key": "cart"}, "81")],
)
async def test_a_key_is_accepted_where_a_repeat_is_safe(options, key):
    async with Service(shop(**options)[0]).using(idempotency_key="k") as client:
        assert await client.charge("81") == key


TILL = """
import os, time
from actum import Actions, Service, current_call

def declare(timeout=None):
    till = Actions("till")

    @till.action
    def hold(flag: str) -> None:
        "Keep the only thread for as long as a file exists."
        open(flag, "w").close()
        while os.path.exists(flag):
            time.sleep(0.005)

    @till.action(idempotency_key=True, timeout=timeout)
    def charge() -> str:
        "Charge."
        return "charged"

    return till

service = Service(declare(), max_threads=1)
"""


@pytest.mark.parametrize("kind", ["local", "redeclared", "worker"])
async def test_a_call_that_times_out_waiting_for_a_thread_frees_its_key(kind, tmp_path):
    (root := tmp_path / "code").mkdir()
    (root / "till.py").write_text(TILL)
    module = runpy.run_path(str(root / "till.py"))
    till, flag = module["declare"](timeout=0.7), tmp_path / "flag"
    service = {
        "local": Service(till, max_threads=1),
        "redeclared": Managed(till, module["service"]),
        "worker": Worker(till, "till:service", root=root),
    }[kind]
    async with service as other, service.using(idempotency_key="k") as client:
        holding = asyncio.create_task(other.hold(str(flag)))
        while not flag.exists():
            await asyncio.sleep(0.005)
        try:
            with pytest.raises(Timeout):
                await client.charge()
            while len(service.calls) > 1:
                await asyncio.sleep(0.005)
        finally:
            flag.unlink()
        await holding
        assert await client.charge() == "charged"


async def test_a_server_that_is_down_leaves_the_key_free():
    actions, ran = shop(idempotency_key=True)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        managed = Managed(connect(actions, f"http://127.0.0.1:{unheard.getsockname()[1]}/api/actions"))
        async with serving(create_app(actions)) as url, managed.using(idempotency_key="k") as client:
            with pytest.raises(TransportError):
                await client.charge("81")
            await managed.transition(connect(actions, f"{url}/api/actions"))
            await client.charge("81")
    assert ran == ["81"]


async def test_a_proxy_keeps_the_keys_of_issuers_and_tenants_apart():
    actions, ran = shop(idempotency_key=True)
    claims = [{}, {"iss": "a"}, {"iss": "b"}, {"iss": "c", "org_id": "x"}, {"iss": "c", "org_id": "y"}]
    keys = []
    async with serving(create_app(actions)) as url:
        proxy = connect(actions, f"{url}/api/actions")
        for each in claims * 2:
            async with proxy.using(identity=Identity("ada", claims=each), idempotency_key="k") as client:
                keys.append(await client.charge())
    assert len(ran) == len(claims)
    assert keys[0] == hashlib.sha256(json.dumps(["ada", "k"]).encode()).hexdigest()  # As release 0.2 sent it.
