import asyncio
import contextlib

import anyio
import pytest

from actum import Overloaded, Service, Timeout, current_call, threaded
from tests.support.actions import call, declare
from tests.support.lab import Lab


async def turns(count=20):
    for _ in range(count):
        await asyncio.sleep(0)


async def test_cancelling_interrupts_once_and_the_slot_is_held_through_cleanup():
    lab = Lab()
    lab.may_clean.clear()
    async with Service(Lab, lab, max_in_flight=1) as client:
        task = asyncio.create_task(client.hold())
        await lab.started.wait()
        task.cancel()
        await lab.cleaning.wait()
        task.cancel()
        await turns()
        assert not task.done()
        with pytest.raises(Overloaded):
            await client.echo()
        lab.may_clean.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert lab.log == ["cancelled"]
        assert await client.echo("next") == "next"


async def test_cleanup_finishes_under_anyios_repeated_cancellation():
    lab = Lab()
    async with Service(Lab, lab) as client:
        async with anyio.create_task_group() as group:
            group.start_soon(client.hold)
            await lab.started.wait()
            group.cancel_scope.cancel()
        assert lab.log == ["cancelled"]


@pytest.mark.parametrize("delay", range(6))
async def test_a_call_cancelled_at_any_turn_frees_its_slot(delay):
    lab = Lab()
    lab.release.set()
    async with Service(Lab, lab, max_in_flight=1) as client:
        task = asyncio.create_task(client.hold())
        await turns(delay)
        task.cancel()
        await asyncio.wait([task])
        assert await client.echo("next") == "next"


async def test_an_uncancellable_call_finishes():
    lab = Lab()
    async with Service(Lab, lab) as client:
        task = asyncio.create_task(client.commit())
        await lab.started.wait()
        task.cancel()
        await turns()
        lab.release.set()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert lab.log == ["finished"]


@pytest.mark.parametrize("cleanup", [lambda: {}["cleanup failed"], lambda: "not an int"])
async def test_the_first_cause_wins_and_the_later_one_is_logged(cleanup, caplog):
    started = asyncio.Event()

    async def run(self) -> int:
        started.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return cleanup()

    task = asyncio.create_task(call(declare(run)))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert "failed after it was ended" in caplog.text and caplog.records[0].exc_info


async def test_a_timeout_cancels_the_handler_and_is_logged(caplog):
    lab = Lab()
    async with Service(Lab, lab) as client:
        with pytest.raises(Timeout) as caught:
            await client.hurry()
        assert lab.log == ["cancelled"]
    assert caught.value.to_json()["kind"] == "system" and caught.value.ref in caplog.text


async def test_a_handlers_own_timeout_is_its_own():
    async def run(self) -> str:
        try:
            async with asyncio.timeout(0):
                await asyncio.Event().wait()
        except TimeoutError:
            return "fallback"

    assert await call(declare(run)) == "fallback"


async def test_a_cancelled_thread_sees_it_and_keeps_its_slot_until_it_returns():
    lab = Lab()
    async with Service(Lab, lab, max_in_flight=1) as client:
        task = asyncio.create_task(client.block())
        await asyncio.to_thread(lab.thread_started.acquire)
        task.cancel()
        await turns()
        with pytest.raises(Overloaded):
            await client.echo()
        lab.thread_release.set()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert lab.log == ["thread saw cancelled=True"]


async def test_a_stuck_thread_does_not_hold_back_the_timeouts_answer():
    lab = Lab()

    @threaded
    def run(self) -> None:
        lab.thread_release.wait(60)
        lab.log.append(current_call().cancelled)

    cls = declare(run, timeout=0.02)
    async with Service(cls, cls(), max_in_flight=1) as client:
        with pytest.raises(Timeout):
            await client.run()
        with pytest.raises(Overloaded):
            await client.run()
        lab.thread_release.set()
    assert lab.log == [True]


async def test_the_thread_pool_is_bounded_and_a_waiting_call_can_be_cancelled():
    lab = Lab()
    async with Service(Lab, lab, max_threads=2) as client:
        tasks = [asyncio.create_task(client.block()) for _ in range(3)]
        for _ in range(2):
            await asyncio.to_thread(lab.thread_started.acquire)
        tasks[2].cancel()
        await asyncio.wait([tasks[2]])
        lab.thread_release.set()
        assert await asyncio.gather(*tasks[:2]) == [True, True]
    assert len(lab.log) == 2


@pytest.mark.parametrize("turns", [1, 2, 3])
async def test_an_uncancellable_call_keeps_its_timeout_whenever_its_caller_leaves(turns, caplog):
    async def run(self) -> None:
        await asyncio.Event().wait()

    cls = declare(run, cancellable=False, timeout=0.01)
    async with Service(cls, cls()) as client:
        caller = asyncio.create_task(client.run())
        for _ in range(turns):
            await asyncio.sleep(0)
        caller.cancel()
        await asyncio.wait([caller])
    assert caller.cancelled() and caplog.text.count("timed out") == 1


async def test_a_call_that_never_waits_still_lets_other_tasks_run():
    async with Service(Lab, Lab()) as client:
        other = asyncio.create_task(client.echo("other"))
        for _ in range(20):
            await client.echo()
        assert other.result() == "other"


async def test_retrying_a_refused_call_lets_the_running_one_finish():
    lab = Lab()
    async with Service(Lab, lab, max_in_flight=1) as client:
        held = asyncio.create_task(client.hold())
        await lab.started.wait()
        lab.release.set()
        answers = []
        for _ in range(20):
            with contextlib.suppress(Overloaded):
                answers.append(await client.echo("admitted"))
        assert "admitted" in answers
        assert await held == "done"
