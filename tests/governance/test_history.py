"""A journal with a long past: its size, its checkpoint and its migration."""

import hashlib
import json
import ntpath
import os
import signal
import tracemalloc
from types import SimpleNamespace

import pytest

from actum import Service, action, contract
from actum._command import main
from actum.deploy import Managed
from actum.governance import Governor, StoreDamaged, StoreError
from actum.mcp import McpServer
from tests.governance.test_commands import run
from tests.governance.world import (
    admitted,
    approve_live,
    ask,
    bound,
    child,
    governed,
    refused,
    sql,
)

NEW_TABLES = ("actum_texts", "actum_index", "actum_checkpoint")


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def size(url):
    tables = ("actum_journal", "actum_texts", "actum_checkpoint")
    return sum(sql(url, f"SELECT SUM(LENGTH(body) + LENGTH(hash)) FROM {each}")[0][0] for each in tables)


def verified(url, *options):
    return json.loads(run("audit", "verify", "--json", "--store", url, *options))


def listed(url):
    return json.loads(run("approvals", "list", "--json", "--store", url))


async def old_journal(url, deployments, padding=""):
    """Approved deployments `0`, `1`... as the first release wrote them, by the format that it documented."""
    governed(governor := Governor("file:none.json"))
    text = (await governor.statement("weather")).to_json()
    if padding:
        text["facts"]["mcp/tools"]["contract"][0]["description"] = padding
    rows, hash = [], "0" * 64
    for number in range(deployments):
        statement = {**text, "artifact": str(number)}
        about = {"digest": "v1:" + sha256(canonical(statement)), "artifact": str(number)}
        events = {"statement": {"replaces": None, "statement": statement}, "approval": {"override": False}}
        for event, details in events.items():
            seq, who = len(rows) + 1, {"event": event, "name": "weather", "by": "ops"}
            body = canonical(
                {"seq": seq, "at": "2026-01-01T00:00:00+00:00", **who, "details": about | details}
            )
            hash = sha256(hash + body)
            rows.append("({}, '{}', '{}')".format(seq, body.replace("'", "''"), hash))
    sql(url, "CREATE TABLE actum_head (version INTEGER NOT NULL, seq BIGINT NOT NULL, hash TEXT NOT NULL)")
    sql(url, "CREATE TABLE actum_journal (seq BIGINT PRIMARY KEY, body TEXT NOT NULL, hash TEXT NOT NULL)")
    sql(url, f"INSERT INTO actum_head VALUES (1, {len(rows)}, '{hash}')")
    sql(url, f"INSERT INTO actum_journal VALUES {', '.join(rows)}")
    return hash


async def test_a_deployment_of_200_unchanged_tools_adds_under_10_kb(journal):
    def declared(number):
        async def look_up(self, key: str) -> str: ...

        look_up.__name__, look_up.__doc__ = f"look_up_{number}", f"Look in table {number}."
        return look_up.__name__, action(look_up)

    wide, sizes, statements = contract("wide")(type("Wide", (), dict(map(declared, range(200))))), [], []
    async with Governor(journal) as governor:
        for artifact in "abc":
            async with Managed(
                wide, Service(wide, wide(), artifact=artifact), name="wide", governor=governor
            ):
                statements.append((await approve_live(governor, "wide")).to_json())
            sizes.append(size(journal))
        assert [each.details["statement"] for each in await governor.audit(event="statement")] == statements
    assert sizes[0] > 50_000 and sizes[2] - sizes[1] < 10_000
    assert sql(journal, "SELECT COUNT(*) FROM actum_texts WHERE body LIKE '%table 7.%'") == [(1,)]
    printed = json.loads(run("audit", "list", "--json", "--event", "statement", "--store", journal))
    assert [each["details"]["statement"] for each in printed] == statements


async def test_start_up_and_revoke_read_no_record_before_the_checkpoint_and_verify_reads_all(journal):
    async with Governor(journal) as governor:
        for number in range(20):
            async with governed(governor, str(number)):
                await approve_live(governor)
    sql(journal, "UPDATE actum_journal SET body = replace(body, 'ops', 'eve') WHERE seq = 2")
    async with governed(governor, "0") as client:
        assert await admitted(client)
        await governor.revoke("weather", by="ops")
        assert await refused(client)
    assert "record 2 was changed" in run("audit", "verify", "--store", journal, status=1)
    assert "record 2 was changed" in run("audit", "list", "--store", journal, status=2)


async def test_a_start_from_the_checkpoint_knows_what_a_reading_of_every_record_does(journal):
    async with Governor(journal) as governor:
        for artifact in (None, "v1", "v2"):
            weather = governed(governor, artifact)
            async with McpServer().offer("a", bound(weather)), McpServer().offer("b", bound(weather, "B.")):
                await approve_live(governor, override=True)
                await governor.revoke("weather", by="ann", reason=f"{artifact} leaks")
                await governor.revoke("weather", by="bob")
        await governor.forget("weather", "a", by="ops")
        async with governed(governor, name="other"):
            await governor.withdraw((await approve_live(governor, "other")).digest, by="ops")

    async def known():
        governed(fresh := Governor(journal), None)
        return await fresh.statement("weather"), listed(journal)

    await known()
    before = await known()
    assert sql(journal, "SELECT seq FROM actum_checkpoint") == [(0,)]
    run("audit", "migrate", "--store", journal)
    assert sql(journal, "SELECT seq FROM actum_checkpoint") == sql(journal, "SELECT seq FROM actum_head")
    assert await known() == before and verified(journal)["intact"]


@pytest.mark.parametrize(
    ("tampering", "fault", "starts"),
    [
        ("UPDATE actum_checkpoint SET body = replace(body, 'ops', 'eve')", "doesn't match record 6", False),
        ("UPDATE actum_checkpoint SET seq = 7", "past the end", False),
        ("DELETE FROM actum_checkpoint", "has 0 rows", False),
        (
            "UPDATE actum_checkpoint SET body = '{{}}', hash = '{forged}'",
            "not what records 1 to 6 add up to",
            True,
        ),
        ("DELETE FROM actum_index WHERE seq = 2", "index doesn't match record 2", True),
        ("DELETE FROM actum_index", "index ends at record 0", True),
        ("DELETE FROM actum_texts WHERE body LIKE '%Read a%'", "the text of v1:", True),
    ],
)
async def test_damage_beside_the_chain_is_named_and_can_be_mended(journal, tampering, fault, starts):
    head = await old_journal(journal, 3)
    run("audit", "migrate", "--store", journal)
    sql(journal, tampering.format(forged=sha256(head + "{}")))
    assert fault in run("audit", "verify", "--store", journal, status=1)
    if not starts:
        with pytest.raises(StoreDamaged, match="migrate --rebuild"):
            await Governor(journal).pending()
    run("audit", "migrate", "--rebuild", "--store", journal)
    assert verified(journal) == {"intact": True, "records": 6, "head": head}


async def test_newer_tables_beside_the_chain_are_refused_untouched(journal):
    await old_journal(journal, 1)
    run("audit", "migrate", "--store", journal)
    sql(journal, "UPDATE actum_checkpoint SET version = 3")
    with pytest.raises(StoreError, match="version 3.*Upgrade Actum"):
        await Governor(journal).pending()
    assert "Upgrade Actum" in run("audit", "migrate", "--rebuild", "--store", journal, status=2)
    assert sql(journal, "SELECT version, seq FROM actum_checkpoint") == [(3, 2)]


async def test_an_old_journal_is_migrated_whole_when_it_first_opens(journal):
    head = await old_journal(journal, 60)
    chain = sql(journal, "SELECT * FROM actum_journal ORDER BY seq")
    async with governed(journal, "59") as client:
        assert sql(journal, "SELECT seq FROM actum_checkpoint") == [(120,)]
        assert await admitted(client)
    assert sql(journal, "SELECT * FROM actum_journal ORDER BY seq") == chain
    records = await Governor(journal).audit()
    assert verified(journal, "--head", head)["head"] == head
    assert "Read a city" in run("approvals", "show", records[0].details["digest"][:12], "--store", journal)


async def test_a_withdrawal_is_stored_as_what_it_is(journal):
    async with governed(governor := Governor(journal)):
        await governor.withdraw((await approve_live(governor)).digest, by="ops")
    events = [json.loads(body)["event"] for (body,) in sql(journal, "SELECT body FROM actum_journal")]
    assert "withdrawal" in events and "revocation" not in events


@pytest.mark.once
async def test_a_migration_killed_after_any_of_its_changes_loses_nothing(journal):
    head = await old_journal(journal, 30)
    chain, state = sql(journal, "SELECT * FROM actum_journal ORDER BY seq"), listed(journal)
    async with child("interrupted", journal) as migrating:
        for changes in range(1, 100):
            for table in NEW_TABLES:
                sql(journal, f"DROP TABLE {table}")
            status = int(await ask(migrating, changes))
            assert (verified(journal)["head"], listed(journal)) == (head, state)
            assert run("audit", "migrate", "--store", journal) == "Up to date: 60 records.\n"
            assert (verified(journal)["head"], listed(journal)) == (head, state)
            assert sql(journal, "SELECT * FROM actum_journal ORDER BY seq") == chain
            if status != -signal.SIGKILL:
                break
    assert status == 0 and changes > 10


@pytest.mark.parametrize("options", [[], ["--json"]])
async def test_the_trail_is_printed_without_being_held(sqlite_url, options, monkeypatch):
    await old_journal(sqlite_url, 400, padding="x" * 50_000)
    run("audit", "migrate", "--store", sqlite_url)
    with open(os.devnull, "w") as nowhere:
        monkeypatch.setattr("actum._os.terminal.result_stream", lambda: nowhere)
        tracemalloc.start()
        try:
            main(["audit", "list", "--store", sqlite_url, *options], standalone_mode=False)
            assert tracemalloc.get_traced_memory()[1] < size_of(sqlite_url) / 2
        finally:
            tracemalloc.stop()


def size_of(url):
    return sql(url, "SELECT SUM(LENGTH(body)) FROM actum_journal")[0][0]


@pytest.mark.parametrize(
    ("url", "meant"),
    [
        ("file:///C:/shop/approvals.json", r"file:C:\shop\approvals.json"),
        ("file:///c:/My%20Shop/approvals.json", r"file:c:\My Shop\approvals.json"),
        ("file:/C:/shop/approvals.json", r"file:C:\shop\approvals.json"),
        (r"file:C:\100%25\approvals.json", r"file:C:\100%25\approvals.json"),
        ("sqlite:///C:/shop/actum.db", r"sqlite:///C:\shop\actum.db"),
        ("sqlite:////C:/shop/actum.db", r"sqlite:///C:\shop\actum.db"),
    ],
)
def test_a_url_with_a_drive_names_that_drive_on_windows(url, meant, monkeypatch):
    monkeypatch.setattr("actum._sql.url.os", SimpleNamespace(path=ntpath))
    assert repr(Governor(url)) == repr(Governor(meant)) == f"Governor({meant!r})"


def test_a_paths_own_url_names_that_path(tmp_path):
    path = tmp_path / "C: 100% blå.json"
    assert repr(Governor(path.as_uri())) == f"Governor({f'file:{path}'!r})"
