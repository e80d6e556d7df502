import asyncio
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext

import anyio
import pytest

from actum import ContractError, Service, Unavailable, action, contract
from actum.mcp import McpServer
from tests.support.lab import Lab, Refused
from tests.support.mcp import failure, over_http, value


def opener(log, lab=None, failures=0):
    @asynccontextmanager
    async def open_lab():
        log.append("open")
        if log.count("open") <= failures:
            raise OSError("no database")
        async with anyio.create_task_group():  # It must be left in the task that entered it.
            yield lab or Lab()
        log.append("close")

    return open_lab


async def test_a_service_opens_once_and_closes_after_the_last_holder():
    log = []
    service = Service(Lab, opener(log))
    await asyncio.gather(service.__aenter__(), service.__aenter__())
    await asyncio.create_task(service.__aexit__())
    assert log == ["open"]
    await service.__aexit__()
    async with service as lab:
        assert await lab.echo("again") == "again"
    assert log == ["open", "close", "open", "close"]
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_closing_waits_for_calls():
    lab = Lab()
    service = Service(Lab, opener(lab.log, lab))
    call = asyncio.create_task((await service.__aenter__()).hold())
    await lab.started.wait()
    closing = asyncio.create_task(service.__aexit__())
    await asyncio.sleep(0)
    lab.release.set()
    await closing
    assert await call == "done" and lab.log == ["open", "finished", "close"]


async def test_a_client_does_not_reopen_its_service():
    log = []
    async with Service(Lab, opener(log)) as lab:
        pass
    with pytest.raises(Unavailable, match="closed"):
        await lab.echo()
    assert log == ["open", "close"]


async def test_with_no_lifespan_it_opens_at_a_call_tries_again_and_stays_open_until_aclose(caplog):
    log = []
    service = Service(Lab, opener(log, failures=1))
    async with over_http(McpServer(service), lifespan="off") as client:
        assert log == []
        refusal = failure(await client.call("echo"))
        assert (
            refusal["code"] == "Unavailable"
            and "no database" not in str(refusal)
            and "no database" in caplog.text
        )
        assert [value(await client.call("echo", text=text)) for text in "ab"] == ["a", "b"]
    assert log == ["open", "open"]
    await service.aclose()
    assert log[-1] == "close"


async def test_a_surface_does_not_open_a_service_that_it_serves_nothing_of():
    @contract("admin")
    class Admin:
        @action(mcp=False)
        async def reindex(self) -> None:
            """Not a tool."""

    log = []
    async with over_http(McpServer(Service(Admin, opener(log, Admin())), Lab())) as client:
        assert "reindex" not in await client.tools()
    assert log == []


async def test_a_failed_opening_raises_its_own_error():
    with pytest.raises(OSError, match="no database"):
        await Service(Lab, opener([], failures=1)).__aenter__()
    with pytest.raises(ContractError, match="doesn't implement"):
        await Service(Lab, lambda: nullcontext(object())).__aenter__()


async def test_cancelling_an_opening_leaves_nothing():
    opening = asyncio.Event()

    @asynccontextmanager
    async def never():
        opening.set()
        yield await asyncio.Event().wait()

    task = asyncio.create_task(Service(Lab, never).__aenter__())
    await opening.wait()
    task.cancel()
    await asyncio.wait([task])
    assert asyncio.all_tasks() == {asyncio.current_task()}


def test_threads_share_a_service_through_blocking_clients():
    log, together = [], threading.Barrier(4)
    service = Service(Lab, opener(log))

    def work(text):
        with service.blocking() as client:
            together.wait()
            with pytest.raises(Refused):
                client.call(Lab.refuse, why="no")
            return client.call(Lab.echo, text)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, "abcd")) == list("abcd")
    assert log == ["open", "close"]


async def test_a_blocking_client_uses_the_loop_that_the_service_is_open_on():
    def work():
        with service.blocking() as client:
            return client.call(Lab.echo, "a")

    log = []
    service = Service(Lab, opener(log))
    async with service:
        assert await asyncio.to_thread(work) == "a"
        with pytest.raises(RuntimeError, match="Use `async with`"):
            work()
    assert log == ["open", "close"]


def test_ctrl_c_in_a_blocking_call_waits_for_cleanup():
    program = """
from actum import Service
from tests.support.lab import Lab
class Loud(Lab):
    async def hold(self):
        print("started", flush=True)
        return await super().hold()
lab = Loud()
with Service(Lab, lab).blocking() as client:
    try:
        client.call(Lab.hold)
    except KeyboardInterrupt:
        print(lab.log)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == "['cancelled']\n"
