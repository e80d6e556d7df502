import asyncio
import logging
import threading

import pytest

from actum import (
    ActionError,
    Cancelled,
    ContractError,
    Internal,
    Overloaded,
    Service,
    Unapproved,
    Unavailable,
    action,
    contract,
    current_call,
)
from actum.app import App
from actum.client import connect
from actum.deploy import Aborted, Accepted, Managed, Recovered, RecoveryFailed, Stuck
from actum.governance import Governor
from actum.http import Bearer, HttpApi
from actum.testing import http_client
from tests.support.deploy import Redeclared, UnknownCity, Version, Weather, until
from tests.support.servers import serving


@contract("weather")
class Second:
    @action(version=2)
    async def forecast(self, city: str) -> str:
        """Another identity."""
        return "second"


@pytest.fixture(autouse=True)
async def no_task_is_left():
    before = asyncio.all_tasks()
    yield
    assert asyncio.all_tasks() - {asyncio.current_task()} <= before


@pytest.fixture(params=[Weather, Redeclared], ids=["same declaration", "another declaration"])
def v1(request):
    return Version("v1", request.param)


@pytest.fixture
def v2():
    return Version("v2")


@pytest.fixture
def managed(v1):
    return Managed(Weather, v1.service)


def begin(work):
    return asyncio.create_task(work)


async def test_a_call_stays_on_its_attempt_and_accepted_means_the_old_one_has_exited(managed, v1, v2):
    async with managed as weather:
        slow = begin(weather.forecast("slow"))
        await v1.entered.wait()
        moving = begin(managed.transition(v2.service))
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
        slow = begin(weather.forecast("slow"))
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
        moving = begin(managed.transition(v2.service))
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


async def test_a_candidate_that_never_starts_times_out(managed, v2):
    v2.may_open.clear()
    async with managed as weather:
        assert await managed.transition(v2.service, timeout=0.1) == Aborted("timeout")
        assert await weather.forecast("Oslo") == "v1"


async def test_the_probe_calls_the_candidate_before_any_caller_can(managed, v2):
    async with managed as weather:
        answers = []

        async def probe(candidate):
            async with candidate as new:
                answers.extend([await new.forecast("Oslo"), await weather.forecast("Oslo")])

        assert await managed.transition(v2.service, probe) == Accepted()
        assert (answers, v2.opens) == (["v2", "v1"], 1)


async def refusing(candidate):
    raise AssertionError("wrong answer")


async def hanging(candidate):
    async with candidate as new:
        await new.forecast("slow")


async def killing(candidate):
    candidate.version.crash()
    await candidate.version.closing.wait()


@pytest.mark.parametrize(
    ("probe", "reason"),
    [(refusing, "failed"), (lambda candidate: False, "failed"), (killing, "failed"), (hanging, "timeout")],
)
async def test_a_candidate_that_fails_its_probe_is_closed_and_never_serves(managed, v2, probe, reason):
    v2.service.version = v2
    async with managed as weather:
        assert await managed.transition(v2.service, probe, timeout=0.3) == Aborted(reason)
        assert (await weather.forecast("Oslo"), v2.closes) == ("v1", 1)


async def test_a_death_on_trial_brings_back_the_same_old_attempt_with_its_calls(managed, v1, v2):
    async with managed as weather:
        slow = begin(weather.forecast("slow"))
        await v1.entered.wait()
        moving = begin(managed.transition(v2.service, trial=60, drain=0))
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
    moving = begin(managed.transition(v2.service, trial=60))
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


async def test_an_old_attempt_that_will_not_exit_blocks_transitions_until_it_has(v2):
    entered, may_return = threading.Event(), threading.Event()

    class Blocking:
        def forecast(self, city):
            entered.set()
            may_return.wait(60)
            return "late"

    managed = Managed(Weather, Blocking())
    async with managed as weather:
        slow = begin(weather.forecast("Oslo"))
        await until(entered.is_set)
        outcome = await managed.transition(v2.service, drain=0, timeout=0.2)
        assert (outcome, outcome.accepted, managed.state) == (Stuck(), True, "stuck")
        assert await weather.forecast("Oslo") == "v2"
        assert await managed.transition(Version("v3").service) == Aborted("busy")
        may_return.set()
        with pytest.raises(Cancelled):
            await slow
        await until(lambda: managed.state == "serving")
        assert await managed.transition(Version("v3").service) == Accepted()


async def test_a_refused_candidate_that_will_not_exit_is_stuck_and_the_old_code_serves(managed, v2):
    v2.may_close.clear()
    async with managed as weather:
        outcome = await managed.transition(v2.service, refusing, timeout=0.2)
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
        await until(lambda: len(delays()) == 3)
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


async def test_reopening_starts_the_last_accepted_code(managed, v1, v2):
    async with managed:
        await managed.transition(v2.service)
        await managed.transition(Version("v3").service, refusing)
    assert managed.artifact == "v2"
    async with managed as weather:
        assert (await weather.forecast("Oslo"), v1.opens, v2.opens) == ("v2", 1, 2)


async def test_a_transition_of_a_closed_service_leaves_it_closed(managed, v2):
    assert await managed.transition(v2.service) == Accepted()
    assert (managed.state, managed.artifact, v2.closes) == ("closed", "v2", 1)


async def test_closing_abandons_a_candidate_that_has_not_cut_over(managed, v2):
    v2.may_open.clear()
    async with managed:
        moving = begin(managed.transition(v2.service))
        await v2.opening.wait()
    assert (await moving, managed.artifact) == (Aborted("failed"), "v1")


async def test_closing_ends_a_trial_unaccepted_and_lets_its_calls_finish(managed, v1, v2):
    async def answer_once_closing():
        await v1.closing.wait()
        await moving
        v2.may_answer.set()

    async with managed as weather:
        moving = begin(managed.transition(v2.service, trial=60))
        await until(lambda: managed.state == "on trial")
        slow = begin(weather.forecast("slow"))
        await v2.entered.wait()
        helper = begin(answer_once_closing())
    await helper
    assert (await slow, await moving, managed.artifact) == ("v2", Aborted("failed"), "v1")
    assert (v1.closes, v2.closes) == (1, 1)


async def test_it_alone_owns_its_services(managed, v1, v2):
    async with managed, v2.service:
        for running in (v1, v2):
            outcome = await managed.transition(running.service)
            assert outcome == Aborted("incompatible")
            assert "already running" in outcome.details
        with pytest.raises(ValueError, match="already open"):
            await Managed(Weather, v2.service).__aenter__()


@pytest.mark.parametrize("declared", [Weather, Redeclared])
async def test_the_serving_attempt_caps_the_calls(declared):
    narrow = Version("v1", declared, max_in_flight=1)
    async with Managed(Weather, narrow.service) as weather:
        slow = begin(weather.forecast("slow"))
        await narrow.entered.wait()
        with pytest.raises(Overloaded):
            await weather.forecast("Oslo")
        narrow.may_answer.set()
        await slow


async def test_code_with_its_own_declaration_is_held_to_the_managed_contract(caplog):
    theirs = type("UnknownCity", (ActionError,), {"__annotations__": {"city": str}})

    class Flooded(ActionError):
        pass

    @contract("weather", errors=[theirs, Flooded])
    class Later:
        @action
        async def forecast(self, city: str) -> str | int:
            """Wider than the host knows."""
            if city in ("Atlantis", "Venice"):
                raise theirs(city=city) if city == "Atlantis" else Flooded()
            return 7 if city == "Oslo" else current_call().identity

    async with Managed(Weather, Later(), name="north").as_("ada") as weather:
        assert await weather.forecast("who") == "ada"
        with pytest.raises(UnknownCity):
            await weather.forecast("Atlantis")
        for city in ("Venice", "Oslo"):
            with pytest.raises(Internal) as caught:
                await weather.forecast(city)
            assert (caplog.records[-1].ref, caplog.records[-1].service) == (caught.value.ref, "north")


async def test_a_remote_service_behind_it_still_keeps_its_own_sign_in_to_itself(v2):
    async def nobody(token):
        return None

    async with serving(App(HttpApi(v2.service, auth=Bearer(nobody)))) as url:
        gateway = Managed(Weather, connect(Weather, f"{url}/api/actions"))
        async with gateway, http_client(Weather, App(HttpApi(gateway))) as weather:
            with pytest.raises(Unavailable, match="credentials"):
                await weather.forecast("Oslo")


async def test_revoking_cancels_admitted_calls_and_waits_for_no_transition(v1, v2, tmp_path):
    governor = Governor(f"sqlite:///{tmp_path}/actum.db")
    managed = Managed(Weather, v1.service, governor=governor)
    await governor.approve((await governor.statement("weather")).digest, by="ops")
    async with managed as weather:
        assert (await managed.transition(v2.service), v2.opens) == (Aborted("unapproved"), 0)
        [statement] = await governor.pending()
        await governor.approve(statement.digest, by="ops")
        v2.may_open.clear()
        slow, moving = begin(weather.forecast("slow")), begin(managed.transition(v2.service))
        await v2.opening.wait()
        await governor.revoke("weather", by="ops", reason="leaks")
        with pytest.raises(Cancelled, match="revoked"):
            await slow
        v2.may_open.set()
        assert (await moving, managed.artifact) == (Aborted("unapproved"), "v1")  # Checked again at cutover.
        with pytest.raises(Unapproved):
            await weather.forecast("Oslo")


@pytest.mark.parametrize("bad", [{"trial": -1}, {"drain": "30"}, {"timeout": 0}, {"trial": float("nan")}])
async def test_a_bad_duration_is_named(managed, v2, bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} is"):
        await managed.transition(v2.service, **bad)


def test_bad_settings_name_their_fix(v1):
    with pytest.raises(ValueError, match="governor="):
        Managed(Weather, v1.service, gate={"mcp"})
    with pytest.raises(ValueError, match="can't name"):
        Managed(Weather, v1.service, name="two words")
    with pytest.raises(TypeError, match="Governor"):
        Managed(Weather, v1.service, governor="sqlite:///actum.db")
    with pytest.raises(ValueError, match="toolkit"):
        Managed(Weather, v1.service, governor=object(), gate={"mpc"})
