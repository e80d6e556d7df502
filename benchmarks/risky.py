"""Items a second of a stream over HTTP, and what an idempotency key adds to a call."""

import asyncio
import itertools
import socket
import statistics
import tempfile
import time

import uvloop

from actum import Service
from benchmarks.apps.risky import work
from benchmarks.processes import serving
from benchmarks.report import Table, number
from benchmarks.rounds import compared, interleaved
from tests.support.postgres import Postgres, far_away

ITEMS = 100_000
MARK = b"event: item\n"


def items_a_second(server):
    """A bare socket reads it, so that the reader is not what is measured."""
    body = b'{"count": %d}' % ITEMS
    head = b"POST /api/actions/work/lines HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        began = time.perf_counter()
        connection.sendall(
            head + b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
        )
        chunks = list(iter(lambda: connection.recv(1 << 20), b""))
        took = time.perf_counter() - began
    if (found := b"".join(chunks).count(MARK)) != ITEMS:
        raise RuntimeError(f"{server.url} streamed {found} items of {ITEMS}.")
    return ITEMS / took


async def microseconds(url, keys, seconds):
    """One call at a time, in this process, each with the next of `keys`."""
    async with (service := Service(work, keys=url)):

        async def call():
            async with service.using(idempotency_key=next(keys)) as client:
                await client.greet("Ada")

        await call()  # It connects.
        calls, began = 0, time.perf_counter()
        while (took := time.perf_counter() - began) < seconds:
            await call()
            calls += 1
        return took / calls * 1e6


def key_costs(url, settings):
    kinds = {
        "none": itertools.repeat(None),
        "new": map(str, itertools.count()),
        "old": itertools.repeat("old"),
    }
    runs = {
        name: lambda keys=keys: uvloop.run(microseconds(url, keys, settings.seconds))
        for name, keys in kinds.items()
    }
    return [number(statistics.median(each)) for each in interleaved(runs, settings.rounds).values()]


async def keyed_calls_a_second(postgres, url, callers, keys, seconds):
    """Each call has a new key, and the database is 10 ms away."""
    async with far_away(postgres, url, 0.010) as distant, (service := Service(work, keys=distant)):

        async def call():
            async with service.using(idempotency_key=next(keys)) as client:
                await client.greet("Ada")

        async def caller():
            calls = 0
            while time.perf_counter() - began < seconds:
                await call()
                calls += 1
            return calls

        await call()  # It connects.
        began = time.perf_counter()
        calls = await asyncio.gather(*(caller() for _ in range(callers)))
        return sum(calls) / (time.perf_counter() - began)


def many_callers(postgres, settings):
    url, keys = postgres.database(), map(str, itertools.count())
    runs = [
        lambda callers=callers: uvloop.run(
            keyed_calls_a_second(postgres, url, callers, keys, settings.seconds)
        )
        for callers in (50, 1)
    ]
    name = "Keyed calls on PostgreSQL 10 ms away, 50 callers to one"
    return compared(name, *runs, "calls/s", settings.rounds, least=15)


def risky(settings):
    with serving("risky", FRAMEWORK="Actum") as ours, serving("risky", FRAMEWORK="FastAPI") as theirs:
        runs = lambda: items_a_second(ours), lambda: items_a_second(theirs)
        yield compared("A stream over HTTP, to FastAPI", *runs, "items/s", settings.rounds, least=1)
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        yield many_callers(postgres, settings)
        stores = {"SQLite": f"sqlite:///{folder}/keys.db", "PostgreSQL": postgres.database()}
        rows = [[name, *key_costs(url, settings)] for name, url in stores.items()]
    yield Table(["Microseconds a call", "No key", "A new key", "A replay"], rows)
