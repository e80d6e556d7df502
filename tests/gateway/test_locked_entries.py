"""What is locked of an entry, and what is refused. Nothing here needs npm or uv.

No container engine runs in these tests. `docker` is a stand-in that answers as its manual says.
"""

import json
import os
import shutil
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actum.gateway import Command, ConfigError
from actum.gateway._lock.request import ImageRequest, request_in
from tests.gateway.desk import entry, starts
from tests.gateway.servers import UNRULY, unruly
from tests.support.waiting import until

DOCKER = """#!{python} -S
import json, os, pathlib, sys
file, words = pathlib.Path(__file__).with_name("engine.json"), sys.argv[1:]
engine = json.loads(file.read_text())
with file.with_name("engine.log").open("a") as log:
    print(*words, file=log)
if words[0] == "pull":
    file.write_text(json.dumps(engine | {{"local": engine["remote"]}}))
elif words[0] == "run":
    os.execv(sys.executable, [sys.executable, *{server}])
elif "local" in engine:
    print(json.dumps([engine["local"]]))
else:
    sys.exit("Error: No such image")
"""
ONE, TWO = "sha256:" + "1" * 64, "sha256:" + "2" * 64


@pytest.mark.parametrize(
    ("line", "specs", "executable", "args"),
    [
        ("npx -y @a/b@latest -y x", ["@a/b@latest"], None, ["-y", "x"]),
        ("/opt/node/bin/npx --quiet -- b@>=1", ["b@>=1"], None, []),
        ("cmd /c npx.cmd -p=a@1 --package b run x", ["a@1", "b"], "run", ["x"]),
        ("uvx a@1.2 --from x", ["a==1.2"], "a", ["--from", "x"]),
        ("uvx -q a[x,y]@latest", ["a[x,y]"], "a", []),
        (
            "uvx -p 3.12 --with b>=1,<2,c[x,y] -w d --from=a==1 run",
            ["a==1", "b>=1,<2", "c[x,y]", "d"],
            "run",
            [],
        ),
        ("uv tool run awslabs.docs-server@latest", ["awslabs.docs-server"], "awslabs.docs-server", []),
        ("pipx run --no-cache --spec a[x]~=1.0 run x", ["a[x]~=1.0"], "run", ["x"]),
    ],
)
def test_a_runners_arguments_are_told_from_the_servers(line, specs, executable, args):
    command, *words = line.split()
    request = request_in(command, words)
    assert (list(request.specs), request.executable, list(request.args)) == (specs, executable, args)


@pytest.mark.parametrize(
    "options",
    ["", "-i --rm", "-ie TOKEN -v a:b", "-p80:80 --env=A=b --init", "--mount type=bind,src=a -it --"],
)
def test_an_image_is_told_from_dockers_options(options):
    request = request_in(
        "docker", ["--context", "far", "container", "run", *options.split(), "a:5000/b:1", "-e"]
    )
    assert request == ImageRequest(("--context", "far"), tuple(options.split()), "a:5000/b:1", ("-e",))
    assert request.repository == "a:5000/b"


WORDS = [
    "-y",
    "-p",
    "--from",
    "--with",
    "--spec",
    "--",
    "run",
    "tool",
    "container",
    "a",
    "a@1",
    "@a/b",
    "a[x]",
    "./a",
    "-e",
    "--python",
    "=",
    ",",
    "-",
]


@settings(max_examples=300)
@given(
    st.sampled_from(["npx", "uvx", "uv", "pipx", "docker"]),
    st.lists(st.sampled_from(WORDS) | st.text(max_size=8), max_size=6),
)
def test_any_arguments_are_refused_or_give_specs_that_no_tool_takes_for_an_option_or_an_address(
    command, words
):
    try:
        request = request_in(command, words)
    except ConfigError:
        return
    for spec in getattr(request, "specs", ()):
        assert spec[0] not in "-./" and not {*spec} & {*":;\n\\"}
    assert len(getattr(request, "names", ())) == len(getattr(request, "specs", ()))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("npx -y github:someone/server", "only a registry's packages"),
        ("npx someone/server", "only a registry's packages"),
        ("npx ./server", "only a registry's packages"),
        ("npx -c server", "npx with -c can't be locked"),
        ("npx -y", "nothing to run"),
        ("uvx --from git+https://me:hunter22@example.com/a server", "only a registry's packages"),
        ("uvx --with-editable . server", "--with-editable can't be locked"),
        ("uvx python -m server", "given Python itself"),
        ("pipx run server.py", "only a registry's packages"),
        ("docker run -i", "No image"),
        ("npx --userconfig=./npmrc server", "npx with --userconfig can't be locked"),
        ("uvx --cache-dir=./cache server", "uvx with --cache-dir can't be locked"),
        ("npx server", "npm was not found on PATH, and this entry needs it. It comes with Node.js"),
        ("uvx server", "uv was not found on PATH, and this entry needs it. Install it with"),
    ],
)
async def test_a_review_says_why_code_cannot_be_locked(desk, line, expected, monkeypatch):
    monkeypatch.setenv("PATH", str(desk.folder))
    command, *args = line.split()
    desk.write(odd={"command": command, "args": args})
    said = await desk.gateway("review", "--yes", status=1)
    assert expected in said and "hunter22" not in said


async def test_a_projects_own_package_is_not_swapped_for_the_registrys(desk):
    (desk.folder / "node_modules/.bin").mkdir(parents=True)
    (desk.folder / "node_modules/.bin/server").touch()
    desk.write(odd={"command": "npx", "args": ["server"]})
    assert "npx would run the server in" in await desk.gateway("review", "--yes", status=1)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"env": {"UV_CONFIG_FILE": "uv.toml"}}, "can't set UV_CONFIG_FILE"),
        ({"env": {"UV_PYTHON": "./python"}, "sandbox": {}}, "would run ./python outside the sandbox"),
        ({"env": {"PATH": "."}, "sandbox": {}}, "one in the project or in a writable folder is not used"),
        ({}, "uv was not found"),
    ],
)
async def test_uv_takes_no_settings_or_programs_from_the_project(desk, keys, expected, monkeypatch):
    (desk.folder / "uv").write_text("#!/bin/sh\nexit 1\n")
    (desk.folder / "uv").chmod(0o755)
    monkeypatch.setenv("PATH", "./")
    desk.write(odd={"command": "uvx", "args": ["server"], **keys})
    assert expected in await desk.gateway("review", "--yes", status=1)


async def test_an_entrys_own_npm_runs_only_after_a_yes(desk):
    (npm := desk.folder / "npm").write_text(f"#!/bin/sh\ntouch {desk.folder}/ran\nexit 1\n")
    npm.chmod(0o755)
    desk.write(odd={"command": str(desk.folder / "npx"), "args": ["server"]})
    await desk.gateway("plan", status=1)
    assert "Look up its code" in await desk.gateway("review", input="n\n", status=1)
    assert not (desk.folder / "ran").exists()
    assert "npm failed" in await desk.gateway("review", input="y\n", status=1)
    assert (desk.folder / "ran").exists()


@pytest.mark.parametrize("value", ["./server", 0, [""], {"a": 1}])
def test_lock_is_a_switch_or_paths(value):
    with pytest.raises(ConfigError, match="lock"):
        Command("server", lock=value)


@pytest.fixture
def engine(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    (folder / "docker").write_text(DOCKER.format(python=sys.executable, server=UNRULY))
    (folder / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def take(**images):
        """Set the images, and give the commands that it has had since the last time."""
        log = folder / "engine.log"
        lines = log.read_text().splitlines() if log.exists() else []
        log.write_text("")
        (folder / "engine.json").write_text(json.dumps(images))
        return lines

    return take


def pulled(digest):
    return {
        "Id": "sha256:" + "f" * 64,
        "RepoDigests": [f"other@{'sha256:' + 'e' * 64}", f"example.com/a@{digest}"],
    }


async def test_an_image_runs_by_its_digest_until_an_upgrade(desk, engine):
    engine(remote=pulled(ONE))
    assert ONE in await desk.approve(
        odd={"command": "docker", "args": ["run", "-i", "example.com/a:latest", "x"]}
    )
    assert "example.com" not in (desk.folder / "actum-gateway.lock").read_text()
    engine(local=pulled(ONE), remote=pulled(TWO))
    await desk.gateway("plan")
    assert engine(local=pulled(ONE), remote=pulled(TWO)) == [f"run -i example.com/a@{ONE} x"]
    assert "changed its image sha256:111111111111 -> sha256:222222222222" in await desk.gateway(
        "upgrade", "--yes"
    )
    assert engine()[-1] == f"run -i example.com/a@{TWO} x"


async def test_an_image_that_was_built_here_is_pinned_by_its_id_and_never_pulled(desk, engine):
    engine(local={"Id": ONE, "RepoDigests": []}, remote=pulled(TWO))
    await desk.approve(odd={"command": "docker", "args": ["run", "mine"]})
    assert "up to date" in await desk.gateway("upgrade")
    assert set(engine()) == {"image inspect mine", f"run {ONE}"}


async def test_an_image_with_a_digest_needs_no_lock_and_an_unlocked_one_is_called_so(desk, engine):
    engine()
    pinned, loose = ({"command": "docker", "args": ["run", each]} for each in (f"a@{ONE}", "a"))
    assert "not locked" not in await desk.approve(odd=pinned)
    assert "code: not locked" in await desk.approve(odd={**loose, "lock": False})
    assert engine() == [f"run a@{ONE}", "run a"] and not (desk.folder / "actum-gateway.lock").exists()


@pytest.mark.parametrize("path", ["./server", "server/main.py"])
async def test_a_local_programs_edited_files_start_only_after_a_review(desk, record, path):
    (desk.folder / "server").mkdir()
    main = shutil.copy(UNRULY[-1], desk.folder / "server/main.py")
    odd = {"command": sys.executable, "args": ["-S", str(main), "--record", str(record)], "lock": [path]}
    assert f"the files in {path}" in await desk.approve(odd=odd)
    async with desk.following() as client:
        before = await client.pid()
        with open(main, "a") as file:
            file.write("# An edit.\n")
        count = len(starts(record))
        assert f"{path} has changed since it was locked" in await desk.gateway("plan", status=1)
        assert f"changed {path} sha256:" in await desk.gateway("review", input="n\n", status=1)
        assert len(starts(record)) == count
        await desk.gateway("review", "--yes")

        async def has_swapped():
            return await client.pid() != before

        await until(has_swapped)


@pytest.mark.parametrize(
    ("lock", "expected"),
    [
        (["."], "holds the lock file itself"),
        (["nowhere"], "Check the paths in lock"),
        (True, "List its files"),
    ],
)
async def test_local_files_that_cannot_be_locked_are_refused(desk, lock, expected):
    desk.write(odd=entry(unruly(), lock=lock))
    assert expected in await desk.gateway("review", "--yes", status=1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("<<<<<<< HEAD", "not valid JSON"), ('{"version": 2}', "newer Actum"), ('{"version": 1}', "is damaged")],
)
async def test_a_lock_file_that_cannot_be_read_is_kept_and_stops_only_the_servers_that_need_it(
    desk, text, expected
):
    (lock := desk.folder / "actum-gateway.lock").write_text(text)
    desk.write(plain=entry(unruly()), odd=entry(unruly(), lock=[UNRULY[-1]]))
    said = await desk.gateway("review", "--yes", status=1)
    assert expected in said and "Not approved: odd." in said and lock.read_text() == text
