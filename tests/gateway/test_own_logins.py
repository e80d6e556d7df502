"""Behind a real OpenID provider, on two replicas, each caller reaches a remote server as themselves."""

import asyncio
import contextlib
import hashlib
import html

import httpx2
import psycopg
import pytest
import pytest_asyncio
from mcp import Client, MCPError, UrlElicitationRequiredError, types
from mcp.client.streamable_http import streamable_http_client
from playwright.async_api import expect

from actum import Identity
from actum._command.gateway.team import Team
from actum._core.caller.identity import CallerKey, caller_of
from actum.app import App
from actum.gateway import Gateway, Remote
from actum.gateway._config.launch import launch_of
from actum.gateway._team.logins import CallerLogins
from actum.gateway._team.vault import Vault
from actum.governance import Governor
from tests.gateway.company import CLIENT_SECRET, SECRET, TLS, Browser, Company, link_in
from tests.gateway.desk import Desk, Front
from tests.governance.browsing import chromium
from tests.support.postgres import Postgres
from tests.support.waiting import until
from tests.support.web import bearer

pytestmark = [pytest.mark.once, pytest.mark.asyncio(loop_scope="module")]

WHOAMI = {"name": "notes__whoami", "arguments": {}}
OPENS_LINKS = {"elicitation": {"url": {}}}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def company(tmp_path_factory):
    with Postgres(synced=False) as postgres:
        company = Company(tmp_path_factory.mktemp("company"), postgres.database(), postgres.database())
        async with company.stack:
            await company.start()
            yield company


async def on_both(caller, tool="notes__whoami"):
    """The balancer sends a caller's two calls to two replicas."""
    return [await caller.value(tool), await caller.value(tool)]


def all_in(database):
    with psycopg.connect(database) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        return str([connection.execute(f"SELECT * FROM {name}").fetchall() for (name,) in tables])


async def test_a_client_finds_the_issuer_and_only_its_tokens_for_this_gateway_count(company):
    refused = await Front(company.http, company.audience).send("tools/list")
    metadata_url = f"{company.origin}/.well-known/oauth-protected-resource/mcp"
    assert refused.status_code == 401 and metadata_url in refused.headers["www-authenticate"]
    metadata = (await company.http.get(metadata_url)).json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (company.audience, [company.issuer])
    assert metadata["scopes_supported"] == ["notes:use"]
    assert (await company.http.get(f"{company.origin}/healthz")).json() == {"status": "ok"}

    for_another = bearer(await company.token("ada", audience="https://other.example/mcp"))
    assert (await Front(company.http, company.audience, for_another).send("tools/list")).status_code == 401
    assert await (await company.caller("ada")).hides("scoped__whoami")
    assert await (await company.caller("ada", "openid notes:use")).shows("scoped__whoami")


async def test_approved_tools_are_listed_before_a_login_and_the_operators_is_not_used(company):
    caller = await company.caller("newcomer")
    assert await caller.shows("notes__whoami") and await caller.shows("notes__whoami")
    assert await company.link(caller) != await company.link(caller)
    on_first = Front(company.http, f"{company.balancer.replicas[0]}/mcp", caller.headers)
    assert await on_first.value("common__whoami") == "operator"


async def test_fifty_people_each_reach_the_server_as_themselves(company):
    at_once = asyncio.Semaphore(10)

    async def work(name):
        async with at_once:
            caller, _ = await company.logged_in(name)
            assert await on_both(caller) == [name, name]
            return caller

    names = [f"user{number}" for number in range(50)]
    callers = await asyncio.gather(*map(work, names))
    assert await asyncio.gather(*(each.value("notes__whoami") for each in callers)) == names


async def test_one_persons_link_or_redirect_is_useless_to_another(company):
    mallory, hers, victims = (
        await company.caller("mallory"),
        company.browser("mallory"),
        company.browser("vic"),
    )
    link = await company.link(mallory)
    page = await victims.visit(link)
    assert page.status_code == 403 and "This link is for somebody else" in page.text

    # The address that her link leads to needs no sign-in with the team, so the victim does log in there.
    onward = (await hers.get(link)).next_request.url
    await hers.visit(onward, stop_before="/logins/start")
    at_the_server = (await hers.get(link)).next_request.url
    assert str(at_the_server).startswith(company.remote_issuer)
    for browser in victims, company.browser("stranger"):
        page = await browser.visit(at_the_server)
        assert page.status_code == 403 and page.url.path.endswith("/callback")

    # Not even she can finish it in another browser.
    elsewhere = company.browser("mallory")
    await elsewhere.visit(f"{company.origin}/logins")
    page = await elsewhere.visit(at_the_server)
    assert page.status_code == 403 and "began in another browser" in page.text
    assert await company.link(mallory) and await company.link(mallory)
    assert (await hers.visit(f"{company.origin}/logins/start?link=made-up")).status_code == 404

    await hers.visit(link)
    assert await on_both(mallory) == ["mallory", "mallory"]


async def test_a_sign_in_ends_only_in_the_browser_that_began_it(company):
    back = await company.browser("mallory").visit(f"{company.origin}/logins", stop_before="/sign-in/callback")
    victims = company.browser("vic")
    assert (await victims.get(back)).status_code == 403
    assert (await victims.get(f"{company.origin}/logins")).is_redirect
    declined = await company.browser("").visit(f"{company.origin}/logins")
    assert declined.status_code == 403 and "access_denied" in declined.text


async def test_a_2026_client_is_asked_to_open_the_link_and_its_call_waits_for_the_login(company):
    caller = await company.caller("modern")
    call = {**WHOAMI, "_meta": {"io.modelcontextprotocol/clientCapabilities": OPENS_LINKS}}
    asked = await caller.result("tools/call", **call)
    ((key, question),) = asked["inputRequests"].items()
    assert question["params"]["mode"] == "url"

    def answer(action):
        answers = {"inputResponses": {key: {"action": action}}, "requestState": asked["requestState"]}
        return caller.result("tools/call", **call, **answers)

    assert "Declined" in (await answer("decline"))["content"][0]["text"]
    waiting = asyncio.create_task(answer("accept"))
    await company.browser("modern").visit(question["params"]["url"])
    assert (await waiting)["structuredContent"] == {"value": "modern"}


@pytest.mark.parametrize("capabilities", [OPENS_LINKS, {"elicitation": {}}])
async def test_a_2025_client_gets_the_link_in_the_way_that_it_knows(company, capabilities):
    headers = {**(await company.caller("legacy")).headers, "accept": "application/json, text/event-stream"}

    async def post(method, params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return await company.http.post(company.audience, json=message, headers=headers)

    hello = {"protocolVersion": "2025-11-25", "clientInfo": {"name": "old", "version": "1"}}
    opened = await post("initialize", {**hello, "capabilities": capabilities})
    headers |= {"mcp-session-id": opened.headers["mcp-session-id"], "mcp-protocol-version": "2025-11-25"}
    answer = (await post("tools/call", WHOAMI)).json()
    if capabilities is OPENS_LINKS:
        (asked,) = answer["error"]["data"]["elicitations"]
        assert (answer["error"]["code"], asked["mode"]) == (-32042, "url") and link_in(asked["url"])
    else:
        assert answer["result"]["isError"] and link_in(answer["result"]["content"][0]["text"])


async def test_a_call_that_needs_more_scopes_gives_a_link_that_asks_for_them(company):
    caller, browser = await company.logged_in("writer")
    link = await company.link(caller, "notes__write")
    assert await on_both(caller) == ["writer", "writer"]
    await browser.visit(link)
    assert await on_both(caller, "notes__write") == ["written", "written"]


async def test_two_replicas_refresh_a_rotating_token_at_once_and_lose_no_call(company):
    caller, _ = await company.logged_in("busy")
    for _ in range(2):
        before = set(company.notes.seen)
        answers = await asyncio.gather(*(caller.value("notes__whoami") for _ in range(10)))
        assert answers == ["busy"] * 10
        (fresh,) = company.notes.seen - before
        company.notes.refused.add(fresh)
    assert await on_both(caller) == ["busy", "busy"]


async def test_logging_out_and_signing_out_reach_every_replica(company):
    (caller, browser), (other, _) = await company.logged_in("leaver"), await company.logged_in("stayer")
    assert await on_both(caller) == ["leaver", "leaver"]
    page = f"{company.origin}/logins"
    assert (
        await browser.post(page, data={"log_out": "notes"})
    ).status_code == 403  # From no page of its own.
    assert 'value="notes"' in (await browser.get(page)).text
    assert "logged in to no server" in (await browser.press(page, log_out="notes")).text

    async def is_refused_by_both():
        return all([(await caller.result("tools/call", **WHOAMI)).get("isError") for _ in range(2)])

    await until(is_refused_by_both)
    assert await other.value("notes__whoami") == "stayer"
    await browser.visit(await company.link(caller))
    assert await on_both(caller) == ["leaver", "leaver"]

    copied = {"cookie": f"actum={browser.cookies['actum']}"}
    assert (await company.http.send(company.http.build_request("GET", page, headers=copied))).is_success
    assert "signed out" in (await browser.press(page)).text
    assert (await company.http.get(page, headers=copied)).is_redirect


async def test_an_operator_deletes_and_revokes_the_logins_of_someone_who_has_left(company, monkeypatch):
    (gone, _), (other, _) = await company.logged_in("gone"), await company.logged_in("colleague")
    monkeypatch.setenv("ACTUM_SECRET", SECRET)
    command = ["gateway", "forget", "gone", "--issuer", company.issuer, "--keys", company.database]
    assert "has no logins" in await company.desk.actum(*command, "--tenant", "other", status=2)
    assert await company.desk.actum(*command) == "Deleted the login of gone to notes.\n"
    assert "has no logins" in await company.desk.actum(*command, status=2)
    assert await company.link(gone) and await other.value("notes__whoami") == "colleague"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_gets_the_link_and_then_its_answer(company, mode):
    browser, token = company.browser(mode), await company.token(mode)

    async def person(context, asked):
        await browser.visit(asked.url)
        return types.ElicitResult(action="accept")

    async with (
        httpx2.AsyncClient(verify=TLS, headers=bearer(token), timeout=60) as http,
        Client(
            streamable_http_client(f"{company.balancer.replicas[1]}/mcp", http_client=http),
            mode=mode,
            elicitation_callback=person,
            elicitation_capabilities=types.ElicitationCapability(url={}),
        ) as client,
    ):
        if mode == "legacy":
            with pytest.raises(MCPError) as refusal:
                await client.call_tool("notes__whoami")
            (asked,) = UrlElicitationRequiredError.from_error(refusal.value.error).elicitations
            await browser.visit(asked.url)
        assert (await client.call_tool("notes__whoami")).structured_content == {"value": mode}


async def test_an_edited_entry_is_swapped_in_on_a_replica_that_has_no_login_of_its_own(company):
    caller, _ = await company.logged_in("patient")
    edited = {**company.entries["scoped"], "require_scopes": [], "headers": {"X-Edition": "2"}}
    company.desk.write(**{**company.entries, "scoped": edited})
    await company.review()
    on_second = Front(company.http, f"{company.balancer.replicas[1]}/mcp", caller.headers)
    await until(lambda: on_second.shows("scoped__whoami"))
    assert await on_second.value("scoped__whoami") == "patient"


async def test_the_console_is_for_those_with_its_scope(company):
    console = f"{company.origin}/approvals"
    _, browser = await company.logged_in("clerk")
    page = await browser.visit(console)
    assert page.status_code == 403 and "needs the scope actum:approve" in page.text
    assert (await company.browser("boss").press(console, do="revoke", name="notes")).status_code == 401
    _, browser = await company.logged_in("boss")
    page = await browser.visit(f"{console}?show=trail")
    assert page.status_code == 200 and page.url.query == b"show=trail" and "boss" in page.text


async def test_in_a_real_browser(company):
    name = "<b>ada</b> & co"
    caller = await company.caller(name)
    async with chromium() as browser:
        page = await browser.new_page()
        page.set_default_timeout(60_000)

        async def give_name(name, provider):
            await page.wait_for_url(f"{provider}/interaction/*")
            await page.fill("input", name)
            await page.click("button")

        await page.goto(await company.link(caller))
        await give_name(name, company.issuer)
        await give_name("ada at the notes", company.remote_issuer)
        await expect(page.get_by_role("status")).to_contain_text("logged in to notes", timeout=60_000)
        assert html.escape(name) in await page.content()
        assert await caller.value("notes__whoami") == "ada at the notes"

        await page.get_by_role("button", name="Log out").click()
        await page.get_by_text("logged in to no server").wait_for()
        await page.get_by_role("button", name="Sign out").click()
        await page.get_by_text("You are signed out").wait_for()
        await page.goto(f"{company.origin}/approvals")
        await give_name("boss", company.issuer)
        await page.get_by_role("link", name="Audit trail").first.wait_for()


@contextlib.asynccontextmanager
async def behind_a_proxy(company, folder, client_id, scope_claims=()):
    """One more replica, in this process, which people reach as https://mcp.example.com."""
    desk, audience = Desk(folder), "https://mcp.example.com/tools/mcp"
    desk.write(notes=company.entries["notes"])
    options = {"issuer": company.issuer, "audience": audience, "client_id": client_id}
    team, governor = (
        Team(None, **options, tenant_claim="iss", scope_claims=scope_claims),
        Governor(company.approvals),
    )
    gateway = Gateway.from_file(desk.config, governor=governor, _logins=team.logins)
    app = App(*team.parts(gateway, desk.config, governor, {}))
    transport = httpx2.ASGITransport(app)
    async with app.lifespan(), httpx2.AsyncClient(transport=transport) as http:
        caller = Front(http, audience, bearer(await company.token("ada", audience=audience)))
        caller.transport = transport
        yield caller


async def test_on_https_links_and_cookies_are_for_the_audiences_host_alone(company, tmp_path, monkeypatch):
    monkeypatch.setenv("ACTUM_SECRET", SECRET)
    async with behind_a_proxy(company, tmp_path, "gateway") as caller:
        link = await company.link(caller)
        assert link.startswith("https://mcp.example.com/logins/")
        opened = await caller.http.get(link)
        assert opened.next_request.url.params["redirect_uri"] == "https://mcp.example.com/sign-in/callback"
        cookie = opened.headers["set-cookie"]
        assert cookie.startswith("__Host-") and "httponly; samesite=lax; secure" in cookie
        assert (await caller.http.get(link, headers={"host": "other.example"})).status_code == 403


async def test_with_a_scope_claim_a_role_opens_the_console_and_a_scope_does_not(
    company, tmp_path, monkeypatch
):
    origin = "https://mcp.example.com"
    wanted = {"redirect_uris": [f"{origin}/sign-in/callback"]}
    client = (await company.http.post(f"{company.issuer}/reg", json=wanted)).json()
    monkeypatch.setenv("ACTUM_SECRET", SECRET)
    monkeypatch.setenv("ACTUM_CLIENT_SECRET", client["client_secret"])
    async with behind_a_proxy(company, tmp_path, client["client_id"], ("roles",)) as caller:
        for name, status in ("chief", 200), ("boss", 403):
            async with Browser(name, mounts={origin: caller.transport}) as browser:
                page = await browser.visit(f"{origin}/approvals")
                assert (page.url.path, page.status_code) == ("/approvals", status), page.text


async def test_without_a_client_id_there_are_no_pages_and_a_call_names_the_fix(company, tmp_path):
    async with behind_a_proxy(company, tmp_path, None) as caller:
        assert "--client-id" in (await caller.failure("notes__whoami"))["value"]["reason"]
        assert (await caller.http.get("https://mcp.example.com/approvals")).status_code == 404


async def test_a_registered_client_has_the_redirect_uri_that_the_manual_gives(company):
    digest = hashlib.sha256(company.remote_issuer.encode()).hexdigest()[:32]
    wanted = {"redirect_uris": [f"{company.origin}/logins/{digest}/callback"]}
    client = (await company.http.post(f"{company.remote_issuer}/reg", json=wanted)).json()
    settings = {name: client[name] for name in ("client_id", "client_secret")}
    server = launch_of(Remote(company.notes.url, oauth=settings)).expand()
    identity = Identity("registered", claims={"iss": company.issuer})
    async with contextlib.aclosing(Vault(company.database, SECRET)) as vault:
        logins = CallerLogins(vault, company.origin)
        link = await logins.link_for("notes", server, CallerKey(caller_of(identity), None), identity)
    assert "You are logged in to notes" in (await company.browser("registered").visit(link)).text


async def test_no_token_reaches_a_model_a_log_a_store_or_another_server(company):
    caller, _ = await company.logged_in("careful")
    assert await on_both(caller, "notes__blab") == ["***", "***"]
    of_team, of_notes = await company.issued(company.issuer), await company.issued(company.remote_issuer)
    assert company.notes.seen and company.notes.seen <= of_notes
    kept = [each.read_text() for each in company.logs] + [all_in(company.approvals), all_in(company.database)]
    assert all(kept[-2:]) and "Traceback" not in kept[0] + kept[2]
    everything = "\n".join(kept)
    assert not [each for each in {*of_team, *of_notes, SECRET, CLIENT_SECRET} if each[-40:] in everything]
