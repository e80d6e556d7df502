"""The gateway as a process: among unruly servers, and killed."""

import asyncio
import json
import subprocess

import httpx2
import psutil
import pytest

from tests.gateway.desk import Front, entry, starts, tool
from tests.gateway.servers import gone, unruly
from tests.support.waiting import until

pytestmark = pytest.mark.once
MIB = 2**20


async def test_unruly_servers_touch_no_other_and_memory_stays_bounded(desk, record, monkeypatch):
    names = ["good", "crash", "rubbish", "endless", "noisy", "nagging", "huge", "deaf"]
    (listed := desk.folder / "tools.json").write_text("[]")
    await desk.approve(
        **dict.fromkeys(names, entry(unruly())),
        hanging=entry(unruly("--start", "${HANG:-now}"), startup_timeout_sec=600),
        failing=entry(unruly("--start", "${FAIL:-now}", "--record", record)),
        bloated=entry(unruly("--tools", listed, "--pages", 10_000)),
    )
    listed.write_text(json.dumps([tool(f"t{number}") for number in range(9000)]))
    monkeypatch.setenv("HANG", "hang")
    monkeypatch.setenv("FAIL", "crash")
    nag = json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}) + "\n"
    floods = {
        "rubbish": ("not json\n", 1),
        "endless": ("x" * 64, 1),
        "noisy": ("log\n", 2),
        "nagging": (nag, 1),
    }

    with desk.served() as gateway:
        async with httpx2.AsyncClient(timeout=None) as http:
            client, process = Front(http, gateway.url), psutil.Process(gateway.process.pid)
            good, tools = await client.pid("good"), await client.tools()
            before = peak = process.memory_info().rss

            async def unruly_work():
                assert await client.code("crash__crash") == "TransportError"
                assert await client.code("failing__echo") == "Unavailable"
                assert await client.code("huge__huge", bytes=100 * MIB) == "TransportError"
                await client.call("huge__echo")
                await client.call("crash__echo")
                await client.call("bloated__echo")
                await until(lambda: len(starts(record)) > 4)

            await client.call("deaf__deaf")
            stuck = [client.send("tools/call", name=f"{name}__echo") for name in ("hanging", "deaf")]
            stuck += [
                client.send("tools/call", name=f"{name}__flood", arguments={"text": text, "fd": fd})
                for name, (text, fd) in floods.items()
            ]
            stuck, work, calls = list(map(asyncio.create_task, stuck)), asyncio.create_task(unruly_work()), 0
            while not work.done() or calls < 100:
                assert await client.value("good__echo", n=calls) == {"n": calls}
                calls, peak = calls + 1, max(peak, process.memory_info().rss)
            await work
            assert not any(each.done() for each in stuck)
            assert (await client.pid("good"), await client.tools()) == (good, tools)
            for each in stuck:
                each.cancel()
            await asyncio.wait(stuck)
            children = [each.pid for each in process.children(recursive=True)]
    assert peak - before < 128 * MIB and gateway.log.stat().st_size < MIB
    assert gateway.process.returncode == 0 and "Traceback" not in gateway.log.read_text()
    await gone(*children)


async def test_after_kill_9_on_http_no_child_or_grandchild_is_left(desk):
    await desk.approve(a=entry(unruly("--stubborn")), b=entry(unruly()))
    with desk.served() as gateway:
        async with httpx2.AsyncClient() as http:
            client = Front(http, gateway.url)
            pids = [*await client.value("a__spawn"), *await client.value("b__spawn")]
        await kill(gateway.process, pids)


async def test_after_kill_9_on_stdio_no_child_or_grandchild_is_left(desk):
    await desk.approve(odd=entry(unruly()))
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "odd__spawn"}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(desk.command("--stdio"), text=True, start_new_session=True, **pipes) as process:
        print(json.dumps(call), file=process.stdin, flush=True)
        answer = next(each for each in map(json.loads, process.stdout) if "id" in each)
        await kill(process, answer["result"]["structuredContent"]["value"])


async def kill(process, pids):
    family = [each.pid for each in psutil.Process(process.pid).children(recursive=True)]
    assert set(pids) <= set(family)
    process.kill()
    await gone(*family)
