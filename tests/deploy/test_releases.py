"""Applying a release: all of its names or none."""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from actum import Tool
from actum.deploy import (
    Aborted,
    Accepted,
    Recovered,
    RecoveryFailed,
    ReleaseError,
)
from actum.governance import Governor
from actum.mcp import McpServer, ProjectionError, bind
from tests.deploy.host import Host, Pause, release, toml
from tests.support.deploy import Version, Weather, write_sky
from tests.support.waiting import until


async def test_plan_apply_rollback_and_restart(root):
    async with Host(root, ["north", "south"]) as host:
        releases, first, second = (
            host.releases,
            release(north="v1", south="v1"),
            release(north="v2", south="v1"),
        )
        plan = await releases.plan(first)
        assert (plan.current, [each.changed for each in plan.services]) == (None, [True, True])
        assert await host.answers() == ["v0", "v0"]
        assert await releases.apply(first, expected=None, by="ops") == Accepted()
        assert (releases.current, await host.answers()) == (plan.release, ["v1", "v1"])

        _, south = await host.answers("pid")
        assert [each.changed for each in (await releases.plan(second)).services] == [True, False]
        assert await releases.apply(second, expected=plan.release) == Accepted()
        assert await releases.apply(second, expected=releases.current) == Accepted()  # It keeps the previous.
        assert (await host.answers(), (await host.answers("pid"))[1]) == (["v2", "v1"], south)
        status = await releases.status()
        assert (status.previous.id, status.previous.by) == (plan.release, "ops")
        assert [(each.state, each.released) for each in status.services] == [("serving", True)] * 2

        assert await releases.rollback(expected=status.current.id) == Accepted()
        assert (releases.current, await host.answers()) == (plan.release, ["v1", "v1"])

    async with Host(root, ["north", "south"]) as host:
        assert (await host.answers(), host.first["north"].opens) == (["v1", "v1"], 0)
        write_sky(root / "v2", "edited")
        with pytest.raises(ReleaseError, match="have changed"):
            await host.releases.rollback(expected=plan.release)


async def test_a_failure_takes_the_changed_names_back_in_reverse_order(root):
    async with Host(root, ["a", "b", "c"]) as host:
        outcome = await host.releases.apply(release(a="v1", b="v2", c="broken"), expected=None)
        assert outcome == Recovered()
        assert "c: Starting the candidate failed" in outcome.details and "no database" in outcome.details
        assert (await host.answers(), host.releases.current) == (["v0"] * 3, None)
        ends = [step for step in (await host.releases.status()).steps if step.split()[-1].istitle()]
        assert ends == [
            "a: Accepted",
            "b: Accepted",
            "c: Aborted",
            "b (going back): Accepted",
            "a (going back): Accepted",
        ]


async def test_a_failure_of_the_first_name_is_its_own_outcome(root):
    async with Host(root, probes={"north": lambda candidate: False}) as host:
        assert await host.releases.apply(release(north="v1"), expected=None) == Aborted("failed")
        assert await host.answers() == ["v0"]


async def test_a_name_that_cannot_go_back_keeps_serving_and_is_reported(root):
    async with Host(root, ["a", "b"]) as host:
        host.first["a"].broken = True
        outcome = await host.releases.apply(release(a="v1", b="broken"), expected=None)
        assert (outcome, await host.answers()) == (RecoveryFailed(), ["v1", "v0"])
        assert "stays on the new code" in outcome.details


async def test_a_release_that_cannot_be_recorded_is_taken_back(root, tmp_path):
    (folder := tmp_path / "state").mkdir()
    # Moved in one step first, since the host writes there meanwhile.
    probes = {"north": lambda candidate: shutil.rmtree(folder.rename(tmp_path / "gone"))}
    async with Host(root, state=folder / "state.json", probes=probes) as host:
        outcome = await host.releases.apply(release(north="v1"), expected=None)
        assert (outcome, await host.answers()) == (Recovered(), ["v0"])
        assert "Recording the release failed" in outcome.details


async def test_an_apply_excludes_other_changes_and_outlives_its_caller(root):
    pause = Pause()
    async with Host(root, ["a", "b"], probes={"a": pause}) as host:
        applying = asyncio.create_task(host.releases.apply(release(a="v1", b="v1"), expected=None))
        await pause.reached.wait()
        applying.cancel()
        assert (await host.releases.status()).applying
        assert await host.releases.apply(release(a="v2", b="v2"), expected=None) == Aborted("busy")
        assert await host.managed["b"].transition(Version("x").service) == Aborted("busy")
        pause.over.set()
        await until(lambda: host.releases.current)
        assert await host.answers() == ["v1", "v1"]


async def test_closing_midway_leaves_every_name_on_the_accepted_code(root):
    pause = Pause()
    host = Host(root, ["a", "b"], probes={"b": pause})
    async with host:
        applying = asyncio.create_task(host.releases.apply(release(a="v1", b="v1"), expected=None))
        await pause.reached.wait()
    assert await applying == Recovered()
    async with host:
        assert await host.answers() == ["v0", "v0"]


def bindings(host, description):
    hints = {
        "title": "",
        "output": "json",
        "read_only": True,
        "destructive": False,
        "idempotent": True,
        "open_world": False,
    }
    return [
        bind(managed, Weather.forecast, Tool(name=name, description=description, **hints))
        for name, managed in host.managed.items()
    ]


def accepted(outcome):
    return outcome == Accepted()


async def test_a_view_that_closes_midway_waits_for_the_release_to_be_taken_back(root):
    pause = Pause()
    async with Host(root, ["a", "b"], probes={"b": pause}) as host:
        async with McpServer(name="host", version="1").offer("public", bindings(host, "Old")) as view:

            def apply():
                return host.releases.apply(release(a="v1", b="v1"), expected=None)

            update = asyncio.create_task(view.update_after(apply, bindings(host, "New"), accepted=accepted))
            await pause.reached.wait()
            assert await host.answers() == ["v1", "v0"]
        assert await host.answers() == ["v0", "v0"]
        with pytest.raises(ProjectionError):
            await update


async def test_a_governed_release_is_vetted_whole_journalled_and_taken_back_to_its_old_view(root, tmp_path):
    governor = Governor(f"sqlite:///{tmp_path}/actum.db")

    async def approve_all():
        pending = await governor.pending()
        for statement in pending:
            await governor.approve(statement.digest, by="ops")
        return len(pending)

    async with Host(root, ["a", "b"], governor) as host:
        async with McpServer(name="host", version="1").offer("public", bindings(host, "Old")) as view:
            for name in host.managed:
                await governor.approve((await governor.statement(name)).digest, by="ops")
            await approve_all()

            async def move(**roots):
                def apply():
                    return host.releases.apply(release(**roots), expected=None, by="ada")

                return await view.update_after(apply, bindings(host, "New"), accepted=accepted)

            assert await move(a="v1", b="broken") == Aborted("unapproved")
            assert await approve_all() == 2
            assert await move(a="v1", b="broken") == Recovered()
            assert (await host.answers(), view.history) == (["v0", "v0"], ())
            assert await move(a="v1", b="v1") == Aborted("unapproved")
            assert await approve_all() == 1
            assert await move(a="v1", b="v1") == Accepted()
            assert await host.answers() == ["v1", "v1"]
        journal = [each for each in await governor.audit() if each.name == "a" and each.by == "ada"]
    assert [(each.event, each.details["outcome"]) for each in journal] == [
        ("release", "Aborted"),
        ("transition", "Accepted"),
        ("transition", "Accepted"),
        ("release", "Recovered"),
        ("release", "Aborted"),
        ("transition", "Accepted"),
        ("release", "Accepted"),
    ]


KILLED = """
import asyncio, os, sys
from actum.deploy import Managed, Release, Releases
from tests.support.deploy import Version, Weather

async def main(root, first, second):
    a, b = (Managed(Weather, Version("v0").service, name=name) for name in "ab")
    armed = False
    releases = Releases(a, b, root=root, probes={"b": lambda _: os.kill(os.getpid(), 9) if armed else None})
    async with a, b:
        await releases.apply(Release.parse(first), expected=None)
        armed = True
        await releases.apply(Release.parse(second), expected=releases.current)

asyncio.run(main(*sys.argv[1:]))
"""


async def test_a_host_killed_midway_comes_back_on_the_last_accepted_release(root):
    command = [sys.executable, "-c", KILLED, root, toml(a="v1", b="v1"), toml(a="v2", b="v2")]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -9
    async with Host(root, ["a", "b"]) as host:
        assert await host.answers() == ["v1", "v1"]
