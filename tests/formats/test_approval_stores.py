"""Stores written by earlier releases still open, and mean what they meant. Never regenerate these files."""

import contextlib
import sqlite3
from pathlib import Path

from actum.governance import Governor
from actum.mcp import McpServer
from tests.governance.world import admitted, bound, governed, refused, sql

HERE = Path(__file__).parent


async def check_approvals(url):
    for artifact, expected in (("v1", admitted), ("v0", refused)):
        # With a narrow gate, only the remembered revocation can refuse an in-process call.
        weather = governed(url, artifact, gate={"mcp"} if expected is refused else None)
        async with weather as client, McpServer().offer("public", bound(weather, "Været.")):
            assert await expected(client)


async def check_journal(url):
    async with Governor(url) as governor:
        [waiting] = await governor.pending()
        assert waiting.facts["mcp/tools"]["views"]["public"][0]["description"] == "Next."
        events = {"statement", "publication", "proposal", "views", "transition"}
        events |= {"approval", "revocation", "forget", "dismissal"}
        assert {record.event for record in await governor.audit()} == events
        async with governed(governor) as client:
            assert await admitted(client), "the view's facts were not loaded"
    await check_approvals(url)


async def test_version_1_of_the_approvals_file():
    await check_approvals(f"file:{HERE / 'approvals-v1.json'}")


async def test_version_1_of_the_sqlite_journal(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "actum.db")) as database:
        database.executescript((HERE / "journal-v1.sqlite.sql").read_text())
    await check_journal(f"sqlite:///{tmp_path}/actum.db")


async def test_version_1_of_the_postgresql_journal():
    from tests.support.postgres import Postgres

    with Postgres() as server:
        sql(url := server.database(), (HERE / "journal-v1.postgresql.sql").read_text())
        await check_journal(url)
