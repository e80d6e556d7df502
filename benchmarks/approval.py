"""How fast a decision spreads, and how long a journal takes to open."""

import asyncio
import itertools
import logging
import multiprocessing
import statistics
import tempfile
import time

from actum import Cancelled, Unapproved
from actum.deploy import Managed
from actum.governance import Governor
from actum.governance._record import Entry
from actum.mcp import McpServer
from benchmarks.live import Edition, binding, move
from benchmarks.report import Figure, number
from benchmarks.rounds import scaling
from tests.support.postgres import Postgres

REPLICAS, DECISIONS, BATCH = 4, 20, 1000


def replica(store, changes):
    """Keep calling, and report the time whenever calls begin to be admitted, or to be refused."""

    async def watch():
        was = None
        async with Managed(Edition, Edition(), name="edition", governor=Governor(store)) as client:
            while True:
                try:
                    await client.number()
                    is_admitted = True
                except (Unapproved, Cancelled):
                    is_admitted = await asyncio.sleep(0.002, False)
                if is_admitted != was:
                    changes.put((was := is_admitted, time.monotonic()))

    logging.getLogger("actum").setLevel(logging.ERROR)
    asyncio.run(watch())


async def spread(label, store):
    context = multiprocessing.get_context("spawn")
    changes, took = context.Queue(), []
    replicas = [context.Process(target=replica, args=(store, changes)) for _ in range(REPLICAS)]

    async def last_to_say(is_admitted):
        reports = [await asyncio.to_thread(changes.get, timeout=60) for _ in replicas]
        if any(said != is_admitted for said, _ in reports):
            raise RuntimeError("A replica changed its mind unasked.")
        return max(at for _, at in reports)

    try:
        for each in replicas:
            each.start()
        await last_to_say(False)
        async with Governor(store) as governor:
            digest = (await governor.statement("edition")).digest
            for approves in [True, False] * (DECISIONS // 2):
                began = time.monotonic()
                if approves:
                    await governor.approve(digest, by="benchmark", override=True)
                else:
                    await governor.revoke("edition", by="benchmark")
                took.append(await last_to_say(approves) - began)
    finally:
        for each in replicas:
            each.kill()
    name = f"An approval or revocation reaches {REPLICAS} processes, {label}"
    detail = f"The slowest of {DECISIONS}; the median is {number(statistics.median(took))} s"
    return Figure(name, max(took), " s", detail, most=1)


async def filled(store, count):
    """A journal that repeats a hundred real changes.

    They are written in batches: a sync for each takes minutes, and PostgreSQL ends a writer that hashes for 5 s.
    """
    governor = Governor(store)
    managed = Managed(Edition, Edition(), name="edition", governor=governor)
    async with McpServer(name="live").offer("view", [binding(managed, "First")]) as view:
        for each in range(100):
            await view.update([binding(managed, each)])
            await governor.approve((await governor.statement("edition")).digest, by="benchmark")
            await move(managed, Edition(each))
    records = await governor.audit()
    repeats = itertools.islice(itertools.cycle(records), count - len(records))
    entries = [Entry(each.event, each.name, each.by, each.details) for each in repeats]

    def write(journal):
        for start in range(0, len(entries), BATCH):
            journal.write(lambda start=start: entries[start : start + BATCH])

    await governor._link.run(write)
    if (await governor.audit(limit=1))[0].seq != count:
        raise RuntimeError(f"The journal doesn't hold {count} records.")
    return store


async def timed_open(store):
    began = time.perf_counter()
    async with Governor(store):
        return time.perf_counter() - began


def on_store(label, new_store, settings):
    yield asyncio.run(spread(label, new_store()))
    small, large = (asyncio.run(filled(new_store(), count)) for count in (10_000, 100_000))
    name = f"Time to open a journal of 100,000 records, to 10,000, {label}"
    yield scaling(name, lambda store: asyncio.run(timed_open(store)), small, large, settings.rounds, most=12)


def approval(settings):
    logging.getLogger("actum").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        yield from on_store("SQLite", lambda: f"sqlite:///{tempfile.mkdtemp(dir=folder)}/actum.db", settings)
    with Postgres() as server:
        yield from on_store("PostgreSQL", server.database, settings)
