"""A stored login, as it was written and under the name that it had. Never regenerate it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from actum._os.state import state_path
from actum.gateway import Remote
from actum.gateway._config.launch import launch_of
from actum.gateway._login.account import OPERATOR
from actum.gateway._login.own_account import with_own_account
from actum.gateway._login.tokens import ServerTokens
from actum.gateway._server.mask import Mask

#: Nothing is sent to this address.
SERVER = Remote("http://127.0.0.1:41123/mcp", oauth={"client_id": "ours", "scopes": ["read"]})


async def test_a_login_of_version_1_is_found_and_read():
    folder = state_path() / "logins/7d927f9fa5fbdd7e1560acdfe07ab93b"
    folder.mkdir(parents=True)
    with closing(sqlite3.connect(folder / "oauth.sqlite3")) as database:
        database.executescript(Path(__file__).with_name("login-v1.sql").read_text())
    server = launch_of(SERVER).expand()
    tokens = await ServerTokens(server.url, server.oauth, OPERATOR, Mask(server.secrets)).stored()
    assert tokens.refresh_token == "5qUF2AUez5XBK_uMQ6IlROn53nik7u28"


def test_an_entry_with_no_account_keeps_the_label_of_its_login():
    server = with_own_account("notes", launch_of(Remote(SERVER.url)).expand())
    tokens = ServerTokens(server.url, server.oauth, OPERATOR, Mask(server.secrets))
    assert tokens.auth.account == "3714d09c84915d300dcb3df6f9024055"


def test_an_entry_with_oauth_keeps_its_digest():
    assert launch_of(SERVER).digest == "7a77f338b0e6f636cf2221059c9520e80ae082b3bb462256e92d3e235e842480"
