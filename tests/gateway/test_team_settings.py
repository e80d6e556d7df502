"""A team's gateway refuses settings that would be unsafe or couldn't work, and its vault keeps its promises."""

import asyncio
import sqlite3
from contextlib import aclosing, closing

import pytest
from starlette.responses import JSONResponse

from actum import Forbidden, Identity
from actum._core.caller.identity import CallerKey, caller_of
from actum.gateway import Remote
from actum.gateway._config.launch import launch_of
from actum.gateway._team.logins import CallerLogins
from actum.gateway._team.sign_in import Visitor
from actum.gateway._team.vault import Vault
from tests.support.servers import serving

SECRET = "5f" * 32
AUDIENCE = ["--audience", "https://mcp.example.com/mcp"]
BROWSER = [*AUDIENCE, "--client-id", "gateway"]


@pytest.mark.parametrize(
    ("options", "published", "secret", "said"),
    [
        ([], {}, "", "Give both --issuer and --audience"),
        ([*AUDIENCE, "--auth", "team.py:auth"], {}, "", "Leave one out"),
        ([*AUDIENCE, "--stdio"], {}, "", "is for HTTP"),
        (["--audience", "http://mcp.example.com/mcp"], {}, "", "--audience must be a whole https URL"),
        (["--audience", "gateway"], {}, "", "--audience must be a whole https URL"),
        (AUDIENCE, {"issuer": "https://id.example.com/"}, "", "calls itself 'https://id.example.com/'"),
        (AUDIENCE, {"jwks_uri": "http://id.example.com/keys"}, "", "publish an https URL"),
        (AUDIENCE, None, "", "gave no provider's metadata"),
        (BROWSER, {}, "", "needs ACTUM_SECRET"),
        (BROWSER, {}, "short but over sixteen", "needs ACTUM_SECRET"),
        (BROWSER, {"token_endpoint": None}, SECRET, "has no token_endpoint"),
        ([*BROWSER, "--keys", "sqlite:///used.db"], {}, "6e" * 32, "encrypted with another ACTUM_SECRET"),
        ([*BROWSER, "--keys", "keys.db"], {}, SECRET, "--keys names no store"),
    ],
)
async def test_it_refuses_to_start(desk, monkeypatch, options, published, secret, said):
    async def provider(scope, receive, send):
        usual = dict.fromkeys(["issuer", "jwks_uri", "authorization_endpoint", "token_endpoint"], issuer)
        await JSONResponse(published if published is None else usual | published)(scope, receive, send)

    monkeypatch.setenv("ACTUM_SECRET", secret)
    monkeypatch.chdir(desk.folder)
    Vault(f"sqlite:///{desk.folder}/used.db", SECRET).check()
    desk.write()
    async with serving(provider, lifespan="off") as issuer:
        assert said in await desk.gateway("serve", "--port", 0, "--issuer", issuer, *options, status=2)


@pytest.fixture
async def vault(tmp_path):
    async with aclosing(Vault(f"sqlite:///{tmp_path}/logins.db", SECRET)) as vault:
        yield vault


async def test_of_writers_that_saw_one_value_only_one_wins(vault, tmp_path):
    async with aclosing(Vault(f"sqlite:///{tmp_path}/logins.db", SECRET)) as other:
        seen = None
        for turn in range(2):
            values = [f"{turn} {each}" for each in range(10)]
            writes = [
                each.replace("a/b", seen, value, None)
                for each, value in zip([vault, other] * 5, values, strict=True)
            ]
            won = await asyncio.gather(*writes)
            assert won.count(True) == 1
            seen = await other.get("a/b")
            assert seen == values[won.index(True)]
    assert not await vault.replace("a/b", "another", None, None)
    assert await vault.replace("a/b", seen, None, None) and await vault.get("a/b") is None


async def test_a_value_that_was_moved_or_made_to_last_is_ignored_and_can_be_replaced(vault, tmp_path):
    await vault.replace("ada/token", None, "hers", None)
    await vault.replace("session/old", None, "over", -1)
    assert await vault.get("session/old") is None
    with closing(sqlite3.connect(tmp_path / "logins.db")) as database, database:
        database.execute("UPDATE actum_logins SET expires = expires + 999 WHERE id = 'session/old'")
        database.execute("UPDATE actum_logins SET id = 'mallory/token' WHERE id = 'ada/token'")
    for row in "session/old", "mallory/token":
        assert await vault.get(row) is None
        assert await vault.replace(row, None, "new", None) and await vault.get(row) == "new"


@pytest.mark.parametrize("other", [{"iss": "https://b.example"}, {"tid": "red"}, {"shop": "south"}])
async def test_a_link_is_useless_to_the_same_subject_of_another_issuer_or_tenant(vault, other):
    claims = {"iss": "https://a.example", "tid": "blue", "shop": "north"}
    caller, logins = Identity("1", claims=claims), CallerLogins(vault, "https://mcp.example.com")
    async with serving(JSONResponse({}, 404), lifespan="off") as url:
        server = launch_of(Remote(url)).expand()
        link = await logins.link_for("notes", server, CallerKey(caller_of(caller), None), caller)
        with pytest.raises(Forbidden, match="somebody else|differ in shop"):
            await logins.begin(
                link.partition("=")[2], Visitor("id", Identity("1", claims=claims | other), False)
            )
