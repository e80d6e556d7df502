"""One person's OAuth login to a remote server."""

import asyncio
import json
import logging
import re
import subprocess
import sys
from dataclasses import replace

import httpx2
import pytest
from mcp.shared.auth import OAuthClientInformationFull

from actum._os.state import state_path
from actum.gateway import ConfigError, Gateway, Remote
from actum.gateway._config.launch import launch_of
from actum.gateway._server.timings import Timings
from actum.governance import Governor
from actum.http import Bearer
from tests.gateway.desk import Front, approved, front, tool
from tests.gateway.oauth_server import protected, use_browser, visit
from tests.support.waiting import until
from tests.support.web import verify

AUTH = Bearer(verify)
QUICK = Timings(login_poll=0.01, first_pause=0.01, longest_pause=0.02)
REGISTERED = {"client_id": "ours", "client_secret": "a-client-secret-31415926"}


@pytest.fixture(autouse=True)
def opened(monkeypatch):
    return use_browser(monkeypatch)


@pytest.fixture
async def server():
    async with protected() as running:
        yield running


async def add_and_log_in(desk, server, **keys):
    desk.write(docs={"url": server.url, **keys})
    said = await desk.gateway("review", input="y\ny\ny\n")
    assert "Log in now" in said and "Approved docs" in said


async def state_of(desk):
    [report] = json.loads(await desk.gateway("status", "--json"))["servers"][0]["reports"] or [{}]
    return report.get("state"), report.get("reason")


async def reaches(desk, state):
    async def is_there():
        return (await state_of(desk))[0] == state

    await until(is_there)


@pytest.mark.once
async def test_add_offers_the_login(desk, server):
    said = await desk.actum("gateway", "add", desk.config, "docs", "--url", server.url, input="y\ny\ny\n")
    assert "Logged in to docs" in said and "Approved docs" in said


@pytest.mark.once
async def test_init_offers_the_login(desk, server):
    (theirs := desk.folder / ".mcp.json").write_text(
        json.dumps({"mcpServers": {"docs": {"type": "http", "url": server.url}}})
    )
    said = await desk.actum("gateway", "init", theirs, "--output", desk.config, input="y\ny\ny\n")
    assert "Logged in to docs" in said and "Approved docs" in said


@pytest.mark.parametrize("command", ["init", "add"])
@pytest.mark.once
async def test_two_entries_for_one_server_are_two_accounts(desk, server, opened, command):
    if command == "init":
        servers = {name: {"type": "http", "url": server.url} for name in ("work", "home")}
        (theirs := desk.folder / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
        for _ in range(2):
            said = await desk.actum("gateway", "init", theirs, "--output", desk.config, input="y\n" * 6)
        assert "its entries count: work, home" in said
    else:
        for name in "work", "home":
            await desk.gateway("add", name, "--url", server.url, input="y\n" * 3)
    assert len(opened) == 2
    await desk.gateway("logout", "work")
    async with desk.following() as client:
        await client.call("home__read")
        assert "needs a login" in (await client.failure("work__read"))["value"]["reason"]


@pytest.mark.parametrize("keys, logins", [({}, 2), ({"oauth": {"account": "work"}}, 1)])
async def test_entries_with_one_url_share_a_login_only_by_naming_it(desk, server, opened, keys, logins):
    desk.write(work={"url": server.url}, other={"url": server.url, **keys})
    await desk.gateway("review", input="y\n" * 6)
    assert len(opened) == logins


async def test_a_plan_names_the_command(desk, server):
    await add_and_log_in(desk, server)
    await desk.gateway("logout", "docs")
    assert f"Run: actum gateway login {desk.config} docs" in await desk.gateway("plan", status=1)


async def test_a_review_with_nobody_there_names_the_command(desk, server, opened):
    desk.write(docs={"url": server.url})
    assert f"Run: actum gateway login {desk.config} docs" in await desk.gateway("review", "--yes", status=1)
    assert opened == []


@pytest.mark.parametrize("modern", [True, False])
async def test_a_refused_token_is_refreshed_and_the_call_runs_once(desk, modern):
    async with protected(modern) as server:
        await add_and_log_in(desk, server)
        async with desk.following() as client:
            assert (await client.value("docs__read"))["scopes"] == ["read"]
            server.provider.access.clear()
            await asyncio.gather(*(client.call("docs__read") for _ in range(10)))
        assert (server.provider.refreshes, len(server.mcp.seen["tools/call"])) == (1, 11)


@pytest.mark.once
async def test_a_token_is_refreshed_before_it_expires(desk, server):
    server.provider.lifetime = 1
    await add_and_log_in(desk, server)
    async with desk.following() as client:
        await client.call("docs__read")
        before = server.provider.refreshes

        async def has_refreshed():
            await client.call("docs__read")
            return server.provider.refreshes > before

        await until(has_refreshed)


@pytest.mark.once
async def test_a_server_is_not_dialled_until_there_is_a_login(desk, server):
    await add_and_log_in(desk, server)
    assert "Logged out of docs.\n" in await desk.gateway("logout", "docs")
    assert server.provider.access == server.provider.refresh == {}
    assert "not logged in" in await desk.gateway("logout", "docs")
    server.requests.clear()
    async with desk.following(QUICK) as client:
        command = f"Run: actum gateway login {desk.config} docs"
        for _ in range(20):
            failure = await client.failure("docs__read")
            assert failure["code"] == "Unavailable" and command in failure["value"]["reason"]
        await reaches(desk, "waiting for login")
        assert "actum gateway login" in (await state_of(desk))[1]
        assert server.requests == [("/mcp", None)]

        await desk.gateway("login", "docs")
        await reaches(desk, "serving")
        await client.call("docs__read")


@pytest.mark.once
async def test_a_login_that_is_withdrawn_while_serving_is_waited_for(desk, server):
    await add_and_log_in(desk, server)
    async with desk.following(replace(QUICK, login_poll=600)) as client:
        await client.call("docs__read")
        server.provider.access.clear()
        server.provider.refresh.clear()
        assert "gateway login" in (await client.failure("docs__read"))["value"]["reason"]
        await reaches(desk, "waiting for login")
        server.requests.clear()
        assert "gateway login" in (await client.failure("docs__read"))["value"]["reason"]
        assert server.requests == []

        await desk.gateway("login", "docs")
        await client.call("docs__read")


@pytest.mark.once
async def test_a_server_that_refused_good_tokens_for_a_while_is_tried_again(desk, server):
    await add_and_log_in(desk, server)
    async with desk.following(replace(QUICK, refused_login_pause=0.05)) as client:
        await client.call("docs__read")
        server.refuses_all = True
        assert "gateway login" in (await client.failure("docs__read"))["value"]["reason"]
        await reaches(desk, "waiting for login")
        server.refuses_all = False
        await reaches(desk, "serving")
        await client.call("docs__read")


async def test_the_first_call_after_a_login_is_taken(desk, server):
    await add_and_log_in(desk, server)
    await desk.gateway("logout", "docs")
    async with desk.following(replace(QUICK, login_poll=600)) as client:
        await client.failure("docs__read")
        await desk.gateway("login", "docs")
        await client.call("docs__read")


async def test_a_step_up_fails_only_its_call_and_the_next_login_cures_it(desk, server):
    await add_and_log_in(desk, server)
    async with desk.following() as client:
        assert (
            "more scopes. Run: actum gateway login"
            in (await client.failure("docs__write"))["value"]["reason"]
        )
        await client.call("docs__read")
        await desk.gateway("login", "docs")
        assert sorted((await client.value("docs__write"))["scopes"]) == ["read", "write"]


async def test_a_server_that_lists_without_a_login_asks_at_the_call(desk):
    async with protected(is_public=True) as server:
        await desk.approve(docs={"url": server.url})
        async with desk.following() as client:
            assert "gateway login" in (await client.failure("docs__read"))["value"]["reason"]
            await desk.gateway("login", "docs")
            await client.call("docs__read")


@pytest.mark.once
async def test_no_token_reaches_a_log_a_store_a_model_or_another_server(desk, server, caplog):
    caplog.set_level(logging.DEBUG)
    server.mcp.usual["tools/list"] = lambda sent: {
        "tools": [tool("read"), tool("leaky", description=sent.headers["authorization"])]
    }
    await add_and_log_in(desk, server)
    async with protected(is_public=True) as other:
        await desk.approve(docs={"url": server.url}, other={"url": other.url})
        async with front(Gateway.from_file(desk.config, call_log=desk.folder / "calls.jsonl")) as client:
            for _ in range(2):
                assert (await client.value("docs__read"))["token"] == "***"
                server.provider.access.clear()
            await client.failure("other__read")
    assert {token for _, token in other.requests} == {None}
    # The test's own browser and servers log in this process too, so the login's code is left out.
    tokens = server.provider.issued[1:]
    written = caplog.text + "".join(each.read_text() for each in desk.folder.iterdir() if each.is_file())
    assert len(tokens) == 4 and [each for each in tokens if each in written] == []
    holders = [
        each
        for each in state_path().rglob("*")
        if each.is_file() and tokens[-1].encode() in each.read_bytes()
    ]
    assert [(each.name, each.stat().st_mode & 0o777) for each in holders] == [("oauth.sqlite3", 0o600)]


@pytest.mark.once
async def test_an_edited_url_gets_no_token_even_on_the_same_host(desk, server):
    await add_and_log_in(desk, server)
    desk.write(docs={"url": f"{server.origin}/other"})
    assert "needs a login" in await desk.gateway("review", "--yes", status=1)
    assert {token for path, token in server.requests if path == "/other"} == {None}


async def test_login_shows_an_unapproved_entry_and_asks_before_it_dials(desk, server):
    desk.write(docs={"url": server.url})
    assert server.url in await desk.gateway("login", "docs", input="n\n", status=1)
    assert server.requests == []


async def test_a_caller_with_a_session_of_its_own_never_gets_the_operators_token(desk, server):
    await add_and_log_in(desk, server)
    async with desk.following(auth=AUTH) as client:
        assert "per_caller" in (await client.as_("ada").failure("docs__read"))["value"]["reason"]
    assert server.mcp.seen["tools/call"] == []
    await desk.approve(docs={"url": server.url, "per_caller": False})
    async with desk.following(auth=AUTH) as client:
        await client.as_("ada").call("docs__read")


@pytest.mark.once
async def test_a_registered_client_logs_in_and_its_secret_stays_with_its_first_issuer(desk, server):
    class AnyPort(OAuthClientInformationFull):
        def validate_redirect_uri(self, given):
            assert given.path == "/callback"
            return given

    server.provider.clients["ours"] = AnyPort(
        **REGISTERED, redirect_uris=None, scope="read write", token_endpoint_auth_method="client_secret_post"
    )
    settings = REGISTERED | {"scopes": ["write"], "redirect_uri": "http://127.0.0.1:0/callback"}
    await add_and_log_in(desk, server, oauth=settings)
    async with desk.following() as client:
        server.provider.access.clear()
        assert await client.value("docs__write") == {"token": "***", "scopes": ["write"], "client": "ours"}
    async with protected() as impostor:
        server.name_issuer(impostor.origin)
        assert "another issuer" in await desk.gateway("login", "docs", status=2)


async def test_an_issuer_that_is_down_fails_the_call_as_unavailable_and_the_login_stays(desk, server):
    await add_and_log_in(desk, server)

    async def broken(client, token):
        raise RuntimeError

    async with desk.following() as client:
        await client.call("docs__read")
        server.provider.access.clear()
        server.provider.load_refresh_token = broken
        failure = await client.failure("docs__read")
        assert failure["code"] == "Unavailable" and "gateway login" not in failure["value"]["reason"]
    assert "Logged out" in await desk.gateway("logout", "docs")


async def test_a_program_logs_in_through_the_gateway(tmp_path, server):
    gateway = Gateway({"docs": Remote(server.url)}, governor=Governor(f"sqlite:///{tmp_path}/actum.db"))
    with pytest.raises(ConfigError, match="needs a login. See Gateway.login"):
        await gateway.review("docs")
    await gateway.login("docs", open_url=visit)
    await gateway.review("docs")


async def test_the_tokens_of_a_programs_own_auth_are_masked_and_its_errors_are_not_internal(tmp_path, server):
    class Own(httpx2.Auth):
        def auth_flow(self, request):
            request.headers["authorization"] = f"Bearer {next(iter(server.provider.access))}"
            yield request

    gateway = Gateway({"docs": Remote(server.url)}, governor=Governor(f"sqlite:///{tmp_path}/actum.db"))
    await gateway.login("docs", open_url=visit)
    gateway, _ = await approved(tmp_path, {"docs": Remote(server.url, auth=Own())})
    async with front(gateway) as client:
        assert (await client.value("docs__read"))["token"] == "***"
        server.provider.access.clear()
        assert await client.code("docs__read") == "Unavailable"


async def test_a_server_that_refuses_its_header_is_dialled_less_and_less(desk, server, caplog):
    await add_and_log_in(desk, server)
    await desk.approve(
        docs={"url": server.url, "headers": {"Authorization": f"Bearer {server.provider.issued[1]}"}}
    )
    server.provider.access.clear()
    async with desk.following(QUICK):
        await until(lambda: "started again in 0.16 s" in caplog.text)


def test_only_oauth_settings_that_are_used_join_the_approval():
    def digest(**keys):
        return launch_of(Remote("https://docs.example/mcp", **keys)).digest

    assert digest(oauth={}) == digest(oauth={"grant": "authorization_code"}) == digest()
    header = {"Authorization": "Bearer ${TOKEN}"}
    assert digest(oauth=REGISTERED, headers=header) == digest(headers=header)
    assert digest(oauth=REGISTERED | {"client_secret": "rotated"}) == digest(oauth=REGISTERED)
    edits = {
        "client_id": "theirs",
        "client_secret": "${OTHER}",
        "scopes": ["admin"],
        "issuer": "https://else.example",
        "redirect_uri": "http://127.0.0.1:0/else",
        "grant": "client_credentials",
        "account": "work",
    }
    assert digest(oauth={"account": "work"}) != digest(oauth={"account": "home"})
    assert digest(oauth=REGISTERED) not in {digest(oauth=REGISTERED | {key: edits[key]}) for key in edits}


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ("yes", "must be an object"),
        ({"audience": "x"}, "has no key 'audience'"),
        ({"scopes": "read"}, "must be a list"),
        ({"grant": "password"}, "authorization_code or client_credentials"),
        ({"grant": "client_credentials", "client_id": "x"}, "needs oauth.client_id and oauth.client_secret"),
        ({"client_secret": "x"}, "no client_id"),
    ],
)
def test_bad_oauth_settings_name_the_fix(settings, fix):
    with pytest.raises(ConfigError, match=fix):
        Remote("https://docs.example/mcp", oauth=settings)


@pytest.mark.parametrize(
    ("entry", "fix"),
    [
        ({"command": "true"}, "local program"),
        ({"headers": {"Authorization": "Bearer x"}}, "credentials of its own"),
        ({"oauth": REGISTERED | {"grant": "client_credentials"}}, "needs no login"),
        ({"oauth": {"redirect_uri": "http://127.0.0.1/callback"}}, "loopback redirect_uri with a port"),
    ],
)
async def test_login_says_why_an_entry_can_have_none(desk, server, entry, fix):
    desk.write(docs=entry if "command" in entry else {"url": server.url, **entry})
    assert fix in await desk.gateway("login", "docs", input="y\n", status=2)


@pytest.mark.once
async def test_with_no_browser_the_address_is_printed_and_its_end_is_pasted(desk, server):
    await add_and_log_in(desk, server)
    await desk.gateway("logout", "docs")
    for pastes in True, False:
        command = [sys.executable, "-m", "actum", "gateway", "login", desk.config, "docs", "--no-browser"]
        login = await asyncio.create_subprocess_exec(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        page = re.search(r"http\S+", (await login.stdout.readuntil(b"here.")).decode())[0]
        if pastes:
            async with httpx2.AsyncClient(trust_env=False) as browser:
                end = (await browser.get(page)).headers["location"]
            login.stdin.write(f"http://[\n\nnonsense\n{end} \r\n".encode())
        else:
            await visit(page)
        assert b"Logged in to docs" in await login.stdout.read()
        assert await login.wait() == 0
        login.stdin.close()


@pytest.mark.once
async def test_two_gateways_share_a_rotating_token_and_lose_no_call(desk, server):
    server.provider.lifetime = 2
    await add_and_log_in(desk, server)

    async def call(client):
        while len(server.mcp.seen["tools/call"]) < 1000 or server.provider.refreshes < 5:
            assert (await client.value("docs__read"))["token"] == "***"

    with desk.served() as one, desk.served() as two:
        async with httpx2.AsyncClient(timeout=120, trust_env=False) as http:
            await asyncio.gather(*(call(Front(http, each.url)) for each in (one, two) * 4))
    assert server.provider.reused == 0
    assert [each for each in server.provider.issued if each in one.log.read_text()] == []


@pytest.mark.once
async def test_a_gateway_with_no_oauth_server_never_imports_the_sdk(desk, server):
    program = """if True:
        import asyncio, sys
        from actum.gateway import Gateway
        from tests.gateway.desk import front

        async def main():
            async with front(Gateway.from_file(sys.argv[1])) as client:
                await client.call("plain__read")
                await client.call("keyed__read")
            print(sorted(each for each in sys.modules if each.partition(".")[0] == "mcp"))

        asyncio.run(main())
    """
    await add_and_log_in(desk, server)
    keyed = {"url": server.url, "headers": {"Authorization": f"Bearer {server.provider.issued[1]}"}}
    async with protected(is_public=True) as plain:
        plain.mcp.usual["tools/call"] = {"content": []}
        await desk.approve(plain={"url": plain.url}, keyed=keyed)
        done = await asyncio.create_subprocess_exec(
            sys.executable, "-c", program, desk.config, stdout=subprocess.PIPE
        )
        assert (await done.communicate())[0].strip() == b"[]"
