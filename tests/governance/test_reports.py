"""A process's report lasts as long as the process does, and a store that can't take it stops nothing."""

import asyncio
import signal
from contextlib import closing

from actum import Service, select
from actum.governance import Governor
from actum.governance._gate.heartbeat import reporting
from actum.governance._model.report import LaunchDescription, ProcessReport
from actum.governance._review.status import status_of
from actum.governance._store.store import Location
from tests.governance.test_postgresql import role
from tests.governance.world import (
    Sky,
    Weather,
    actum,
    admitted,
    approve_live,
    child,
    events,
    governed,
    sky,
    sql,
)
from tests.support.waiting import until


def status(url):
    with closing(Location.parse(url).store(command=True)) as store:
        store.refresh()
        return status_of(store, "weather")


async def reported(url, *states):
    def look():
        found = status(url)
        return sorted(each.state for each in found.reports) == sorted(states) and found

    return await until(look, 30)


async def test_a_report_expires_while_its_process_is_frozen_or_killed(sqlite_url, postgresql_url, file_url):
    async def follow(url):
        async with child("briefly_leased", url) as process:
            await process.stdout.readline()
            await reported(url, "stopped")
            process.send_signal(signal.SIGSTOP)
            await reported(url)
            process.send_signal(signal.SIGCONT)
            await reported(url, "stopped")
            process.kill()
            await reported(url)

    await asyncio.gather(*map(follow, [sqlite_url, postgresql_url, file_url]))


async def test_a_report_is_no_record_and_goes_when_its_service_closes(journal):
    async with governed(governor := Governor(journal)):
        await approve_live(governor)
        [report] = (await reported(journal, "serving")).reports
    assert (report.offered, report.hidden) == (["forecast"], [])
    assert status(journal).reports == []
    assert await events(governor) == ["statement", "approval"]


async def test_an_old_replica_that_restarts_leaves_the_newest_change_waiting(journal):
    async with governed(governor := Governor(journal)):
        old = await approve_live(governor)
    async with governed(newer := Governor(journal), "v2"), governed(journal):
        new = await newer.statement("weather")
        found = await reported(journal, "serving", "stopped")
    assert (found.state, found.usage(old.digest), found.usage(new.digest)) == (
        "unapproved",
        "running",
        "running",
    )
    assert [each.details["digest"] for each in status(journal).waiting] == [new.digest]


async def test_eight_restarts_leave_one_row_waiting_and_it_can_be_turned_down(sqlite_url):
    for number in range(8):
        async with governed(governor := Governor(sqlite_url), f"v{number}"):
            last = await governor.statement("weather")
    assert [each.details["digest"] for each in status(sqlite_url).waiting] == [last.digest]
    assert (await actum("approvals", "list", "--store", sqlite_url)).out.count("pending") == 1
    await governor.dismiss(last.digest, by="ann")
    assert status(sqlite_url).waiting == []


async def test_a_service_that_is_guarded_on_one_surface_says_that_it_serves_the_others(sqlite_url):
    async with Service(Weather, Sky(), governor=Governor(sqlite_url), gate={"mcp"}) as client:
        [report] = (await reported(sqlite_url, "serving")).reports
        assert await admitted(client)
    assert "only on: mcp" in report.reason
    assert [(each.name, each.why) for each in report.hidden] == [("forecast", "unapproved")]


async def test_a_role_that_may_not_create_tables_serves_and_reports_after_a_migration(postgresql_url, caplog):
    async with Governor(postgresql_url):
        sql(postgresql_url, "DROP TABLE actum_reports")  # What is left is what 0.2 has.
    _, url = role(
        postgresql_url,
        "GRANT SELECT, INSERT ON actum_journal, actum_texts, actum_index TO {}",
        "GRANT SELECT, UPDATE ON actum_head, actum_checkpoint TO {}",
    )
    _, reader = role(postgresql_url, "GRANT SELECT ON ALL TABLES IN SCHEMA public TO {}")
    async with governed(governor := Governor(url, lease=3)) as client:
        await approve_live(governor)
        await until(lambda: "actum audit migrate" in caplog.text)
        assert await admitted(client) and status(reader).reports == []
        await actum("audit", "migrate", "--store", postgresql_url)
        await reported(reader, "serving")
    assert caplog.text.count("operators can't see its state") == 1
    assert sql(postgresql_url, "SELECT * FROM actum_reports") == []


async def test_a_folder_that_cannot_take_reports_stops_no_call_and_no_command(sqlite_url, tmp_path, caplog):
    (tmp_path / "actum.db-reports").write_text("Not a folder.")
    async with governed(governor := Governor(sqlite_url)) as client:
        await approve_live(governor)
        await until(lambda: "operators can't see its state" in caplog.text)
        assert await admitted(client)
    assert "actum.db-reports can't be read" in (await actum("approvals", "list", "--store", sqlite_url)).out


async def test_a_selection_reports_the_names_that_a_model_sees(sqlite_url):
    governor = Governor(sqlite_url)
    async with select(select(sky(), prefix="sky_"), prefix="my_", name="weather", governor=governor):
        await approve_live(governor)
        [report] = (await reported(sqlite_url, "serving")).reports
    assert report.offered == ["my_sky_forecast"]


async def test_a_statement_can_be_approved_as_soon_as_its_service_offers_it(journal):
    service = Service(Weather, Sky(), name="weather", governor=(governor := Governor(journal)))
    async with service as client:
        for number in range(5):
            service.offer(service.actions, f"Instructions {number}.")
            await approve_live(governor)
            assert await admitted(client)


async def test_reporting_goes_on_after_a_fault_of_any_kind(sqlite_url, caplog):
    unwritable = LaunchDescription("launch", [object()], None)
    reports = [
        ProcessReport("weather", "here", "serving", ""),
        ProcessReport("other", "here", "serving", "", launch=unwritable),
    ]
    looks = []

    def look():
        looks.append(None)
        if len(looks) < 3:
            raise KeyError("odd")
        return reports

    async with reporting(Governor(sqlite_url).authority.link, look):
        await until(lambda: status(sqlite_url).reports, 5)
    assert caplog.text.count("KeyError: 'odd'") == 1
