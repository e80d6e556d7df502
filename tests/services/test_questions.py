"""Questions: what their state binds, and what an unanswered one leaves behind."""

import asyncio
import enum
import gc
import json
import os
import pty
import subprocess
import sys
import time
import weakref
from contextlib import asynccontextmanager, contextmanager, suppress
from decimal import Decimal
from types import SimpleNamespace
from typing import Literal

import httpx2
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import Client
from mcp_types import ElicitResult
from pydantic import BaseModel, Field, SecretStr

from actum import (
    Actions,
    CallError,
    ContractError,
    Declined,
    Forbidden,
    Identity,
    InputRequired,
    Internal,
    InvalidInput,
    PerCall,
    Service,
    current_call,
    select,
)
from actum._core.errors import InvalidAnswer
from actum.app import create_app
from actum.cli import commands
from actum.core import SURFACES, Answers, Invocation, Success, schema_action
from actum.deploy import Managed
from actum.mcp import McpServer
from tests.behaviour.kinds import worker
from tests.support.mcp import META, MODERN, HttpClient, failure, over_http
from tests.support.servers import serving

YES = {"confirm": {"action": "accept"}}
ADA = Identity("ada")


class Address(BaseModel):
    city: str


def shop(**settings):
    actions, ran = Actions("shop"), []

    @actions.action(confirm="Refund order {id}?")
    async def refund(id: int, note: str = "") -> None:
        """Refund."""
        ran.append(id)

    @actions.action(confirm="Refund order {id}?")
    async def erase(id: int, note: str = "") -> None:
        """Erase."""
        ran.append(id)

    @actions.action(asks=True)
    def ship() -> str:
        """Ask from a thread."""
        return current_call().ask_from_thread("address", "Where to?", Address).city

    return Service(actions, **settings), ran


def send(service, name="refund", payload=b'{"id": 1, "note": "a"}', identity=ADA, answers=None):
    spec = service.actions[f"shop.{name}@1"]
    return service.call(Invocation(spec, payload, SURFACES["http"], identity, answers=answers))


def only(function, **options):
    actions = Actions("shop")
    actions.action(function, description="Ask.", **options)
    return actions


async def test_a_yes_counts_only_for_its_own_caller_action_and_arguments(monkeypatch):
    service, ran = shop()
    async with service:
        yes = Answers(YES, (await send(service)).error.state)
        for other in (
            {"identity": Identity("bob")},
            {"identity": None},
            {"name": "erase"},
            {"payload": b'{"id": 2, "note": "a"}'},
            {"payload": b'{"id": 1, "note": "b"}'},
        ):
            assert type((await send(service, answers=yes, **other)).error) is InvalidAnswer
        assert type((await send(service, answers=Answers(YES))).error) is InputRequired
        assert type((await send(service, answers=Answers({}, yes.state))).error) is InputRequired
        with monkeypatch.context() as later:
            later.setattr(time, "time", lambda now=time.time(): now + 601)
            assert "10 minutes" in str((await send(service, answers=yes)).error)
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("ACTUM_SECRET", "another secret, and long enough")
            assert "ACTUM_SECRET" in str((await send(service, answers=yes)).error)
        assert ran == []
        await send(
            service,
            payload=b'{"note":"\\u0061","id":1}',
            identity=Identity("ada", claims={"exp": 2}),
            answers=yes,
        )
        assert ran == [1]


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from(["accept", "decline"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["action", "content", "confirm"]), inner),
)


@settings(max_examples=300)
@given(at=st.integers(0, 200), cut=st.integers(0, 3), put=st.text(max_size=3), junk=anything)
def test_no_altered_state_and_no_malformed_answer_runs_the_handler(at, cut, put, junk):
    async def attempt():
        async with service:
            state = (await send(service)).error.state
            altered = state[: at % len(state)] + put + state[at % len(state) + cut :]
            for answers in Answers(YES, altered), Answers(YES, junk), Answers(junk), Answers(junk, state):
                if answers.state != state or "accept" not in str(answers.given):
                    error = (await send(service, answers=answers)).error
                    assert isinstance(error, InvalidAnswer | InputRequired | Declined)

    service, ran = shop()
    asyncio.run(attempt())
    assert ran == []


async def test_a_weak_secret_and_an_identity_with_no_subject_are_refused(monkeypatch, caplog):
    service, _ = shop()
    async with service:
        error = (await send(service, identity=SimpleNamespace(name="ada"))).error
        assert isinstance(error, Forbidden) and "no subject" in error.reason
        for identity in "ada", 7, {"subject": "ada"}:
            assert isinstance((await send(service, identity=identity)).error, InputRequired)
        monkeypatch.setenv("ACTUM_SECRET", "short")
        assert isinstance((await send(service)).error, Internal)
        assert "ACTUM_SECRET has under 16" in caplog.text


async def test_an_answer_with_no_state_counts_for_ask_and_must_fit_its_model():
    service, _ = shop()
    async with service:
        oslo = Answers({"address": {"action": "accept", "content": {"city": "Oslo"}}})
        assert (await send(service, "ship", b"{}", answers=oslo)).data == b'"Oslo"'
    async with service.using(ask=lambda question: {"city": 5}) as client:
        with pytest.raises(InvalidInput, match="answers.address.city"):
            await client.ship()
    async with service.using(ask=lambda question: "no") as client:
        with pytest.raises(TypeError, match="The answer is a str"):
            await client.refund(1)


async def test_swallowed_and_gathered_questions_roll_back_and_are_asked_together():
    events = []

    @contextmanager
    def transaction():
        try:
            yield
        except Exception:
            events.append("rollback")
            raise
        events.append("commit")

    async def asking(key, message):
        await current_call().ask(key, message)

    async def both() -> None:
        with suppress(Exception):
            await asyncio.gather(asking("a", "A?"), asking("b", "B?"))

    service = Service(only(both, asks=True, confirm="Sure?"), resources=[PerCall(transaction)])
    async with service as client:
        with pytest.raises(InputRequired, match="Sure?"):
            await client.both()
    assert events == []

    def ask(question):
        events.append((question.key, len(service.calls)))
        return True

    async with service.using(ask=ask) as client:
        await client.both()
    assert events == [("confirm", 0), "rollback", ("a", 0), ("b", 0), "commit"]


async def test_an_answer_is_not_taken_for_a_question_that_has_changed():
    prices = [5, 6, 6]

    async def buy() -> int:
        await current_call().ask("price", f"Pay {(price := prices.pop(0))}?")
        return price

    asked = []
    async with Service(only(buy, asks=True)).using(ask=lambda each: not asked.append(each.message)) as client:
        assert await client.buy() == 6
        assert asked == ["Pay 5?", "Pay 6?"]
        prices += range(100)
        with pytest.raises(Internal, match="must read the same"):
            await client.buy()


async def test_another_services_question_or_no_is_a_crash_and_so_is_an_undeclared_question():
    inner, ran = shop()

    async def outer(how: str) -> None:
        if how == "undeclared":
            await current_call().ask("a", "A?")
        async with inner.using(ask=(lambda question: None) if how == "no" else None) as client:
            await client.refund(1)

    async with Service(only(outer)).using(ask=lambda question: True) as client:
        for how in "question", "no", "undeclared":
            with pytest.raises(Internal):
                await client.outer(how)
    assert ran == []


async def test_interceptors_come_before_the_question_and_cannot_skip_it():
    async def lenient(call, proceed):
        if call.arguments["id"] == 13:
            raise Forbidden("Not that one.")
        with suppress(InputRequired):
            await proceed()

    service, ran = shop(interceptors=[lenient])
    async with select(service) as client:
        with pytest.raises(Forbidden):
            await client.refund(13)
        with pytest.raises(InputRequired):
            await client.refund(1)
    assert ran == []


async def test_new_code_may_ask_what_its_contract_never_did():
    async def refund(id: int) -> int:
        return id

    managed = Managed(only(refund), Service(only(refund, confirm="Refund {id}?")))
    async with managed as client:
        with pytest.raises(InputRequired, match="Refund 1"):
            await client.refund(1)
    async with managed.using(ask=lambda question: True) as client:
        assert await client.refund(1) == 1


async def test_a_subject_that_is_a_property_crosses_to_a_worker():
    class User:
        subject = property(lambda self: "ada")

    answers = {"confirm": True, "address": {"city": "Oslo"}, "wrap": None}
    async with worker().using(identity=User(), ask=lambda question: answers[question.key]) as client:
        assert await client.ship("tea") == "tea to Oslo"


@pytest.mark.parametrize("how", ["question", "no", "bad answer", "keyed failure", "no store"])
async def test_a_call_that_ends_so_forms_no_cycle(how, tmp_path, monkeypatch):
    monkeypatch.setattr("logging.Logger.handle", lambda *_: None)
    seen = []

    async def note(call, proceed):
        seen.append(weakref.ref(call))
        return await proceed()

    async def act(id: int) -> None:
        await current_call().ask("address", "Where to?", Address)
        raise KeyError(id)

    said = {"no": None, "bad answer": {"city": 5}}.get(how, {"city": "Oslo"})
    keys = f"sqlite:///{tmp_path}{'/missing' * (how == 'no store')}/keys.db"
    service = Service(only(act, asks=True, idempotency_key="id"), interceptors=[note], keys=keys)
    async with service.using(ask=None if how == "question" else lambda question: said) as client:
        gc.disable()
        try:
            with suppress(CallError):
                seen.append(await client.act(1))
            async with asyncio.timeout(5):
                while any(each() is not None for each in seen):
                    await asyncio.sleep(0.001)
        finally:
            gc.enable()
    assert seen


class Speed(enum.Enum):
    FAST = "fast"


async def test_arguments_are_shown_as_text_and_secrets_are_not():
    async def pay(
        to: Address, sum: Decimal, speed: Speed, pin: SecretStr, tip: float | None = None
    ) -> None: ...

    actions = only(pay, confirm="{{{to.city}}} {sum:.2f} {speed} {pin} {tip:.1f}\n{*}")
    async with Service(actions) as client:
        with pytest.raises(InputRequired) as asked:
            await client.pay(Address(city="{sum}\x1b\u200b"), Decimal(3), Speed.FAST, SecretStr("1234"))
    first, everything = asked.value.questions["confirm"].message.split("\n")
    assert first == "{{sum}\\x1b\\u200b} 3.00 fast ********** null"
    assert json.loads(everything)["to"] == {"city": "{sum}\x1b\u200b"} and "1234" not in everything


async def test_an_action_made_from_a_schema_can_be_confirmed():
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    spec = schema_action("files", "erase", "Erase.", schema, confirm="Erase {path}, with {*}?")

    class Files:
        @asynccontextmanager
        async def open(self):
            yield {spec.id: spec}

        async def run(self, call):
            return Success(b"true")

    service, payload = Service.of(Files(), "files"), b'{"force": true}'
    async with service:
        call = Invocation(spec, payload, SURFACES["mcp"])
        asked = (await service.call(call)).error
        assert asked.questions["confirm"].message == 'Erase null, with {"force":true}?'
        assert (await service.call(call.again(Answers(YES, asked.state)))).data == b"true"


@pytest.mark.parametrize("text", [True, " ", "{", "{}", "{other}", "{id.__class__}", "{id[0]}"])
def test_a_wrong_confirm_text_is_refused_where_it_is_declared(text):
    async def refund(id: int) -> None: ...

    with pytest.raises(ContractError, match="shop.refund: confirm"):
        only(refund, confirm=text)


async def test_a_form_is_flat(caplog):
    class Form(BaseModel):
        price: Decimal
        size: Literal["one"]
        note: str | None = None

    class Nested(BaseModel):
        address: Address

    async def fill(flat: bool) -> None:
        await current_call().ask("form", "Fill it in.", Form if flat else Nested)

    async with Service(only(fill, asks=True)) as client:
        with pytest.raises(InputRequired) as asked:
            await client.fill(True)
        with pytest.raises(Internal):
            await client.fill(False)
    assert asked.value.questions["form"].schema["properties"] == {
        "price": {"type": "number"},
        "size": {"type": "string", "enum": ["one"]},
        "note": {"type": "string"},
    }
    assert "can't ask for Nested.address" in caplog.text


async def test_a_form_has_only_what_clients_can_show(caplog):
    class Team(enum.Enum):
        SALES = "sales"

    class Move(BaseModel):
        source: Team
        target: Team = Field(title="New team")
        fee: Decimal = Decimal("1.50")

    class Floors(BaseModel):
        floors: list[Literal[1, 2]]

    class Mixed(BaseModel):
        floors: list[int | str]

    async def fill(form: int) -> None:
        await current_call().ask("form", "Fill it in.", [Move, Floors, Mixed][form])

    async with Service(only(fill, asks=True)) as client:
        with pytest.raises(InputRequired) as asked:
            await client.fill(0)
        for form in 1, 2:
            with pytest.raises(Internal):
                await client.fill(form)
    assert asked.value.questions["form"].schema["properties"] == {
        "source": {"type": "string", "enum": ["sales"]},
        "target": {"type": "string", "enum": ["sales"], "title": "New team"},
        "fee": {"type": "number", "default": 1.5},
    }
    assert "can't ask for Floors.floors" in caplog.text and "can't ask for Mixed.floors" in caplog.text


async def test_a_plain_def_that_uses_the_async_ask_does_not_run_on_unasked(caplog):
    def erase() -> None:
        current_call().ask("sure", "Erase it all?")
        ran.append(1)

    ran = []
    async with Service(only(erase, asks=True)) as client:
        with pytest.raises(Internal):
            await client.erase()
    assert ran == [] and "ask_from_thread" in caplog.text


@pytest.mark.parametrize(
    "flags",
    ["--answer sure=true --answer sure=false --yes", "--answer sure=true --answer confirm=false --yes"],
)
def test_flags_that_contradict_each_other_are_no_yes(flags):
    async def erase() -> None:
        await current_call().ask("sure", "Really?")

    done = CliRunner().invoke(commands(only(erase, asks=True, confirm="Erase?")), f"erase {flags}")
    assert done.exit_code == 2 and "twice" in done.output


async def test_answers_that_are_not_json_are_invalid_input():
    async with serving(create_app(shop()[0])) as url, httpx2.AsyncClient(base_url=url) as http:
        response = await http.post(
            "/api/actions/shop/refund", json={"id": 1}, headers={"Actum-Answers": "yes"}
        )
    assert (response.status_code, response.json()["value"]["issues"][0]["path"]) == (400, ["answers"])


async def test_a_2026_client_with_no_elicitation_is_told_what_it_lacks():
    async with over_http(McpServer(shop()[0])) as client:
        response, answer = await client.post(
            client.message("tools/call", {"name": "refund", "arguments": {"id": 1}})
        )
    assert (response.status_code, answer["error"]["code"]) == (400, -32021)
    assert answer["error"]["data"] == {"requiredCapabilities": {"elicitation": {}}}


@asynccontextmanager
async def session_of(service, **options):
    async with serving(McpServer(service).http(**options)) as url, httpx2.AsyncClient(base_url=url) as http:
        yield await able_to_ask(http)


async def able_to_ask(http):
    client = HttpClient(http, "2025-11-25")
    about = {"capabilities": {"elicitation": {}}, "clientInfo": {"name": "tests", "version": "1"}}
    await client.request("initialize", {"protocolVersion": client.version, **about})
    return client


async def test_create_app_asks_a_2025_client_once_it_is_told_that_sessions_are_sticky():
    async def agree(context, params):
        return ElicitResult(action="accept")

    service, ran = shop()
    async with (
        serving(create_app(service, sticky=True)) as url,
        Client(f"{url}/mcp", mode="legacy", elicitation_callback=agree) as client,
    ):
        await client.call_tool("refund", {"id": 1})
    assert ran == [1]


async def test_a_2025_client_is_not_asked_where_its_answer_could_get_lost():
    async with session_of(shop()[0]) as client:
        assert "sticky=True" in failure(await client.call("refund", id=1))["message"]


@pytest.mark.parametrize("ending", ["cancel", "error", "accept"])
async def test_only_its_own_session_answers_or_cancels_a_2025_question(ending):
    service, ran = shop()
    async with session_of(service, sticky=True) as client:
        call = client.message("tools/call", {"name": "refund", "arguments": {"id": 1}})
        headers = client.headers(call)
        async with client.http.stream("POST", "/mcp", json=call, headers=headers) as response:
            messages = (
                json.loads(each[6:]) async for each in response.aiter_lines() if each.startswith("data")
            )
            asked = {"jsonrpc": "2.0", "id": (await anext(messages))["id"]}
            no = {**asked, "result": {"action": "decline"}}
            await client.http.post("/mcp", json=no, headers={**headers, "mcp-session-id": "ask-another"})
            sent = {
                "cancel": {
                    "jsonrpc": "2.0",
                    "method": "notifications/cancelled",
                    "params": {"requestId": call["id"]},
                },
                "error": {**asked, "error": {"code": -32603, "message": "No window."}},
                "accept": {**asked, "result": {"action": "accept"}},
            }[ending]
            assert (await client.http.post("/mcp", json=sent, headers=headers)).status_code == 202
            rest = [each async for each in messages]
    assert ran == ([1] if ending == "accept" else [])
    assert len(rest) == (ending != "cancel")
    if ending == "error":
        assert failure(rest[0])["code"] == "InputRequired"


PROGRAM = """
import os
from typing import Literal
from pydantic import BaseModel, Field
from actum import Actions, current_call

shop = Actions("shop")

class Parcel(BaseModel):
    floor: int = Field(description="Ground is 0.")
    extras: list[Literal["bow", "card"]]
    note: str = "none"

@shop.action(confirm="Ship {id}?", asks=True)
async def ship(id: int) -> Parcel:
    "Ship."
    return await current_call().ask("parcel", "How?", Parcel)

@shop.action(confirm="Refund {id}?")
async def refund(id: int) -> int:
    "Refund."
    return os.getpid()
"""


def test_a_terminal_is_prompted_until_each_field_fits(tmp_path):
    (tmp_path / "shop.py").write_text(PROGRAM)
    near, far = pty.openpty()
    os.write(near, b"y\nthird\n3\nbow, card\n\n")
    command = [sys.executable, "-m", "actum", "call", "shop.py", "shop", "ship", "--id", "1"]
    done = subprocess.run(command, cwd=tmp_path, stdin=far, stderr=far, stdout=subprocess.PIPE, timeout=60)
    shown = os.read(near, 4096).decode()
    os.close(near), os.close(far)
    assert json.loads(done.stdout) == {"floor": 3, "extras": ["bow", "card"], "note": "none"}
    assert "Ship 1? [y/N]" in shown and "floor (Ground is 0.)" in shown and "not a valid integer" in shown


def test_only_actions_that_ask_take_the_flags():
    async def poll(yes: bool, answer: str) -> None: ...

    flags = {each.name for each in commands(only(poll)).commands["poll"].params}
    assert {"yes", "answer"} <= flags


@pytest.mark.once
async def test_three_workers_lose_no_answer(tmp_path):
    (tmp_path / "shop.py").write_text(PROGRAM)
    command = [
        sys.executable,
        "-m",
        "actum",
        "serve",
        "shop.py",
        "--port",
        "0",
        "--workers",
        "3",
        "--grace",
        "1",
    ]
    meta = {**META, "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}
    seen = set()

    async def over_both(http):
        asked = (await http.post("/api/actions/shop/refund", json={"id": 1})).json()["value"]
        headers = {"Actum-State": asked["state"], "Actum-Answers": json.dumps(YES)}
        seen.add(int((await http.post("/api/actions/shop/refund", json={"id": 1}, headers=headers)).text))
        client, params = HttpClient(http, MODERN), {"name": "refund", "arguments": {"id": 1}, "_meta": meta}
        message = client.message("tools/call", params)
        asked = (await http.post("/mcp", json=message, headers=client.headers(message))).json()["result"]
        again = {**params, "inputResponses": YES, "requestState": asked["requestState"]}
        seen.add((await client.request("tools/call", again))["result"]["structuredContent"]["value"])

    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(line.split()[1] for line in server.stdout if line.startswith("MCP")).removesuffix(
                "/mcp"
            )
            apart = httpx2.Limits(max_keepalive_connections=0)
            async with (
                asyncio.timeout(90),
                httpx2.AsyncClient(base_url=url, limits=apart, timeout=60) as http,
            ):
                while len(seen) < 3:
                    await asyncio.gather(*(over_both(http) for _ in range(8)))
                older = await able_to_ask(http)  # Its answer could reach another worker.
                assert "sticky=True" in failure(await older.call("refund", id=1))["message"]
        finally:
            server.terminate()
    assert len(seen) == 3


@pytest.mark.parametrize("is_kept", [False, True])
async def test_a_handler_that_forgets_its_await_goes_on_only_after_a_yes(is_kept):
    erased = []

    async def erase() -> None:
        if not is_kept:
            current_call().ask("sure", "Erase it all?")
            erased.append(True)
        elif current_call().ask("sure", "Erase it all?"):
            erased.append(True)

    service = Service(only(erase, asks=True))
    for ask, error in [(None, InputRequired), (lambda question: None, Declined)]:
        async with service.using(ask=ask) as client:
            with pytest.raises(error):
                await client.erase()
    assert not erased
    async with service.using(ask=lambda question: True) as client:
        await client.erase()
    assert erased == [True]


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_an_interceptor_that_forgets_its_await_starts_no_handler(caplog):
    erased = []

    async def careless(call, proceed):
        call.ask("sure", "Erase it all?")
        return await proceed()

    async def erase() -> None:
        erased.append(True)

    async with Service(only(erase, asks=True), interceptors=[careless]) as client:
        with pytest.raises(Internal):
            await client.erase()
    assert not erased and "'sure' was never awaited" in caplog.text
    caplog.clear()
    gc.collect()


@pytest.mark.parametrize("in_tasks", [False, True])
async def test_questions_given_straight_to_gather_are_asked_in_turn(in_tasks):
    async def both() -> int:
        ask = current_call().ask
        start = asyncio.create_task if in_tasks else lambda given: given
        return len(await asyncio.gather(start(ask("a", "A?")), start(ask("b", "B?"))))

    asked = []
    async with Service(only(both, asks=True)).using(ask=lambda each: not asked.append(each.key)) as client:
        assert await client.both() == 2
    assert asked == ["a", "b"]


@pytest.mark.parametrize(("crashes", "error"), [(False, Declined), (True, Internal)])
async def test_a_no_inside_task_groups_stays_declined_unless_something_else_failed(crashes, error):
    async def other():
        if crashes:
            raise KeyError

    async def ask(key, message):
        await current_call().ask(key, message)

    async def inner():
        async with asyncio.TaskGroup() as group:
            group.create_task(ask("a", "A?"))
            group.create_task(ask("b", "B?"))
            group.create_task(other())

    async def both() -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(inner())

    async with Service(only(both, asks=True)).using(ask=lambda question: None) as client:
        with pytest.raises(error):
            await client.both()
