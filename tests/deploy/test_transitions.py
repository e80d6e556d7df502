"""Transitions that are accepted, and those that change nothing."""

import asyncio

import pytest

from actum import (
    Cancelled,
    ContractError,
    Service,
    action,
    contract,
)
from actum.deploy import Aborted, Accepted, Managed
from actum.mcp import McpServer, ProjectionError
from tests.support.deploy import Redeclared, Version, Weather, refusing
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("no_task_is_left")


@contract("weather")
class Second:
    @action(version=2)
    async def forecast(self, city: str) -> str:
        """Another identity."""
        return "second"


async def test_a_call_stays_on_its_attempt_and_accepted_means_the_old_one_has_exited(managed, v1, v2):
    async with managed as weather:
        slow = asyncio.create_task(weather.forecast("slow"))
        await v1.entered.wait()
        moving = asyncio.create_task(managed.transition(v2.service))
        await until(lambda: managed.state == "draining")
        assert await weather.forecast("Oslo") == "v2"
        assert not v1.closing.is_set()
        v1.may_answer.set()
        assert await slow == "v1"
        assert await moving == Accepted()
        assert (v1.closes, managed.artifact, managed.state) == (1, "v2", "serving")
    assert (v2.closes, managed.state) == (1, "closed")


async def test_calls_that_outlast_the_drain_are_cancelled_and_clean_up_first(managed, v1, v2):
    async with managed as weather:
        slow = asyncio.create_task(weather.forecast("slow"))
        await v1.entered.wait()
        outcome = await managed.transition(v2.service, drain=0.01)
        assert outcome == Accepted()
        assert "cancelled: 1" in outcome.details
        assert v1.cleaned_up == 1
        with pytest.raises(Cancelled, match="replaced"):
            await slow


async def test_no_call_fails_across_many_transitions():
    managed = Managed(Weather, Version("0").service)
    async with managed as weather:
        done, seen = False, set()

        async def caller():
            while not done:
                seen.add(await weather.forecast("Oslo"))
                await asyncio.sleep(0)

        async with asyncio.TaskGroup() as group:
            for _ in range(8):
                group.create_task(caller())
            versions = [Version(str(n), Redeclared if n % 2 else Weather) for n in range(1, 31)]
            outcomes = [await managed.transition(each.service) for each in versions]
            done = True
    assert outcomes == [Accepted()] * 30
    assert len(seen) == 31


async def test_one_transition_runs_at_a_time_and_cancelling_its_caller_ends_only_the_wait(managed, v2):
    v2.may_open.clear()
    async with managed as weather:
        moving = asyncio.create_task(managed.transition(v2.service))
        await v2.opening.wait()
        moving.cancel()
        await asyncio.wait([moving])
        third = Version("v3")
        assert await managed.transition(third.service) == Aborted("busy")
        assert not third.opening.is_set()
        v2.may_open.set()
        await until(lambda: managed.state == "serving")
        assert await weather.forecast("Oslo") == "v2"


async def test_a_candidate_that_lacks_an_identity_is_incompatible(managed):
    async with managed as weather:
        for candidate in (Second(), Service(Second, Second()), object()):
            outcome = await managed.transition(candidate)
            assert outcome == Aborted("incompatible")
            assert "weather.forecast@1" in outcome.details
        assert await weather.forecast("Oslo") == "v1"
    with pytest.raises(ContractError, match="weather.forecast@1"):
        Managed(Weather, Second())


async def test_a_candidate_that_fails_to_start_changes_nothing(managed, v1, v2):
    v2.broken = True
    async with managed as weather:
        outcome = await managed.transition(v2.service)
        assert outcome == Aborted("failed")
        assert "no database" in outcome.details
        assert (await weather.forecast("Oslo"), v1.opens, managed.artifact) == ("v1", 1, "v1")


async def test_a_candidate_that_never_starts_times_out(managed, v2, skip):
    v2.may_open.clear()
    async with managed as weather:
        moving = asyncio.create_task(managed.transition(v2.service))
        await v2.opening.wait()
        skip(300)
        assert await moving == Aborted("timeout")
        assert await weather.forecast("Oslo") == "v1"


async def test_the_probe_calls_the_candidate_before_any_caller_can(managed, v2):
    async with managed as weather:
        answers = []

        async def probe(candidate):
            async with candidate as new:
                answers.extend([await new.forecast("Oslo"), await weather.forecast("Oslo")])

        assert await managed.transition(v2.service, probe) == Accepted()
        assert (answers, v2.opens) == (["v2", "v1"], 1)


async def test_a_probe_that_hangs_times_out_and_its_call_is_cancelled(managed, v2, skip):
    async def hanging(candidate):
        async with candidate as new:
            await new.forecast("slow")

    async with managed as weather:
        moving = asyncio.create_task(managed.transition(v2.service, hanging))
        await v2.entered.wait()
        skip(300)
        assert await moving == Aborted("timeout")
        assert (await weather.forecast("Oslo"), v2.cleaned_up, v2.closes) == ("v1", 1, 1)


async def killing(candidate):
    candidate.version.crash()
    await candidate.version.closing.wait()


@pytest.mark.parametrize("probe", [refusing, lambda candidate: False, killing])
async def test_a_candidate_that_fails_its_probe_is_closed_and_never_serves(managed, v2, probe):
    v2.service.version = v2
    async with managed as weather:
        assert await managed.transition(v2.service, probe) == Aborted("failed")
        assert (await weather.forecast("Oslo"), v2.closes) == ("v1", 1)


@pytest.mark.parametrize("bad", [{"trial": -1}, {"drain": "30"}, {"timeout": 0}, {"trial": float("nan")}])
async def test_a_bad_duration_is_named(managed, v2, bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} is"):
        await managed.transition(v2.service, **bad)


async def test_leaving_a_view_abandons_its_transition_before_the_cutover(managed, v2):
    v2.may_open.clear()
    async with managed as weather:
        async with McpServer().offer("v", []) as view:
            update = asyncio.create_task(
                view.update_after(lambda: managed.transition(v2.service), [], accepted=bool)
            )
            await v2.opening.wait()
        assert (managed.state, await weather.forecast("Oslo"), v2.opens) == ("serving", "v1", 0)
        with pytest.raises(ProjectionError, match="closed"):
            await update


async def test_leaving_a_view_waits_for_its_transition_after_the_cutover(managed, v1, v2):
    v1.may_close.clear()
    async with managed as weather:
        offer = McpServer().offer("v", [])
        view = await offer.__aenter__()
        update = asyncio.create_task(
            view.update_after(lambda: managed.transition(v2.service), [], accepted=bool)
        )
        await v1.closing.wait()
        leaving = asyncio.create_task(offer.__aexit__(None, None, None))
        for _ in range(50):
            await asyncio.sleep(0)
        waited = not leaving.done()
        v1.may_close.set()
        await leaving
        assert (waited, v1.closes, await weather.forecast("Oslo")) == (True, 1, "v2")
        with pytest.raises(ProjectionError, match="closed"):
            await update
