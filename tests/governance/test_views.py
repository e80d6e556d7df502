"""Views of governed services: what is listed, what is stored, and what is admitted."""

import asyncio
import contextlib
import json

import httpx2
import pytest

from actum import Service, Unapproved
from actum.app import App
from actum.deploy import Accepted, Managed
from actum.governance import ApprovalError, Governor, StoreError
from actum.http import Health, HttpApi
from actum.mcp import McpServer, ProjectionConflict, ProjectionError
from actum.testing import mcp_client
from actum.toolkit import Toolkit
from tests.governance.world import (
    Sky,
    Weather,
    admitted,
    approve_live,
    bound,
    events,
    governed,
    refused,
    sky,
    unwritable,
)
from tests.support.servers import serving
from tests.support.waiting import until


def server(*services, **options):
    return McpServer(*services, name="shop", version="1", **options)


async def listed(tools):
    async with mcp_client(App(tools.http())) as client:
        return {each.name: each.description for each in (await client.list_tools()).tools}


async def called(tools, name="city_forecast"):
    async with mcp_client(App(tools.http())) as client:
        result = await client.call_tool(name, {"city": "Oslo"})
    return (
        json.loads(result.content[0].text)["code"] if result.is_error else result.structured_content["value"]
    )


async def views_of(governor, name="weather"):
    views = (await governor.statement(name)).facts["mcp/tools"]["views"]
    return {view: facts[0]["description"] for view, facts in views.items()}


def was_accepted(outcome):
    return isinstance(outcome, Accepted)


@contextlib.asynccontextmanager
async def approved_view(governor, description="Old."):
    weather, tools = governed(governor), server()
    async with weather as client, tools.offer("public", bound(weather, description)) as view:
        await approve_live(governor)
        yield weather, client, tools, view


async def test_unapproved_text_is_neither_listed_nor_callable_on_any_surface(governor):
    weather = governed(governor)
    tools, toolkit = server(weather), Toolkit(weather)
    async with (
        serving(App(HttpApi(weather))) as url,
        httpx2.AsyncClient(base_url=url) as http,
        tools.offer("public", bound(weather, "Old.")) as view,
    ):
        await approve_live(governor)
        assert (await listed(tools)).keys() == {"forecast", "city_forecast"}
        assert len(toolkit.definitions("openai")) == 1

        await view.update(bound(weather, "New."))
        assert await listed(tools) == {}
        assert toolkit.definitions("openai") == []
        assert [await called(tools), await called(tools, "forecast")] == ["Unapproved"] * 2
        with pytest.raises(Unapproved):
            await toolkit.call("forecast", {"city": "Oslo"})
        response = await http.post("/api/actions/weather/forecast", json={"city": "Oslo"})
        assert (response.status_code, response.json()["code"]) == (503, "Unapproved")

        await approve_live(governor)
        assert (await listed(tools))["city_forecast"] == "New."
        assert await called(tools) == "v1"


async def test_show_unapproved_lists_at_once_and_still_refuses(governor):
    weather, tools = governed(governor), server(show_unapproved=True)
    async with tools.offer("public", bound(weather, "New.")):
        assert await listed(tools) == {"city_forecast": "New."}
        assert await called(tools) == "Unapproved"


async def test_a_narrow_gate_keeps_http_open_but_a_revocation_closes_it(governor):
    weather = governed(governor, gate={"mcp", "toolkit"})
    tools = server(weather)
    async with serving(App(HttpApi(weather))) as url, httpx2.AsyncClient(base_url=url) as http:
        assert (await http.post("/api/actions/weather/forecast", json={"city": "Oslo"})).json() == "v1"
        assert (await listed(tools), await called(tools, "forecast")) == ({}, "Unapproved")
        await governor.revoke("weather", by="ops")
        assert (await http.post("/api/actions/weather/forecast", json={"city": "Oslo"})).status_code == 503


async def test_clients_are_told_of_an_update_of_its_approval_and_of_a_revocation(governor, sqlite_url):
    async with approved_view(governor) as (weather, _, tools, view), serving(App(tools.http())) as url:
        meta = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        params = {"_meta": meta, "notifications": {"toolsListChanged": True}}
        request = {"jsonrpc": "2.0", "id": 1, "method": "subscriptions/listen", "params": params}
        headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "subscriptions/listen"}
        async with (
            httpx2.AsyncClient(timeout=20) as http,
            http.stream("POST", f"{url}/mcp", json=request, headers=headers) as stream,
            contextlib.aclosing(stream.aiter_lines()) as lines,
        ):

            async def heard():
                while not (line := await anext(lines)).startswith("data:"):
                    pass
                return json.loads(line[5:])["method"]

            await heard()
            await view.update(bound(weather, "New."))
            assert await heard() == "notifications/tools/list_changed"
            await approve_live(Governor(sqlite_url))
            assert await heard() == "notifications/tools/list_changed"
            await Governor(sqlite_url).revoke("weather", by="ops")
            assert await heard() == "notifications/tools/list_changed"


async def test_a_call_admitted_before_an_unapproved_update_finishes(governor):
    implementation = Sky()
    weather = Managed(Weather, Service(Weather, implementation), name="weather", governor=governor)
    async with weather as client, server().offer("public", bound(weather)) as view:
        await approve_live(governor)
        slow = asyncio.create_task(client.forecast(city="slow"))
        await implementation.entered.wait()
        await view.update(bound(weather, read_only=False))
        assert await refused(client)
        implementation.let_go.set()
        assert await slow == "v1"


async def test_equal_facts_write_nothing_in_any_order(governor):
    weather, other = governed(governor), governed(governor, name="other")
    bindings = bound(weather) + bound(other, name="other_forecast")
    async with weather as client, server().offer("public", bindings) as view:
        await approve_live(governor)
        before = await governor.audit()
        await view.update(bindings[::-1])
        assert await admitted(client)
        assert await governor.audit() == before


async def test_reverting_needs_no_new_approval_and_the_journal_holds_every_revision(governor):
    async with approved_view(governor) as (weather, client, _, view):
        await view.update(bound(weather, "Bad."))
        await view.update(bound(weather, "Old."))
        assert await admitted(client)
        assert await governor.pending() == []
        assert (await events(governor)).count("publication") == 3
        assert "Bad." in json.dumps([each.to_json() for each in await governor.audit()])


async def test_approving_a_statement_that_changed_after_it_was_read_admits_nothing(governor):
    async with approved_view(governor) as (weather, client, _, view):
        await view.update(bound(weather, "Read by the operator."))
        [read] = await governor.pending()
        await view.update(bound(weather, "Swapped in."))
        await governor.approve(read.digest, by="ops")
        assert await refused(client)


async def test_if_the_journal_cannot_be_written_the_old_view_serves_on(journal):
    async with approved_view(Governor(journal)) as (weather, _, tools, view):
        with unwritable(journal), pytest.raises(StoreError):
            await view.update(bound(weather, "New."))
        assert (await listed(tools), await called(tools), view.history) == (
            {"city_forecast": "Old."},
            "v1",
            (),
        )


async def test_an_update_replaces_only_its_own_facts_even_when_two_race(governor):
    weather, tools = governed(governor), server()
    async with (
        tools.offer("a", bound(weather, "A.", name="a")) as a,
        tools.offer("b", bound(weather, "B.", name="b")) as b,
    ):
        await a.update(bound(weather, "A2.", name="a"))
        assert await views_of(governor) == {"a": "A2.", "b": "B."}
        await asyncio.gather(
            a.update(bound(weather, "A3.", name="a")), b.update(bound(weather, "B3.", name="b"))
        )
        assert await views_of(governor) == {"a": "A3.", "b": "B3."}
        assert await governor.pending() == [await governor.statement("weather")]


async def test_a_view_that_stops_binding_a_name_leaves_its_statement(governor, sqlite_url):
    weather, other = governed(governor), governed(governor, name="other")
    async with weather, server().offer("public", bound(weather)) as view:
        await view.update(bound(other))
        assert await views_of(governor) == {}
    async with governed(restarted := Governor(sqlite_url)):
        assert await views_of(restarted) == {}


async def test_a_views_name_has_one_live_owner_under_a_governor(governor):
    weather = governed(governor)
    async with server().offer("public", bound(weather)):
        with pytest.raises(ProjectionConflict):
            async with server().offer("public", bound(weather)):
                pass
    async with server().offer("public", bound(weather)):
        pass


async def test_neither_leaving_a_view_nor_a_restart_clears_unapproved_facts(journal):
    governor = Governor(journal)
    async with (weather := governed(governor)) as client:
        await approve_live(governor)
        async with server().offer("public", bound(weather, "Unreviewed.")):
            pass
        assert await refused(client)
    async with governed(restarted := Governor(journal)) as client:
        assert await refused(client)
        assert await views_of(restarted) == {"public": "Unreviewed."}
    async with governed(restarted, "v2"):
        assert await views_of(restarted) == {}


async def test_facts_are_carried_across_a_transition_and_stored_for_the_new_artifact(governor, sqlite_url):
    async with approved_view(governor) as (weather, _, _, view):
        await governor.approve(
            (await view.propose(bound(weather, "Old."), candidate=sky("v2"))).digest, by="ops"
        )
        assert was_accepted(await weather.transition(sky("v2")))
    async with governed(restarted := Governor(sqlite_url), "v2") as client:
        assert await views_of(restarted) == {"public": "Old."}
        assert await admitted(client)


async def test_forgetting_reaches_running_processes_and_later_starts(journal):
    governor, operator = Governor(journal), Governor(journal)
    async with (weather := governed(governor)) as client:
        await approve_live(governor)
        async with server().offer("public", bound(weather)):
            with pytest.raises(ApprovalError, match="is live"):
                await governor.forget("weather", "public", by="ops")
        await operator.forget("weather", "public", by="ops")
        await until(lambda: admitted(client))
        assert await governor.pending() == []
    async with governed(journal) as client:
        assert await admitted(client)


async def test_a_view_that_is_live_in_another_process_outlasts_being_forgotten(governor, sqlite_url):
    async with approved_view(governor) as (_, client, _, _):
        await Governor(sqlite_url).forget("weather", "public", by="ops")

        async def stored_again():
            return (await events(governor))[-1] == "views"

        await until(stored_again)
        assert await admitted(client)
    async with governed(restarted := Governor(sqlite_url)):
        assert await views_of(restarted) == {"public": "Old."}


async def test_a_start_leaves_only_its_final_statement_pending_and_logged(governor, caplog):
    weather = governed(governor)
    views = {"a": bound(weather, name="a"), "b": bound(weather, name="b")}
    async with serving(App(server(weather, views=views).http())):
        [statement] = await governor.pending()
        assert statement == await governor.statement("weather")
    assert caplog.text.count("actum approvals show") == 1
    assert statement.digest in caplog.text


async def test_a_replica_asks_again_for_a_statement_that_another_has_moved_on_from(sqlite_url):
    one, other = governed(governor := Governor(sqlite_url)), governed(sqlite_url)
    async with (
        server().offer("public", bound(one, "Old.")) as view,
        server().offer("public", bound(other, "Old.")),
    ):
        await view.update(bound(one, "New."))

        async def both_wait():
            waiting = [each.facts["mcp/tools"]["views"] for each in await governor.pending()]
            return sorted(each["public"][0]["description"] for each in waiting if each) == ["New.", "Old."]

        await until(both_wait)


async def test_a_proposal_is_for_the_service_that_it_names(governor):
    north, south = (governed(governor, name=each) for each in ("north", "south"))
    bindings = [*bound(north, name="north"), *bound(south, name="south")]
    async with server().offer("public", bindings) as view:
        with pytest.raises(ProjectionError, match="Pick one with service="):
            await view.propose(bindings)
        for each in north, south:
            assert await view.propose(bindings, service=each) == await governor.statement(each.name)


async def test_approving_ahead_avoids_any_refusal(journal):
    async with approved_view(Governor(journal)) as (weather, client, tools, view):
        new = bound(weather, "New.")
        outcome = await view.update_after(lambda: weather.transition(sky("v2")), new, accepted=was_accepted)
        assert (outcome.reason, await listed(tools)) == ("unapproved", {"city_forecast": "Old."})

        proposed = await view.propose(new, candidate=sky("v2"))
        async with Governor(journal) as operator:
            assert await operator.pending() == [proposed]
            await operator.approve(proposed.digest, by="ops")
        moving = asyncio.create_task(
            view.update_after(lambda: weather.transition(sky("v2")), new, accepted=was_accepted)
        )
        while not moving.done():
            assert await admitted(client)
        assert was_accepted(await moving)
        assert (await listed(tools), await called(tools)) == ({"city_forecast": "New."}, "v2")
        assert await Governor(journal).pending() == []


@pytest.mark.parametrize("old_was_approved", [True, False])
async def test_from_cutover_to_publication_calls_are_admitted_and_no_unreviewed_text_is_listed(
    governor, old_was_approved
):
    weather, tools = governed(governor), server()
    async with weather as client, tools.offer("public", bound(weather, "Old.")) as view:
        if old_was_approved:
            await approve_live(governor)
        new = bound(weather, "New.")
        await governor.approve((await view.propose(new, candidate=sky("v2"))).digest, by="ops")

        async def move():
            outcome = await weather.transition(sky("v2"))
            assert await client.forecast(city="Oslo") == "v2"
            assert await listed(tools) == ({"city_forecast": "Old."} if old_was_approved else {})
            return outcome

        await view.update_after(move, new, accepted=was_accepted)
        assert await listed(tools) == {"city_forecast": "New."}


async def test_new_code_under_a_view_that_was_not_published_is_unapproved(governor, sqlite_url):
    async with approved_view(governor) as (weather, client, tools, view):
        new = bound(weather, "New.")
        await governor.approve((await view.propose(new, candidate=sky("v2"))).digest, by="ops")
        await view.update_after(lambda: weather.transition(sky("v2")), new, accepted=lambda _: False)
        assert (await admitted(client), await listed(tools)) == (False, {})
        assert await until(governor.pending) == [await governor.statement("weather")]
    async with governed(restarted := Governor(sqlite_url), "v2"):
        assert await views_of(restarted) == {"public": "Old."}


async def test_health_waits_for_a_first_approval_and_ignores_a_later_revocation(governor):
    weather = governed(governor)
    async with serving(App(Health(weather))) as url, httpx2.AsyncClient(base_url=url) as http:
        waiting = await http.get("/healthz")
        assert waiting.status_code == 503 and "log has the command" in waiting.text
        await approve_live(governor)
        await governor.revoke("weather", by="ops")
        assert (await http.get("/healthz")).status_code == 200


@pytest.mark.parametrize("lifespan", ["on", "off"])
async def test_an_approved_statement_passed_on_the_way_does_not_make_a_replica_healthy(governor, lifespan):
    async with approved_view(governor):
        pass
    weather = governed(governor)
    tools = server(views={"public": bound(weather, "Unreviewed.")})
    app = App(Health(weather), tools.http())
    async with serving(app, lifespan=lifespan) as url, httpx2.AsyncClient(base_url=url) as http:
        assert (await http.get("/healthz")).status_code == 503
        await approve_live(governor)
        assert (await http.get("/healthz")).status_code == 200
    await tools.aclose()
    await weather.aclose()
