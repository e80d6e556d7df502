"""Tasks that wait for other tasks."""

import asyncio
import threading

import pytest

from actum import Actions, Service
from actum.app import create_app
from actum.client import connect
from tests.support.servers import serving
from tests.support.tasks import quick, reaches

tree = Actions("tree")
#: The service through which a task starts others, and how many leaves are at work.
NOW = {"service": None, "leaves": 0}


@tree.action(task=True, idempotent=True)
async def leaf() -> int:
    "Give how many leaves are at work."
    NOW["leaves"] += 1
    await asyncio.sleep(0.01)
    NOW["leaves"] -= 1
    return NOW["leaves"] + 1


@tree.action(task=True, idempotent=True)
async def branch(how: str) -> int:
    "Wait for a leaf."
    async with NOW["service"] as client:
        if how == "call":
            return await client.leaf()
        task = await client.start(leaf)
        if how == "poll":
            await reaches(task, "completed")
        return await task.result()


@tree.action(task=True, idempotent=True, idempotency_key=True)
def descend(depth: int) -> int:
    "Wait in a thread for the level below."
    with NOW["service"].blocking() as client:
        return depth and 1 + client.call(descend, depth - 1)


@pytest.mark.parametrize("how", ["call", "result", "poll", "remote"])
async def test_a_task_that_waits_for_another_leaves_its_slot_to_one_other(how, sqlite):
    service = Service(tree, tasks=quick(sqlite), max_tasks=1)
    async with service as client, serving(create_app(service)) as url:
        NOW["service"] = connect(tree, f"{url}/api/actions") if how == "remote" else service
        branches = [await client.start(branch, "call" if how == "remote" else how) for _ in range(3)]
        async with asyncio.timeout(20):
            assert [await each.result() for each in branches] == [1, 1, 1]


async def test_one_that_waits_in_a_thread_leaves_its_place_in_the_pool_too(sqlite):
    NOW["service"] = Service(tree, tasks=quick(sqlite), max_tasks=1, max_threads=1)
    async with NOW["service"] as client, asyncio.timeout(20):
        assert await client.descend(3) == 3


async def test_a_thread_that_has_come_back_from_waiting_has_its_place_again(sqlite):
    desk, is_back, may_end = Actions("desk"), threading.Event(), threading.Event()

    @desk.action(task=True)
    async def inner() -> None:
        "Take a moment."
        await asyncio.sleep(0.05)

    @desk.action(task=True)
    def outer() -> None:
        "Wait for the other, and go on."
        with service.blocking() as client:
            client.call(inner)
        is_back.set()
        may_end.wait(20)

    @desk.action
    def has_ended() -> bool:
        "Say whether the task's thread was let go."
        return may_end.is_set()

    service = Service(desk, tasks=quick(sqlite), max_threads=1)
    async with service as client:
        await client.start(outer)
        await asyncio.to_thread(is_back.wait, 20)
        later = asyncio.ensure_future(client.has_ended())
        await asyncio.wait([later], timeout=0.1)
        may_end.set()
        assert await later
