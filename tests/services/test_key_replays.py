"""A repeat of a call whose server was lost gets the error that the first call got."""

from contextlib import asynccontextmanager

import httpx2
import pytest

from actum import Actions, Service, TransportError
from actum.app import create_app
from actum.core import Failure, contract_of
from tests.support.servers import serving

shop = Actions("shop")


@shop.action(idempotency_key=True)
async def charge() -> str:
    """Charge."""
    return "charged"


class LostServer:
    calls = 0

    @asynccontextmanager
    async def open(self):
        yield contract_of(shop).actions

    async def run(self, call):
        self.calls += 1
        return Failure(TransportError("till.internal hung up."))


async def test_a_transport_error_is_replayed_and_names_no_server_to_other_programs():
    backend = LostServer()
    service = Service.of(backend, shop)
    async with serving(create_app(service)) as url, service.using(idempotency_key="k") as client:
        for _ in range(2):
            with pytest.raises(TransportError, match="till.internal hung up"):
                await client.charge()
        async with httpx2.AsyncClient() as http:
            response = await http.post(f"{url}/api/actions/shop/charge", headers={"Idempotency-Key": "k"})
    assert (response.status_code, response.json()["code"]) == (502, "TransportError")
    assert "till.internal" not in response.text
    assert backend.calls == 1
