"""Governed transitions."""

import asyncio
import contextlib

from actum import Service
from actum.deploy import Aborted, Accepted, Managed
from actum.governance import Governor
from tests.governance.world import Sky, Weather, approve_live, governed, refused, sky, unwritable
from tests.support.waiting import until


async def approve_ahead(governor, weather, artifact):
    assert (await weather.transition(sky(artifact))).reason == "unapproved"
    [statement] = await governor.pending()
    return await governor.approve(statement.digest, by="ops")


async def test_an_unapproved_candidate_is_recorded_and_never_started(journal):
    governor, starts = Governor(journal), []

    @contextlib.asynccontextmanager
    async def start():
        starts.append("v2")
        yield Sky("v2")

    async with (weather := governed(governor)) as client:
        await approve_live(governor)
        outcome = await weather.transition(Service(Weather, start, artifact="v2"))
        assert (type(outcome), outcome.reason, starts) == (Aborted, "unapproved", [])
        assert await client.forecast(city="Oslo") == "v1"

        async with Governor(journal) as operator:
            [statement] = await operator.pending()
            await operator.approve(statement.digest, by="ops")
        assert isinstance(await weather.transition(Service(Weather, start, artifact="v2")), Accepted)
        assert await client.forecast(city="Oslo") == "v2"
        assert await governor.statement("weather") == statement
        assert await governor.pending() == []
    assert len([each for each in await governor.audit() if each.event == "transition"]) == 2


async def test_with_no_artifact_new_code_needs_no_approval(governor):
    async with (weather := governed(governor, None)) as client:
        await weather.transition(Service(Weather, Sky("refused")))
        await approve_live(governor)
        assert isinstance(await weather.transition(Service(Weather, Sky("new"))), Accepted)
        assert await client.forecast(city="Oslo") == "new"


async def test_admitted_calls_finish_on_their_attempt(governor):
    old = Sky("v1")
    weather = Managed(Weather, Service(Weather, old, artifact="v1"), name="weather", governor=governor)
    async with weather as client:
        await approve_live(governor)
        await approve_ahead(governor, weather, "v2")
        slow = asyncio.create_task(client.forecast(city="slow"))
        await old.entered.wait()
        moving = asyncio.create_task(weather.transition(sky("v2")))

        async def moved():
            return await client.forecast(city="Oslo") == "v2"

        await until(moved)
        old.let_go.set()
        assert await slow == "v1"
        assert isinstance(await moving, Accepted)


async def test_revoking_does_not_wait_for_a_transition_which_is_checked_again_at_cutover(governor):
    async with (weather := governed(governor)) as client:
        await approve_live(governor)
        await approve_ahead(governor, weather, "v2")

        async def probe(candidate):
            await governor.revoke("weather", by="ops")

        assert (await weather.transition(sky("v2"), probe=probe)).reason == "unapproved"
        assert await refused(client)
        assert (await governor.statement("weather")).artifact == "v1"


async def test_going_back_needs_no_new_approval_unless_it_was_revoked(governor):
    async with (weather := governed(governor)) as client:
        await approve_live(governor)
        await approve_ahead(governor, weather, "v2")
        for artifact in ("v2", "v1", "v2"):
            assert isinstance(await weather.transition(sky(artifact)), Accepted)
        await governor.revoke("weather", by="ops")
        await approve_live(governor, override=True)
        assert (await weather.transition(sky("v1"))).reason == "unapproved"
        assert await client.forecast(city="Oslo") == "v2"


async def test_a_fix_can_replace_revoked_code_without_ever_restoring_it(governor):
    async with (weather := governed(governor)) as client:
        await approve_live(governor)
        await governor.revoke("weather", by="ops")
        await weather.transition(sky("fixed"))
        [statement] = await governor.pending()
        await governor.approve(statement.digest, by="ops", override=True)
        assert await refused(client)
        assert isinstance(await weather.transition(sky("fixed")), Accepted)
        assert await client.forecast(city="Oslo") == "fixed"


async def test_a_transition_that_cannot_be_recorded_changes_nothing(governor, sqlite_url):
    async with (weather := governed(governor)) as client:
        await approve_live(governor)
        with unwritable(sqlite_url):
            assert isinstance(await weather.transition(sky("v2")), Aborted)
        assert await client.forecast(city="Oslo") == "v1"
