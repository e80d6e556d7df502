"""A server's work may outlast its call. Serial calls never overlap it, and nothing waits for it for good."""

import asyncio
import contextlib
import json

import httpx2
import psutil
import pytest

from actum.gateway._server.timings import Timings
from tests.gateway.desk import Front, approved, entry, front, starts, tool
from tests.gateway.servers import MODERN, gone, running, unruly, unruly_remote
from tests.support.waiting import until


class Notes:
    """A file that the unruly server appends to, losing one of any two writes that overlap."""

    def __init__(self, folder, record):
        self.file, self.gate, self.record = folder / "notes", folder / "gate", record
        self.file.write_text("")
        (listed := folder / "tools.json").write_text(json.dumps([tool("append")]))
        self.options = ["--tools", listed, "--record", record]

    async def begin_slow_write(self, client):
        task = asyncio.create_task(
            client.call("odd__append", file=str(self.file), text="a", gate=str(self.gate))
        )
        await until(lambda: '"read": "a"' in self.record.read_text())
        return task

    async def write(self, client):
        await client.call("odd__append", file=str(self.file), text="b")

    async def write_behind_the_slow_one(self, client):
        second = asyncio.create_task(self.write(client))
        await asyncio.wait([second], timeout=0.3)  # Its chance to overlap.
        self.gate.touch()
        await second
        return self.file.read_text()


@pytest.fixture
def notes(tmp_path, record):
    return Notes(tmp_path, record)


async def cancel(task):
    task.cancel()
    await asyncio.wait([task])


@pytest.mark.parametrize("kind", ["process", "session", "stateless", "timeout"])
async def test_a_cancelled_serial_call_keeps_its_turn_until_the_server_has_answered(tmp_path, notes, kind):
    with contextlib.ExitStack() as stack:
        server = unruly(*notes.options, serial=True)
        if kind in ("session", "stateless"):
            speaks = MODERN if kind == "stateless" else "2025-11-25"
            server = stack.enter_context(unruly_remote(*notes.options, "--speaks", speaks, serial=True))
        gateway, _ = await approved(tmp_path, {"odd": server})
        async with front(gateway) as client:
            pid = await client.pid()
            if kind == "timeout":
                await gateway.transition("odd", unruly(*notes.options, serial=True, tool_timeout_sec=0.1))
                given = {"file": str(notes.file), "text": "a", "gate": str(notes.gate)}
                assert await client.code("odd__append", **given) == "Timeout"
                await gateway.transition("odd", server)
            else:
                await cancel(await notes.begin_slow_write(client))
            assert await notes.write_behind_the_slow_one(client) == "ab"
            assert await client.pid() == pid


async def test_a_process_that_never_finishes_a_cancelled_call_is_ended_first(tmp_path, notes):
    gateway, _ = await approved(tmp_path, {"odd": unruly(*notes.options, serial=True)}, Timings(patience=0))
    async with front(gateway) as client:
        first = await client.pid()
        await cancel(await notes.begin_slow_write(client))
        await notes.write(client)
        assert not running(first) and notes.file.read_text() == "b"


@pytest.mark.parametrize("was_serial", [False, True])
@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_call_on_the_old_process_holds_the_turn_after_a_swap(
    tmp_path, notes, was_serial, is_cancelled
):
    old = unruly(*notes.options, serial=was_serial)
    new = unruly(*notes.options, "--instructions", "New.", serial=True)
    gateway, governor = await approved(tmp_path, {"odd": old})
    async with front(gateway) as client:
        first, slow = await client.pid(), await notes.begin_slow_write(client)
        await governor.approve((await gateway.review("odd", new)).digest, by="ada")
        assert (await gateway.transition("odd", new, drain=0.01)).accepted
        if is_cancelled:
            await cancel(slow)
        written = await notes.write_behind_the_slow_one(client)
        await gone(first)
        await asyncio.wait([slow])
    # A cancellation that the server was told of lets its process end at once.
    assert written == notes.file.read_text() == ("b" if is_cancelled and not was_serial else "ab")


async def test_a_call_cancelled_before_serial_was_turned_on_holds_the_turn(desk, notes, monkeypatch):
    (may_start := desk.folder / "start").touch()
    server = unruly(*notes.options, "--gate", may_start)
    await desk.approve(odd=entry(server))
    async with desk.following(Timings(serial_wait=0.1)) as client:
        await cancel(await notes.begin_slow_write(client))
        monkeypatch.setenv("GATE", str(may_start))
        edited = entry(unruly(*notes.options, "--gate", "${GATE}"), serial=True)
        (other := desk.folder / "other.json").write_text(json.dumps({"mcpServers": {"odd": edited}}))
        await desk.actum("gateway", "review", other, "--yes")
        may_start.unlink()  # The new process can't start, so the old one takes the serial calls.
        count = len(starts(notes.record))
        desk.write(odd=edited)
        await until(lambda: len(starts(notes.record)) > count)
        assert await client.code("odd__append", file=str(notes.file), text="b") == "Overloaded"


async def test_a_silent_call_is_cancelled_unless_its_timeout_is_longer(tmp_path, record):
    servers = {"odd": unruly("--record", record), "slow": unruly(tool_timeout_sec=60)}
    gateway, _ = await approved(tmp_path, servers, Timings(longest_silence=0.1))
    async with front(gateway) as client:
        patient = asyncio.create_task(client.call("slow__wait", seconds=0.8))
        failure = await client.failure("odd__wait")
        assert failure["code"] == "Cancelled" and "neither an answer nor progress" in str(failure)
        await until(lambda: "notifications/cancelled" in record.read_text())
        await patient


@pytest.mark.parametrize("meta", [{"progressToken": 1}, {}])
async def test_progress_keeps_a_call_going_whether_or_not_its_caller_wants_it(tmp_path, meta):
    gateway, _ = await approved(tmp_path, {"odd": unruly()}, Timings(longest_silence=1))
    async with front(gateway) as client:
        arguments = {"steps": 30, "pause": 0.05}
        sent = await client.send("tools/call", name="odd__progress", arguments=arguments, _meta=meta)
    assert "structuredContent" in sent.text and "Cancelled" not in sent.text
    assert ("notifications/progress" in sent.text) == bool(meta)


async def test_a_silent_serial_call_to_a_remote_server_gives_up_its_turn(tmp_path):
    with unruly_remote(serial=True) as remote:
        gateway, _ = await approved(tmp_path, {"odd": remote}, Timings(longest_silence=1.5))
        async with front(gateway) as client:
            assert await client.code("odd__wait") == "Cancelled"
            following = asyncio.create_task(client.value("odd__seen"))
            assert "DELETE" in [each.get("verb") for each in await following]


@pytest.mark.once
async def test_a_stalled_remote_server_holds_only_its_share_of_connections(desk, record):
    with unruly_remote("--record", record) as stalled, unruly_remote() as good:
        await desk.approve(stalled=entry(stalled), good=entry(good))
        with desk.served() as gateway:
            port = httpx2.URL(gateway.url).port
            call = json.dumps(
                {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "stalled__wait"}}
            )
            # Before 2026, a caller that leaves has not cancelled its call.
            request = (
                f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nContent-Type: application/json\r\n"
                "Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: 2025-11-25\r\n"
                f"Content-Length: {len(call)}\r\n\r\n{call}"
            )
            async with httpx2.AsyncClient(timeout=60) as http:
                client = Front(http, gateway.url)
                await client.call("stalled__echo")
                callers = [(await asyncio.open_connection("127.0.0.1", port))[1] for _ in range(200)]
                for caller in callers:
                    caller.write(request.encode())
                await until(lambda: record.read_text().count('"name": "wait"') >= 128)
                assert await client.code("stalled__echo") == "Overloaded"
                for caller in callers:
                    caller.close()
                await client.call("good__echo")
            held = psutil.Process(gateway.process.pid).net_connections()
            assert sum(each.raddr[1:] == (httpx2.URL(stalled.url).port,) for each in held) <= 132
