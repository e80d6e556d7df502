"""Tasks over HTTP, and through `connect`."""

import asyncio
import types

import httpx2
import pytest
from openapi_spec_validator import validate

from actum import (
    Actions,
    Cancelled,
    Failed,
    Identity,
    InputRequired,
    InvalidInput,
    NotFound,
    Service,
    TransportError,
    select,
)
from actum.app import create_app
from actum.client import connect
from actum.http import openapi
from actum.toolkit import Toolkit
from tests.support.servers import serving
from tests.support.tasks import reaches
from tests.support.waiting import until
from tests.tasks.reports import NoData, Report, auth, export, private, reports, send, service_in, sheet

ASYNC = {"Prefer": "wait=5, Respond-Async"}
ANN = Identity("ann", tenant="acme")
YES = {"Actum-Answers": '{"confirm": {"action": "accept"}}'}


@pytest.fixture
async def at(tmp_path):
    service, hold = service_in(tmp_path), tmp_path / "hold"
    hold.touch()
    async with (
        serving(create_app(service, auth=auth)) as url,
        httpx2.AsyncClient(base_url=f"{url}/api/actions/reports", timeout=30) as http,
    ):
        yield types.SimpleNamespace(service=service, url=url, api=f"{url}/api/actions", http=http, hold=hold)


async def shows(at, location, **wanted):
    async def look():
        now = (await at.http.get(at.url + location)).json()
        return wanted.items() <= now.items() and now

    return await until(look)


async def test_a_task_is_started_followed_and_replayed_on_either_route(at):
    headers, body = ASYNC | {"Idempotency-Key": "k"}, {"hold": str(at.hold)}
    started = await at.http.post(f"{at.url}/exports/jan", json=body, headers=headers)
    location = started.headers["location"]
    assert (started.status_code, location) == (202, f"/api/actions/reports/-/tasks/{started.json()['id']}")
    await shows(at, location, status="working", progress={"done": 1, "total": 4}, message="Reading")
    assert (await at.http.get(f"{at.url}{location}/result")).json()["code"] == "InProgress"
    again = await at.http.post("/export", json=body | {"month": "jan"}, headers=headers)
    assert (again.headers["location"], again.headers["idempotent-replayed"]) == (location, "true")
    at.hold.unlink()
    await shows(at, location, status="completed", result={"month": "jan", "rows": 3})
    assert (await at.http.get(f"{at.url}{location}/result")).json() == {"month": "jan", "rows": 3}
    assert (await at.http.post("/export", json={}, headers=ASYNC)).status_code == 400


async def test_a_plain_call_waits_and_its_task_outlives_it(at):
    assert (await at.http.post("/export", json={"month": "never"})).json()["code"] == "NoData"
    waiting = asyncio.create_task(at.http.post("/export", json={"month": "jan", "hold": str(at.hold)}))

    async def second():
        return (await at.http.get("/-/tasks")).json()[:-1]

    [task] = await until(second)
    waiting.cancel()
    await asyncio.wait([waiting])
    at.hold.unlink()
    await shows(at, f"/api/actions/reports/-/tasks/{task['id']}", status="completed")
    assert len((await at.http.get("/-/tasks?most=1")).json()) == 1
    assert (await at.http.get("/-/tasks?most=0")).status_code == 400


async def test_another_callers_task_looks_like_one_that_never_was(at):
    started = await at.http.post("/export", json={"month": "jan", "hold": str(at.hold)}, headers=ASYNC)
    async with at.service.as_(ANN) as client:
        local = await client.start(private)

    async def answers(task, who):
        ways = [("GET", ""), ("GET", "/result"), ("DELETE", ""), ("POST", "")]
        sent = [
            await at.http.request(
                method, f"/-/tasks/{task}{end}", json={"answers": {}}, headers={"X-Who": who}
            )
            for method, end in ways
        ]
        return [(each.status_code, each.text, sorted(each.headers)) for each in sent]

    unknown, task = await answers("0" * 48, "ann acme"), started.json()["id"]
    assert {each[0] for each in unknown} == {404}
    assert await answers(task, "bob acme") == await answers(task, "ann other") == unknown
    assert await answers(local.id, "ann acme") == unknown
    assert (await at.http.get("/-/tasks", headers={"X-Who": "bob acme"})).json() == []
    assert [each["id"] for each in (await at.http.get("/-/tasks")).json()] == [task]
    assert (await at.http.put(f"/-/tasks/{task}")).status_code == 405
    assert (await at.http.delete(f"/-/tasks/{task}", headers={"If-Match": "*"})).status_code == 412
    await at.http.delete(f"/-/tasks/{task}")
    assert (await shows(at, started.headers["location"], status="cancelled"))["error"]["code"] == "Cancelled"


async def test_a_caller_who_has_lost_the_scope_cannot_read_the_task(at):
    started = await at.http.post("/audit", headers=ASYNC | {"X-Who": "ann acme audit"})
    assert (await at.http.get(at.url + started.headers["location"])).status_code == 404


async def test_a_confirmation_comes_first_and_a_question_waits(at):
    state = (await at.http.post("/send", headers=ASYNC)).json()["value"]["state"]
    location = (await at.http.post("/send", headers=ASYNC | YES | {"Actum-State": state})).headers["location"]
    [(key, question)] = (await shows(at, location, status="input_required"))["questions"].items()
    assert question["message"] == "Where to?"
    for bad in [], {"answers": {key: "yes"}}:
        assert (await at.http.post(at.url + location, json=bad)).status_code == 400
    await at.http.post(
        at.url + location, json={"answers": {key: {"action": "accept", "content": {"city": "Oslo"}}}}
    )
    await shows(at, location, result="Oslo")


async def test_a_file_is_fetched_as_often_as_it_is_wanted(at):
    location = (await at.http.post("/sheet", headers=ASYNC)).headers["location"]
    assert (await shows(at, location, status="completed"))["result"]["name"] == "sheet.csv"
    for _ in range(2):
        file = await at.http.get(f"{at.url}{location}/result")
        assert (file.content, file.headers["content-type"]) == (b"a,b\n", "text/csv")


async def test_a_remote_client_starts_finds_lists_and_cancels(at):
    async with connect(reports, at.api) as client:
        task = await client.start(export, month="jan", hold=str(at.hold))
        await client.task(task.id).cancel()
        with pytest.raises(Cancelled):
            await task.result()
        assert await (await client.start(export, month="feb")).result() == Report(month="feb", rows=3)
        assert (await (await client.start(sheet)).result()).path.read_bytes() == b"a,b\n"
        with pytest.raises(NoData):
            await client.export(month="never")
        states = [status.state for _, status in await client.tasks()]
        assert states == ["failed", "completed", "completed", "cancelled"]
        for unknown in "0" * 48, "../..", "":
            with pytest.raises(NotFound, match="no task with this id"):
                await client.task(unknown).status()


async def test_a_remote_tasks_question_does_not_start_it_again(at):
    remote = connect(reports, at.api)
    async with remote.using(ask=lambda asked: asked.key == "confirm" or {"city": "Oslo"}) as client:
        assert await client.send() == "Oslo"
        assert len(await client.tasks()) == 1
        task = await client.start(send)
    async with remote as client:
        with pytest.raises(InputRequired):
            await client.task(task.id).result()
        [key] = (await reaches(client.task(task.id), "input_required")).questions
        await client.task(task.id).answer({key: {"city": "Bern"}})
        assert await client.task(task.id).result() == "Bern"


async def test_a_proxy_waits_since_its_server_cannot_tell_its_callers_apart(at):
    proxy = connect(reports, at.api)
    assert "actum_wait_for_task" not in str(Toolkit(proxy).definitions("mcp"))
    async with serving(create_app(proxy, auth=auth)) as url, connect(reports, f"{url}/api/actions") as client:
        assert (await client.export(month="jan")).rows == 3
        assert (await at.http.get(f"{url}/api/actions/reports/-/tasks")).status_code == 404
        with pytest.raises(TransportError, match="keeps no tasks"):
            await client.start(export, month="jan")


def test_the_document_has_the_202_and_the_routes_that_follow():
    document = openapi(reports)
    validate(document)
    assert "Location" in document["paths"]["/exports/{month}"]["post"]["responses"]["202"]["headers"]
    assert set(document["paths"]["/api/actions/reports/-/tasks/{task_id}"]) == {"get", "post", "delete"}


@pytest.mark.parametrize("key", ["address", "1:adress", "2:address"])
async def test_an_answer_under_a_key_that_is_not_asked_is_refused(at, key):
    async with connect(reports, at.api).using(ask=lambda question: True) as client:
        task = await client.start(send)
        await reaches(task, "input_required")
        answers = {key: {"action": "accept", "content": {"city": "Oslo"}}}
        refused = await at.http.post(f"/-/tasks/{task.id}", json={"answers": answers})
        assert (refused.status_code, "1:address" in refused.text) == (400, True)
        async with at.service.as_(ANN) as own:
            for each in task, own.task(task.id):
                with pytest.raises(InvalidInput, match="1:address"):
                    await each.answer({key: {"city": "Oslo"}, "1:address": {"city": "Oslo"}})
        await task.answer({"1:address": {"city": "Bern"}})
        with pytest.raises(InvalidInput, match="no open question"):
            await task.answer({"1:address": {"city": "Rome"}})
        assert await task.result() == "Bern"


async def test_a_mistyped_key_beside_a_tasks_state_is_refused(at):
    async with connect(reports, at.api).using(ask=lambda question: True) as client:
        task = await client.start(send)
    async with at.service.as_(ANN) as own:
        with pytest.raises(InputRequired) as asked:
            await own.task(task.id).result()
    sent = {"Actum-State": asked.value.state, "Actum-Answers": '{"adress": {"action": "decline"}}'}
    refused = await at.http.post("/send", json={}, headers=ASYNC | sent)
    assert (refused.status_code, "Use 'address'" in refused.text) == (400, True)


async def test_a_selection_of_a_remote_service_has_the_tasks_that_it_selects(at):
    remote = connect(reports, at.api)
    async with remote as whole, select(remote, tags=["sheets"]) as client:
        task, other = await client.start(sheet), await whole.start(export, month="jan")
        assert (await task.result()).name == "sheet.csv"
        assert [status.id for _, status in await client.tasks()] == [task.id]
        with pytest.raises(NotFound):
            await client.task(other.id).cancel()


async def test_a_failure_has_one_cache_control_where_there_is_no_auth(tmp_path):
    jobs = Actions("jobs")

    @jobs.action(task=True)
    async def fail() -> None:
        "Fail."
        raise Failed("No.")

    service = Service(jobs, tasks=f"sqlite:///{tmp_path}/tasks.db")
    async with serving(create_app(service)) as url, httpx2.AsyncClient(base_url=url, timeout=30) as http:
        started = await http.post("/api/actions/jobs/fail", headers=ASYNC)
        location = started.headers["location"]
        await shows(types.SimpleNamespace(http=http, url=url), location, status="failed")
        for path, status in (f"{location}/result", 422), (f"{location}0", 404):
            answer = await http.get(path)
            assert (answer.status_code, answer.headers.get_list("cache-control")) == (status, ["no-store"])
