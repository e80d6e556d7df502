"""The sandbox of a gateway's entry: it is approved like any guard, and a review proposes one."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import httpx2
import psutil
import pytest

from actum import Identity
from actum.gateway import Command, ConfigError, Sandbox
from actum.gateway._config.launch import launch_of
from actum.gateway._config.reach import fits_sandbox_of
from actum.gateway._review.sandbox import proposal_for
from actum.http import Bearer
from tests.gateway.desk import Desk, Front, approved, front
from tests.gateway.servers import gone
from tests.support.programs import program
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("bubblewrap")

SERVER = str(Path(__file__).with_name("server.py"))
NOTE = "(Path.home() / 'note')"


def entry(*args, **keys):
    return {"command": sys.executable, "args": ["-S", SERVER, *args], **keys}


def probe(client, expression, server="one"):
    return client.value(f"{server}__probe", expression=expression)


@pytest.fixture
def desk(tmp_path):
    for name in "docs", "private":
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    return Desk(tmp_path)


async def test_a_review_says_what_a_server_reaches(desk):
    sandbox = {"read": ["./docs"], "write": ["./private"], "network": ["example.com"]}
    printed = await desk.approve(one=entry(sandbox=sandbox), two=entry())
    for line in 'reads "./docs"', 'reads and writes "./private"', "connects to example.com", "no sandbox.":
        assert printed.count(f"reach: {line}") == 1


@pytest.mark.parametrize(
    "looser", [{"sandbox": {"read": ["./docs", "."]}}, {"sandbox": {"network": "any"}}, {}]
)
async def test_a_looser_sandbox_needs_approval(desk, looser):
    await desk.approve(one=entry(sandbox={"read": ["${workspaceFolder}/docs"]}))
    async with desk.following() as client:
        assert await probe(client, "open('docs/file').read()") == "docs"
        assert await probe(client, "open('private/file').read()") == "closed"
    desk.write(one=entry(**looser))
    async with desk.following() as client:
        assert await client.tools() == {}


@pytest.mark.parametrize("looser", [{"sandbox": {"write": ["./docs", "./private"]}}, {}])
async def test_only_a_yes_starts_a_server_in_a_sandbox_that_is_not_approved(desk, looser):
    mark = desk.folder / "docs/started"
    script = f"open({str(mark)!r}, 'w').close()\n{Path(SERVER).read_text()}"
    marking = {"command": sys.executable, "args": ["-S", "-c", script]}
    await desk.approve(one=marking | {"sandbox": {"write": ["./docs"]}})
    mark.unlink()
    desk.write(one=marking | looser)
    planned = await desk.gateway("plan", status=1)
    asked = await desk.gateway("review", input="n\n", status=1)
    assert not mark.exists()
    for printed in planned, asked:
        assert (
            'Its sandbox has changed. The approved one is {"network": "none", "write": ["./docs"]}' in printed
        )
    await desk.gateway("review", input="y\ny\n")
    assert mark.exists()


async def test_once_a_narrower_sandbox_is_approved_the_old_process_gets_no_calls(tmp_path):
    gateway, governor = await approved(tmp_path, {"one": Command(sys.executable, ["-S", SERVER])})
    narrow = Command(sys.executable, ["-S", SERVER], sandbox=Sandbox())
    async with front(gateway) as client:
        assert await probe(client, f"os.path.exists('{tmp_path}/actum.db')")
        await governor.approve((await gateway.review("one", narrow)).digest, by="ada")

        async def is_refused():
            return (
                "Unavailable"
                in (await client.send("tools/call", name="one__probe", arguments={"expression": "1"})).text
            )

        await until(is_refused, 20)
        await gateway.transition("one", narrow)
        assert not await probe(client, f"os.path.exists('{tmp_path}/actum.db')")


@pytest.mark.parametrize(
    ("old", "new", "fits"),
    [
        ({"read": ["a/b"]}, {"write": ["a"], "network": "any"}, True),
        ({"network": ["a.example.com:443"]}, {"network": ["*.example.com"]}, True),
        ({"read": ["a/../b"]}, {"read": ["a"]}, False),
        ({"write": ["a"]}, {"read": ["a"]}, False),
        ({"write": ["a", "a/.git"]}, {"write": ["a"]}, False),
        ({"write": ["a"]}, {"write": ["a"], "read": ["a/kept"]}, False),
        ({"read": ["~/.ssh"]}, {"read": ["."]}, False),
        ({"read": ["${userHome}"]}, {"read": ["."]}, False),
        ({"read": ["../other"]}, {"read": ["."]}, False),
        ({"read": ["link"]}, {"read": ["."]}, False),
        ({"read": ["a"]}, {"read": ["${NO_SUCH_VARIABLE}"]}, False),
        ({"write": ["${workspaceFolder}"]}, {"write": ["${workspaceFolder}"], "read": ["./kept"]}, False),
        ({"write": ["${workspaceFolder}/a"]}, {"write": ["./a"]}, True),
        ({"network": "any"}, {"network": ["example.com"]}, False),
        ({"network": ["example.com"]}, {}, False),
    ],
)
def test_which_old_sandboxes_may_serve_until_the_new_one_starts(tmp_path, old, new, fits):
    (tmp_path / "link").symlink_to(tmp_path.parent)
    server = Command("server", sandbox=Sandbox(**old), workspace=tmp_path)
    assert fits_sandbox_of(server, {"sandbox": new}) == fits


async def test_each_server_and_each_caller_has_a_lasting_home_of_its_own(desk):
    async def verify(token):
        return Identity(token)

    await desk.approve(one=entry(sandbox={}), two=entry(sandbox={}))
    async with desk.following(auth=Bearer(verify)) as client:
        await probe(client.as_("ada"), f"{NOTE}.write_text('of ada')")
    async with desk.following(auth=Bearer(verify)) as client:
        assert await probe(client.as_("ada"), f"{NOTE}.read_text()") == "of ada"
        assert await probe(client.as_("bob"), f"{NOTE}.read_text()") == "closed"
        assert await probe(client.as_("ada"), f"{NOTE}.read_text()", "two") == "closed"


@pytest.mark.parametrize("granted", [".", "../.."])
async def test_the_settings_of_clients_and_of_the_gateway_stay_read_only(tmp_path, granted):
    desk = Desk(tmp_path / "all/of/project")
    kept = [".cursor/mcp.json", ".vscode/mcp.json", ".mcp.json", f"{granted}/other/.mcp.json"]
    for name in kept:
        (desk.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (desk.folder / name).write_text("{}")
    printed = await desk.approve(one=entry(sandbox={"write": [granted]}))
    assert "could add a file such as .mcp.json" in printed
    async with desk.following() as client:
        for name in [*kept, ".vscode/tasks.json", "actum-gateway.json", "approvals.json"]:
            assert await probe(client, f"open({name!r}, 'a').write(' ')") == "closed", name
        assert await probe(client, "os.rename('.cursor', 'moved')") == "closed"
        assert await probe(client, "open('notes', 'w').write(' ')") == 1


def test_a_proposal_lets_no_server_write_to_a_projects_own_folder(desk, monkeypatch):
    monkeypatch.setenv("HOME", str(desk.folder.parent))
    (desk.folder / "private/.cursor").mkdir()
    (desk.folder / "memory.jsonl").touch()
    server = Command(
        "server",
        ["${workspaceFolder}", "docs", "private", "private/.cursor", "memory.jsonl"],
        workspace=desk.folder,
    )
    assert proposal_for(launch_of(server)).to_json() == {
        "read": [".", "./private", "./private/.cursor"],
        "write": ["./docs", "./memory.jsonl"],
        "network": "none",
    }


async def test_the_default_is_no_sandbox_for_a_server_that_one_would_break(desk, monkeypatch):
    program("npm")
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda _: True)
    args = ["-y", "@modelcontextprotocol/server-memory"]
    desk.write(memory={"command": "npx", "args": args, "env": {"DEBUG": "true"}})
    printed = await desk.gateway("review", input="\nn\n", status=1)  # The no is to looking up its code.
    assert "set MEMORY_FILE_PATH" in printed and "sandbox" not in desk.config.read_text()


async def test_a_review_says_how_to_let_a_server_commit(desk):
    (desk.folder / "docs/.git").mkdir()
    printed = await desk.approve(one=entry(sandbox={"write": ["./docs", "./private"]}))
    assert printed.count("To let it commit") == 1 and 'grant "./docs/.git"' in printed
    assert ".mcp.json" not in await desk.approve(one=entry(sandbox={"write": ["./private"]}))
    assert "To let it commit" not in await desk.approve(one=entry(sandbox={"write": ["docs", "docs/.git"]}))


async def test_a_home_that_a_rename_leaves_behind_is_named(tmp_path, caplog):
    (desk := Desk(tmp_path / "old")).folder.mkdir()
    home = re.search("home: (.*)", await desk.approve(one=entry(sandbox={})))[1]
    Path(home, "note").write_text("kept")
    moved = Desk(desk.folder.rename(tmp_path / "new"))
    async with moved.following() as client:
        assert await probe(client, f"{NOTE}.exists()") is False
    assert home in caplog.text

    home = re.search("home: (.*)", await moved.gateway("review"))[1]
    Path(home, "note").write_text("kept")
    assert home in await moved.approve(renamed=entry(sandbox={}))


async def test_a_server_whose_sandbox_cant_be_applied_is_refused_alone(desk, monkeypatch, caplog):
    await desk.approve(one=entry(sandbox={}), two=entry())
    monkeypatch.setenv("PATH", str(desk.folder))
    async with desk.following() as client:
        assert await client.code("one__probe", expression="1") == "Unavailable"
        assert await probe(client, "1", "two") == 1
    assert "apt install bubblewrap" in caplog.text


async def test_an_entry_whose_sandbox_would_mislead_is_refused(desk, monkeypatch):
    monkeypatch.setenv("FOLDER", "")
    desk.write(
        empty=entry(sandbox={"write": ["${FOLDER}"]}),
        misspelt=entry(sandbox={"writes": ["."]}),
        remote={"url": "http://127.0.0.1:1/mcp", "sandbox": {}},
    )
    printed = await desk.gateway("review", "--yes", status=1)
    assert "is empty. Set its variable" in printed and "unknown key 'writes'" in printed
    assert "Not approved: misspelt, remote, empty" in printed and "127.0.0.1:1" not in printed
    with pytest.raises(ConfigError, match="must be an object"):
        Command("server", sandbox=True)


async def test_no_process_outlives_a_gateway_that_is_killed(desk):
    await desk.approve(one=entry(sandbox={"network": ["example.com"]}))
    with desk.served() as served:
        async with httpx2.AsyncClient(trust_env=False) as http:
            await probe(
                Front(http, served.url), "subprocess.Popen(['sleep', '600'], start_new_session=True).pid"
            )
        descendants = psutil.Process(served.process.pid).children(recursive=True)
        assert "sleep" in [each.name() for each in descendants]
        os.kill(served.process.pid, signal.SIGKILL)
        await gone(*(each.pid for each in descendants))


def test_a_proposal_has_the_entrys_own_paths_and_hosts(desk, monkeypatch):
    monkeypatch.setenv("HOME", str(desk.folder.parent))
    (desk.folder / "tool/dist").mkdir(parents=True)
    for name in "tool/dist/main.js", "tool/package.json", "settings.toml":
        (desk.folder / name).touch()
    args = ["tool/dist/main.js", "-y", "docs", "--config=settings.toml", "/", "~", "absent", "x" * 5000]
    env = {
        "DB": "postgresql://ada:secret@localhost/shop",
        "API": "https://api.example.com/v1",
        "M": "private/m.db",
    }
    server = Command("node", args, env=env, workspace=desk.folder)
    assert proposal_for(launch_of(server)).to_json() == {
        "read": ["./settings.toml", "./tool"],
        "write": ["./docs", "./private"],
        "network": ["api.example.com", "localhost:5432"],
    }
    monkeypatch.setenv("PATH", str(desk.folder))
    assert proposal_for(launch_of(server)) is None


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("\n", {"read": [str(Path(SERVER).parent)], "write": ["./docs"], "network": "none"}),
        (
            "c\n\n\nhttps://x\nc\n./private\n\nany\ny\n",
            {"read": ["./private"], "write": ["./docs"], "network": "any"},
        ),
        ("n\n", None),
    ],
)
async def test_an_operator_takes_changes_or_declines_the_proposal(desk, typed, expected, monkeypatch):
    monkeypatch.setenv("HOME", str(desk.folder / "home"))
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda _: True)
    desk.write(one=entry("./docs"))
    await desk.gateway("review", input=f"{typed}y\ny\n")
    assert json.loads(desk.config.read_text())["mcpServers"]["one"].get("sandbox") == expected
    assert "Use that sandbox" not in await desk.gateway("review", input="")
