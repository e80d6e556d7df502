"""Seeded runs that mix calls, cancellations, updates, transitions, crashes and closing."""

import asyncio
import collections
import contextlib
import gc
import itertools
import json
import os
import random
import signal
import weakref

import httpx2
import pytest

from actum import CallError, Tool
from actum.app import App
from actum.deploy import Accepted, Managed, Outcome, Stuck, Worker
from actum.mcp import McpServer, ProjectionError, bind
from actum.testing import mcp_request
from tests.support.deploy import Redeclared, Version, Weather, is_running, write_sky
from tests.support.waiting import until

HINTS = {"read_only": True, "destructive": False, "idempotent": True, "open_world": False}

NOTE_PID = """
import pathlib
pathlib.Path(f"../pids/{os.getpid()}").touch()
"""


class Counted(Version):
    """Notes each call that it runs, and whether it was open from the call's start to its end."""

    def __init__(self, world, label):
        super().__init__(label, world.random.choice([Weather, Redeclared]))
        self.world = world

    async def forecast(self, city):
        self.world.ran[city].append(self.label)
        before = (self.opens, self.closes)
        try:
            for _ in range(self.world.random.choice([0, 0, 3, 30, 300])):
                await asyncio.sleep(0)
        finally:
            await asyncio.sleep(0)
            if (self.opens, self.closes) != before or self.opens != self.closes + 1:
                self.world.faults.append(f"{self.label} was not open throughout call {city}")
        return self.label


class World:
    def __init__(self, seed, folder, *, crashes, workers):
        self.random = random.Random(seed)
        self.folder, self.workers = folder, workers
        self.numbers = itertools.count()
        self.ran = collections.defaultdict(list)
        self.versions, self.faults, self.changes = [], [], []
        self.calls, self.cancelled = {}, set()
        self.managed = Managed(Weather, self.version().service)
        self.server = McpServer()
        self.moves = [self.call] * 6 + [self.cancel, self.update, self.transition, self.update_after]
        if crashes:
            self.moves += [self.crash, self.reoffer, self.reopen]
        self.crashes = crashes

    def version(self):
        self.versions.append(Counted(self, f"v{next(self.numbers)}"))
        return self.versions[-1]

    def worker(self):
        label = f"w{next(self.numbers)}"
        return Worker(Weather, "sky:Sky", root=write_sky(self.folder / label, label, extra=NOTE_PID))

    def bindings(self):
        tool = Tool(name="forecast", title="", description=str(next(self.numbers)), output="json", **HINTS)
        return [bind(self.managed, Weather.forecast, tool)]

    async def open(self):
        self.held, self.offered = contextlib.AsyncExitStack(), contextlib.AsyncExitStack()
        self.weather = await self.held.enter_async_context(self.managed)
        self.view = await self.offered.enter_async_context(self.server.offer("public", self.bindings()))

    async def close(self):
        await self.offered.aclose()
        await self.held.aclose()

    async def reopen(self):
        await self.close()
        for each in self.versions:
            each.broken = False
        await self.open()

    async def reoffer(self):
        await self.offered.aclose()
        self.view = await self.offered.enter_async_context(self.server.offer("public", self.bindings()))

    async def call(self):
        async def in_process(weather):
            try:
                return "value", await weather.forecast(city)
            except CallError as error:
                return "failure", error.code

        async def as_tool():
            params = {"name": "forecast", "arguments": {"city": city}}
            answer = (await self.http.send(mcp_request("http://localhost/mcp", "tools/call", params))).json()
            if "error" in answer:
                return "failure", {-32603: "Cancelled", -32602: "Unavailable"}[answer["error"]["code"]]
            content = json.loads(answer["result"]["content"][0]["text"])
            return ("value", content["value"]) if "code" not in content else ("failure", content["code"])

        city = str(next(self.numbers))
        self.calls[city] = asyncio.create_task(
            self.random.choice([lambda: in_process(self.weather), as_tool])()
        )

    async def cancel(self):
        tasks = [task for task in (*self.calls.values(), *self.changes) if not task.done()]
        if tasks:
            self.cancelled.add(task := self.random.choice(tasks))
            task.cancel()

    async def crash(self):
        if pids := [pid for pid in self.pids() if is_running(pid)]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.random.choice(pids), signal.SIGKILL)
        elif running := [each for each in self.versions if each.opens > each.closes]:
            (victim := self.random.choice(running)).crash()
            victim.broken = self.random.random() < 0.2

    def pids(self):
        return [int(each.name) for each in self.folder.glob("pids/*")]

    def move(self):
        chance = self.random.random
        if self.workers and chance() < 0.3 and len(self.pids()) < 4:
            candidate = self.worker()
        elif chance() < 0.2:
            candidate = self.random.choice(self.versions).service
        else:
            version = self.version()
            candidate, version.broken = version.service, chance() < 0.15
        probe = self.random.choice([None, None, lambda _: asyncio.sleep(0), lambda _: False])
        trial = self.random.choice([0, 0, 0.002, 0.01])
        return self.managed.transition(
            candidate, probe, trial, self.random.choice([0, 30]) if self.crashes else 30
        )

    def change(self, begin):
        async def run():
            with contextlib.suppress(ProjectionError):
                return await begin()

        self.changes.append(asyncio.create_task(run()))

    async def transition(self):
        self.change(self.move)

    async def update(self):
        self.change(lambda: self.view.update(self.bindings()))

    async def update_after(self):
        self.change(
            lambda: self.view.update_after(self.move, self.bindings(), accepted=lambda o: o == Accepted())
        )

    async def run(self, steps):
        await self.open()
        if self.workers:  # Whether any later one lives to answer depends on the machine's speed.
            assert await self.managed.transition(self.worker()) == Accepted()
            await self.call()
            await asyncio.wait(self.calls.values())
        for _ in range(steps):
            await self.random.choice(self.moves)()
            for _ in range(self.random.choice([0, 1, 2, 10, 40])):
                await asyncio.sleep(0)
            if self.random.random() < 0.1:
                await asyncio.sleep(0.003)
            if self.workers and self.random.random() < 0.1:
                await until(lambda: self.managed.state != "starting")
        if not self.crashes:
            await asyncio.wait(self.calls.values())
        await self.close()
        await asyncio.wait([*self.calls.values(), *self.changes])


async def check(seed, folder, *, crashes, workers=False):
    (folder / "pids").mkdir()
    before, unhandled = asyncio.all_tasks(), []
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: unhandled.append(context))
    world = World(seed, folder, crashes=crashes, workers=workers)
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(App(world.server.http()))) as world.http:
        await world.run(steps=120)

    allowed = {"Unavailable", "Cancelled", *["Internal"] * workers} if crashes else set()
    answered = 0
    for city, task in world.calls.items():
        assert len(world.ran[city]) <= 1
        if task.cancelled():
            assert task in world.cancelled
            continue
        kind, what = task.result()
        if kind == "value":
            answered += 1
            assert world.ran[city] == ([] if what.startswith("w") else [what])
        else:
            assert what in allowed
            assert what != "Unavailable" or not world.ran[city]
    assert answered
    for task in world.changes:
        assert task in world.cancelled if task.cancelled() else isinstance(task.result(), Outcome | None)
        assert task.cancelled() or task.result() != Stuck()
    await until(lambda: asyncio.all_tasks() == before)
    assert world.managed.state == "closed"
    assert [each.label for each in world.versions if each.opens != each.closes] == []
    assert not any(map(is_running, world.pids()))
    assert bool(world.pids()) == workers
    assert (world.faults, unhandled) == ([], [])


@pytest.mark.parametrize("seed", range(int(os.environ.get("ACTUM_TEST_SEEDS", 15))))
async def test_every_call_has_one_outcome_every_attempt_closes_once_and_nothing_is_left(seed, tmp_path):
    await check(seed, tmp_path, crashes=True)


@pytest.mark.parametrize("seed", range(5))
async def test_without_crashes_or_closing_no_call_fails(seed, tmp_path):
    await check(seed, tmp_path, crashes=False)


@pytest.mark.parametrize("seed", range(2))
async def test_no_process_is_left_either(seed, tmp_path):
    await check(seed, tmp_path, crashes=True, workers=True)


async def test_replaced_code_is_let_go():
    managed, gone = Managed(Weather, Version("first").service), []
    async with managed as weather:
        for number in range(20):
            version = Version(str(number))
            gone.append(weakref.ref(version))
            assert await managed.transition(version.service) == Accepted()
            await weather.forecast("Oslo")
        gc.collect()
        assert [each().label for each in gone if each()] == ["19"]
