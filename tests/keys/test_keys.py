"""Idempotency keys: at most once, whatever becomes of callers, processes and the store."""

import asyncio
import random
import runpy
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from types import SimpleNamespace

import httpx2
import pytest
from pydantic import BaseModel, Field, SecretStr
from typing_extensions import TypedDict

from actum import (
    Actions,
    ContractError,
    Failed,
    Forbidden,
    Identity,
    Overloaded,
    PerCall,
    Service,
    Unavailable,
    current_call,
    select,
    translate,
)
from actum.app import create_app
from actum.client import connect
from actum.core import SURFACES, Invocation, Success, schema_action
from actum.deploy import Managed, Worker
from actum.toolkit import Toolkit
from tests.keys import till as program
from tests.keys.stores import charge, sql
from tests.keys.till import Till
from tests.support.servers import serving
from tests.support.waiting import until


async def test_a_key_belongs_to_its_service_action_and_caller_and_outlasts_a_restart(url):
    service = Service(till := Till(), keys=url)
    assert [await charge(service), await charge(service)] == [1, 1]
    assert await charge(service, name="set") == 2
    assert await charge(service, identity=Identity("ada")) == await charge(service, identity="ada") == 3
    assert await charge(Managed(Service(till, keys=url), name="other")) == 4
    assert await charge(select(Managed(Service(till, keys=url)))) == 1
    assert await charge(service, identity=SimpleNamespace(name="ada")) == "Forbidden"
    assert await charge(service, "\0'ø" * 85) == 5
    assert [await charge(service, each) for each in ("", "k" * 256, 7)] == ["InvalidInput"] * 3


async def test_a_caller_that_disconnects_finds_its_call_running_and_then_replayed(url):
    service = Service(till := Till(), keys=url)
    till.may_end.clear()
    async with serving(create_app(service)) as base, httpx2.AsyncClient(base_url=base) as http:

        def post(key="k"):
            return http.post("/api/actions/till/charge", json={"amount": 1}, headers={"Idempotency-Key": key})

        first = asyncio.create_task(post())
        await till.began.wait()
        first.cancel()
        await asyncio.sleep(0.1)  # Nothing marks a disconnect that is passed over.
        busy = await post()
        assert (busy.status_code, busy.json()["code"], busy.headers["retry-after"]) == (
            409,
            "InProgress",
            "1",
        )
        till.may_end.set()
        await until(lambda: asyncio.sleep(0, not service.calls))
        again = await post('"k"')
        assert (again.json(), again.headers["idempotent-replayed"]) == (1, "true")
        assert "idempotent-replayed" not in (await post("new")).headers


async def test_a_timeout_is_stored(sqlite):
    async with (service := Service(till := Till(), keys=sqlite)):
        await charge(service, "connect")
        till.may_end.clear()
        assert await charge(service, name="hurry") == "Timeout"
        till.may_end.set()
        await until(lambda: asyncio.sleep(0, not service.calls))
        assert await charge(service, name="hurry") == "Timeout"
    assert till.ran == ["connect", "k"]


async def test_a_live_call_keeps_its_key_past_the_lease(url, monkeypatch):
    monkeypatch.setattr("actum._core.idempotency.store.LEASE", 1)
    till = Till()
    till.may_end.clear()
    first = asyncio.create_task(charge(Service(till, keys=url), name="set"))
    await till.began.wait()
    time.sleep(1.5)  # Even while the event loop is blocked.
    assert await charge(Service(Till(), keys=url), name="set") == "InProgress"
    till.may_end.set()
    assert await first == 1


async def test_after_a_death_only_an_idempotent_action_runs_again(url):
    service = Service(Till(), keys=url)
    assert [await charge(service), await charge(service, name="set")] == [1, 2]
    sql(url, "UPDATE actum_keys SET outcome = NULL, lease = 0")
    assert await charge(service) == "Internal"
    assert await charge(service, name="set", amount=2) == "KeyReused"
    assert [await charge(service, name="set") for _ in range(2)] == [3, 3]


async def test_old_keys_count_for_nothing_and_are_removed(url):
    service = Service(Till(), keys=url)
    await charge(service), await charge(service, "other")
    sql(url, "UPDATE actum_keys SET expires = 0")
    async with service:
        assert await charge(service, amount=2) == 3
        await until(lambda: asyncio.sleep(0, sql(url, "SELECT count(*) FROM actum_keys") == [(1,)]))


async def test_interceptors_come_before_a_replay_and_neither_repeat_nor_compound(sqlite):
    async def meddle(call, proceed):
        if refuses:
            raise Forbidden("Not now.")
        with suppress(KeyError):
            await proceed()
        return await proceed() + 100

    service, refuses = (
        Service(till := Till(), keys=sqlite, interceptors=[translate({KeyError: Failed}), meddle]),
        False,
    )
    assert [await charge(service) for _ in range(2)] == [101, 101]
    assert [await charge(service, "crash", -2) for _ in range(2)] == ["Failed", "Failed"]
    refuses = True
    assert await charge(service) == "Forbidden"
    assert till.ran == ["k", "crash"]


@pytest.mark.parametrize("managed", [False, True])
async def test_a_call_that_fails_before_its_handler_leaves_the_key_free(sqlite, managed):
    faults = [OSError("no database"), Overloaded(), Forbidden()]

    @contextmanager
    def database():
        if faults:
            raise faults.pop()
        yield

    service = Service(Till(), keys=sqlite, resources=[PerCall(database)])
    service = Managed(service) if managed else service
    assert [await charge(service) for _ in range(5)] == ["Forbidden", "Overloaded", "Internal", 1, 1]


async def test_a_gateway_keeps_its_callers_keys_apart(sqlite):
    async with serving(create_app(Service(Till(), keys=sqlite))) as base:
        async with Toolkit(connect(Till, f"{base}/api/actions")) as toolkit:
            calls = [
                await toolkit.call("charge", {"amount": 1}, identity=who, idempotency_key="k")
                for who in ("ada", "bob", "ada")
            ]
    assert calls == [1, 2, 1]


async def test_while_the_store_is_down_a_keyed_call_is_refused_and_an_outcome_waits(postgres, monkeypatch):
    monkeypatch.setattr("actum._core.idempotency.store.LEASE", 2)
    service = Service(till := Till(), keys=postgres.database())

    async def is_replayed():
        return await charge(service) == 1

    async with service:
        till.may_end.clear()
        first = asyncio.create_task(charge(service))
        await till.began.wait()
        postgres.stop()
        try:
            till.may_end.set()
            assert await first == 1
            assert [await charge(service, "new"), await charge(service)] == ["Unavailable"] * 2
            assert await charge(service, None) == 2
        finally:
            postgres.start()
        await until(is_replayed)
        assert await charge(service, "new") == 3


@pytest.mark.parametrize("fault", ["no folder", "no database", "newer"])
async def test_a_store_that_cannot_be_used_refuses_the_call(tmp_path, sqlite, fault, caplog):
    if fault == "newer":
        await charge(Service(Till(), keys=sqlite))
        sql(sqlite, "UPDATE actum_keys_format SET version = 3")
    elif fault == "no database":
        (tmp_path / "store.db").write_text("This is something else. " * 100)
    keys = sqlite + "/below.db" * (fault == "no folder")
    assert await charge(Service(till := Till(), keys=keys), "new") == "Unavailable"
    assert till.ran == [] and "could not use its key store" in caplog.text


async def test_a_signed_yes_that_is_sent_twice_runs_once_with_a_key(sqlite):
    shop, ran = Actions("shop"), []

    @shop.action(confirm="Refund {id}?", idempotency_key="id")
    async def refund(id: int) -> None:
        """Refund."""
        ran.append(id)

    async with serving(create_app(Service(shop, keys=sqlite))) as base, httpx2.AsyncClient() as http:
        route = f"{base}/api/actions/shop/refund"
        state = (await http.post(route, json={"id": 1})).json()["value"]["state"]
        yes = {"Actum-State": state, "Actum-Answers": '{"confirm": {"action": "accept"}}'}
        assert [(await http.post(route, json={"id": 1}, headers=yes)).status_code for _ in range(2)] == [
            200
        ] * 2
    assert ran == [1]


async def test_a_claim_that_an_interceptor_tries_again_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("actum._sql.pool._REST", 0)

    async def retry(call, proceed):
        try:
            return await proceed()
        except Unavailable:
            (tmp_path / "late").mkdir()
            return await proceed()

    url = f"sqlite:///{tmp_path}/late/keys.db"
    service = Service(till := Till(), keys=url, interceptors=[retry])
    monkeypatch.setattr("actum._core.idempotency.store.LEASE", 1)
    till.may_end.clear()

    async def is_renewed_twice():
        leases.update(sql(url, "SELECT lease FROM actum_keys") or [None])
        return None in leases or len(leases) > 2

    async with service:
        first, leases = asyncio.create_task(charge(service)), set()
        await till.began.wait()
        await until(is_renewed_twice)
        till.may_end.set()
        assert [await first, await charge(service)] == [1, 1]


async def test_a_program_that_makes_one_call_and_ends_removes_old_keys(sqlite):
    await charge(Service(Till(), keys=sqlite), "old")
    sql(sqlite, "UPDATE actum_keys SET expires = 1")
    await charge(Service(Till(), keys=sqlite), "new")
    assert sql(sqlite, "SELECT count(*) FROM actum_keys") == [(1,)]


async def test_a_remote_caller_may_give_up_at_once_and_come_back_for_the_outcome(sqlite):
    till = Till()
    till.may_end.clear()

    async def is_replayed():
        return await charge(remote) == 1

    async with serving(create_app(Service(till, keys=sqlite))) as base:
        first = asyncio.create_task(charge(remote := connect(Till, f"{base}/api/actions")))
        await till.began.wait()
        first.cancel()
        gave_up, _ = await asyncio.wait([first], timeout=10)
        till.may_end.set()
        await until(is_replayed)
    assert gave_up and till.ran == ["k"]


async def test_secrets_that_differ_are_different_keys_and_the_handler_is_not_shown_them(sqlite):
    shop, ran = Actions("shop"), []

    @shop.action(idempotency_key="voucher")
    async def redeem(voucher: SecretStr) -> None:
        """Redeem."""
        ran.append(current_call().idempotency_key)

    async with Service(shop, keys=sqlite) as client:
        for each in "hunter2", "hunter3", "hunter2":
            await client.redeem(SecretStr(each))
    assert len(ran) == 2 and "hunter" not in str(ran)


async def test_any_text_is_replayed_whatever_the_databases_encoding(postgres):
    sql(postgres.url("postgres"), "CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    shop, text = Actions("shop"), "Tromsø 🚚 \\ø\0"

    @shop.action(idempotency_key="id")
    async def note(id: int) -> str:
        """Give a note."""
        return text

    async with Service(shop, keys=postgres.url("latin")) as client:
        assert [await client.note(1), await client.note(1)] == [text, text]


class Line(TypedDict):
    sku: str


@dataclass
class Cart:
    line: Line


class Order(BaseModel):
    number: int = Field(alias="id")
    cart: Cart | None
    extra: dict[str, str]

    @property
    def label(self) -> str:
        return f"#{self.number}"


@pytest.mark.parametrize("option", ["idempotency_key", "confirm"])
def test_a_field_that_a_parameter_lacks_is_refused_where_it_is_named(option):
    async def pay(order: Order) -> None:
        """Pay."""

    def declare(field):
        Actions("shop").action(pay, **{option: f"{{{field}}}" if option == "confirm" else field})

    def from_schema(field):
        schema = {"type": "object", "properties": {"order": {"properties": {"id": {}, "extra": {}}}}}
        schema_action(
            "shop", "pay", "Pay.", schema, **{option: f"{{{field}}}" if option == "confirm" else field}
        )

    for field in "order.number", "order.label", "order.cart.line.sku", "order.extra.any":
        declare(field)
    for field in "order.id", "order.cart.lines", "order.cart.line.skew", "order.number.sku":
        with pytest.raises(ContractError, match=f"has no field {field.rpartition('.')[2]}"):
            declare(field)
    from_schema("order.extra.any")
    with pytest.raises(ContractError, match="has no field number. It has: id, extra"):
        from_schema("order.number")


async def test_a_key_is_kept_though_the_action_is_offered_anew_under_its_call(sqlite):
    def offered():
        spec = schema_action("shop", "pay", "Pay.", {"type": "object"}, idempotency_key=True)
        return {spec.id: spec}

    async def run(call):
        ran.append(call.idempotency_key)
        return Success(b"1")

    async def pay():
        spec = part.actions["shop.pay@1"]
        return await part.call(Invocation(spec, b"{}", SURFACES["http"], idempotency_key="k"))

    ran = []
    whole = Service.of(SimpleNamespace(open=lambda: nullcontext(offered()), run=run), "shop", keys=sqlite)
    async with (part := select(whole)).held():
        asyncio.get_running_loop().call_soon(whole.offer, offered())
        assert [(await pay()).data, (await pay()).data] == [b"1", b"1"]
    assert ran == ["k"]


PAYING = """
from actum import action, contract

@contract("shop")
class Shop:
    @action(idempotency_key={key!r})
    async def pay(self, id: int) -> int:
        "Pay."
        return id
"""


def paying(folder, key):
    folder.mkdir(exist_ok=True)
    (folder / "paying.py").write_text(PAYING.format(key=key))
    return runpy.run_path(folder / "paying.py")["Shop"]


@pytest.mark.parametrize(("old", "new"), [(False, "id"), (False, True), (True, "id")])
@pytest.mark.parametrize("in_a_worker", [False, True])
async def test_new_code_is_refused_if_its_key_would_be_ignored(tmp_path, sqlite, old, new, in_a_worker):
    Old, New = paying(tmp_path / "old", old), paying(tmp_path / "new", new)
    managed = Managed(Old(), keys=sqlite)
    async with managed:
        outcome = await managed.transition(
            Worker(Old, "paying:Shop", root=tmp_path / "new") if in_a_worker else New()
        )
    assert "incompatible" in repr(outcome) and f"idempotency_key={new!r}" in repr(outcome)


async def test_the_default_store_is_no_change_to_a_workers_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    worker = Worker(Shop := paying(tmp_path, "id"), "paying:Shop", root=".")
    async with worker as client:
        await client.pay(1)
        assert Worker(Shop, "paying:Shop", root=".").artifact == worker.artifact
    async with worker as client:
        assert await client.pay(1) == 1


def test_wrong_settings_are_refused_where_they_are_given():
    async def rows(id: int) -> AsyncIterator[int]:
        """Give rows."""
        yield id

    async def row(id: int) -> int:
        """Give a row."""

    with pytest.raises(ContractError, match="can't be replayed"):
        Actions("rows").action(rows, idempotency_key=True)
    with pytest.raises(ContractError, match="one of its parameters: id"):
        Actions("rows").action(row, idempotency_key="order")
    for keys in "keys.db", "sqlite:///:memory:", "redis://:hunter2@localhost":
        with pytest.raises(ValueError, match="keys names no store") as refused:
            Service(Till(), keys=keys)
        assert "hunter2" not in str(refused.value)


@pytest.mark.once
@pytest.mark.parametrize("kills", [0, 6])
def test_four_processes_racing_on_a_thousand_keys_run_each_once(url, tmp_path, kills):
    marks, chance = tmp_path / "marks", random.Random(14)
    marks.touch()

    def start(seed):
        command = [sys.executable, program.__file__, url, marks, str(seed)]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL)

    racers = [start(seed) for seed in range(4)]
    try:
        for size in sorted(chance.sample(range(10, 3000), kills)):
            while marks.stat().st_size < size and any(each.poll() is None for each in racers):
                time.sleep(0.001)
            racers[seed := chance.randrange(4)].kill()
            racers[seed].wait()
            racers[seed] = start(seed)
        assert [each.wait() for each in racers] == [0] * 4
    finally:
        for each in racers:
            each.kill(), each.wait()
    ran = marks.read_text().split()
    [(keys, finished)] = sql(url, "SELECT count(*), count(outcome) FROM actum_keys")
    assert len(ran) == len(set(ran))
    # A killed process had four calls, each of which it may have claimed and not yet run.
    assert 1000 - 4 * kills <= finished <= len(ran) <= keys == 1000
