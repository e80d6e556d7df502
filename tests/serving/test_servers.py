"""The same app on each ASGI server, and on a host that can't stream."""

import asyncio
import contextlib
import json
import resource

import pytest
from mangum import Mangum
from mcp import Client

from actum.app import create_app
from tests.serving.running import MB, memory, request, running, sent
from tests.serving.shop import Shop
from tests.support.mcp import ACCEPT, LEGACY, MODERN, HttpClient, value
from tests.support.waiting import until

API = "/api/actions/shop"


@pytest.mark.parametrize("server", ["uvicorn", "hypercorn", "granian"])
async def test_calls_streams_and_shutdown_work_on(server):
    async def pieces():
        for piece in b'{"text"', b': "a', b'b"}':
            yield piece
            await asyncio.sleep(0.01)

    async def holding(count):
        return (await http.post(f"{API}/counts")).json()[0] == count

    async with running(server) as (process, http):
        assert (await http.post(f"{API}/echo", json={"text": "å"})).json() == "å"
        assert (await http.post(f"{API}/echo", content=pieces(), headers=ACCEPT)).json() == "ab"
        assert (await http.post(f"{API}/echo", json={"text": "y" * MB})).json() == "y" * MB
        assert (await http.post(f"{API}/echo", json={"text": 1})).status_code == 400
        assert (await http.post(f"{API}/echo", headers={"host": "elsewhere.test"})).status_code == 403
        assert f"{API}/echo" in (await http.get("/openapi.json")).json()["paths"]
        for mode in "auto", "legacy":
            async with Client(str(http.base_url.join("/mcp")), mode=mode) as client:
                assert (await client.call_tool("big", {"size": MB})).structured_content == {"value": "x" * MB}

        with sent(http, request(f"{API}/echo", {})[:-2]) as stalled:
            assert stalled.recv(12) == b"HTTP/1.1 400"
        with sent(http, request(f"{API}/hold", {})):
            await until(lambda: holding(1))
        await until(lambda: holding(0))
        client = HttpClient(http)
        call = client.message("tools/call", {"name": "hold", "_meta": {"progressToken": 1}})
        async with client.stream(call) as (_, events):
            assert (await anext(events))["params"]["progress"] == 1
        await until(lambda: holding(0))

        async with client.listen() as modern, HttpClient(http, LEGACY[0]).listen() as legacy:
            process.terminate()
            assert [each["result"]["resultType"] async for each in modern] == ["complete"]
            assert [each async for each in legacy] == []
        await http.aclose()
        _, errors = await process.communicate()
        assert b"Traceback" not in errors, errors.decode()


def big_request(surface, size):
    if surface == "http":
        return request(f"{API}/big", {"size": size})
    client = HttpClient(None)
    call = client.message("tools/call", {"name": "big", "arguments": {"size": size}})
    return request("/mcp", call, client.headers(call))


@pytest.mark.parametrize(
    ("server", "surface"),
    [("uvicorn", "http"), ("uvicorn", "mcp"), ("hypercorn", "http"), ("granian", "http")],
)
async def test_results_that_nobody_reads_are_given_up(server, surface):
    async def all_made():
        return (await http.post(f"{API}/counts")).json()[1] == 10

    async with running(server) as (process, http):
        before = memory(process)
        with contextlib.ExitStack() as stack:
            clients = [stack.enter_context(sent(http, big_request(surface, 20 * MB))) for _ in range(10)]
            await until(all_made)
            await until(lambda: memory(process) < before + 50 * MB)
            assert sum(map(len, iter(lambda: clients[0].recv(MB), b""))) < 20 * MB


async def test_a_client_that_keeps_reading_may_take_longer_than_the_deadline():
    async with (
        running("uvicorn") as (_, http),
        http.stream("POST", f"{API}/big", json={"size": 40 * MB}) as answer,
    ):
        size = 0
        async for piece in answer.aiter_raw(MB):
            size += len(piece)
            await asyncio.sleep(0.05)
        assert size == 40 * MB + 2


async def test_progress_that_nobody_reads_is_bounded_in_bytes():
    async with running("uvicorn") as (process, http):
        before, client = memory(process), HttpClient(http)
        arguments = {"count": 500, "size": MB // 2}
        call = client.message(
            "tools/call", {"name": "chatter", "arguments": arguments, "_meta": {"progressToken": 1}}
        )
        with sent(http, request("/mcp", call, client.headers(call))):
            await process.stdout.readuntil(b"chattered")
            assert memory(process) < before + 20 * MB


async def test_idle_listeners_leave_descriptors_for_calls():
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    async with running("actum", preexec_fn=limit) as (_, http):
        with contextlib.ExitStack() as stack:
            listen = request("/mcp", None, ACCEPT, "GET")
            statuses = [stack.enter_context(sent(http, listen)).recv(12)[-3:] for _ in range(300)]
            assert statuses == [b"200"] * 128 + [b"429"] * 172
            assert stack.enter_context(sent(http, request(f"{API}/echo", {}))).recv(12) == b"HTTP/1.1 200"

        async def has_room():
            async with http.stream("GET", "/mcp", headers=ACCEPT) as response:
                return response.status_code == 200

        await until(has_room)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:mangum")
def test_with_no_streams_a_lambda_answers_every_request():
    def ask(method, headers, message=None):
        event = {
            "version": "2.0",
            "rawPath": "/mcp",
            "headers": {"host": "shop.test", **headers},
            "requestContext": {"http": {"method": method, "path": "/mcp", "sourceIp": "192.0.2.1"}},
            "body": message and json.dumps(message),
        }
        return handler(event, None)

    with asyncio.Runner() as runner:
        runner.get_loop()
        handler, client = Mangum(create_app(Shop(), max_streams=0)), HttpClient(None, MODERN)
        refused = ask("GET", ACCEPT)
        assert (refused["statusCode"], refused["headers"]["allow"]) == (405, "POST")
        for each, method in (client, "server/discover"), (HttpClient(None, "2025-11-25"), "initialize"):
            opening = each.message(method, {"protocolVersion": each.version})
            about = json.loads(ask("POST", each.headers(opening), opening)["body"])["result"]
            assert about["capabilities"] == {"tools": {"listChanged": False}}
        listen = client.message("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        answer = json.loads(ask("POST", client.headers(listen), listen)["body"])
        assert (answer["id"], answer["error"]["code"]) == (listen["id"], -32601)
        call = client.message("tools/call", {"name": "big", "arguments": {"size": MB}})
        assert value(json.loads(ask("POST", client.headers(call), call)["body"])) == "x" * MB


@pytest.mark.parametrize("setting", [{"max_streams": -1}, {"send_timeout": 0}, {"send_timeout": "30"}])
def test_a_bad_limit_is_named(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} is "):
        create_app(Shop(), **setting)
