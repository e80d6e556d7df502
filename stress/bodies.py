"""Bodies that are too large or too slow, sent to a server whose memory is capped far below their size."""

import asyncio
import resource
from collections import Counter

from stress.wire import PATIENCE, expect, head, serving

PATHS = ["/api/actions/load/echo", "/mcp"]
MIB = 1024 * 1024
#: What the server may map on top of what it has at rest.
HEADROOM = 96 * MIB
OVERSIZED = 2 * HEADROOM


async def declared_oversized(connection, path):
    """The answer comes before any of the body is sent."""
    status, failure = await connection.ask(head(path, {"content-length": 1 << 40}))
    expect((status, failure["code"]), (413, "TooLarge"))


async def streamed_oversized(connection, path):
    """No length is declared, and the sender goes on whatever it is told."""
    await connection.send(head(path, {"transfer-encoding": "chunked"}))
    answer = asyncio.create_task(connection.answer())
    chunk = b"%x\r\n%b\r\n" % (MIB, b" " * MIB)
    for _ in range(OVERSIZED // MIB):
        await connection.send(chunk)
    status, failure = await answer
    expect((status, failure["code"]), (413, "TooLarge"))


async def stalled(connection, path):
    await connection.send(head(path, {"content-length": 4 * MIB}) + b"{")
    status, failure = await connection.answer()
    expect((status, "body_timeout" in str(failure)), (400, True))
    expect(await connection.reader.read(), b"")


async def trickled(connection, path):
    """Bytes keep coming, so only a limit on the whole body's time ends it."""
    await connection.send(head(path, {"content-length": 4 * MIB}))
    answer = asyncio.create_task(connection.status())
    while not (await asyncio.wait([answer], timeout=0.3))[0]:
        await connection.send(b" ")
    expect((await answer, connection.headers["connection"]), (400, "close"))


async def run(slow, oversized, body_timeout):
    done = Counter()
    async with serving(body_timeout) as server:
        before = await server.at_rest()
        cap = before["mapped_kib"] * 1024 + HEADROOM
        resource.prlimit(server.pid, resource.RLIMIT_AS, (cap, cap))

        async def send(kind, number):
            with server.connection() as connection:
                async with asyncio.timeout(body_timeout + PATIENCE):
                    await kind(connection, PATHS[number % 2])
            done[kind.__name__] += 1

        counts = {stalled: slow // 2, trickled: slow // 2, declared_oversized: oversized}
        counts[streamed_oversized] = oversized
        senders = asyncio.gather(*(send(kind, each) for kind in counts for each in range(counts[kind])))
        while not (await asyncio.wait([senders], timeout=0.05))[0]:
            expect(await server.call("echo", text="still here"), "still here")
            done["good calls meanwhile"] += 1
        await senders
        after = await server.at_rest(before)
    return {"answers": dict(done), "cap_kib": cap // 1024, "before": before, "after": after}
