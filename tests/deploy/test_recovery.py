"""Code that dies, on trial or later, and code that will not exit."""

import asyncio
import logging
import threading

import pytest

from actum import (
    Cancelled,
    Unavailable,
)
from actum.deploy import Aborted, Accepted, Managed, Recovered, RecoveryFailed, Stuck
from tests.support.deploy import Version, Weather, refusing
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("no_task_is_left")


async def test_a_death_on_trial_brings_back_the_same_old_attempt_with_its_calls(managed, v1, v2):
    async with managed as weather:
        slow = asyncio.create_task(weather.forecast("slow"))
        await v1.entered.wait()
        moving = asyncio.create_task(managed.transition(v2.service, trial=60, drain=0))
        await until(lambda: managed.state == "on trial")
        assert (await weather.forecast("Oslo"), managed.artifact) == ("v2", "v2")
        v2.crash()
        assert await moving == Recovered()
        assert (await weather.forecast("Oslo"), managed.artifact, v1.opens, v2.closes) == ("v1", "v1", 1, 1)
        v1.may_answer.set()
        assert await slow == "v1"


async def test_a_candidate_that_outlives_its_trial_is_accepted(managed, v1, v2):
    async with managed:
        assert await managed.transition(v2.service, trial=0.01) == Accepted()
        assert v1.closes == 1


async def both_die_on_trial(managed, v1, v2):
    moving = asyncio.create_task(managed.transition(v2.service, trial=60))
    await until(lambda: managed.state == "on trial")
    v1.crash()
    await v1.closing.wait()
    v2.crash()
    return await moving


async def test_recovery_starts_the_old_code_afresh_if_its_attempt_has_died_too(managed, v1, v2):
    async with managed as weather:
        assert await both_die_on_trial(managed, v1, v2) == Recovered()
        assert (await weather.forecast("Oslo"), v1.opens) == ("v1", 2)


async def test_after_a_failed_recovery_calls_are_unavailable_until_a_transition_succeeds(managed, v1, v2):
    async with managed as weather:
        v1.broken = True
        outcome = await both_die_on_trial(managed, v1, v2)
        assert (outcome, managed.state) == (RecoveryFailed(), "unavailable")
        assert "no database" in outcome.details
        with pytest.raises(Unavailable):
            await weather.forecast("Oslo")
        v1.broken = False
        assert await managed.transition(v1.service) == Accepted()
        assert await weather.forecast("Oslo") == "v1"


async def test_an_old_attempt_that_will_not_exit_blocks_transitions_until_it_has(v2, skip):
    entered, may_return = threading.Event(), threading.Event()

    class Blocking:
        def forecast(self, city):
            entered.set()
            may_return.wait(60)
            return "late"

    managed = Managed(Weather, Blocking())
    async with managed as weather:
        slow = asyncio.create_task(weather.forecast("Oslo"))
        await until(entered.is_set)
        moving = asyncio.create_task(managed.transition(v2.service, drain=0))
        await until(lambda: managed.state == "stopping")
        skip(300)
        outcome = await moving
        assert (outcome, outcome.accepted, managed.state) == (Stuck(), True, "stuck")
        assert await weather.forecast("Oslo") == "v2"
        assert await managed.transition(Version("v3").service) == Aborted("busy")
        may_return.set()
        with pytest.raises(Cancelled):
            await slow
        await until(lambda: managed.state == "serving")
        assert await managed.transition(Version("v3").service) == Accepted()


async def test_a_refused_candidate_that_will_not_exit_is_stuck_and_the_old_code_serves(managed, v2, skip):
    v2.may_close.clear()
    async with managed as weather:
        moving = asyncio.create_task(managed.transition(v2.service, refusing))
        await v2.closing.wait()
        skip(300)
        outcome = await moving
        assert (outcome, outcome.accepted) == (Stuck(), False)
        assert await weather.forecast("Oslo") == "v1"
        v2.may_close.set()
    assert v2.closes == 1


async def test_a_dead_attempt_is_started_afresh_with_growing_delays(managed, v1, caplog):
    caplog.set_level(logging.WARNING, "actum")

    def delays():
        return [record.args[1] for record in caplog.records if "starts afresh" in record.msg]

    async with managed as weather:
        v1.broken = True
        v1.crash()
        await until(lambda: len(delays()) >= 3)
        assert managed.state == "restarting"
        with pytest.raises(Unavailable):
            await weather.forecast("Oslo")
        v1.broken = False
        await until(lambda: managed.state == "serving")
        assert await weather.forecast("Oslo") == "v1"
    assert delays()[:3] == [0.05, 0.1, 0.2]


async def test_a_transition_replaces_code_that_keeps_failing_to_restart(managed, v1, v2):
    async with managed as weather:
        v1.may_open.clear()
        v1.opening.clear()
        v1.crash()
        await v1.opening.wait()
        assert await managed.transition(v2.service) == Accepted()
        v1.may_open.set()
        assert await weather.forecast("Oslo") == "v2"
    assert v1.opens == 1
