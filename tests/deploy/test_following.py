"""Processes that share a release state. Two hosts in one process share it just as two processes do."""

import asyncio
import json
import os
import signal

import httpx2
import pytest

from actum.deploy import Accepted, Recovered, Stuck
from tests.deploy.host import Host, Pause, release, toml
from tests.serving.running import running, started
from tests.support.waiting import until

SERVER = """
import os
from actum import Identity
from actum.app import App
from actum.deploy import Managed, Releases
from actum.http import Bearer, Health, HttpApi
from tests.support.deploy import Version, Weather

async def verify(token):
    return Identity("ada", ["actum:release"])

async def name_the_process(app, scope, receive, send):
    async def marked(message):
        await send({**message, "headers": [*message.get("headers", ()), (b"pid", b"%d" % os.getpid())]})
    await app(scope, receive, marked)

north = Managed(Weather, Version("v0").service, name="north")
releases = Releases(north, root=os.environ["ROOT"])
app = App(
    HttpApi(north, middleware=[lambda app: lambda *asgi: name_the_process(app, *asgi)]),
    HttpApi(releases.service, path="/ops", auth=Bearer(verify)),
    Health(north),
)
"""


@pytest.mark.once
async def test_every_worker_runs_a_release_once_it_is_accepted(root, tmp_path):
    async def command(*words):
        url = str(http.base_url.join("/ops"))
        async with started("-m", "actum", "release", *words, "--url", url, "--token", "t") as process:
            out, errors = await process.communicate()
            assert process.returncode == 0, out + errors
            return out.decode()

    async def pids():
        status = await http.post(
            "/ops/releases/status", headers={"authorization": "Bearer t", "connection": "close"}
        )
        return {int(each["name"].rpartition(":")[2]) for each in status.json()["processes"]}

    async def are_two_without(pid):
        return len(found := await pids()) == 2 and pid not in found

    async def answers():
        """By process. Whichever worker is quicker takes a connection, so the other is paused."""
        found, workers = {}, await pids()
        for paused in workers:
            os.kill(paused, signal.SIGSTOP)
            try:
                async with httpx2.AsyncClient(base_url=http.base_url) as fresh:
                    answer = await fresh.post("/api/actions/weather/forecast", json={"city": "Oslo"})
            finally:
                os.kill(paused, signal.SIGCONT)
            found[answer.headers["pid"]] = answer.json()
        return list(found.values())

    (tmp_path / "host.py").write_text(SERVER)
    environment = {**os.environ, "ROOT": str(root)}
    async with running("actum", "--workers", "2", app=tmp_path / "host.py", env=environment) as (_, http):
        await until(lambda: are_two_without(None))
        for label in "v1", "v2":
            (tmp_path / "release.toml").write_text(toml(north=label))
            assert (await command("apply", tmp_path / "release.toml")).startswith("Accepted.")
            assert await answers() == [label, label]
        shown = await command("status")
        assert all(f":{pid}:\n  north: serving, sha256:" in shown for pid in await pids())
        assert "not the release's code" not in shown

        await http.get("/healthz", headers={"connection": "close"})
        os.kill(killed := min(await pids()), signal.SIGKILL)
        await until(lambda: are_two_without(killed))
        assert json.loads(await command("rollback", "--json"))["outcome"] == "Accepted"
        assert await answers() == ["v1", "v1"]


async def test_a_process_that_cannot_follow_is_named_and_tries_again(root):
    verdicts = [False, True]

    async def has_followed():
        return all(
            each.services[0].released and not each.problem for each in (await one.releases.status()).processes
        )

    async with Host(root) as one, Host(root, probes={"north": lambda candidate: verdicts.pop(0)}) as other:
        outcome = await one.releases.apply(release(north="v1"), expected=None)
        assert (outcome, outcome.accepted) == (Stuck(), True)
        assert "could not take it up" in outcome.details and "The probe returned False" in outcome.details
        assert (await one.answers(), await other.answers()) == (["v1"], ["v0"])
        behind = (await one.releases.status()).processes[1]
        assert (behind.services[0].artifact, behind.services[0].released) == ("v0", False)
        assert "The probe returned False" in behind.problem
        await until(has_followed)
        assert await other.answers() == ["v1"]


async def test_of_two_applies_at_once_one_wins_and_both_processes_run_it(root):
    pauses = Pause(), Pause()
    async with (
        Host(root, probes={"north": pauses[0]}) as one,
        Host(root, probes={"north": pauses[1]}) as other,
    ):
        applies = [
            asyncio.create_task(host.releases.apply(release(north=label), expected=None))
            for host, label in ((one, "v1"), (other, "v2"))
        ]
        for pause in pauses:
            await pause.reached.wait()
        for pause in pauses:
            pause.over.set()
        outcomes = await asyncio.gather(*applies)
        assert outcomes in ([Accepted(), Recovered()], [Recovered(), Accepted()])
        assert await one.answers() == await other.answers() == [["v1", "v2"][outcomes.index(Accepted())]]


async def test_a_host_that_opens_late_starts_on_the_release_and_leaves_nothing_behind(root, no_task_is_left):
    late = Host(root)
    async with Host(root) as one:
        assert await one.releases.apply(release(north="v1"), expected=None) == Accepted()
        async with late:
            assert await late.answers() == ["v1"]
        assert len((await one.releases.status()).processes) == 1
    assert {each.name for each in (root / ".actum-releases.json.processes").iterdir()} <= {"state.lock"}


async def test_a_damaged_state_is_logged_and_following_goes_on_once_it_is_mended(root, caplog):
    async with Host(root) as one, Host(root) as other:
        (root / ".actum-releases.json").write_text("{")
        await until(lambda: caplog.text.count("is damaged") == 2)
        assert await other.answers() == ["v0"]
        (root / ".actum-releases.json").unlink()
        assert await one.releases.apply(release(north="v1"), expected=None) == Accepted()
        assert await other.answers() == ["v1"]


async def test_a_host_that_cannot_write_beside_the_state_still_serves(root, caplog):
    (root / ".actum-releases.json.processes").touch()  # Permissions would not stop root.
    async with Host(root) as host:
        assert await host.answers() == ["v0"]
        assert len((await host.releases.status()).processes) == 1
    assert "no other will see it" in caplog.text
