"""Tasks from the command line."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest

from actum import Identity
from actum.app import create_app
from tests.support.servers import serving
from tests.support.waiting import until
from tests.tasks import reports

pytestmark = pytest.mark.once
TARGET = f"{reports.__name__}:service"


@pytest.fixture(params=["local", "remote"])
async def actum(request, tmp_path):
    """Starts `actum COMMAND TARGET WORDS` as Ann. Its `client` is hers too."""
    is_local = request.param == "local"
    service = reports.service_in(tmp_path, max_tasks=0 if is_local else 4)
    async with (
        serving(create_app(service, auth=reports.auth)) as url,
        service.as_(Identity("ann", tenant="acme")) as client,
    ):
        where = ["--identity", "ann", "--tenant", "acme"] if is_local else ["--url", f"{url}/api/actions"]

        async def start(command, *words, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE):
            return await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "actum", *command.split(), TARGET, *where, *map(str, words)),
                env=os.environ | {"REPORTS_FOLDER": str(tmp_path)},
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )

        start.client, start.is_local = client, is_local
        yield start


async def ended(process):
    out, err = await process.communicate()
    return process.returncode, out.decode().strip(), err.decode()


async def test_a_detached_task_is_listed_waited_for_and_shown(actum, tmp_path):
    status, task, note = await ended(await actum("call", "reports", "sheet", "--detach"))
    assert (status, f"actum tasks wait TARGET {task}" in note) == (0, actum.is_local), note
    assert (await ended(await actum("tasks list")))[1].split()[::4] == [task, "reports.sheet@1"]
    assert (await ended(await actum("tasks wait", task, "--output", tmp_path / "out.csv")))[0] == 0
    assert (tmp_path / "out.csv").read_text() == "a,b\n"
    assert json.loads((await ended(await actum("tasks show", task)))[1])["status"] == "completed"


async def test_a_question_waits_for_a_later_command(actum):
    status, _, note = await ended(await actum("call", "reports", "send", "--yes"))
    [(_, task)] = await actum.client.tasks()
    assert status == 5 and f"wait TARGET {task.id} --answer" in note
    status, _, note = await ended(await actum("tasks wait", task.id, "--answer", 'adress={"city": "Oslo"}'))
    assert status == 5 and "adress fits no question" in note
    answered = await ended(await actum("tasks wait", task.id, "--answer", 'address={"city": "Oslo"}'))
    assert answered[:2] == (0, '"Oslo"')


async def test_ctrl_c_cancels_a_call_and_only_ends_a_wait(actum, tmp_path):
    (hold := tmp_path / "hold").touch()
    words = "reports", "export", "--month", "jan", "--hold", hold

    async def is_running():
        return [status for _, status in await actum.client.tasks() if status.progress and not status.outcome]

    calling = await actum("call", *words)
    [task] = await until(is_running)
    calling.send_signal(signal.SIGINT)
    assert (await ended(calling))[0] == 4
    assert (await actum.client.task(task.id).status()).state == "cancelled"

    task = (await ended(await actum("call", *words, "--detach")))[1]
    if actum.is_local:
        waiting = await actum("tasks wait", task)
        await until(is_running)
        waiting.send_signal(signal.SIGINT)
        assert "was not cancelled" in (await ended(waiting))[2]
    assert (await actum.client.task(task).status()).state == "working"
    assert json.loads((await ended(await actum("tasks cancel", task)))[1])["status"] == "cancelled"


async def test_ctrl_c_at_a_tasks_question_cancels_it(actum):
    ours, theirs = os.openpty()
    try:
        calling = await actum("call", "reports", "send", "--yes", stdin=theirs, stderr=theirs)
        shown = b""
        while b"city" not in shown:
            shown += await asyncio.to_thread(os.read, ours, 1000)
        calling.send_signal(signal.SIGINT)
        os.write(ours, b"\n")  # A signal that comes just before the read doesn't interrupt it.
        assert await calling.wait() == 4
    finally:
        os.close(theirs)
        os.close(ours)
    assert [status.state for _, status in await actum.client.tasks()] == ["cancelled"]


NESTED = """
import asyncio

from actum import Actions, Service

tree = Actions("tree")

async def below(depth, how):
    async with service as client:
        if how == "wait":
            return await client.descend(depth, how)
        task = await client.start(descend, depth=depth, how=how)
        while (await task.status()).state != "completed":
            await asyncio.sleep(0.01)
        return await task.result()

@tree.action(task=True)
async def descend(depth: int, how: str) -> int:
    "Wait for the level below."
    return depth and 1 + await below(depth - 1, how)

@tree.action
async def plain(depth: int, how: str) -> int:
    "Wait for a task."
    return await below(depth, how)

service = Service(tree, tasks="sqlite:///tasks.db")
"""


@pytest.mark.parametrize("how", ["wait", "poll"])
@pytest.mark.parametrize("action", ["descend", "plain"])
def test_a_command_runs_the_tasks_that_its_action_waits_for(action, how, tmp_path):
    (tmp_path / "tree.py").write_text(NESTED)
    command = sys.executable, "-m", "actum", "call", "tree.py", "tree", action, "--depth", "2", "--how", how
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert ran.stdout == "2\n", ran.stderr


GLANCING = """
from pathlib import Path

from actum import Actions, Service

jobs = Actions("jobs")

@jobs.action(task=True)
async def later() -> None:
    "Leave a trace."
    Path("began").touch()

async def look_once():
    async with service as client:
        state = (await (await client.start(later)).status()).state
        for _ in range(50):  # Each gives the store a turn.
            await client.tasks()
        return state

@jobs.action(task=True)
async def stored() -> str:
    "Look from a task."
    return await look_once()

@jobs.action
async def plain() -> str:
    "Look from a call."
    return await look_once()

service = Service(jobs, tasks="sqlite:///tasks.db")
"""


@pytest.mark.parametrize("action", ["stored", "plain"])
def test_a_command_leaves_a_task_that_its_action_only_looks_at(action, tmp_path):
    (tmp_path / "jobs.py").write_text(GLANCING)
    command = sys.executable, "-m", "actum", "call", "jobs.py", "jobs", action
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert ran.stdout == '"working"\n', ran.stderr
    assert not (tmp_path / "began").exists()
