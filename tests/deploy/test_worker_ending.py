"""Workers that die, are stopped, or lose their host."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

from actum import (
    Cancelled,
    Internal,
    Unavailable,
)
from actum.deploy import Accepted, Managed, Recovered, Worker
from tests.deploy.lab import Lab, started
from tests.support.deploy import Version, Weather, is_running, write_sky
from tests.support.waiting import until


async def test_a_death_ends_calls_as_internal_unretried_and_managed_starts_it_afresh(worker, tmp_path):
    runs = tmp_path / "runs"
    managed = Managed(Lab, worker)
    async with managed as lab:
        first = await lab.run("return os.getpid()")
        code = (
            f"with open({str(runs)!r}, 'a') as runs: runs.write('x')\nbegun()\nawait asyncio.Event().wait()"
        )
        calls = [await started(lab, code, tmp_path) for _ in range(2)]
        os.kill(first, signal.SIGKILL)
        assert [type(each) for each in await asyncio.gather(*calls, return_exceptions=True)] == [Internal] * 2
        with pytest.raises(Unavailable):
            await lab.count(1)
        await until(lambda: managed.state == "serving")
        assert await lab.run("return os.getpid()") != first
    assert runs.read_text() == "xx"


async def test_a_death_is_seen_though_a_fork_holds_the_socket_and_a_bare_worker_reopens(worker):
    async with worker as lab:
        fork = await lab.run("if not (pid := os.fork()):\n os.setsid()\n time.sleep(600)\nreturn pid")
        try:
            await until(lambda: os.getsid(fork) == fork)
            with pytest.raises(Internal):
                await lab.run("os._exit(1)")
        finally:
            os.kill(fork, signal.SIGKILL)
        assert await lab.count(1) == 1


async def test_a_worker_that_dies_on_trial_is_recovered_from(tmp_path):
    managed = Managed(Weather, Version("v1").service)
    async with managed as weather:
        candidate = Worker(Weather, "sky:Sky", root=write_sky(tmp_path, "v2"))
        moving = asyncio.create_task(managed.transition(candidate, trial=60))
        await until(lambda: managed.state == "on trial")
        with pytest.raises(Internal):
            await weather.forecast("crash")
        assert (await moving, await weather.forecast("Oslo")) == (Recovered(), "v1")


async def test_a_worker_whose_call_ignores_cancellation_is_killed_after_the_drain(lab_root, tmp_path):
    managed = Managed(Lab, Worker(Lab, "lab:Lab", root=lab_root, grace=0.2))
    async with managed as lab:
        pid = await lab.run("return os.getpid()")
        call = await started(lab, "begun()\ntime.sleep(600)", tmp_path)
        assert await managed.transition(Worker(Lab, "lab:Lab", root=lab_root), drain=0) == Accepted()
        assert not is_running(pid)
        with pytest.raises(Cancelled):
            await call


async def test_closing_waits_for_a_wanted_call_past_the_grace(lab_root, tmp_path):
    async with Worker(Lab, "lab:Lab", root=lab_root, grace=0.1) as lab:
        call = await started(lab, "begun()\nawait asyncio.sleep(0.5)\nreturn 'done'", tmp_path)
    assert await call == "done"


HOST = """
import asyncio, os, sys
sys.path.insert(0, sys.argv[1])
from lab import Lab
from actum.deploy import Worker

async def main():
    lab = await Worker(Lab, "lab:Lab", root=sys.argv[1]).__aenter__()
    print(*await lab.run("return os.getpid(), subprocess.Popen(['sleep', '600']).pid"), flush=True)
    if sys.argv[2]:
        if os.fork() == 0:  # A fork of the host outlives it, until the test closes the input.
            os.read(0, 1)
            os._exit(0)
        await lab.run(f"Path('../busy').touch()\\n{sys.argv[2]}")

asyncio.run(main())
"""


@pytest.mark.parametrize("busy", ["time.sleep(600)", ""])
async def test_no_worker_outlives_a_host_that_is_killed_or_forgets_to_close(lab_root, tmp_path, busy):
    command = [sys.executable, "-c", HOST, lab_root, busy]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        pids = [int(each) for each in host.stdout.readline().split()]
        if busy:
            await until((tmp_path / "busy").exists)
            host.kill()
        assert host.wait(60) == (-signal.SIGKILL if busy else 0)
        assert len(pids) == 2
        await until(lambda: not any(map(is_running, pids)))
