"""A service keeps its name, resources, records and restarts, whatever stands in front of it."""

import asyncio
from contextlib import asynccontextmanager, nullcontext
from types import SimpleNamespace

import pytest

from actum import Forbidden, PerCall, Service, Unapproved, action, contract, select
from actum.core import Contract, Success, contract_of, schema_action
from actum.deploy import Accepted, Managed
from actum.governance import Governor


def till(answer, **options):
    """An implementation with its own copy of the contract."""

    @contract("till")
    class Till:
        @action(idempotency_key=True, **options)
        async def charge(self) -> str:
            """Charge the card."""
            return answer

    return Till()


async def charge(service):
    async with service.using(idempotency_key="cart-81") as client:
        return await client.charge()


@pytest.fixture
def keys(tmp_path):
    return f"sqlite:///{tmp_path}/keys.db"


@pytest.mark.parametrize("front", [Managed, lambda each: Managed(select(each))])
async def test_a_managed_service_keeps_the_name_and_so_the_keys(front, keys):
    assert await charge(Service(till("eu"), name="eu", keys=keys)) == "eu"
    assert await charge(front(Service(till("again"), name="eu", keys=keys))) == "eu"
    assert await charge(front(Service(till("us"), name="us", keys=keys))) == "us"


def test_a_name_that_nobody_gave_is_the_contracts():
    learning = Service.of(SimpleNamespace(run=None), "other")
    assert Managed(type(till("")), learning).name == Managed(type(till("")), select(learning)).name == "till"


@pytest.mark.parametrize("is_data", [False, True])
async def test_an_implementations_own_resources_are_entered(is_data, keys):
    entered = []

    @asynccontextmanager
    async def transaction():
        entered.append(True)
        yield

    code = till("paid", resources=[PerCall(transaction)])
    declared = Contract("till", contract_of(type(code)).actions.values()) if is_data else type(till(""))
    assert await charge(Service(declared, code, keys=keys)) == "paid"
    assert entered == [True]


@pytest.mark.parametrize("turns", [1, 2, 3, 4])
@pytest.mark.parametrize("front", [select, lambda each: select(select(each))])
async def test_a_selection_starts_a_service_that_has_just_died_afresh(front, turns):
    echo, tasks = schema_action("mirror", "echo", "Echo.", {"type": "object"}), []

    def open_it():
        tasks.append(asyncio.current_task())
        return nullcontext({echo.id: echo})

    async def run(call):
        await asyncio.sleep(0.01)
        return Success(b"%d" % len(tasks))

    async with front(Service.of(SimpleNamespace(open=open_it, run=run), "mirror")) as client:
        tasks[0].cancel()
        for _ in range(turns):
            await asyncio.sleep(0)
        assert await client.echo() == 2


async def test_a_backend_that_delegates_is_left_the_scopes_and_the_keys():
    echo = schema_action("mirror", "echo", "Echo.", {"type": "object"}, scopes=["admin"])

    async def run(call):
        return Success(b"1")

    backend = SimpleNamespace(open=lambda: nullcontext({echo.id: echo}), run=run)
    async with (service := Service.of(backend, "mirror", delegates=True)) as client:
        assert await client.echo() == 1 and service.keys is None
    async with Service.of(backend, "mirror") as client:
        with pytest.raises(Forbidden):
            await client.echo()


async def test_on_call_behind_a_managed_service_hears_of_refusals_and_replays(keys, tmp_path):
    records, governor = [], Governor(f"sqlite:///{tmp_path}/actum.db")
    service = Managed(Service(till("old"), on_call=records.append, keys=keys), governor=governor)
    async with service:
        with pytest.raises(Unapproved):
            await charge(service)
        await governor.approve((await governor.statement("till")).digest, by="ops")
        assert [await charge(service), await charge(service)] == ["old", "old"]
    assert [each.code for each in records] == ["Unapproved", "OK", "OK"]


@pytest.mark.parametrize("on_both", [False, True])
@pytest.mark.parametrize("candidate", [lambda code: code, Service])
async def test_on_call_hears_of_each_call_once_after_a_transition(candidate, on_both):
    records = []
    service = Managed(
        select(Service(till("old"), on_call=records.append)), on_call=records.append if on_both else None
    )
    async with service as client:
        assert await service.transition(candidate(till("new"))) == Accepted()
        assert await client.charge() == "new"
    assert len(records) == 1


async def test_a_record_names_the_service_that_has_the_sink(keys):
    records = []
    inner = Service(till("paid"), name="inner", on_call=records.append, keys=keys)
    await charge(Managed(inner, name="front"))
    await charge(inner)
    assert [each.service for each in records] == ["inner", "inner"]
