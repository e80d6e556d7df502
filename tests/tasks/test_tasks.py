"""Tasks in one process, through the Python clients."""

import asyncio
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import BaseModel

from actum import (
    ActionError,
    Actions,
    Cancelled,
    ContractError,
    Declined,
    Failed,
    File,
    Forbidden,
    Identity,
    InputRequired,
    Internal,
    InvalidInput,
    KeyReused,
    NotFound,
    Overloaded,
    Service,
    Timeout,
    Unavailable,
    current_call,
    select,
    translate,
)
from actum.limits import RateLimit
from tests.support.tasks import quick, reaches
from tests.support.waiting import until


class Missing(ActionError, status=404):
    month: str


class Address(BaseModel):
    floor: int


class Office:
    """Each test has its own, with a record of what ran."""

    def __init__(self):
        self.ran, self.go, self.cleaning = [], asyncio.Event(), asyncio.Event()
        self.cleaning.set()
        actions = self.actions = Actions("office")

        async def work(name):
            call = current_call()
            self.ran.append((name, call.checkpoint))
            await call.save({"page": len(self.ran)})
            await call.progress(1, 2, "Half")
            try:
                await self.go.wait()
            finally:
                await self.cleaning.wait()
            return name

        @actions.action(task=True, idempotency_key=True, tags=["slow"])
        async def send(name: str = "a") -> str:
            "Send."
            return await work(name)

        @actions.action(task=True, idempotent=True)
        async def export(name: str = "a") -> str:
            "Export."
            return await work(name)

        @actions.action(task=True, cancellable=False)
        async def charge() -> str:
            "Charge."
            return await work("charge")

        @actions.action(task=True, timeout=0.5)
        async def stall() -> None:
            "Stall."
            await asyncio.Event().wait()

        @actions.action(task=True, errors=[Missing])
        def total(month: str) -> int:
            "Add up."
            current_call().save_from_thread(1)
            if month == "never":
                raise Missing(month=month)
            return {"may": 5}[month] * current_call().checkpoint

        @actions.action(task=True, confirm="Ship {item}?", asks=True, idempotency_key=True)
        async def ship(item: str) -> str:
            "Ship."
            address = await current_call().ask("address", "Where to?", Address)
            self.ran.append(item)
            return f"{item} to {address.floor}"

        @actions.action(task=True, scopes=["read"])
        async def who() -> str:
            "Say who."
            return repr(current_call().identity.claims)

        @actions.action
        async def plain() -> None:
            "No task."
            await current_call().save(1)

        vars(self).update(
            {each.__name__: each for each in (send, export, charge, stall, total, ship, who, plain)}
        )

    def service(self, url=None, **options):
        return Service(self.actions, **{"tasks": quick(url), **options})


@pytest.fixture
def office():
    return Office()


def stored_bytes(url):
    path = Path(url.removeprefix("sqlite:///"))
    return b"".join(each.read_bytes() for each in path.parent.glob(f"{path.name}*") if each.is_file())


async def test_a_task_reports_progress_and_is_found_again_after_its_service_has_closed(office, url):
    async with office.service(url) as client:
        task = await client.start(office.send, name="x")

        async def progress():
            return (await task.status()).progress

        assert await until(progress) == (1, 2)
        status = await task.status()
        assert (status.state, status.message, status.id) == ("working", "Half", task.id)
        office.go.set()
        assert await task.result() == "x"
    async with office.service(url, max_tasks=0) as client:
        assert await client.task(task.id).result() == "x"
        status = await client.task(task.id).status()
        assert (status.expires - status.updated).total_seconds() == pytest.approx(7 * 86400, abs=1)
    assert office.ran == [("x", None)]


async def test_a_plain_call_waits_and_needs_no_settings_and_no_polling(office):
    async with asyncio.timeout(100), office.service(tasks=quick(poll=3600)) as client:
        for _ in range(2):
            assert await client.total(month="may") == 5
        with pytest.raises(Missing) as missing:
            await client.total(month="never")
        assert missing.value.month == "never"
        with pytest.raises(Internal):
            await client.total(month="june")
        with pytest.raises(InvalidInput):
            await client.total(month=5)
        with pytest.raises(Timeout):
            await client.stall()
        assert [status.state for _, status in await client.tasks()] == ["failed"] * 3 + ["completed"] * 2


async def test_a_task_goes_on_when_its_caller_leaves(office):
    async with office.service() as client:
        waiting = asyncio.create_task(client.send())
        await until(lambda: office.ran)
        waiting.cancel()
        await asyncio.wait([waiting])
        office.go.set()
        ((action, status),) = await client.tasks()
        assert (action, await client.task(status.id).result()) == ("office.send@1", "a")


def test_the_blocking_client_has_tasks(office):
    with office.service().blocking() as client:
        task = client.start(office.total, month="may")
        assert (task.result(), client.task(task.id).status().state) == (5, "completed")
        assert [status.id for _, status in client.tasks()] == [task.id]
        slow = client.start(office.send)
        slow.cancel()
        with pytest.raises(Cancelled):
            slow.result()


async def test_a_task_shows_as_cancelled_only_after_its_cleanup(office, url):
    office.cleaning.clear()
    runner = office.service(url, max_tasks=1)
    async with runner, office.service(url, max_tasks=0) as client:
        running, waiting = [await client.start(office.send, name=name) for name in "ab"]
        await until(lambda: office.ran)
        await waiting.cancel()
        await running.cancel()
        await until(lambda: all(call.cancelled for call in runner.calls))
        assert [(await each.status()).state for each in (running, waiting)] == ["working", "cancelled"]
        office.cleaning.set()
        with pytest.raises(Cancelled):
            await running.result()
    assert office.ran == [("a", None)]


async def test_a_running_task_that_is_not_cancellable_runs_to_its_end(office):
    async with office.service() as client:
        task = await client.start(office.charge)
        await until(lambda: office.ran)
        await task.cancel()
        office.go.set()
        assert await task.result() == "charge"


async def test_a_repeated_key_gives_the_same_task_while_it_runs_and_afterwards(office):
    service = office.service()
    async with service.using(idempotency_key="k") as client:
        waiting = asyncio.create_task(client.send())
        await until(lambda: office.ran)
        ((_, first),) = await client.tasks()

        async def repeat():
            with pytest.raises(KeyReused):
                await client.start(office.send, name="other")
            return await client.start(office.send)

        await until(lambda: len(service.calls) == 1)  # The start has ended, and only the run is left.
        assert (await repeat()).id == first.id
        office.go.set()
        assert (await waiting, await client.send(), (await repeat()).id) == ("a", "a", first.id)
    assert len(office.ran) == 1


async def test_only_the_same_caller_of_the_same_tenant_can_tell_that_a_task_exists(office):
    service, ann = office.service(), Identity("ann", ["read"], tenant="acme")
    async with service.as_(ann) as client:
        task = await client.start(office.who)
        others = [None, Identity("bob", ["read"], tenant="acme"), Identity("ann", ["read"], tenant="evil")]
        for other in [*others, Identity("ann", ["read"], {"shop": 2}, tenant="acme")]:
            async with service.as_(other) as stranger:
                assert await stranger.tasks() == []
                errors = set()
                for task_id in task.id, "0" * 48, "\0":
                    for ask in "status", "cancel", "result":
                        with pytest.raises(NotFound) as error:
                            await getattr(stranger.task(task_id), ask)()
                        errors.add(str(error.value))
                assert len(errors) == 1
        assert await task.result() == "{}"
    async with service.as_(Identity("ann")) as client:
        with pytest.raises(Forbidden):
            await client.start(office.who)


async def test_no_token_is_stored(office, sqlite):
    @dataclass
    class User:
        subject: str
        scopes: list
        claims: dict
        token: str

    claims = {"plan": "gold", "raw": "eyJhbGciOi.HIDDEN.sig", "more": {"refreshToken": "HIDDEN"}}
    user = User("ann", ["read"], claims, "HIDDEN")
    async with office.service(sqlite, max_tasks=0).as_(user) as client:
        task = await client.start(office.who)
        assert b"gold" in stored_bytes(sqlite)
        assert b"HIDDEN" not in stored_bytes(sqlite)
    async with office.service(sqlite).as_(user) as client:
        assert "'plan': 'gold'" in await client.task(task.id).result()


async def test_the_confirmation_comes_before_the_task_and_a_question_waits_with_no_slot(office, url):
    def only_yes(question):
        assert question.message == "Ship tea?"
        return True

    service = office.service(url, max_tasks=1)
    async with service as client:
        with pytest.raises(InputRequired):
            await client.start(office.ship, item="tea")
        assert await client.tasks() == []
        async with service.using(ask=only_yes) as asked:
            task = await asked.start(office.ship, item="tea")
        status = await reaches(client.task(task.id), "input_required")
        assert await client.total(month="may") == 5
    async with office.service(url) as client:
        task = client.task(task.id)
        ((first, question),) = status.questions.items()
        assert question.message == "Where to?"
        await task.answer({first: {"floor": "high"}})
        status = await reaches(task, "input_required")
        assert "floor" in status.message
        with pytest.raises(InvalidInput, match="2:address"):
            await task.answer({first: {"floor": 1}})
        (second,) = (await task.status()).questions
        await task.answer({second: {"floor": 2}})
        assert await task.result() == "tea to 2"
    assert office.ran == ["tea"]


async def test_a_waiting_caller_answers_a_tasks_questions(office):
    service, said = office.service(), {"confirm": True, "address": {"floor": 3}}
    async with service.using(ask=lambda question: said[question.key]) as client:
        assert await client.ship(item="tea") == "tea to 3"
        assert await (await client.start(office.ship, item="jam")).result() == "jam to 3"
        said["address"] = None
        with pytest.raises(Declined):
            await client.ship(item="ink")
        assert len(await client.tasks()) == 3
    assert office.ran == ["tea", "jam"]


async def test_a_caller_who_leaves_while_its_task_is_stored_is_no_error(office, caplog):
    async def leaving(call, proceed):
        if call.task_id is None:
            asyncio.get_running_loop().call_soon(starting.cancel)
        return await proceed()

    async with office.service(interceptors=[leaving]) as client:
        starting = asyncio.create_task(client.start(office.total, month="may"))
        await asyncio.wait([starting])
        assert starting.cancelled() and len(await client.tasks()) == 1
    assert not caplog.records


async def test_interceptors_guard_the_start_and_surround_the_run(office):
    seen = []

    async def doubling(call, proceed):
        if call.arguments["month"] == "secret":
            raise Forbidden("Not that month.")
        if call.arguments["month"] == "cached":
            return 7
        seen.append(call.task_id)
        try:
            return 2 * await proceed()
        except Failed:
            seen.append("failed")
            raise

    interceptors = [doubling, RateLimit("2/hour"), translate({KeyError: lambda error: Failed("No month.")})]
    async with office.service(interceptors=interceptors) as client:
        with pytest.raises(Forbidden):
            await client.start(office.total, month="secret")
        assert await client.tasks() == []
        task = await client.start(office.total, month="may")
        assert (await task.result(), seen) == (10, [None, task.id])
        with pytest.raises(Failed, match="No month"):
            await client.total(month="june")
        with pytest.raises(Overloaded):
            await client.total(month="may")
        assert await (await client.start(office.total, month="cached")).result() == 7


async def test_running_tasks_and_one_callers_unfinished_tasks_are_bounded(office):
    service = office.service(tasks=quick(max_unfinished=4), max_tasks=2)
    async with service as client, service.as_(Identity("bob")) as bob:
        tasks = [await client.start(office.send, name=name) for name in "abcd"]
        with pytest.raises(Overloaded, match="4 unfinished"):
            await client.start(office.send)
        tasks.append(await bob.start(office.send, name="e"))
        await until(lambda: len(office.ran) >= 2)
        await client.tasks()
        assert len(office.ran) == len(service.calls) == 2
        office.go.set()
        assert [await each.result() for each in tasks] == list("abcde")
        assert await client.send() == "a"


async def test_closing_hands_an_idempotent_task_on_and_lets_any_other_finish(office, url):
    service = office.service(url)
    async with service.held():
        async with service as client:
            moved = await client.start(office.export, name="moved")
            await until(lambda: office.ran)
            stays = await client.start(office.send, name="stays")

            async def both_have_saved():
                return all(status.progress for _, status in await client.tasks())

            await until(both_have_saved)

        async def finish_once_one_has_left():
            await until(lambda: len(service.calls) == 1)
            office.go.set()

        finishing = asyncio.create_task(finish_once_one_has_left())
    await finishing
    async with office.service(url) as client:
        assert [await client.task(each.id).result() for each in (moved, stays)] == ["moved", "stays"]
    assert office.ran == [("moved", None), ("stays", None), ("moved", {"page": 1})]


async def test_a_task_runs_only_where_its_action_is(office, sqlite):
    older = Actions("office")

    @older.action(task=True)
    async def ping() -> int:
        "Ping."
        return 1

    async with office.service(sqlite, max_tasks=0) as client, Service(older, tasks=quick(sqlite)) as old:
        task = await client.start(office.total, month="may")
        assert await old.ping() == 1
        assert (await task.status()).state == "working"
        async with office.service(sqlite):
            assert await task.result() == 5


async def test_a_selection_has_the_tasks_of_its_own_actions(office):
    whole = office.service()
    office.go.set()
    async with select(whole, tags=["slow"]) as chosen, whole as client:
        mine, other = await chosen.start(office.send), await client.start(office.total, month="may")
        assert await mine.result() == await client.task(mine.id).result() == await chosen.send() == "a"
        assert {action for action, _ in await chosen.tasks(most=1)} == {"office.send@1"}
        with pytest.raises(NotFound):
            await chosen.task(other.id).status()
        with pytest.raises(NotFound):
            await chosen.start(office.total, month="may")


texts = Actions("texts")


@texts.action(task=True, idempotency_key=True)
def shout(file: File) -> File:
    "Put a text in capitals."
    assert file.path.suffix == ".txt"
    return File.from_bytes(file.path.read_bytes().upper(), name=f"loud-{file.name}")


@pytest.mark.parametrize("files", [None, "memory://shelf"])
async def test_files_are_kept_with_their_task(sqlite, files):
    given = File.from_bytes(b"hello", name="a.txt")
    async with Service(texts, tasks=quick(sqlite), files=files, max_tasks=0).using(
        idempotency_key="k"
    ) as client:
        task = await client.start(shout, file=given)
        assert (await client.start(shout, file=given)).id == task.id
    async with Service(texts, tasks=quick(sqlite), files=files) as client:
        for _ in range(2):
            loud = await client.task(task.id).result()
            assert (loud.name, loud.path.read_bytes()) == ("loud-a.txt", b"HELLO")
            loud.close()


async def test_old_tasks_and_their_files_go_by_themselves(url, tmp_path):
    folder, given = tmp_path / "files", File.from_bytes(b"hello", name="a.txt")
    async with Service(texts, tasks=quick(url), files=folder) as client:
        kept = await client.start(shout, file=given)
        await kept.result()
    async with Service(
        texts, tasks=quick(url, kept_for=0.2, sweep=0.05), files=folder, max_tasks=0
    ) as client:
        gone = await client.start(shout, file=given)
        await until(lambda: [each.name for each in folder.iterdir()] == [kept.id])
        with pytest.raises(NotFound):
            await gone.status()
        assert [status.id for _, status in await client.tasks()] == [kept.id]


async def test_a_store_that_is_down_refuses_a_start_and_frees_its_key(office, tmp_path, caplog):
    office.go.set()
    async with office.service(f"sqlite:///{tmp_path}/later/tasks.db").using(idempotency_key="k") as client:
        with pytest.raises(Unavailable, match="The task was not started: the store of office's tasks"):
            await client.send()
        assert "does not exist" in caplog.text
        (tmp_path / "later").mkdir()
        assert await client.send() == "a"
    assert len(office.ran) == 1


async def test_mistakes_are_named(office):
    for option, message in [
        ({"tasks": "redis://host"}, "tasks names no store"),
        ({"max_tasks": -1}, "max_tasks is -1"),
        ({"files": 3}, "files is 3"),
        ({"tasks": "postgresql://127.0.0.1/unused"}, "Give files="),
    ]:
        with pytest.raises(ValueError, match=message):
            Service(texts, **option)
    async with office.service() as client:
        with pytest.raises(ContractError, match="no task"):
            await client.start(office.plain)
        with pytest.raises(Internal):
            await client.plain()


def test_a_program_with_no_tasks_never_imports_dbos():
    program = """
import sys
from actum import Actions, Service
desk = Actions("desk")
@desk.action(idempotency_key=True)
def ping() -> int:
    "Ping."
    return 1
with Service(desk).blocking(idempotency_key="k") as client:
    client.call(ping)
assert not {"dbos", "sqlalchemy", "fsspec"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
