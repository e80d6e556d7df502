"""Starting the probe in a sandbox, as this user or as an ordinary one."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

from actum._os.sandbox.command import Confinement, confined, home_for
from actum._os.sandbox.grants import Sandbox

PROBE, PROJECT = Path(__file__).with_name("probe.py"), Path(__file__).parents[2]
NOBODY = 65534


@contextlib.asynccontextmanager
async def started(sandbox, *argv, name="probe", log=print, code=(), env=None, cwd="/"):
    confinement = Confinement(sandbox, home_for(name), log, code)
    env = {"PATH": os.defpath, **(env or {})}
    async with confined(confinement, list(map(str, argv)), env, str(cwd)) as command:
        process = await asyncio.create_subprocess_exec(
            *command.argv,
            env=command.env,
            pass_fds=command.descriptors,
            start_new_session=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        try:
            yield process
        finally:
            process.stdin.close()
            await process.communicate()


async def output(sandbox, *argv, **settings):
    async with started(sandbox, *argv, **settings) as process:
        return (await process.stdout.read()).decode()


async def outcomes(sandbox, attempts, **settings):
    """By each of the probe's expressions, its value, or "closed"."""
    printed = await output(sandbox, sys.executable, PROBE, *attempts, **settings)
    return dict(zip(attempts, json.loads(printed), strict=True))


async def expect(sandbox, expected, **settings):
    found = await outcomes(sandbox, list(expected), **settings)
    assert found == expected, {key: value for key, value in found.items() if value != expected[key]}


def outcomes_for_nobody(bubblewrap, folder, sandbox, attempts):
    """For root to call. `folder` holds the test's files, and is given to that user."""
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", folder], check=True)
    # Python and the project may be in a folder of root's own, so the user gets a view that has only them.
    needed = sorted({Path(each).resolve() for each in (sys.prefix, sys.base_prefix, PROJECT, folder)})
    view = ["--dev-bind", "/", "/"]
    closed = {above for each in needed for above in each.parents if not above.stat().st_mode & 0o001}
    for each in sorted(closed):
        view += ["--tmpfs", each]
    for each in needed:
        view += [word for above in reversed(each.parents) for word in ("--dir", above)]
        view += ["--bind", each, each]
    command = [sys.executable, "-m", "tests.sandbox.running", json.dumps(sandbox.to_json()), *attempts]
    user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    return json.loads(
        subprocess.check_output([bubblewrap, *view, "--cap-add", "ALL", *user, *command], cwd=PROJECT)
    )


if __name__ == "__main__":
    print(json.dumps(asyncio.run(outcomes(Sandbox.from_json(json.loads(sys.argv[1])), sys.argv[2:]))))
