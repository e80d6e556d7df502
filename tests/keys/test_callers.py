"""A stored outcome goes only to the caller whose call made it."""

import pytest

from actum import Identity, KeyReused, Service
from tests.keys.stores import FORMATS, charge, load, sql
from tests.keys.till import Till


def ada(**claims):
    return Identity("ada", claims=claims)


async def test_one_subject_has_keys_of_its_own_in_each_tenant_and_from_each_issuer(url):
    callers = ["bob", ada(tid="a"), ada(tid="b"), ada(iss="a"), ada(iss="b"), ada(iss="c", tid="b"), None]
    async with (service := Service(Till(), keys=url)):
        for _ in range(2):
            assert [await charge(service, "month", identity=who) for who in callers] == [1, 2, 3, 4, 5, 6, 7]


async def test_a_repeat_with_other_lasting_claims_is_neither_run_nor_answered(url):
    async with (service := Service(till := Till(), keys=url)):
        assert await charge(service, identity=ada(workspace="a", exp=1)) == 1
        assert await charge(service, identity=ada(workspace="a", exp=2)) == 1
        for other in ada(workspace="b"), ada():
            async with service.using(identity=other, idempotency_key="k") as client:
                with pytest.raises(KeyReused, match="tenant_claim"):
                    await client.charge(1)
    assert till.ran == ["k"]


async def test_other_claims_cannot_take_over_from_a_process_that_died(url):
    service = Service(Till(), keys=url)
    await charge(service, name="set", identity=ada(workspace="a"))
    sql(url, "UPDATE actum_keys SET outcome = NULL, lease = 0")
    assert await charge(service, name="set", identity=ada(workspace="b")) == "KeyReused"
    assert await charge(service, name="set", identity=ada(workspace="a")) == 2


async def test_with_a_tenant_claim_the_other_claims_may_change(sqlite):
    service = Service(Till(), keys=sqlite)
    callers = [
        Identity("ada", claims={"workspace": workspace, "role": role}, tenant_claim="workspace")
        for workspace, role in [("a", "clerk"), ("a", "owner"), ("b", "owner")]
    ]
    assert [await charge(service, identity=who) for who in callers] == [1, 1, 2]


async def test_a_key_of_the_first_format_prevents_a_second_run_and_reaches_no_tenant(url):
    load(url, FORMATS / "keys-v1.sql")
    async with (service := Service(till := Till(), keys=url)):
        assert await charge(service, "paid", identity="ada") == 1
        assert await charge(service, "failed", -1) == "Failed"
        for who in ada(tid="a"), ada(iss="a"), ada(workspace="a"):
            assert await charge(service, "paid", identity=who) == "KeyReused"
        assert till.ran == []
        sql(url, "UPDATE actum_keys SET expires = 1")
        assert await charge(service, "paid", identity=ada(tid="a")) == 1
    assert till.ran == ["paid"] and sql(url, "SELECT version FROM actum_keys_format") == [(2,)]


async def test_a_process_of_the_first_format_can_claim_nothing_once_the_store_is_migrated(url):
    load(url, FORMATS / "keys-v1.sql")
    await charge(Service(Till(), keys=url))
    with pytest.raises(Exception, match="claims|9 columns"):
        sql(url, "INSERT INTO actum_keys VALUES ('id', 'input', 'owner', 0, 0, NULL)")


async def test_a_store_of_the_second_format_is_replayed(url):
    load(url, FORMATS / "keys-v2.sql")
    service = Service(till := Till(), keys=url)
    assert await charge(service, "paid", identity=ada(iss="i", tid="a", workspace="w")) == 1
    assert await charge(service, "paid", identity=ada(iss="i", tid="a")) == "KeyReused"
    assert await charge(service, "failed", -1) == "Failed"
    assert till.ran == []
