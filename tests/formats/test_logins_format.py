"""A team's store of logins, as a gateway wrote it after one real login. Never regenerate it."""

import sqlite3
from contextlib import aclosing, closing
from pathlib import Path

import pytest

from actum import Identity
from actum._core.caller.identity import caller_key_of, caller_of
from actum.gateway import ConfigError
from actum.gateway._config.secrets.found import Secrets
from actum.gateway._login.tokens import ServerTokens
from actum.gateway._server.mask import Mask
from actum.gateway._team.logins import CallerLogins
from actum.gateway._team.vault import Vault

KEPT = Path(__file__).with_name("logins-v1.sql").read_text()
# Nothing is sent to these addresses. They are only what the login was stored under.
CLAIMS = {"iss": "http://127.0.0.1:45923", "aud": "http://127.0.0.1:44303/mcp", "client_id": "editor"}
NOTES = "http://127.0.0.1:45347/mcp"


def vault_of(script, folder):
    with closing(sqlite3.connect(folder / "logins.db")) as database:
        database.executescript(script)
    return Vault(f"sqlite:///{folder}/logins.db", "5f" * 32)


async def test_a_login_of_version_1_is_found_for_its_caller_and_can_be_listed(tmp_path):
    identity = Identity("åda", claims=CLAIMS)
    async with aclosing(vault_of(KEPT, tmp_path)) as vault:
        logins = CallerLogins(vault, "https://mcp.example.com")
        account = logins.account_of(caller_key_of(identity))
        tokens = await ServerTokens(NOTES, {}, account, Mask(Secrets())).stored()
        assert tokens.scopes == ("read",) and tokens.refresh_token
        assert await logins.servers_of(caller_of(identity)) == ["notes"]


def test_a_later_version_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"version 2.*Upgrade Actum"):
        vault_of(KEPT.replace("VALUES(1,", "VALUES(2,"), tmp_path).check()
