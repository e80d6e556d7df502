"""Back-pressure on standard input and output."""

import asyncio
import contextlib
import fcntl
import json
import os
import select
import struct
import termios

import psutil
import pytest

from tests.serving.running import APP, MB, memory, started
from tests.support.mcp import MODERN, Client, value
from tests.support.waiting import until

STDIO = """
import asyncio
from actum import Service
from actum.mcp import McpServer
from tests.serving.shop import Shop

asyncio.run(McpServer(Service(Shop, Shop(), max_in_flight=2)).run_stdio(send_timeout=0.2))
"""


def lines(*messages):
    return b"".join(json.dumps(each).encode() + b"\n" for each in messages)


def call(client, name, **arguments):
    return client.message("tools/call", {"name": name, "arguments": arguments})


@contextlib.contextmanager
def pipe():
    ends = os.pipe()
    with open(ends[0], "rb") as reading, open(ends[1], "wb", buffering=0) as writing:
        yield reading, writing


def unread(reading):
    return struct.unpack("i", fcntl.ioctl(reading, termios.FIONREAD, b"\0" * 4))[0]


@pytest.mark.parametrize("method", ["server/discover", "tools/call"])
async def test_unread_answers_are_bounded_in_bytes_and_all_arrive(method):
    async def is_at_rest():
        before = psutil.Process(process.pid).cpu_times()
        await asyncio.sleep(0.3)
        return before == psutil.Process(process.pid).cpu_times()

    client, params = Client(MODERN), {"name": "big", "arguments": {"size": 150_000}}
    with pipe() as (reading, writing):
        words = "-m", "actum", "serve", "tests.serving.shop:wordy", "--stdio"
        async with started(*words, stdin=asyncio.subprocess.PIPE, stdout=writing) as process:
            writing.close()
            process.stdin.write(lines(call(client, "echo")))
            await asyncio.to_thread(reading.readline)
            before = memory(process)
            process.stdin.write(lines(*(client.message(method, params) for _ in range(1000))))
            process.stdin.close()
            await until(lambda: unread(reading))
            await until(is_at_rest)
            assert memory(process) < before + 40 * MB
            sizes = await asyncio.to_thread(lambda: [len(line) for line in reading])
            assert (len(sizes), min(sizes) > 300_000, await process.wait()) == (1000, True, 0)


async def test_no_pipelined_call_is_refused():
    client = Client(MODERN)
    calls = [call(client, "echo", text=str(number)) for number in range(1, 20_001)]
    async with started("-m", "actum", "serve", APP, "--stdio", stdin=asyncio.subprocess.PIPE) as process:
        out, _ = await process.communicate(lines(*calls))
    answers = {each["id"]: value(each) for each in map(json.loads, out.splitlines())}
    assert answers == {number: str(number) for number in range(1, 20_001)}


async def test_nor_is_one_of_a_batch():
    client = Client("2025-03-26")
    opening = client.message("initialize", {"protocolVersion": client.version})
    batch = [call(client, "echo", text=str(number)) for number in range(50)]
    async with started("-c", STDIO, stdin=asyncio.subprocess.PIPE) as process:
        out, _ = await process.communicate(lines(opening, batch))
    assert [value(each) for each in json.loads(out.splitlines()[1])] == [str(each) for each in range(50)]


async def test_a_call_waits_for_room_in_its_service_and_cancellations_are_still_heard():
    client = Client(MODERN)
    calls = [*(call(client, "hold") for _ in range(3)), call(client, "counts")]
    cancels = [
        {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": n}} for n in (3, 1)
    ]
    async with started("-c", STDIO, stdin=asyncio.subprocess.PIPE) as process:
        process.stdin.write(lines(*calls, client.message("tools/list")))
        assert json.loads(await process.stdout.readline())["id"] == 5
        process.stdin.write(lines(*cancels))
        answer = json.loads(await process.stdout.readline())
        assert (answer["id"], value(answer)) == (4, [1, 0])


async def test_calls_that_wait_are_bounded_in_bytes():
    client = Client(MODERN)
    with pipe() as (reading, writing):
        async with started("-c", STDIO, stdin=reading) as process:
            writing.write(lines(call(client, "hold"), call(client, "hold"), client.message("tools/list")))
            await process.stdout.readline()
            data = memoryview(lines(*(call(client, "echo", text="x" * MB) for _ in range(40))))
            os.set_blocking(writing.fileno(), False)
            while data and select.select([], [writing], [], 1)[1]:
                data = data[writing.write(data) :]
            assert len(data) > 20 * MB


async def test_a_client_that_is_far_behind_and_reads_nothing_is_given_up():
    with pipe() as (_, writing):
        async with started("-c", STDIO, stdin=asyncio.subprocess.PIPE, stdout=writing) as process:
            process.stdin.write(lines(call(Client(MODERN), "big", size=10 * MB)))
            assert await process.wait() == 1
            assert b"has read none of its answers for 0.2 s" in await process.stderr.read()


async def test_sigterm_ends_a_server_whose_client_is_far_behind():
    client = Client(MODERN)
    with pipe() as (reading, writing):
        words = "-m", "actum", "serve", APP, "--stdio", "--grace", "0"
        async with started(*words, stdin=asyncio.subprocess.PIPE, stdout=writing) as process:
            process.stdin.write(lines(*(call(client, "big", size=5 * MB) for _ in range(50))))
            await until(lambda: unread(reading))
            process.terminate()
            await asyncio.wait_for(process.wait(), 30)
            assert b"did not read the last answers" in await process.stderr.read()


@pytest.mark.parametrize(
    "words",
    [["serve", APP, "--stdio"], ["call", APP, "shop", "big", "--size", str(MB)]],
    ids=["serve", "call"],
)
async def test_non_blocking_pipes_carry_the_whole_answer(words):
    client = Client(MODERN)
    with pipe() as (reading, writing), pipe() as (given, giving):
        os.set_blocking(writing.fileno(), False)
        os.set_blocking(given.fileno(), False)
        async with started("-m", "actum", *words, stdin=given, stdout=writing) as process:
            for _ in range(2 if "serve" in words else 1):  # The second finds the input empty for a while.
                giving.write(lines(call(client, "big", size=MB)))
                await until(lambda: not select.select([], [writing], [], 0)[1])
                assert "x" * MB in json.dumps(json.loads(reading.readline()))
            giving.close()
            assert await process.wait() == 0
