"""Clients that try to take all of a server's memory or descriptors, while it has 1 GB and 256 descriptors."""

import asyncio
import contextlib
import resource
from collections import Counter

from stress.wire import PATIENCE, Failure, expect, head, serving

PATHS = ["/api/actions/load/echo", "/mcp"]
MIB = 1024 * 1024
MEMORY = 1000**3
DESCRIPTORS = 256
#: The most that the server's memory may grow: the bodies' budget, and as much again for the allocator's waste.
GROWTH_KIB = 256 * 1024


async def huge_headers(connection, path):
    await connection.send(head(path, {"x-filler": "a" * 20 * MIB}))
    expect(await connection.status(), 431)
    return "431"


async def silent(connection, path):
    await connection.open()
    expect(await connection.reader.read(), b"")
    return "closed"


async def slow_headers(connection, path):
    await connection.send(head(path, {})[:-2] + b"x-filler: ")
    closed = asyncio.create_task(connection.reader.read())
    while not (await asyncio.wait([closed], timeout=0.5))[0]:
        connection.writer.write(b"a")
    expect(await closed, b"")
    return "closed"


ALMOST_ALL = b" " * (4 * MIB - 1)


async def unfinished_body(connection, path):
    """It is dropped for a newer one, or else it runs out of time."""
    await connection.send(head(path, {"content-length": 4 * MIB}))
    for start in range(0, len(ALMOST_ALL), MIB // 4):
        await connection.send(ALMOST_ALL[start : start + MIB // 4])
    status, failure = await connection.answer()
    expect((status, failure["code"]) in [(429, "Overloaded"), (400, "InvalidInput")], True)
    return str(status)


async def wave(server, kind, count):
    """Returns how the hogs ended. Ordinary calls must succeed for as long as any of them is left."""
    ends = Counter()

    async def hog(number):
        with server.connection() as connection:
            end = "reset"
            with contextlib.suppress(ConnectionError):
                async with asyncio.timeout(PATIENCE):
                    end = await kind(connection, PATHS[number % 2])
            ends[end] += 1

    hogs = []
    for number in range(count):
        hogs.append(asyncio.create_task(hog(number)))
        if number % 50 == 49:
            expect(await server.call("echo", text="still here"), "still here")
    everyone = asyncio.gather(*hogs)
    while not (await asyncio.wait([everyone], timeout=0.1))[0]:
        expect(await server.call("echo", text="still here"), "still here")
        ends["good calls meanwhile"] += 1
    await everyone
    return dict(ends)


async def run():
    report = {}
    async with serving(body_timeout=5) as server:
        before = await server.at_rest()
        resource.prlimit(server.pid, resource.RLIMIT_AS, (MEMORY, MEMORY))
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
        for kind, count in (huge_headers, 8), (silent, 300), (slow_headers, 300), (unfinished_body, 150):
            ends = await wave(server, kind, count)
            grown = (await server.at_rest(before))["peak_kib"] - before["peak_kib"]
            report[kind.__name__] = {"ends": ends, "peak_grown_kib": grown}
            if grown > GROWTH_KIB:
                raise Failure(f"{kind.__name__} made the server grow by {grown} KiB")
    return report
