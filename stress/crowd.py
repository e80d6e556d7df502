"""Many connections at once, each doing a random mix of things, and every answer checked."""

import asyncio
import json
import random
import time
from collections import Counter

from stress.wire import MODERN, PATIENCE, Failure, expect, head, http, mcp, post, serving

VERSIONS = [MODERN, MODERN, "2025-11-25", "2025-06-18"]
ECHO = "/api/actions/load/echo"
FOR_EVER = 3600
#: How much more the server may hold at rest after the run than after the warm-up.
SLACK = {"blocks": 3000, "resident_kib": 8 * 1024}


def tool(version, name, meta=None, headers=None, **arguments):
    return mcp(version, "tools/call", {"name": name, "arguments": arguments, "_meta": meta or {}}, headers)


def unique(chance):
    """Text that no other call sends, so that an answer to the wrong caller shows."""
    return chance.randbytes(chance.choice([8, 8, 8, 2000])).hex()


async def http_call(connection, chance):
    text, name = unique(chance), chance.choice(["echo", "echo", "echo_on_thread"])
    expect(await connection.ask(http(name, text=text)), (200, text))


async def mcp_call(connection, chance):
    text, name = unique(chance), chance.choice(["echo", "changing", "echo_on_thread"])
    status, answer = await connection.ask(tool(chance.choice(VERSIONS), name, text=text))
    expect((status, answer["result"]["structuredContent"]), (200, {"value": text}))


async def declared_error(connection, chance):
    text = unique(chance)
    if chance.random() < 0.5:
        status, failure = await connection.ask(http("decline", text=text))
        expect(status, 422)
    else:
        _, answer = await connection.ask(tool(chance.choice(VERSIONS), "decline", text=text))
        failure = json.loads(answer["result"]["content"][0]["text"])
    expect(failure["value"], {"text": text})


async def call_with_progress(connection, chance):
    await connection.stream(tool(chance.choice(VERSIONS), "wait", {"progressToken": 1}, seconds=0.1))
    expect((await connection.event())["method"], "notifications/progress")
    expect((await connection.event())["result"]["structuredContent"], {"value": 0.1})
    expect(await connection.event(), None)


async def tool_list(connection, chance):
    _, answer = await connection.ask(mcp(chance.choice(VERSIONS), "tools/list", {}))
    expect(len(answer["result"]["tools"]), 6)


async def cancelled_in_session(connection, chance):
    version, client = chance.choice(VERSIONS[2:]), {"name": "stress", "version": "1"}
    opening = {"protocolVersion": version, "capabilities": {}, "clientInfo": client}
    expect((await connection.ask(mcp(version, "initialize", opening)))[0], 200)
    session = {"mcp-session-id": connection.headers["mcp-session-id"]}
    await connection.stream(tool(version, "wait", {"progressToken": 1}, session, seconds=FOR_EVER))
    await connection.event()
    other = type(connection)(connection.port)
    try:
        cancel = mcp(version, "notifications/cancelled", {"requestId": 1}, session, request=None)
        expect(await other.ask(cancel), (202, None))
    finally:
        other.drop()
    expect(await connection.event(), None)


async def disconnect(connection, chance):
    requests = [
        http("wait", seconds=FOR_EVER),
        tool(MODERN, "wait", seconds=FOR_EVER),
        tool(MODERN, "wait", {"progressToken": 1}, seconds=FOR_EVER),
        # A 2025 call goes on when its client leaves.
        tool("2025-11-25", "wait", {"progressToken": 1}, {"mcp-session-id": unique(chance)}, seconds=0.3),
    ]
    request = chance.choice(requests)
    await connection.send(request if chance.random() < 0.7 else request[: chance.randrange(len(request))])
    await asyncio.sleep(chance.choice([0, 0.001, 0.05, 0.2]))
    connection.drop(reset=chance.random() < 0.5)


async def bad_request(connection, chance):
    text = unique(chance)
    request, status = chance.choice(
        [
            (post(ECHO, b'{"text": '), 400),
            (http("echo", **{text: 1}), 400),
            (http(text), 404),
            (post(ECHO, {}, {"content-type": text}), 415),
            (post(ECHO, {}, {"host": text}), 403),
            (post("/mcp", {}, {"origin": f"http://{text}"}), 403),
            (post("/mcp", b"[" * 1000), 400),
            (mcp(MODERN, text, {}), 404),
            (mcp(text, "tools/list", {}), 400),
            (mcp("2025-11-25", "initialize", {}), 400),
            (tool(MODERN, "echo", headers={"mcp-name": text}), 400),
            (head("/mcp", {}, "DELETE"), 405),
        ]
    )
    expect((await connection.ask(request))[0], status)


async def listen(connection, chance):
    if chance.random() < 0.5:
        wanted = {"notifications": {"toolsListChanged": True}}
        await connection.stream(mcp(MODERN, "subscriptions/listen", wanted))
        expect((await connection.event())["method"], "notifications/subscriptions/acknowledged")
    else:
        await connection.stream(head("/mcp", {"accept": "text/event-stream"}, "GET"))
    for _ in range(chance.randint(1, 4)):
        expect((await connection.event())["method"], "notifications/tools/list_changed")
    connection.drop(reset=chance.random() < 0.5)


MIX = {http_call: 25, mcp_call: 30, declared_error: 5, call_with_progress: 5, tool_list: 4}
MIX |= {cancelled_in_session: 3, disconnect: 10, bad_request: 13, listen: 5}


async def hold(server, connections, seconds, pause, seed):
    """Returns how often each thing was done, and the server's vitals along the way."""
    done, failures, samples = Counter(), Counter(), []
    end = time.monotonic() + seconds

    async def client(chance):
        with server.connection() as connection:
            while time.monotonic() < end:
                [step] = chance.choices(list(MIX), list(MIX.values()))
                try:
                    async with asyncio.timeout(PATIENCE):
                        await connection.open()
                        await asyncio.sleep(chance.uniform(0, 2 * pause))
                        await step(connection, chance)
                    done[step.__name__] += 1
                except Exception as error:
                    failures[f"{step.__name__}: {error!r}"] += 1
                    connection.drop()

    clients = asyncio.gather(*(client(random.Random(f"{seed}/{each}")) for each in range(connections)))
    while not (await asyncio.wait([clients], timeout=pause / 2))[0]:
        await server.call("change_tools")
        if time.monotonic() < end:
            samples.append(await server.call("vitals", collect=False))
    if failures:
        raise Failure(f"{failures.total()} steps failed. The commonest: {failures.most_common(5)}")
    return done, samples


async def fill_string_cache(server):
    """pydantic-core keeps up to 16,384 short strings that it has parsed. Filling slowly, that looks like a leak."""
    await server.call("read", texts=[f"{each:016}" for each in range(150_000)])


async def run(connections, seconds, pause, seed):
    async with serving(body_timeout=PATIENCE) as server:
        await server.call("echo_on_thread", text="")
        fresh = await server.at_rest()
        # Pools and caches fill during the warm-up. What grows after it is a leak.
        await fill_string_cache(server)
        await hold(server, connections, max(1, seconds / 10), pause, f"warm-up {seed}")
        before = await server.at_rest(fresh)
        done, samples = await hold(server, connections, seconds, pause, seed)
        after = await server.at_rest(fresh)
    if grown := {key: (before[key], after[key]) for key in SLACK if after[key] - before[key] > SLACK[key]}:
        raise Failure(f"memory grew: {grown}")
    held = sorted(each["descriptors"] - fresh["descriptors"] for each in samples)
    return {
        "steps": dict(done.most_common()),
        "connections held, median": held[len(held) // 2],
        "before": before,
        "after": after,
    }
