"""What wasn't granted stays closed."""

import asyncio
import contextlib
import os
import platform
import select
import shutil
import signal
import socket
import subprocess
import sys
import uuid

import psutil
import pytest

from actum._os.sandbox.grants import Sandbox, SandboxError
from actum._os.state import state_folder
from tests.sandbox.running import NOBODY, expect, outcomes, outcomes_for_nobody, output, started
from tests.support.programs import program
from tests.support.sandbox import website
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("bubblewrap")


def files(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


@contextlib.contextmanager
def decoy_sockets(folder):
    """By the probe's expression that would reach it, a socket of each kind."""
    kinds = [
        ("AF_INET", "SOCK_STREAM", ("127.0.0.1", 0)),
        ("AF_INET", "SOCK_DGRAM", ("127.0.0.1", 0)),
        ("AF_UNIX", "SOCK_STREAM", f"{folder}/s"),
        ("AF_UNIX", "SOCK_STREAM", f"\0actum-test-{uuid.uuid4()}"),
    ]
    with contextlib.ExitStack() as stack:
        decoys = {}
        for family, kind, address in kinds:
            decoy = stack.enter_context(socket.socket(getattr(socket, family), getattr(socket, kind)))
            decoy.bind(address)
            if kind == "SOCK_STREAM":
                decoy.listen()
            decoys[f"send({family!r}, {kind!r}, {decoy.getsockname()!r})"] = decoy
        yield decoys


@pytest.mark.parametrize("has_hosts", [False, True])
@pytest.mark.parametrize("user", ["this user", "an ordinary user"])
async def test_only_what_was_granted_is_open(user, has_hosts, bubblewrap, tmp_path_factory, monkeypatch):
    if user != "this user" and os.geteuid() != 0:
        pytest.skip("This user is an ordinary one.")
    top = tmp_path_factory.mktemp("reach")
    files(top, "private/key", "docs/page", "out/old", "out/.local/state/actum/secret")
    (top / "docs/link").symlink_to(top / "private/key")
    monkeypatch.setenv("XDG_STATE_HOME", f"{top}/out/.local/state")
    monkeypatch.setenv("DECOY", "the parent's secret")
    expected = {
        "os.getuid()": os.getuid() if user == "this user" else NOBODY,
        f"read('{top}/docs/page')": "docs/page",
        f"write('{top}/out/new')": "written",
        "write(os.environ['HOME'] + '/note')": "written",
        "write(os.environ['TMPDIR'] + '/note')": "written",
        f"read('{top}/private/key')": "closed",
        f"read('{top}/docs/link')": "closed",
        f"write('{top}/docs/page')": "closed",
        f"write('{top}/beside')": "closed",
        f"os.listdir('{top}/out/.local/state/actum')": [],
        f"write('{top}/out/.local/state/actum/forged')": "closed",
        f"os.rename('{top}/out/.local', '{top}/out/moved')": "closed",
        f"os.rename('{top}/out/.local/state', '{top}/out/.local/moved')": "closed",
        "[each for each in ('/', '/tmp', '/dev', '/usr', '/etc', '/actum') if os.access(each, os.W_OK)]": [],
        "os.path.exists('/etc/shadow')": False,
        "'DECOY' + '=' in of_each_process('environ')": False,
        "len(glob.glob('/proc/[0-9]*'))": 2,
        "'CapEff:\\t0000000000000000' in read('/proc/self/status')": True,
        "os.system('unshare --user true 2>/dev/null') == 0": False,
    }
    with decoy_sockets(top) as decoys, website("granted") as site:
        network = [f"localhost:{site.port}"] if has_hosts else "none"
        expected[f"direct('localhost', {site.port})"] = "granted" if has_hosts else "closed"
        sandbox = Sandbox(read=[top / "docs"], write=[top / "out"], network=network)
        if user == "this user":
            found = await outcomes(sandbox, [*expected, *decoys])
        else:
            found = await asyncio.to_thread(
                outcomes_for_nobody, bubblewrap, top, sandbox, [*expected, *decoys]
            )
        assert {key: found[key] for key in expected} == expected
        assert select.select(decoys.values(), [], [], 0)[0] == []
    assert (top / "out/new").read_text() == "written"


async def test_any_network_opens_tcp_and_udp_but_no_unix_socket(tmp_path_factory):
    if tuple(map(int, platform.release().split(".")[:2])) < (6, 12):
        pytest.skip("Abstract sockets come with the network before Linux 6.12.")
    with decoy_sockets(tmp_path_factory.mktemp("any")) as decoys:
        await outcomes(Sandbox(network="any"), list(decoys))
        reached = select.select(decoys.values(), [], [], 0)[0]
        assert [each in reached for each in decoys.values()] == [True, True, False, False]


async def test_a_home_lasts_and_is_no_other_sandboxs():
    note = "os.environ['HOME'] + '/note'"
    await expect(Sandbox(), {f"write({note}, 'kept')": "written"}, name="one")
    await expect(Sandbox(), {f"read({note})": "kept"}, name="one")
    await expect(Sandbox(), {f"read({note})": "closed"}, name="two")


async def test_code_in_the_state_folder_is_read_only_and_all_that_shows_there():
    state = state_folder()
    files(state, "code/own/main.js", "code/other/main.js")
    expected = {
        f"read('{state}/code/own/main.js')": "code/own/main.js",
        f"write('{state}/code/own/main.js')": "closed",
        f"write('{state}/code/new')": "closed",
        f"os.listdir('{state}/code')": ["own"],
    }
    for sandbox in Sandbox(), Sandbox(write=[state.parent]):
        await expect(sandbox, expected, code=[state / "code/own"])


async def test_a_read_grant_inside_a_writable_one_stays_read_only(tmp_path):
    files(tmp_path, "a/b/kept")
    expected = {
        f"write('{tmp_path}/a/b/kept')": "closed",
        f"os.rename('{tmp_path}/a', '{tmp_path}/moved')": "closed",
        f"write('{tmp_path}/a/new')": "written",
    }
    await expect(Sandbox(read=[tmp_path / "a/b"], write=[tmp_path]), expected)


async def test_a_repositorys_git_folder_needs_a_grant_of_its_own(tmp_path):
    files(tmp_path, "repo/.git/config")
    repo = tmp_path / "repo"
    never = {
        f"write('{repo}/.git/hooks/pre-commit')": "closed",
        f"write('{repo}/.git/config')": "closed",
        f"os.rename('{repo}/.git', '{repo}/moved')": "closed",
        f"write('{repo}/file')": "written",
    }
    for folder in repo, tmp_path:
        await expect(Sandbox(write=[folder]), {**never, f"write('{repo}/.git/index')": "closed"})
    await expect(Sandbox(write=[repo, repo / ".git"]), {**never, f"write('{repo}/.git/index')": "written"})


async def test_a_planted_link_shows_nothing_at_the_next_start(tmp_path):
    files(tmp_path, "private/key", "out/file")
    (tmp_path / "out/.git").symlink_to(tmp_path / "private")
    await expect(Sandbox(write=[tmp_path / "out"]), {f"read('{tmp_path}/private/key')": "closed"})
    (tmp_path / "out/data").symlink_to(tmp_path / "private")
    with pytest.raises(SandboxError, match=f"is a link.* If you mean {tmp_path}/private, grant that"):
        await outcomes(Sandbox(read=[tmp_path / "out/data"]), [])


async def test_a_planted_virtual_environment_or_script_shows_nothing(tmp_path):
    files(tmp_path, "private/key", "out/bin/serve", "out/base/bin/python")
    out = tmp_path / "out"
    (out / "bin/serve").write_text(f"#!/bin/sh\ntest -e {tmp_path}/private/key || echo closed\n")
    (out / "bin/serve").chmod(0o755)
    (out / "pyvenv.cfg").write_text(f"home = {out}/base/bin")
    (out / "base/lib").symlink_to(tmp_path / "private")
    assert await output(Sandbox(write=[out]), out / "bin/serve") == "closed\n"
    (out / "main.sh").symlink_to(tmp_path / "private/key")
    shutil.copy(out / "bin/serve", out / "sh")
    assert await output(Sandbox(write=[out]), out / "sh", out / "main.sh") == "closed\n"


async def test_a_grant_that_cant_be_given_names_its_fix(tmp_path, monkeypatch):
    (state_folder() / "keys").mkdir()
    for path, fix in [
        (tmp_path / "absent", "does not exist. Make it"),
        ("/", "Name the folders"),
        ("/proc/self", "Name the folders"),
        (state_folder() / "keys", "state folder, which no sandbox shows"),
    ]:
        with pytest.raises(SandboxError, match=fix):
            await outcomes(Sandbox(read=[path]), [])
    (tmp_path / "state").symlink_to(state_folder().parent)
    monkeypatch.setenv("XDG_STATE_HOME", f"{tmp_path}/state")
    with pytest.raises(SandboxError, match="a link on the way to Actum's state folder"):
        await outcomes(Sandbox(write=[tmp_path]), [])


async def test_the_working_folder_is_empty_unless_it_is_granted(tmp_path):
    files(tmp_path, ".env")
    await expect(
        Sandbox(), {"os.getcwd()": str(tmp_path), "os.listdir()": [], "write('x')": "closed"}, cwd=tmp_path
    )


async def test_variables_reach_the_program_and_no_command_line():
    expected = {"os.environ['TOKEN']": "s3cret é", "'s3' + 'cret' in of_each_process('cmdline')": False}
    await expect(Sandbox(), expected, env={"TOKEN": "s3cret é"})


async def test_a_daemon_ends_with_its_program():
    async with started(Sandbox(), "/bin/sh", "-c", "setsid sleep 600 & echo started; read line") as process:
        await process.stdout.readline()
        inside = psutil.Process(process.pid).children(recursive=True)
        assert len(inside) == 3
    await until(lambda: not any(map(is_running, inside)))


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


async def test_a_program_can_clean_up_after_sigterm():
    script = "trap 'sleep 0.2; echo cleaned; exit' TERM; echo started; read line"
    async with started(Sandbox(), "/bin/sh", "-c", script) as process:
        await process.stdout.readline()
        os.killpg(process.pid, signal.SIGTERM)
        assert await process.stdout.read() == b"cleaned\n"


async def test_a_script_starts_with_its_virtual_environment_and_cant_change_it(tmp_path):
    venv = tmp_path / "with space/venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    script = venv / "bin/serve"
    code = "import os, sys; print(sys.prefix, os.access(sys.prefix, os.W_OK))"
    script.write_text(f"#!/bin/sh\n'''exec' '{venv}/bin/python' \"$0\" \"$@\"\n' '''\n{code}\n")
    script.chmod(0o755)
    (tmp_path / "serve").symlink_to(script)
    for sandbox in Sandbox(), Sandbox(write=[tmp_path]):
        assert await output(sandbox, tmp_path / "serve") == f"{venv} False\n"


async def test_pyenvs_shim_gives_way_to_the_real_program(tmp_path):
    (tmp_path / "versions").mkdir()
    for name, text in {"shims/python": "exit 1", "bin/pyenv": f"echo {sys.executable}"}.items():
        files(tmp_path, name)
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    (script := tmp_path / "serve.py").write_text("#!/usr/bin/env python\nprint('real')\n")
    script.chmod(0o755)
    assert await output(Sandbox(), tmp_path / "shims/python", script) == "real\n"
    assert await output(Sandbox(), script, env={"PATH": f"{tmp_path}/shims:/usr/bin"}) == "real\n"
    shutil.rmtree(tmp_path / "versions")
    with pytest.raises(SandboxError, match="stand-in.*`which python`"):
        await output(Sandbox(), tmp_path / "shims/python", script)


@pytest.mark.parametrize(
    ("said", "fix"),
    [
        (None, "apt install bubblewrap"),
        ("bwrap: setting up uid map: Permission denied", "uid map.*AppArmor.*container"),
        ("bwrap: Unknown option --disable-userns", "0.8 or later"),
    ],
)
async def test_without_a_working_bubblewrap_nothing_starts(said, fix, tmp_path, monkeypatch):
    shell = program("sh")
    if said:
        (tmp_path / "bwrap").write_text(f"#!{shell}\necho '{said}' >&2; exit 1\n")
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match=fix):
        await output(Sandbox(), shell, "-c", "echo ran")
