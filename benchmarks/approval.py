"""How fast a decision spreads, and whether a long history slows anything down."""

import asyncio
import itertools
import logging
import multiprocessing
import os
import shutil
import statistics
import tempfile
import time

import psycopg

from actum import Cancelled, Service, Unapproved, action, contract
from actum.deploy import Managed
from actum.governance import Governor
from actum.governance._model.record import JournalEntry
from actum.mcp import McpServer
from benchmarks.live import Edition, binding, move
from benchmarks.report import Figure, number
from benchmarks.rounds import scaling
from tests.support.postgres import Postgres

REPLICAS, DECISIONS, BATCH, TOOLS = 4, 20, 1000, 200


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
    entries = [JournalEntry(each.event, each.name, each.by, each.details) for each in repeats]

    def write(journal):
        for start in range(0, len(entries), BATCH):
            journal.write(lambda start=start: entries[start : start + BATCH])

        journal.migrate(rebuild=False)

    await governor.authority.link.run(write)
    if (await governor.audit(limit=1))[0].seq != count:
        raise RuntimeError(f"The journal doesn't hold {count} records.")
    return store


async def timed_open(store):
    began = time.perf_counter()
    async with Governor(store):
        return time.perf_counter() - began


def wide_contract():
    def declared(number):
        async def look_up(self, key: str, limit: int = 10) -> list[str]:
            return []

        look_up.__name__, look_up.__doc__ = f"look_up_{number}", f"Look a key up in table {number}."
        return look_up.__name__, action(look_up)

    return contract("wide")(type("Wide", (), dict(map(declared, range(TOOLS)))))


def deployment(wide, governor, number):
    return Managed(wide, Service(wide, wide(), artifact=f"build-{number}"), name="wide", governor=governor)


async def deployed(wide, store, count):
    """A store that has seen `count` builds of the same tools start and be approved."""
    async with Governor(store) as governor:
        for each in range(count):
            async with deployment(wide, governor, each):
                await governor.approve((await governor.statement("wide")).digest, by="benchmark")
    return store


async def timed_start(wide, store):
    managed = deployment(wide, Governor(store), "next")
    began = time.perf_counter()
    async with managed:
        return time.perf_counter() - began


async def timed_revoke(wide, store):
    began = time.perf_counter()
    await Governor(store).revoke("wide", by="benchmark")
    return time.perf_counter() - began


def on_store(label, new_store, settings):
    """`new_store` gives the URL of an empty store, or of a copy of the one that it is given."""
    yield asyncio.run(spread(label, new_store()))
    small, large = (asyncio.run(filled(new_store(), count)) for count in (10_000, 100_000))
    name = f"Time to open a journal of 100,000 records, to 10,000, {label}"
    yield scaling(
        name, lambda store: asyncio.run(timed_open(store)), small, large, settings.rounds * 3, most=2
    )
    wide = wide_contract()
    few, many = (asyncio.run(deployed(wide, new_store(), count)) for count in (50, 500))
    for what, timed in (("Start-up", timed_start), ("`revoke`", timed_revoke)):

        def on_a_copy(store, timed=timed):
            return asyncio.run(timed(wide, new_store(store)))

        name = f"{what} after 500 deployments, to 50, {label}"
        yield scaling(name, on_a_copy, few, many, settings.rounds * 3, most=2)


def approval(settings):
    logging.getLogger("actum").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:

        def new_file(original=None):
            path = f"{tempfile.mkdtemp(dir=folder)}/actum.db"
            if original:
                shutil.copy(original.removeprefix("sqlite:///"), path)
                # Or the first commit would pay for writing out the whole copy.
                with open(path, "rb+") as copy:
                    os.fsync(copy.fileno())
            return f"sqlite:///{path}"

        yield from on_store("SQLite", new_file, settings)
    with Postgres() as server:
        copies = (f"copy{number}" for number in itertools.count())

        def new_database(original=None):
            if not original:
                return server.database()
            with psycopg.connect(server.url("postgres"), autocommit=True) as connection:
                connection.execute(
                    f"CREATE DATABASE {(name := next(copies))} TEMPLATE {original.rpartition('/')[2]}"
                )
            return server.url(name)

        yield from on_store("PostgreSQL", new_database, settings)
