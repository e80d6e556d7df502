"""Whatever changes about a caller, its repeat doesn't run again, and no other tenant gets its outcome."""

import asyncio
import hashlib
import json
from decimal import Decimal
from types import SimpleNamespace

import pytest

from actum import Identity, Service
from actum.app import create_app
from actum.client import connect
from tests.keys.stores import FORMATS, charge, load, sql
from tests.keys.till import Till
from tests.support.servers import serving


class ObjectId:
    __slots__ = ("__id",)

    def __init__(self, id):
        self.__id = id

    def __str__(self):
        return self.__id


class Hidden:
    subject = "ada"

    def __init__(self, value):
        self._value = value


class WithProperty(Hidden):
    organization_id = property(lambda self: self._value)


def user(**fields):
    return SimpleNamespace(subject="ada", **fields)


def ada(tenant_claim=None, **claims):
    return Identity("ada", claims={"iss": "i", **claims}, tenant_claim=tenant_claim)


TENANTS = {
    "object id": (lambda name: user(tenant_id=ObjectId(name)), 2),
    "bytes": (lambda name: user(tenant_id=name.encode()), 2),
    "decimal": (lambda name: user(tenant_id=Decimal(name)), 2),
    "property": (WithProperty, 2),
    "named object id": (lambda name: user(ws=ObjectId(name), tenant_claim="ws"), 2),
    "object with no id": (lambda name: user(tenant=SimpleNamespace(slug=name)), "KeyReused"),
    "unknown object": (lambda name: user(ws=SimpleNamespace(slug=name)), "KeyReused"),
    "unknown object id": (lambda name: user(ws=ObjectId(name)), "KeyReused"),
    "private field": (Hidden, "KeyReused"),
    "wrapper": (lambda name: Hidden(user(ws=name)), "KeyReused"),
    "scope": (lambda name: Identity("ada", [f"org:{name}"]), "KeyReused"),
    "scope claim": (lambda name: ada(scope=f"org:{name}"), "KeyReused"),
    "memberships": (lambda name: ada(organization={"all": {}, name: {}}), "KeyReused"),
    "name beside an id": (lambda name: ada("iss", tid="t", org=name), "KeyReused"),
}


@pytest.mark.parametrize(("member_of", "second"), TENANTS.values(), ids=TENANTS)
async def test_another_tenant_never_gets_the_outcome(sqlite, member_of, second):
    async with (service := Service(Till(), keys=sqlite)):
        assert [await charge(service, identity=member_of(name)) for name in "121"] == [1, second, 1]


async def test_a_tenant_that_cannot_be_read_is_refused(sqlite):
    assert await charge(Service(Till(), keys=sqlite), identity=user(tenant=object())) == "Forbidden"


CHANGES = [
    (ada(ws="a"), ada("ws", ws="a")),
    (ada(ws="a", role="clerk"), ada("ws", ws="a", role="owner")),
    (ada("ws", ws="a", team="b"), ada("team", ws="a", team="b")),
    (ada(organization=["a"]), ada(organization=["a", "b"])),
    (ada(org_id="o1", org="Acme"), ada(org_id="o1", org="Acme Inc")),
    (ada(tid="t"), ada(tid="t", org_id="o1")),
    (ada(), ada(tid="t")),
    (ada(roles="u"), ada(roles="u,v")),
    (Identity("ada"), Identity("ada", tenant="acme")),
]


async def assert_no_change_runs_again(service, till):
    for number, pair in enumerate([*CHANGES, *(pair[::-1] for pair in CHANGES)], 1):
        outcomes = [await charge(service, str(number), identity=who) for who in (*pair, pair[0])]
        assert outcomes == [number, "KeyReused", number], pair
    assert len(till.ran) == 2 * len(CHANGES)


async def test_a_repeat_is_refused_when_its_tenant_is_read_differently(url):
    async with (service := Service(till := Till(), keys=url)):
        await assert_no_change_runs_again(service, till)


async def test_replicas_that_read_the_tenant_differently_run_a_call_once(url):
    till = Till()
    async with (one := Service(till, keys=url)), (other := Service(till, keys=url)):
        for key in map(str, range(30)):
            await asyncio.gather(
                charge(one, key, identity=ada(ws="a")), charge(other, key, identity=ada("ws", ws="a"))
            )
    assert len(till.ran) == 30


async def test_the_rule_is_the_same_behind_two_proxies(sqlite):
    async with (
        serving(create_app(Service(till := Till(), keys=sqlite))) as server,
        serving(create_app(connect(Till, f"{server}/api/actions"))) as proxy,
        (remote := connect(Till, f"{proxy}/api/actions")),
    ):
        await assert_no_change_runs_again(remote, till)
        till.ran.clear()
        callers = [ada(tid="a"), ada(tid="b"), ada(tid="a", iss="other"), "bob"]
        assert [await charge(remote, identity=who) for who in callers * 2] == [1, 2, 3, 4] * 2


async def test_a_key_that_a_proxy_of_0_2_sent_prevents_a_second_run(sqlite):
    def hashed(*parts):
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    load(sqlite, FORMATS / "keys-v1.sql")
    sent, paid = hashed("ada", "k"), hashed("till", "till.charge@1", "ada", "paid")
    sql(
        sqlite,
        f"UPDATE actum_keys SET id = '{hashed('till', 'till.charge@1', None, sent)}' WHERE id = '{paid}'",
    )
    async with serving(create_app(Service(till := Till(), keys=sqlite))) as base:
        async with (remote := connect(Till, f"{base}/api/actions")):
            assert [await charge(remote, identity=who) for who in ("ada", ada(tid="a"))] == [1, "KeyReused"]
    assert till.ran == []
