"""On stdio, calls past `max_in_flight` wait for their turn."""

import asyncio
import contextlib
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.gateway.desk import Desk, entry, until
from tests.gateway.servers import unruly
from tests.support.mcp import MODERN, StdioClient, failure, value


@contextlib.asynccontextmanager
async def started(*command, version=MODERN, **options):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=pipe, **options)
    try:
        yield StdioClient(process, version)
    finally:
        process.terminate()
        process.stdin.close()
        await process.communicate()


@pytest.fixture
def serve(tmp_path):
    (root := tmp_path / "root").mkdir()
    shutil.copy(Path(__file__).with_name("waiting_server.py"), root)
    return lambda kind, **more: started(sys.executable, "-B", "waiting_server.py", kind, cwd=root, **more)


def send(client, name, **arguments):
    client.send(message := client.message("tools/call", {"name": name, "arguments": arguments}))
    return message["id"]


def cancel(client, request):
    client.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request}})


@pytest.mark.parametrize("kind", ["select", "managed", "two selections", "view", "worker"])
async def test_six_calls_take_turns_in_a_service_that_has_room_for_two(serve, kind):
    async with serve(kind) as client:
        for name in ["work", "also_work" if kind == "two selections" else "work"] * 3:
            send(client, name)
        assert {value(await client.receive()) for _ in range(6)} <= {1, 2}


async def test_a_call_waits_for_those_that_timed_out_and_still_clean_up(serve):
    async with serve("select") as client:
        for name in "linger", "linger", "work":
            send(client, name)
        assert [failure(await client.receive())["code"] for _ in range(2)] == ["Timeout", "Timeout"]
        assert value(await client.receive()) == 1


async def test_answers_and_cancellations_get_through_while_calls_wait(serve):
    async with serve("managed", version="2025-11-25") as client:
        about = {"capabilities": {"elicitation": {}}, "clientInfo": {"name": "tests", "version": "1"}}
        await client.request("initialize", {"protocolVersion": client.version, **about})
        asking = send(client, "ask")
        question = json.loads(await client.process.stdout.readline())
        first, second, waiting = (send(client, "work", seconds=600) for _ in range(3))
        client.send(
            json.dumps({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept"}}).encode()
        )
        await client.request("ping")
        cancel(client, waiting)
        cancel(client, first)
        answer = await client.receive()
        assert (answer["id"], value(answer)) == (asking, "went on")
        cancel(client, second)


async def test_a_gateways_limit_that_is_raised_applies_to_the_calls_that_wait(tmp_path):
    desk, record = Desk(tmp_path), tmp_path / "record.jsonl"
    server = unruly("--record", record)
    await desk.approve(odd=entry(server, max_in_flight=1))
    async with started(*desk.command("--stdio")) as client:
        send(client, "odd__wait")
        send(client, "odd__release")
        await until(lambda: '"name": "wait"' in record.read_text())
        assert '"name": "release"' not in record.read_text()
        desk.write(odd=entry(server, max_in_flight=2))
        results = [(await client.receive())["result"] for _ in range(2)]
        assert [each["structuredContent"] for each in results] == [{"value": None}] * 2
