"""`governor=`, `name=`, `gate=`, `on_call=` and an action's `resources=` do the same on every kind of service."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest

from actum import Identity, InvalidInput, Service, Unapproved, select
from actum.app import create_app
from actum.client import connect
from actum.core import SURFACES, Invocation, Success
from actum.deploy import Managed
from actum.governance import Governor
from examples.extending.pool import Pool
from tests.behaviour.kinds import local, worker
from tests.behaviour.subject.specimen import SoldOut, Specimen
from tests.behaviour.surfaces import auth
from tests.support.servers import serving
from tests.support.waiting import until

KINDS = {
    "local": lambda url, **options: local(**options),
    "remote": lambda url, **options: connect(Specimen, url, **options),
    "worker": lambda url, **options: worker(**options),
    "managed": lambda url, **options: Managed(Specimen, local(), **options),
    "selected": lambda url, **options: select(local(), **options),
    "pool": lambda url, **options: Service.of(Pool(local()), Specimen, **options),
    "learned": lambda url, **options: Service.of(Pool(local()), "specimen", **options),
}


@pytest.fixture(params=KINDS)
def held(request):
    @asynccontextmanager
    async def open_with(**options):
        async with serving(create_app(Specimen(), auth=auth)) as url:
            service = KINDS[request.param](f"{url}/api/actions", **options)
            async with service.held():
                yield service

    return open_with


async def over(surface, service):
    return await service.call(Invocation(service.actions["specimen.sparse@1"], b"{}", SURFACES[surface]))


async def test_calls_need_approval_and_each_is_reported(held, tmp_path):
    governor, records, began = Governor(f"sqlite:///{tmp_path}/actum.db"), [], datetime.now(UTC)
    async with held(governor=governor, name="lab", gate={"python", "mcp"}, on_call=records.append) as service:
        assert isinstance(await over("cli", service), Success)
        async with service.as_(Identity("ada")) as client:
            with pytest.raises(Unapproved):
                await client.sparse()
            [statement] = await governor.pending()
            assert statement.name == "lab" and "specimen.sparse@1" in str(statement.facts)
            await governor.approve(statement.digest, by="ops")
            await until(lambda: service.gate.has_been_approved())
            assert await client.sparse() == {"here": 1}
            with pytest.raises(SoldOut):
                await client.fail("declared")
            call = Invocation(service.actions["specimen.echo@1"], b"{}", SURFACES["http"])
            assert isinstance((await service.call(call)).error, InvalidInput)
            await governor.revoke("lab", by="ops")
            await until(lambda: service.gate.refusal(SURFACES["cli"], "specimen.sparse@1"))
            assert isinstance((await over("cli", service)).error, Unapproved)

    assert [
        (each.action, each.surface, each.caller and each.caller.subject, each.code) for each in records
    ] == [
        ("specimen.sparse@1", "cli", None, "OK"),
        ("specimen.sparse@1", "python", "ada", "Unapproved"),
        ("specimen.sparse@1", "python", "ada", "OK"),
        ("specimen.fail@1", "python", "ada", "SoldOut"),
        ("specimen.echo@1", "http", None, "InvalidInput"),
        ("specimen.sparse@1", "cli", None, "Unapproved"),
    ]
    assert len({each.id for each in records}) == len(records)
    assert all(each.service == "lab" and began <= each.at and each.seconds > 0 for each in records)
