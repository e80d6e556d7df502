"""Crashes, rivals, tampering and outages."""

import asyncio
import contextlib
import os
import shutil

import pytest

from actum import Unapproved
from actum.governance import Governor, StoreDamaged, StoreError
from tests.governance.world import (
    actum,
    admitted,
    approve_live,
    ask,
    child,
    governed,
    has_listeners,
    refused,
    sql,
)
from tests.support.waiting import until


async def test_a_writer_killed_fifty_times_loses_no_acknowledged_record(store):
    async with child("killer", store, "50") as killer:
        acknowledged = set((await killer.stdout.read()).decode().splitlines())
        assert await killer.wait() == 0
    assert len({line.split()[0] for line in acknowledged}) == 50
    assert acknowledged <= {f"{r.by} {r.details['reason']}" for r in await Governor(store).audit()}
    assert (await actum("audit", "verify", "--store", store, "--json")).json()["intact"]


async def test_four_processes_writing_at_once_give_one_unbroken_chain(store):
    async with contextlib.AsyncExitStack() as stack:
        writers = [await stack.enter_async_context(child("writer", store, who, "40")) for who in "abcd"]
        for writer in writers:
            await writer.stdout.readline()
        for writer in writers:
            writer.stdin.write(b"go\n")
        assert [await writer.wait() for writer in writers] == [0] * 4
    records = await Governor(store).audit()
    assert [record.seq for record in records] == list(range(1, 161))
    for who in "abcd":
        assert [int(r.details["reason"]) for r in records if r.by == who] == list(range(40))
    await actum("audit", "verify", "--store", store)


async def five_records(url):
    async with Governor(url) as governor:
        governed(governor)
        for number in range(5):
            await governor.revoke("weather", by="ops", reason=f"reason {number}")


@pytest.mark.parametrize(
    ("tampering", "fault"),
    [
        ("UPDATE actum_journal SET body = replace(body, 'ops', 'eve') WHERE seq = 3", "record 3 was changed"),
        ("UPDATE actum_journal SET hash = 'x' WHERE seq = 2", "record 2 was changed"),
        ("DELETE FROM actum_journal WHERE seq = 1", "record 1 is missing"),
        ("DELETE FROM actum_journal WHERE seq = 3", "record 3 is missing"),
        ("DELETE FROM actum_journal WHERE seq = 5", "record 5 is missing"),
        ("INSERT INTO actum_journal VALUES (6, '{}', 'x')", "record 6 lies past the end"),
        ("DELETE FROM actum_head", "actum_head has 0 rows"),
    ],
)
async def test_an_edited_or_removed_record_is_named_and_stops_start_up(journal, tampering, fault):
    await five_records(journal)
    sql(journal, tampering)
    with pytest.raises(StoreDamaged, match=fault):
        async with governed(journal):
            pass
    assert fault in (await actum("audit", "verify", "--store", journal, status=1)).out


async def test_a_head_kept_elsewhere_shows_a_journal_that_was_rolled_back(journal):
    await five_records(journal)
    head = (await actum("audit", "verify", "--store", journal, "--json")).json()["head"]
    await actum("audit", "verify", "--store", journal, "--head", head)
    sql(journal, "DELETE FROM actum_journal WHERE seq = 5")
    sql(journal, "UPDATE actum_head SET seq = 4, hash = (SELECT hash FROM actum_journal WHERE seq = 4)")
    assert "Intact: 4 records" in (await actum("audit", "verify", "--store", journal)).out
    assert "rolled back" in (await actum("audit", "verify", "--store", journal, "--head", head, status=1)).out


async def test_a_record_edited_after_it_was_read_is_not_shown_to_a_reviewer(journal):
    async with Governor(journal) as governor, governed(governor):
        sql(journal, "UPDATE actum_texts SET body = replace(body, 'Read a', 'Sell a')")
        for read in (governor.pending, governor.audit):
            with pytest.raises(StoreDamaged, match="the text of v1:.* was changed"):
                await read()
        sql(journal, "UPDATE actum_journal SET body = replace(body, 'process', 'someone')")
        with pytest.raises(StoreDamaged, match="record 1"):
            await governor.audit()


async def test_a_newer_format_is_refused_untouched(journal):
    await five_records(journal)
    sql(journal, "UPDATE actum_head SET version = 2")
    before = sql(journal, "SELECT * FROM actum_journal, actum_head")
    with pytest.raises(StoreError, match="version 2.*Upgrade Actum"):
        async with governed(journal):
            pass
    await actum("approvals", "revoke", "weather", "--by", "ops", "--store", journal, status=2)
    assert sql(journal, "SELECT * FROM actum_journal, actum_head") == before


async def test_sqlite_uses_a_write_ahead_log(sqlite_url):
    await five_records(sqlite_url)
    assert sql(sqlite_url, "PRAGMA journal_mode") == [("wal",)]


async def test_sqlite_writes_fully_synced(sqlite_url):
    await five_records(sqlite_url)
    sql(sqlite_url, "CREATE TABLE seen (setting)")
    sql(
        sqlite_url,
        "CREATE TRIGGER look AFTER INSERT ON actum_journal "
        "BEGIN INSERT INTO seen SELECT synchronous FROM pragma_synchronous; END",
    )
    await five_records(sqlite_url)
    assert sql(sqlite_url, "SELECT DISTINCT setting FROM seen") == [(2,)]  # FULL


async def test_postgresql_commits_synchronously_where_the_database_would_not(postgresql_url):
    await five_records(postgresql_url)
    sql(postgresql_url, f"ALTER DATABASE {postgresql_url.rpartition('/')[2]} SET synchronous_commit = off")
    sql(
        postgresql_url,
        "ALTER TABLE actum_journal ADD seen TEXT DEFAULT current_setting('synchronous_commit')",
    )
    await five_records(postgresql_url)
    assert sql(postgresql_url, "SELECT DISTINCT seen FROM actum_journal WHERE seq > 5") == [("on",)]


async def test_a_file_that_is_no_database_is_left_alone(tmp_path, sqlite_url):
    (tmp_path / "actum.db").write_text("notes " * 100)
    with pytest.raises(StoreError, match="actum.db can't be read: file is not a database"):
        await Governor(sqlite_url).pending()
    assert (tmp_path / "actum.db").read_text() == "notes " * 100


async def test_a_sqlite_file_that_vanishes_ends_the_lease_and_is_not_made_anew(tmp_path):
    os.mkdir(folder := tmp_path / "store")
    governor = Governor(f"sqlite:///{folder}/actum.db", lease=1)
    async with governed(governor) as client:
        await approve_live(governor)
        shutil.rmtree(folder.rename(tmp_path / "gone"))  # The governor may be writing there.
        os.mkdir(folder)
        await until(lambda: refused(client))
    assert not (folder / "actum.db").exists()


async def test_postgresql_restarted_within_the_lease_refuses_no_call_and_misses_no_change(postgres):
    url = postgres.database()
    governor = Governor(url, lease=60)
    async with governed(governor) as client:
        await approve_live(governor)

        async def restart():
            await asyncio.to_thread(postgres.stop)
            await asyncio.to_thread(postgres.start)

        restarting, answers = asyncio.create_task(restart()), []
        while not restarting.done():
            answers.append(await admitted(client))
            await asyncio.sleep(0.005)
        await restarting
        assert set(answers) == {True}
        await Governor(url).revoke("weather", by="ops")
        await until(lambda: refused(client))


async def test_a_write_just_after_a_restart_of_postgresql_succeeds(postgres):
    async with Governor(postgres.database()) as governor, governed(governor) as client:
        await asyncio.to_thread(postgres.stop)
        await asyncio.to_thread(postgres.start)
        await approve_live(governor)
        assert await admitted(client)


async def test_postgresql_down_past_the_lease_refuses_gated_calls_until_it_is_back(postgres, caplog):
    governor = Governor(postgres.database(), lease=1)
    async with governed(governor) as client, governed(governor, name="open", gate={"mcp"}) as ungated:
        await approve_live(governor)
        await asyncio.to_thread(postgres.stop)
        await until(lambda: refused(client))
        with pytest.raises(Unapproved, match="lost touch"):
            await client.forecast(city="Oslo")
        assert await admitted(ungated)
        assert caplog.text.count("Gated calls will be refused") == 1
        with pytest.raises(StoreError):
            await governor.revoke("weather", by="ops")
        await asyncio.to_thread(postgres.start)
        await until(lambda: admitted(client))


async def test_postgresql_tells_of_a_change_without_waiting_for_the_poll(postgresql_url, monkeypatch):
    governor = Governor(postgresql_url, lease=3600)
    monkeypatch.setattr("actum.governance._store.postgres.PostgresJournal.poll", 600)
    async with governed(governor) as client:
        await until(lambda: has_listeners(postgresql_url, 1))
        await approve_live(Governor(postgresql_url))
        await until(lambda: admitted(client))


@pytest.mark.parametrize(
    "form", ["actum:s3cret@{}/none", "{}/none?password=s3cret", "actum:s3cret%zz@{}/none"]
)
async def test_a_password_appears_in_no_message(postgres, form):
    governor = Governor("postgresql://" + form.format(f"127.0.0.1:{postgres.port}"))
    with pytest.raises(StoreError) as raised:
        await governor.pending()
    assert "s3cret" not in f"{raised.value} {governor!r}"


async def test_old_and_new_replicas_side_by_side_both_serve(journal):
    async with Governor(journal) as operator, child("replica", journal, "v1", "Old text.") as old:

        async def serves(replica, answer):
            return await ask(replica, "call") == answer

        await operator.approve(await ask(old, "digest"), by="ops")
        await until(lambda: serves(old, "v1"))
        # The same artifact too, so that both replicas store their view in the same place.
        async with (
            child("replica", journal, "v2", "New text.") as new,
            child("replica", journal, "v1", "Other text.") as other,
        ):
            digests = [await ask(new, "digest"), await ask(other, "digest")]
            assert [await ask(each, "call") for each in (old, new, other)] == [
                "v1",
                "Unapproved",
                "Unapproved",
            ]
            assert {each.digest for each in await operator.pending()} == set(digests)
            for digest in digests:
                await operator.approve(digest, by="ops")
            await until(lambda: serves(new, "v2"))
            await until(lambda: serves(other, "v1"))
            assert await serves(old, "v1")

            await operator.revoke("weather", by="ops")
            for each in (old, new, other):
                await until(lambda: serves(each, "Unapproved"))  # noqa: B023
