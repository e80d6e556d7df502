"""A managed service's opening and closing, and what it holds its code to."""

import asyncio

import pytest

from actum import (
    ActionError,
    Cancelled,
    ContractError,
    Internal,
    Overloaded,
    Unapproved,
    Unavailable,
    action,
    contract,
    current_call,
    select,
)
from actum.app import App
from actum.client import connect
from actum.deploy import Aborted, Accepted, Managed
from actum.governance import Governor
from actum.http import Bearer, HttpApi
from actum.testing import http_client
from tests.support.deploy import Redeclared, UnknownCity, Version, Weather, refusing
from tests.support.servers import serving
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("no_task_is_left")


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
        moving = asyncio.create_task(managed.transition(v2.service))
        await v2.opening.wait()
    assert (await moving, managed.artifact) == (Aborted("failed"), "v1")


async def test_closing_ends_a_trial_unaccepted_and_lets_its_calls_finish(managed, v1, v2):
    async def answer_once_closing():
        await v1.closing.wait()
        await moving
        v2.may_answer.set()

    async with managed as weather:
        moving = asyncio.create_task(managed.transition(v2.service, trial=60))
        await until(lambda: managed.state == "on trial")
        slow = asyncio.create_task(weather.forecast("slow"))
        await v2.entered.wait()
        helper = asyncio.create_task(answer_once_closing())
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
        slow = asyncio.create_task(weather.forecast("slow"))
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
        slow = asyncio.create_task(weather.forecast("slow"))
        moving = asyncio.create_task(managed.transition(v2.service))
        await v2.opening.wait()
        await governor.revoke("weather", by="ops", reason="leaks")
        with pytest.raises(Cancelled, match="revoked"):
            await slow
        v2.may_open.set()
        assert (await moving, managed.artifact) == (Aborted("unapproved"), "v1")  # Checked again at cutover.
        with pytest.raises(Unapproved):
            await weather.forecast("Oslo")


def test_bad_settings_name_their_fix(v1):
    with pytest.raises(ValueError, match="governor="):
        Managed(Weather, v1.service, gate={"mcp"})
    with pytest.raises(ValueError, match="can't name"):
        Managed(Weather, v1.service, name="two words")
    with pytest.raises(TypeError, match="Governor"):
        Managed(Weather, v1.service, governor="sqlite:///actum.db")
    with pytest.raises(ValueError, match="toolkit"):
        Managed(Weather, v1.service, governor=object(), gate={"mpc"})


def test_managing_a_selection_is_refused_with_the_order_that_works():
    @contract("desk")
    class Desk:
        @action(read_only=True)
        async def read(self) -> None:
            """Read."""

        @action
        async def write(self) -> None:
            """Write."""

    with pytest.raises(ContractError, match=r"leaves out desk.write@1.*select\(Managed\(\.\.\.\)\)"):
        Managed(select(Desk(), read_only=True))
    assert list(select(Managed(Desk()), read_only=True).actions) == ["desk.read@1"]
