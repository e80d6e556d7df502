"""A yes runs its action once, and only with what the person saw."""

import asyncio
import base64
import json
import time
from contextlib import asynccontextmanager
from datetime import datetime
from decimal import Decimal
from uuid import UUID, uuid4

import httpx2
import pytest
from click.testing import CliRunner
from pydantic import BaseModel, Field, SecretStr

from actum import Actions, Identity, InvalidInput, Service, current_call
from actum.app import create_app
from actum.cli import commands
from actum.client import connect
from actum.core import SURFACES, Answers, Invocation
from actum.deploy import Accepted, Managed
from actum.mcp import McpServer
from tests.behaviour.kinds import KINDS
from tests.behaviour.subject.specimen import Specimen
from tests.behaviour.surfaces import CALLER, auth
from tests.support.mcp import META, over_http
from tests.support.servers import serving

YES = {"action": "accept"}


def only(function, **options):
    actions = Actions("shop")
    actions.action(function, name="act", description="Act.", **options)
    return actions


def refunds(**options):
    async def act(id: int = 1) -> None:
        ran.append(id)

    ran = []
    return only(act, confirm="Refund {id}?", **options), ran


def purging(default, confirm="Purge after {days} days?"):
    async def act(days: int = default) -> int:
        return days

    return only(act, confirm=confirm)


async def send(service, payload=b"{}", *, to=None, identity=None, name="shop.act@1", **given):
    """One request from another program. It says yes to each question of the outcome `to`."""
    answers = to and Answers(dict.fromkeys(to.error.questions, YES) | given, to.error.state)
    async with service.held():
        call = Invocation(service.actions[name], payload, SURFACES["http"], identity, answers=answers)
        return await service.call(call)


def asked(outcome):
    return " ".join(each.message for each in outcome.error.questions.values())


@asynccontextmanager
async def over_a_socket(app):
    async with serving(app) as url, httpx2.AsyncClient(base_url=url) as http:
        yield http


async def test_of_many_requests_with_one_yes_over_http_only_one_runs():
    actions, ran = refunds()
    async with over_a_socket(create_app(actions)) as http:
        state = (await http.post("/api/actions/shop/act")).json()["value"]["state"]
        headers = {"Actum-State": state, "Actum-Answers": json.dumps({"confirm": YES})}
        repeats = await asyncio.gather(
            *(http.post("/api/actions/shop/act", headers=headers) for _ in range(5))
        )
    assert sorted(each.status_code for each in repeats) == [200, 428, 428, 428, 428] and ran == [1]


async def test_a_repeated_yes_over_mcp_is_asked_again():
    actions, ran = refunds()
    meta = {**META, "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}
    async with over_http(McpServer(actions)) as client:

        async def call(**more):
            message = client.message("tools/call", {"name": "act", "arguments": {}, "_meta": meta, **more})
            return (await client.http.post("/mcp", json=message, headers=client.headers(message))).json()[
                "result"
            ]

        yes = {"inputResponses": {"confirm": YES}, "requestState": (await call())["requestState"]}
        assert [(await call(**yes))["resultType"] for _ in range(2)] == ["complete", "input_required"]
    assert ran == [1]


@pytest.mark.parametrize("kind", KINDS)
async def test_no_round_of_a_finished_call_can_be_sent_again(kind):
    async with serving(create_app(Specimen(), auth=auth)) as upstream:
        service = KINDS[kind](f"{upstream}/api/actions")
        address = {"action": "accept", "content": {"city": "Oslo"}}

        def ship(to):
            return send(
                service, b'{"sku": "tea"}', to=to, identity=CALLER, name="specimen.ship@1", address=address
            )

        async with service.held():
            rounds = [await ship(None)]
            for _ in range(3):
                rounds.append(await ship(rounds[-1]))
            assert b"to Oslo" in rounds.pop().data
            assert [asked(await ship(each)) for each in rounds] == ["Ship tea?"] * 3


async def test_a_repeat_with_a_key_gets_the_outcome():
    actions, ran = refunds(idempotency_key="id")
    service = Service(actions)
    question = await send(service)
    assert [(await send(service, to=question)).data for _ in range(2)] == [b"null"] * 2 and ran == [1]


async def test_processes_must_share_their_key_store(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTUM_SECRET", "a secret that processes share")
    actions, ran = refunds()
    first, second, apart = (Service(actions, keys=f"sqlite:///{tmp_path}/{name}.db") for name in "aab")
    question = await send(first)
    assert "keys=" in str((await send(apart, to=question)).error) and ran == []
    await send(second, to=question)
    assert asked(await send(first, to=question)) == "Refund 1?" and ran == [1]


async def test_with_no_store_only_a_question_that_stays_in_the_process_is_asked(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTUM_SECRET", "a secret that processes share")
    actions, ran = refunds()
    (tmp_path / "file").touch()
    service = Service(actions, keys=f"sqlite:///{tmp_path}/file/keys.db")
    assert (await send(service)).error.code == "Unavailable"
    async with service.using(ask=lambda question: True) as client:
        await client.act()
    assert ran == [1]


@pytest.mark.parametrize("other", [{"iss": "b", "org_id": "x"}, {"iss": "a", "org_id": "y"}])
async def test_a_yes_is_not_for_the_same_subject_of_another_issuer_or_tenant(other):
    actions, ran = refunds()
    service = Service(actions)
    question = await send(service, identity=Identity("ada", claims={"iss": "a", "org_id": "x"}))
    refusal = await send(service, to=question, identity=Identity("ada", claims=other))
    assert isinstance(refusal.error, InvalidInput) and ran == []


async def test_a_yes_with_no_state_is_not_taken_for_a_handlers_question():
    async def act() -> None:
        await current_call().ask("sure", "Pay 5?")

    service = Service(only(act, asks=True))
    async with service.held():
        call = Invocation(
            service.actions["shop.act@1"], b"{}", SURFACES["http"], answers=Answers({"sure": YES})
        )
        assert asked(await service.call(call)) == "Pay 5?"


@pytest.mark.parametrize("confirm", ["Purge after {days} days?", "Purge?"])
async def test_a_default_that_has_changed_is_asked_about_again(confirm):
    before, after = Service(purging(365, confirm)), Service(purging(7, confirm))
    again = await send(after, to=await send(before))
    assert asked(again) == confirm.format(days=7)
    assert (await send(after, to=again)).data == b"7"


async def test_a_default_that_new_code_has_changed_is_asked_about_again():
    managed = Managed(purging(365))
    async with managed:
        question = await send(managed)
        assert await managed.transition(purging(7)) == Accepted()
        again = await send(managed, to=question)
        assert asked(again) == "Purge after 365 days?"  # The contract's own question comes first.
        again = await send(managed, to=again)
        assert asked(again) == "Purge after 7 days?"
        assert (await send(managed, to=again)).data == b"7"


async def test_new_code_with_another_default_is_asked_about_even_if_the_text_hides_it():
    managed = Managed(purging(365, "Purge?"))
    async with managed:
        question = await send(managed)
        assert await managed.transition(purging(7, "Purge?")) == Accepted()
        assert asked(await send(managed, to=question)) == "Purge?"


async def test_a_default_that_only_the_server_has_is_asked_about():
    seen = []
    async with serving(create_app(purging(7))) as url:
        remote = connect(purging(365), f"{url}/api/actions")
        async with remote.using(ask=lambda question: not seen.append(question.message)) as client:
            assert await client.act() == 7
    assert seen[-1] == "Purge after 7 days?"


class Order(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    pin: SecretStr = Field(default_factory=lambda: SecretStr("hunter2"))
    token: str = Field(default_factory=lambda: f"hunter2-{uuid4()}")
    count: int = 1


def ordering():
    async def act(
        order: Order = Field(default_factory=Order),
        at: datetime = Field(default_factory=datetime.now),
        tick: int = Field(default_factory=time.monotonic_ns),
    ) -> str:
        return f"{order.id.hex} {at.isoformat()} {tick} {order.count}"

    return only(act, confirm="{order.id.hex} {at} {tick} {order.count}")


@pytest.mark.parametrize("payload", [b"{}", b'{"order": {}}'])
@pytest.mark.parametrize("kind", ["local", "redeclared", "remote"])
async def test_what_a_factory_made_is_asked_about_once_and_runs_as_it_was_shown(kind, payload):
    async with serving(create_app(ordering())) as url:
        service = {
            "local": Service(ordering()),
            "redeclared": Managed(ordering(), Service(ordering())),
            "remote": connect(ordering(), f"{url}/api/actions"),
        }[kind]
        question = await send(service, payload)
        assert json.loads((await send(service, payload, to=question)).data) == asked(question)
    assert b"hunter2" not in base64.urlsafe_b64decode(question.error.state.partition(".")[0] + "==")


def test_a_command_confirms_what_a_factory_made():
    assert CliRunner().invoke(commands(ordering()), "act --yes").exit_code == 0


async def test_keeping_a_default_changes_no_other_argument():
    class Change(BaseModel):
        id: UUID = Field(default_factory=uuid4)
        tags: list[str] = Field(default_factory=lambda: ["new"])
        amount: Decimal
        note: str = ""

    async def act(changes: list[Change]) -> list[str]:
        return [str(changes[0].amount), *sorted(changes[0].model_fields_set - {"id"})]

    service, payload = (
        Service(only(act, confirm="{*}")),
        b'{"changes": [{"amount": "1234567890.123456789012"}]}',
    )
    outcome = await send(service, payload, to=await send(service, payload))
    assert json.loads(outcome.data) == ["1234567890.123456789012", "amount"]


@pytest.mark.parametrize("shape", [".2f", "f", ",.0f", ".1%"])
@pytest.mark.parametrize("amount", ["1e10000000", "-1e999999999", "1e-10000000", "0e-10000000", 10**400])
async def test_a_number_too_long_to_show_is_refused(amount, shape):
    async def act(amount: int | Decimal) -> None: ...

    outcome = await send(
        Service(only(act, confirm=f"{{amount:{shape}}}")), json.dumps({"amount": amount}).encode()
    )
    assert isinstance(outcome.error, InvalidInput) and outcome.error.issues[0]["path"][0] == "amount"
