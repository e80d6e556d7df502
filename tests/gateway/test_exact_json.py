"""Arguments, results and errors pass through a gateway byte for byte."""

import asyncio
import contextlib
import json

import pytest

from actum.mcp._protocol.envelope import object_of
from tests.gateway.desk import approved, entry, front
from tests.gateway.servers import unruly, unruly_remote
from tests.support.mcp import META, MODERN, VERSIONS

EXACT = '{"n":1234567890.123456789012,"big":123456789012345678901234567890,"far":1e999,"z":-0,"k":1,"k":2.50}'
ELICITS = META | {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}
BLOCK = f'{{"type":"text","text":"cut \\ud83d","_meta":{EXACT}}}'
SAID = [
    f'"result":{{"content":[],"structuredContent":{EXACT}}}',
    f'"result":{{"content":[{BLOCK}],"resultType":"complete"}}',
    f'"result":{{"content":[],"resultType":"complete","_meta":{{"io.modelcontextprotocol/serverInfo":{{}},"a":{EXACT}}}}}',
    f'"error":{{"code":7,"message":"No.","data":{EXACT}}}',
]


def call(revision, name, arguments, gap="", **more):
    more |= {"_meta": ELICITS} if revision == MODERN else {}
    written = {key: json.dumps(each).encode() for key, each in {"name": name, **more}.items()}
    params = object_of(written | {"arguments": arguments.encode()}).decode()
    return f'{{"jsonrpc":"2.0",{gap}"id":1,"method":"tools/call","params":{params}}}'


def say(said):
    return json.dumps({"lines": [f'{{"jsonrpc":"2.0","id":$ID,{said}}}']})


def last_line(record):
    lines = [json.loads(each).get("line", "") for each in record.read_text().splitlines()]
    return [each for each in lines if "tools/call" in each][-1]


async def post(client, revision, name, arguments, **more):
    headers = {"content-type": "application/json", "mcp-protocol-version": revision}
    headers |= {"mcp-method": "tools/call", "mcp-name": name}
    body = call(revision, name, arguments, "\r\n", **more)
    return (await client.http.post(client.url, content=body, headers=headers)).text


async def test_arguments_with_line_breaks_arrive_unchanged_from_every_revision(tmp_path, record):
    gateway, _ = await approved(tmp_path, {"odd": unruly("--record", record)})
    async with front(gateway) as client:
        for revision in VERSIONS:
            await post(client, revision, "odd__release", f'{{"from":"{revision}",\n"a":{EXACT}}}')
            assert f'"arguments":{{"from":"{revision}", "a":{EXACT}}}' in last_line(record)


@pytest.mark.parametrize("link", ["stdio", "json", "events"])
async def test_results_and_errors_arrive_unchanged_in_every_revision(tmp_path, link):
    with contextlib.nullcontext(unruly()) if link == "stdio" else unruly_remote(answers=link) as server:
        gateway, _ = await approved(tmp_path, {"odd": server})
        async with front(gateway) as client:
            for revision in VERSIONS:
                for said in SAID:
                    assert EXACT in await post(client, revision, "odd__say", say(said)), (revision, said)


async def test_no_repeated_key_gets_past_an_interceptor(tmp_path, record):
    async def allow(call, proceed):
        return await proceed()

    gateway, _ = await approved(tmp_path, {"odd": unruly("--record", record)}, interceptors=[allow])
    async with front(gateway) as client:
        for arguments in '{"k":1,"k":2}', '{"a":[{"k":1,"\\u006b":2}]}':
            assert "is written twice" in await post(client, MODERN, "odd__release", arguments)
        assert "tools/call" not in record.read_text()
        await post(client, MODERN, "odd__release", once := '{"k":1e999,"a":{"k":2.50}}')
    assert f'"arguments":{once}' in last_line(record)


async def test_a_person_confirms_the_very_arguments_that_the_server_gets(tmp_path, record):
    gateway, _ = await approved(tmp_path, {"odd": unruly("--record", record, confirm_tools=["release"])})
    async with front(gateway) as client:
        asked = json.loads(await post(client, MODERN, "odd__release", EXACT))["result"]
        assert EXACT in asked["inputRequests"]["confirm"]["params"]["message"]
        yes = {"requestState": asked["requestState"], "inputResponses": {"confirm": {"action": "accept"}}}
        await post(client, MODERN, "odd__release", EXACT.replace("789012,", "789013,"), **yes)
        assert "tools/call" not in record.read_text()
        await post(client, MODERN, "odd__release", EXACT, **yes)
    assert f'"arguments":{EXACT}' in last_line(record)


async def test_on_stdio_all_passes_unchanged_in_every_revision(desk, record):
    async def exchange(line):
        process.stdin.write(line.encode() + b"\n")
        while b"list_changed" in (answer := await process.stdout.readline()):
            pass
        return answer.decode()

    await desk.approve(odd=entry(unruly("--record", record), confirm_tools=["echo"]))
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*desk.command("--stdio"), stdin=pipe, stdout=pipe)
    try:
        for revision in VERSIONS:
            if revision != MODERN:
                about = {"protocolVersion": revision, "capabilities": {"elicitation": {}}}
                await exchange(
                    json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": about})
                )
            shape = "[%s]" if revision == "2025-03-26" else "%s"
            for said in SAID:
                assert EXACT in await exchange(shape % call(revision, "odd__say", say(said))), (
                    revision,
                    said,
                )
            await exchange(shape % call(revision, "odd__release", EXACT, "\r"))
            assert f'"arguments":{EXACT}' in last_line(record)
            if revision == "2025-06-18":
                question = json.loads(await exchange(call(revision, "odd__echo", EXACT)))
                assert EXACT in question["params"]["message"]
                await exchange(
                    json.dumps({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept"}})
                )
                assert '"echo"' in last_line(record) and f'"arguments":{EXACT}' in last_line(record)
    finally:
        process.stdin.close()
        await process.communicate()
