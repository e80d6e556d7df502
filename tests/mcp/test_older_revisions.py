"""Batches, and what older clients send that is not quite by the book, on both transports."""

import asyncio
import contextlib
import json
import subprocess
import sys

import pytest

from actum import Identity
from actum.mcp import McpServer
from tests.mcp.library import shelf
from tests.support.mcp import ACCEPT, over_http, over_stdio

BATCHING = "2025-03-26"
pytestmark = pytest.mark.timeout(60)
both_transports = pytest.mark.parametrize("transport", ["http", "stdio"])


async def anyone(request):
    return Identity("ada")


@contextlib.asynccontextmanager
async def exchanging(transport, version):
    """Yield a function that sends any JSON and gives the answer."""
    if transport == "http":
        opened = over_http(McpServer(shelf.books), version, auth=anyone)
    else:
        opened = over_stdio(f"{shelf.__file__}:books", version=version)
    async with opened as client:

        async def exchange(message):
            if transport == "http":
                headers = ACCEPT | client.extra
                answer = await client.http.post("/mcp", content=json.dumps(message), headers=headers)
                return answer.json() if answer.content else answer.status_code
            client.send(json.dumps(message).encode())
            return json.loads(await client.process.stdout.readline())

        yield exchange


def request(id, method, params=None):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def echo(id, text):
    return request(id, "tools/call", {"name": "echo", "arguments": {"text": text}})


def cancel(id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}


@both_transports
async def test_a_batch_is_answered_by_one_array(transport):
    async with exchanging(transport, BATCHING) as exchange:
        read, again = request(3, "resources/read", {"uri": "books://9"}), request(4, "initialize")
        answers = await exchange(
            [echo(1, "a"), cancel(77), request("two", "ping"), read, again, 5, [echo(6, "")]]
        )
        assert [each.get("id") for each in answers] == [1, "two", 3, 4, None, None]
        assert answers[0]["result"]["content"] == [{"type": "text", "text": '{"value":"a"}'}]
        assert answers[2]["result"]["contents"][0]["text"] == "# Book 1, first"
        assert [each["error"]["code"] for each in answers[3:]] == [-32601, -32600, -32600]
        for refused in [], [request(each, "ping") for each in range(101)]:
            assert "1 to 100" in (await exchange(refused))["error"]["message"]
        crowded, other = await exchange([request(7, "ping", {"_meta": {"a": [0] * 2000}}), echo(8, "")])
        assert (crowded["id"], crowded["error"]["code"], "result" in other) == (7, -32600, True)
        waiting = request(8, "tools/call", {"name": "wait"})
        assert [each["id"] for each in await exchange([waiting, cancel(8), echo(9, "")])] == [9]
        if transport == "http":
            assert await exchange([cancel(1)]) == 202


async def test_a_cancellation_right_behind_a_batch_reaches_its_call():
    async with over_stdio(f"{shelf.__file__}:books", version=BATCHING) as client:
        batch = [request(8, "tools/call", {"name": "wait"}), echo(9, "")]
        client.send(f"{json.dumps(batch)}\n{json.dumps(cancel(8))}".encode())
        line = await asyncio.wait_for(client.process.stdout.readline(), 20)
        assert [each["id"] for each in json.loads(line)] == [9]


@both_transports
@pytest.mark.parametrize("version", ["2025-06-18", "2024-11-05"])
async def test_other_revisions_have_no_batches(transport, version):
    async with exchanging(transport, version) as exchange:
        assert "Send no batches" in (await exchange([echo(1, "a")]))["error"]["message"]


@both_transports
async def test_null_params_are_none_and_half_a_surrogate_pair_is_answered_by_its_id(transport):
    async with exchanging(transport, BATCHING) as exchange:
        assert len((await exchange(request(1, "tools/list", None)))["result"]["tools"]) == 2
        assert "result" in await exchange(request(2, "tools/call", {"name": "echo", "arguments": None}))
        broken = await exchange(echo(3, "cut \ud83d"))
        assert (broken["id"], broken["error"]["code"]) == (3, -32700)
        assert (await exchange(echo("\ud83d", "")))["error"]["code"] == -32700
        assert (await exchange(echo(4, "\U0001f600")))["result"]["structuredContent"] == {"value": "😀"}


def test_a_stdio_server_starts_without_the_http_stack():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "actum",
        "serve",
        shelf.__file__,
        "--stdio",
        "--read-only",
    ]
    asked = json.dumps(request(1, "resources/read", {"uri": "books://9"}))
    done = subprocess.run(command, input=asked + "\n", capture_output=True, text=True)
    assert "# Book 1" in done.stdout
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "pydantic" in imported and imported.isdisjoint(
        {"starlette", "uvicorn", "httpx2", "fastapi", "mcp"}
    )
