"""`releases.service` and `actum release`."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

from actum import Forbidden, Identity
from actum.app import App
from actum.http import Bearer, HttpApi
from actum.toolkit import Toolkit
from tests.deploy.host import GOOD, Host, Pause, toml
from tests.support.servers import serving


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
