import json
import subprocess
import sys

import pytest

from actum import Forbidden, Identity
from actum.testing import http_client, mcp_client
from actum.toolkit import Toolkit
from examples.shop import shop
from examples.shop.shop import AlreadyRefunded, Orders, UnknownOrder, app, orders

CLERK, MANAGER = ({"Authorization": f"Bearer demo-{who}"} for who in ("clerk", "manager"))


@pytest.fixture(autouse=True)
async def fresh_shop(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_DB", str(tmp_path / "shop.db"))
    yield
    await orders.aclose()


def actum(*arguments):
    return subprocess.run([sys.executable, "-m", "actum", *arguments], capture_output=True, text=True)


async def test_only_a_manager_refunds_and_only_once():
    async with (
        http_client(Orders, app, headers=CLERK) as clerk,
        http_client(Orders, app, headers=MANAGER) as boss,
    ):
        with pytest.raises(Forbidden):
            await clerk.refund(id=1)
        await boss.refund(id=1)
        assert (await clerk.get(id=1)).refunded_by == "manager"
        with pytest.raises(AlreadyRefunded):
            await boss.refund(id=1)
        with pytest.raises(UnknownOrder):
            await boss.refund(id=3)


async def test_models_get_every_action_but_the_local_one():
    async with mcp_client(app, headers=CLERK) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == {"search", "get", "refund"}
        found = await client.call_tool("search", {"customer": "gra"})
        assert [order["id"] for order in found.structured_content["value"]] == [2]
    toolkit = Toolkit(orders, identity=Identity("agent", ["orders:refund"]))
    assert (await toolkit.call("refund", {"id": 2})).refunded_by == "agent"


def test_the_command_line_has_the_local_action_too():
    assert actum("call", shop.__file__, "orders", "reindex").stdout == "null\n"
    assert json.loads(actum("call", shop.__file__, "orders", "get", "--id", "1").stdout)["customer"] == "Ada"


def test_with_a_store_calls_wait_for_an_approval(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTUM_STORE", f"sqlite:///{tmp_path}/approvals.db")
    assert "Unapproved" in actum("call", shop.__file__, "orders", "search").stderr
    [status] = json.loads(actum("approvals", "list", "--json").stdout)
    actum("approvals", "approve", status["pending"][0]["digest"], "--by", "ops")
    assert "Ada" in actum("call", shop.__file__, "orders", "search").stdout
