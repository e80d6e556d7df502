import asyncio
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from actum import Forbidden, Identity, Tool
from actum.app import App
from actum.deploy import (
    Aborted,
    Accepted,
    Managed,
    Recovered,
    RecoveryFailed,
    Release,
    ReleaseError,
    Releases,
    StaleRelease,
)
from actum.governance import Governor
from actum.http import Bearer, HttpApi
from actum.mcp import McpServer, ProjectionError, bind
from actum.toolkit import Toolkit
from tests.support.deploy import Version, Weather, until, write_sky
from tests.support.servers import serving


def toml(**roots):
    tables = [f'[services.{name}]\ntarget = "sky:Sky"\nroot = "{root}"\n' for name, root in roots.items()]
    return "version = 1\n" + "".join(tables)


def release(**roots):
    return Release.parse(toml(**roots))


@pytest.fixture
def root(tmp_path):
    for label in ("v1", "v2"):
        write_sky(tmp_path / "releases" / label, label)
    write_sky(tmp_path / "releases/broken", "broken", extra="raise OSError('no database')")
    return tmp_path / "releases"


class Host:
    def __init__(self, root, names=("north",), governor=None, **options):
        self.first = {name: Version("v0") for name in names}
        self.managed = {
            name: Managed(Weather, self.first[name].service, name=name, governor=governor) for name in names
        }
        self.releases = Releases(*self.managed.values(), root=root, **options)

    async def __aenter__(self):
        self._stack = contextlib.AsyncExitStack()
        self.clients = [await self._stack.enter_async_context(each) for each in self.managed.values()]
        return self

    async def __aexit__(self, *error):
        await self._stack.aclose()

    async def answers(self, city="Oslo"):
        return [await each.forecast(city) for each in self.clients]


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
    probes = {"north": lambda candidate: folder.rmdir()}
    async with Host(root, state=folder / "state.json", probes=probes) as host:
        outcome = await host.releases.apply(release(north="v1"), expected=None)
        assert (outcome, await host.answers()) == (Recovered(), ["v0"])
        assert "Recording the release failed" in outcome.details


class Pause:
    """A probe that holds a transition just before its cutover."""

    def __init__(self):
        self.reached, self.over = asyncio.Event(), asyncio.Event()

    async def __call__(self, candidate):
        self.reached.set()
        await self.over.wait()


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


GOOD = toml(north="v1")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("version = = 1", "line 1"),
        ("", "Put `version = 1`"),
        ("a = " + "[" * 50_000, "not valid TOML"),
        ("#" * 300_000, "holds none"),
        (GOOD.replace("version = 1", "version = 2\nlater = true"), "Upgrade Actum"),
        (GOOD + "trail = 5", "services.north.trail: unknown key"),
        (GOOD + "trial = -1", "services.north.trial"),
        (GOOD + "timeout = nan", "services.north.timeout"),
        (GOOD.replace('root = "v1"', ""), "services.north.root: missing"),
        (GOOD.replace("sky:Sky", "sky"), "module:name"),
        (GOOD.replace("sky:Sky", "os:abort"), "has no module os"),
        (GOOD + 'artifact = "sha256:0"', "have changed"),
        (GOOD + f"python = '{sys.executable}'", "python leads out"),
        (GOOD + "python = 'link/python'", "python leads out"),
        (GOOD + "python = 'env/bin/python'", "no program"),
        (toml(north="v1", east="v1"), "names 'east', and this host manages only: north"),
        ("version = 1\n[services]", "leaves out north"),
        (toml(north="v9"), "no directory"),
        (toml(north="v" * 1000), "no directory"),
        (toml(north="v\\u0000"), "not a path"),
        (toml(north="\\u001b[2J"), r"\\x1b\[2J"),
        (toml(north="."), "its own directory"),
        (toml(north="../outside"), "root leads out"),
        (toml(north="/"), "root leads out"),
        (toml(north="link"), "root leads out"),
        (toml(north="v2"), "helper.py leads out"),
    ],
    ids=lambda value: value[-30:],
)
async def test_a_bad_release_is_refused_before_anything_starts(root, tmp_path, text, said):
    outside = write_sky(tmp_path / "outside", "outside")
    (root / "link").symlink_to(outside)
    (root / "v2/helper.py").symlink_to(outside / "sky.py")
    (path := tmp_path / "release.toml").write_text(text)
    host = Host(root)
    for attempt in (host.releases.plan, lambda path: host.releases.apply(path, expected=None)):
        with pytest.raises(ReleaseError, match=said):
            await attempt(path)
    assert (host.first["north"].opens, host.releases.current) == (0, None)


async def test_a_stale_expected_and_a_rollback_to_nothing_are_refused(root):
    host = Host(root)
    with pytest.raises(StaleRelease) as stale:
        await host.releases.apply(release(north="v1"), expected="0123456789ab")
    with pytest.raises(ReleaseError, match="no previous release"):
        await host.releases.rollback(expected=None)
    assert (stale.value.current, host.first["north"].opens) == (None, 0)


async def test_a_file_saved_on_windows_is_the_same_release(root, tmp_path):
    releases, path = Host(root).releases, tmp_path / "release.toml"
    path.write_bytes(saved := b"\xef\xbb\xbf" + GOOD.replace("\n", "\r\n").encode())
    clean = await releases.plan(Release.parse(GOOD))
    assert await releases.plan(path) == clean == await releases.plan(Release.parse(saved.decode()))
    path.write_text(GOOD, encoding="utf-16")
    with pytest.raises(ReleaseError, match="Save it as UTF-8"):
        await releases.plan(path)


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


async def test_its_actions_need_the_scope_and_are_no_tools(root):
    service = Host(root).releases.service
    async with service.as_(Identity("ada")) as actions:
        for call in (actions.status(), actions.plan(GOOD), actions.apply(GOOD, None), actions.rollback(None)):
            with pytest.raises(Forbidden, match="actum:release"):
                await call
    assert Toolkit(service).definitions("mcp") == []


async def test_the_command_shows_each_step_as_it_goes(root, tmp_path):
    async def verify(token):
        return Identity("ada", ["actum:release"]) if token == "demo" else None

    async def start(*words, token="demo"):
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "actum", "release", *words, "--url", f"{url}/api/actions"),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=tmp_path,
            env={**os.environ, "ACTUM_TOKEN": token},
        )

    async def ended(process):
        out, err = await process.communicate()
        return process.returncode, out.decode(), err.decode()

    async def run(*words, **options):
        return await ended(await start(*words, **options))

    for name in ("v1", "v2", "broken"):
        (tmp_path / f"{name}.toml").write_text(toml(north=name))
    (tmp_path / "bad.toml").write_text("version = 1\nservices =")
    pause = Pause()
    async with Host(root, probes={"north": pause}) as host:
        async with serving(App(HttpApi(host.releases.service, auth=Bearer(verify)))) as url:
            status, out, _ = await run("plan", "v1.toml")
            assert (status, "north: v0 -> sha256:" in out, "--expected none" in out) == (0, True, True)

            applying = await start("apply", "v1.toml", "--expected", "none")
            shown = await applying.stderr.readuntil(b"north: probing\n")
            assert b"north: starting" in shown
            pause.over.set()
            status, out, err = await ended(applying)
            assert (status, out) == (0, f"Accepted.\nThe current release is {host.releases.current}.\n")
            assert err.startswith("north: cutting over\n") and err.endswith("north: Accepted\n")

            status, _, err = await run("apply", "v2.toml", "--expected", "none")
            assert (status, json.loads(err.splitlines()[-1])["code"]) == (1, "StaleRelease")
            status, out, _ = await run("apply", "broken.toml")
            assert (status, "Aborted (failed)" in out, "no database" in out) == (1, True, True)
            assert (await run("apply", "v2.toml"))[0] == 0
            status, out, _ = await run("rollback", "--json")
            assert (status, json.loads(out)["outcome"], await host.answers()) == (0, "Accepted", ["v1"])
            status, out, _ = await run("status")
            assert f"Current: {host.releases.current}" in out and "by ada" in out and "north: serving" in out

            assert (await run("status", token="wrong"))[0] == 3
            status, _, err = await run("plan", "bad.toml")
            assert (status, "bad.toml is not valid TOML" in err, "Traceback" in err) == (2, True, False)
