"""Admission, and an operator's requests."""

import asyncio
import json
import logging
from datetime import UTC, datetime, timedelta

import pytest

from actum import Cancelled, Service, Unapproved
from actum.deploy import Managed
from actum.governance import ApprovalError, Governor, StoreError
from tests.governance.world import (
    Sky,
    Weather,
    admitted,
    approve_live,
    events,
    governed,
    refused,
    unwritable,
)
from tests.support.waiting import until


async def test_a_call_is_admitted_only_while_the_live_statement_is_approved(journal):
    governor = Governor(journal)
    async with governed(governor) as client:
        with pytest.raises(Unapproved) as raised:
            await client.forecast(city="Oslo")
        assert raised.value.to_json()["kind"] == "refused"
        statement = await governor.statement("weather")
        assert await governor.pending() == [statement]
        assert await governor.approve(statement.digest, by="ops") == statement
        assert await client.forecast(city="Oslo") == "v1"
        assert await governor.pending() == []


async def test_a_statement_can_be_approved_before_its_service_opens(governor):
    weather = governed(governor)
    assert (await approve_live(governor)).artifact == "v1"
    async with weather as client:
        assert await admitted(client)


async def test_an_approval_survives_a_restart_which_writes_nothing(journal):
    async with governed(governor := Governor(journal)):
        await approve_live(governor)
    before = await governor.audit()
    async with governed(journal) as client:
        assert await admitted(client)
    assert await governor.audit() == before


@pytest.mark.parametrize(
    ("artifact", "policy", "name"), [("v2", 1, "weather"), ("v1", 2, "weather"), ("v1", 1, "other")]
)
async def test_an_approval_covers_one_artifact_policy_and_name(governor, sqlite_url, artifact, policy, name):
    async with governed(governor):
        await approve_live(governor)
    async with governed(Governor(sqlite_url, policy_version=policy), artifact, name=name) as client:
        assert await refused(client)


async def test_an_operator_elsewhere_sees_approves_and_revokes(journal):
    async with governed(journal) as client, Governor(journal) as operator:
        [statement] = await operator.pending()
        assert await operator.statement("weather") == statement
        await operator.approve(statement.digest, by="ops")
        await until(lambda: admitted(client))
        await operator.revoke("weather", by="ops")
        await until(lambda: refused(client))


async def test_a_digest_may_be_shortened_while_it_is_unambiguous(governor):
    seen = {}
    for number in range(10_000):
        governed(governor, f"v{number}")
        digest = (await governor.statement("weather")).digest
        if seen.setdefault(digest[:7], digest) != digest:
            break
    with pytest.raises(ApprovalError, match="could be .* or "):
        await governor.approve(digest[:7], by="ops")
    for bad, cause in [("", "too short"), ("v1:", "too short"), ("zzzz", "No statement")]:
        with pytest.raises(ApprovalError, match=cause):
            await governor.approve(bad, by="ops")
    assert "approval" not in await events(governor)
    assert (await governor.approve(digest[3:15].upper(), by="ops")).digest == digest


async def test_revoking_cancels_admitted_calls_and_survives_a_restart(journal):
    governor, implementation = Governor(journal), Sky()
    async with Managed(
        Weather, Service(Weather, implementation), name="weather", governor=governor
    ) as client:
        await approve_live(governor)
        call = asyncio.create_task(client.forecast(city="slow"))
        await implementation.entered.wait()
        await Governor(journal).revoke("weather", by="ops", reason="leaks addresses")
        with pytest.raises(Cancelled):
            await call
    async with governed(journal, None) as client:
        with pytest.raises(Unapproved, match="revoked") as raised:
            await client.forecast(city="Oslo")
        assert "leaks" not in json.dumps(raised.value.to_json())


async def test_revoking_voids_every_earlier_approval_and_an_override_restores_only_one(governor, sqlite_url):
    digests = {}
    for artifact in ("v1", "v2", "v3"):
        async with governed(governor, artifact):
            digests[artifact] = (await governor.statement("weather")).digest
    await governor.approve(digests["v1"], by="ops")
    await governor.approve(digests["v2"], by="ops")
    await governor.revoke("weather", by="ops", reason="leaks addresses")
    for digest in digests.values():
        with pytest.raises(ApprovalError, match="revoked by ops .leaks addresses.*override"):
            await governor.approve(digest, by="ops")

    await governor.approve(digests["v2"], by="lead", override=True)
    async with governed(sqlite_url, "v2") as restored, governed(sqlite_url, "v1", gate={"mcp"}) as voided:
        assert await admitted(restored)
        assert await refused(voided)
    with pytest.raises(ApprovalError, match="override"):
        await governor.approve(digests["v1"], by="ops")
    await governor.approve(digests["v3"], by="ops")


async def test_a_narrow_gate_leaves_other_surfaces_open_until_a_revocation(governor):
    async with governed(governor, gate={"mcp", "toolkit"}) as client:
        assert await admitted(client)
        await governor.revoke("weather", by="ops")
        assert await refused(client)
        await approve_live(governor, override=True)
        assert await admitted(client)


async def test_revoking_one_name_leaves_the_others(governor):
    async with governed(governor) as one, governed(governor, name="other") as other:
        await approve_live(governor)
        await approve_live(governor, "other")
        await governor.revoke("weather", by="ops")
        assert (await admitted(one), await admitted(other)) == (False, True)


async def test_a_mistyped_request_changes_nothing_and_says_what_exists(governor):
    async with governed(governor):
        before = await governor.audit()
        with pytest.raises(ApprovalError, match="no name 'wether'. It has: weather"):
            await governor.revoke("wether", by="ops")
        with pytest.raises(ApprovalError, match="no view of weather called 'public'"):
            await governor.forget("weather", "public", by="ops")
        with pytest.raises(ApprovalError, match="wether"):
            await governor.statement("wether")
        with pytest.raises(ApprovalError, match="who acts"):
            await governor.revoke("weather", by=" ")
        assert await governor.audit() == before


async def test_the_journal_says_who_and_when_and_holds_no_arguments(journal):
    governor = Governor(journal)
    async with governed(governor) as client:
        statement = await approve_live(governor)
        await client.forecast(city="Secretville")
        await governor.revoke("weather", by="Åse \0 \ud800", reason="leaks")
    records = await Governor(journal).audit()
    assert [(each.seq, each.event) for each in records] == [
        (1, "statement"),
        (2, "approval"),
        (3, "revocation"),
    ]
    assert [each.by for each in records[1:]] == ["ops", "Åse \0 \ud800"]
    assert records[2].details == {"reason": "leaks", "voided": [statement.digest]}
    assert all(timedelta(0) <= datetime.now(UTC) - each.at < timedelta(minutes=5) for each in records)
    assert "Secretville" not in json.dumps([each.to_json() for each in records])
    assert await governor.audit("weather", limit=2) == records[1:]
    assert await governor.audit("other") == []


async def test_an_approval_that_was_not_written_admits_nothing(journal):
    governor = Governor(journal)
    async with governed(governor) as client:
        with unwritable(journal), pytest.raises(StoreError, match="can't be written"):
            await approve_live(governor)
        assert await refused(client)
        await approve_live(governor)
        assert await admitted(client)


async def test_a_service_starts_on_a_store_that_it_can_only_read(governor, sqlite_url):
    weather = governed(governor)
    await approve_live(governor)
    with unwritable(sqlite_url):
        async with weather as client:
            assert await admitted(client)


async def test_a_dismissed_statement_returns_only_if_a_process_runs_on_it(governor, sqlite_url):
    async with governed(sqlite_url, "gone"):
        pass
    async with governed(sqlite_url, "running"):
        for statement in await governor.pending():
            await governor.dismiss(statement.digest, by="ops")
        assert [each.artifact for each in await until(governor.pending)] == ["running"]


async def test_the_log_names_the_command_that_reviews_once(governor, sqlite_url, caplog):
    async with governed(governor) as client:
        assert await refused(client) and await refused(client)
        digest = (await governor.statement("weather")).digest
        [record] = [each for each in caplog.records if each.levelno >= logging.WARNING]
    assert f"actum approvals show {digest[:15]} --store {sqlite_url}" in record.getMessage()


async def test_two_open_services_cannot_share_a_name(governor):
    async with governed(governor) as client:
        with pytest.raises(ValueError, match="Two services called 'weather'"):
            async with governed(governor, "v2"):
                pass
        assert (await approve_live(governor)).artifact == "v1"
        assert await admitted(client)


def test_a_synchronous_program_is_governed_from_another_loop(sqlite_url):
    governor = Governor(sqlite_url)
    with governed(governor).blocking() as client:
        with pytest.raises(Unapproved):
            client.call(Weather.forecast, city="Oslo")
        asyncio.run(approve_live(governor))
        assert client.call(Weather.forecast, city="Oslo") == "v1"


@pytest.mark.parametrize(
    "url", ["actum.db", "sqlite://actum.db", "sqlite:///:memory:", "file:", "mysql://u:s3cret@h/d"]
)
def test_a_url_that_names_no_store_is_refused_with_the_forms_that_do(url):
    with pytest.raises(ValueError, match="sqlite:///relative.db") as raised:
        Governor(url)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("lease", [0, -1, float("nan"), float("inf")])
def test_a_lease_must_be_able_to_run_out(lease):
    with pytest.raises(ValueError, match="lease"):
        Governor(lease=lease)
