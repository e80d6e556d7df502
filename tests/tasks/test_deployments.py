"""Tasks in workers, across transitions, and under approval."""

import asyncio
import os
from pathlib import Path

import pytest

from actum import Cancelled, File, Identity, Internal, Service, Unapproved, select
from actum.app import create_app
from actum.deploy import Accepted, Managed, Worker
from actum.governance import Governor
from tests.support.servers import serving
from tests.support.tasks import quick, reaches
from tests.support.waiting import until
from tests.tasks import yard


@pytest.fixture
def worker(tmp_path):
    def worker(label="v1", **options):
        (root := tmp_path / label).mkdir()
        source = Path(yard.__file__).read_text().replace('LABEL = "v1"', f"LABEL = {label!r}")
        (root / "yard.py").write_text(source)
        return Worker(yard.yard, "yard:yard", root=root, **options)

    return worker


async def test_a_task_in_a_worker_has_a_key_a_confirmation_a_question_and_files(worker):
    asked, answers = [], iter([True, {"pages": "many"}, {"pages": 3}])

    def ask(question):
        asked.append(question.message)
        return next(answers)

    service, cover = select(Managed(worker(tasks=quick()))), File.from_bytes(b"cover", name="cover.txt")
    async with service.using(identity=Identity("ann"), ask=ask, idempotency_key="k") as client:
        task = await client.start(yard.report, "May", cover)
        assert (await client.start(yard.report, "May", cover)).id == task.id
        assert (await task.result()).path.read_text() == f"cover May 3 ann {task.id}"
        assert (await task.status()).message == "Printed"
    assert asked == ["Print May?", "How long?", "How long?"]


async def test_a_transition_moves_an_idempotent_task_and_neither_waits_for_another_nor_loses_it(worker, jobs):
    managed = Managed(worker(), tasks=quick())
    async with managed as client:
        export, send = (
            await client.start(yard.export, jobs[0].folder),
            await client.start(yard.send, jobs[1].folder),
        )
        await until(lambda: all(each.runs() for each in jobs))
        ((old, _),) = jobs[0].runs()
        assert await managed.transition(worker("v2"), drain=3600) == Accepted()
        assert managed.state == "serving"
        for each in jobs:
            each.go()
        label, new = (await export.result()).split()
        assert (label, await send.result()) == ("v2", f"v1 {old}")
        await until(lambda: not Path(f"/proc/{old}").exists())
    assert (jobs[0].runs(), len(jobs[1].runs())) == ([(old, "None"), (new, old)], 1)


async def test_when_a_worker_dies_an_idempotent_task_resumes_and_any_other_fails(worker, jobs):
    async with Managed(worker(), tasks=quick()) as client:
        export, send = (
            await client.start(yard.export, jobs[0].folder),
            await client.start(yard.send, jobs[1].folder),
        )
        await until(lambda: all(each.runs() for each in jobs))
        ((old, _),) = jobs[0].runs()
        os.kill(int(old), 9)
        with pytest.raises(Internal):
            await send.result()
        jobs[0].go()
        assert await export.result() != f"v1 {old}"
    assert ([found for _, found in jobs[0].runs()], len(jobs[1].runs())) == (["None", old], 1)


@pytest.mark.parametrize("front", [lambda service: service, select])
async def test_a_worker_with_no_managed_resumes_its_tasks_with_no_call(front, worker, jobs, sqlite):
    service = front(worker(tasks=quick(sqlite)))
    async with service as client:
        await client.start(yard.export, jobs[0].folder)
        ((old, _),) = await until(jobs[0].runs)
        os.kill(int(old), 9)
        await until(lambda: jobs[0].runs()[1:], seconds=20)
        new, checkpoint = jobs[0].runs()[1]
        assert checkpoint == old
        os.kill(int(new), 9)
        await until(lambda: not service.lifetime.is_open)
    await asyncio.sleep(0.2)  # It would be starting again by now.
    assert service.lifetime.task is None


async def test_a_worker_that_has_just_died_stays_down_once_its_server_is_stopping(worker, jobs, sqlite):
    service = worker(tasks=quick(sqlite))
    async with service as client:
        await client.start(yard.export, jobs[0].folder)
        ((pid, _),) = await until(jobs[0].runs)
        opening = service.lifetime.task
        os.kill(int(pid), 9)
        await asyncio.wait([opening])
        service.stored_tasks.stop()
        await asyncio.sleep(0.2)  # It would be starting again by now.
        assert service.lifetime.task is None


async def test_a_task_that_kills_its_process_each_time_is_given_up(worker):
    async with Managed(worker(), tasks=quick(most_interruptions=1)) as client:
        with pytest.raises(Internal):
            await client.crash()


async def test_a_task_in_a_worker_leaves_its_slot_while_it_waits_for_another(worker, sqlite):
    service = worker(tasks=quick(sqlite), max_tasks=1)
    async with service as client, serving(create_app(service)) as url, asyncio.timeout(20):
        assert await client.delegate(f"{url}/api/actions") != os.getpid()


async def approve(governor, name="yard", **options):
    await governor.approve((await governor.statement(name)).digest, by="ops", **options)


async def admitted(client):
    async def start():
        try:
            return await client.start(yard.freeze, "", 0)
        except Unapproved:
            return None

    await until(start)


@pytest.mark.parametrize("kind", ["service", "managed", "selection"])
async def test_revoke_cancels_running_and_waiting_tasks(kind, jobs, sqlite):
    governor, settings = Governor(sqlite), {"tasks": quick(), "max_tasks": 1}
    service = {
        "service": lambda: Service(yard.yard, governor=governor, **settings),
        "managed": lambda: Managed(yard.yard, governor=governor, **settings),
        "selection": lambda: select(Service(yard.yard, **settings), governor=governor),
    }[kind]()
    async with service as client:
        with pytest.raises(Unapproved):
            await client.start(yard.export, jobs[0].folder)
        await approve(governor)
        await admitted(client)
        running = await client.start(yard.export, jobs[0].folder)
        await until(jobs[0].runs)
        waiting = await client.start(yard.send, jobs[1].folder)
        await governor.revoke("yard", by="ops", reason="leaks")
        await until((jobs[0].path / f"left-{os.getpid()}").exists)
        with pytest.raises(Unapproved):
            await running.status()
        await approve(governor, override=True, expected=await governor.token("yard"))
        await admitted(client)
        for task in running, waiting:
            with pytest.raises(Cancelled, match="revoked yard"):
                await task.result()
    assert [len(each.runs()) for each in jobs] == [1, 0]


async def test_a_task_runs_only_where_it_is_approved_and_not_after_a_revocation_that_no_process_saw(
    jobs, sqlite
):
    def replica(artifact, **options):
        return Service(yard.yard, tasks=quick(), governor=Governor(sqlite), artifact=artifact, **options)

    for each in jobs:
        each.go()
    async with Governor(sqlite) as operator:
        async with replica("v1", max_tasks=0) as client:
            statement = await operator.statement("yard")
            await approve(operator)
            await admitted(client)
            first = await client.start(yard.send, jobs[0].folder)
            async with replica("v2") as unapproved:
                for _ in range(20):  # Long enough for it to have looked.
                    assert (await first.status()).state == "working"
                    assert await unapproved.tasks() == []
            async with replica("v1"):
                await reaches(first, "completed")
            second = await client.start(yard.send, jobs[1].folder)
        await operator.revoke("yard", by="ops", reason="leaks")
        await operator.approve(
            statement.digest, by="ops", override=True, expected=await operator.token("yard")
        )
    async with replica("v1") as client:
        await reaches(client.task(second.id), "cancelled")
    assert [len(each.runs()) for each in jobs] == [1, 0]
