"""`actum approvals plan` finds every kind of governed service, and plans what a server would run on."""

import runpy

import pytest

from actum.governance import Governor
from tests.governance.world import actum

SHOP = '''
from contextlib import asynccontextmanager

from actum import Actions, Service, select
from actum.core import schema_action
from actum.governance import Governor

governor = Governor({store!r})
orders = Actions("orders")


@orders.action(read_only=True)
def find(id: int) -> str:
    """Look up an order."""


class Learning:
    @asynccontextmanager
    async def open(self):
        action = schema_action("orders", "find", "Look up an order.", {{"type": "object"}})
        yield {{action.id: action}}

    async def run(self, call): ...


service = {service}
'''


@pytest.mark.parametrize(
    "service",
    [
        "Service(orders, governor=governor, artifact='v1')",
        "select(Service(orders, governor=governor, artifact='v1'), read_only=True)",
        "Service.of(Learning(), 'orders', governor=governor)",
    ],
    ids=["plain", "selected", "learning"],
)
async def test_plan_proposes_the_statement_that_the_service_then_runs_on(tmp_path, sqlite_url, service):
    (shop := tmp_path / "shop.py").write_text(SHOP.format(store=sqlite_url, service=service))
    ran = await actum("approvals", "plan", "shop.py:service", "--json", cwd=tmp_path, status=1)
    [planned] = ran.json()["statements"]
    [fact] = planned["statement"]["facts"]["mcp/tools"]["contract"]
    assert fact["description"] == "Look up an order."
    assert [each.event for each in await Governor(sqlite_url).audit()] == ["proposal"]

    module = runpy.run_path(str(shop))
    async with module["service"]:
        assert (await module["governor"].statement("orders")).digest == planned["digest"]
