"""Real servers work with the grants that the manual shows."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gateway.desk import Desk
from tests.support.judges import JUDGES, node
from tests.support.pages import BLOCK
from tests.support.programs import missing, program
from tests.support.sandbox import website

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("bubblewrap")]

MANUAL = (Path(__file__).parents[2] / "docs/sandbox.md").read_text()
ENTRIES = next(json.loads(body) for _, title, body in BLOCK.findall(MANUAL) if title)["mcpServers"]


def installed(name):
    """The manual's entry, with the package that the tests have installed in place of npx or uvx."""
    entry = ENTRIES[name]
    package, *args = [each for each in entry["args"] if each != "-y"]
    if entry["command"] == "uvx":
        return {**entry, "command": program(package, Path(sys.executable).parent), "args": args}
    folder = JUDGES / "node_modules" / package
    if not folder.is_dir():
        missing("run: npm install --no-package-lock --prefix tests/judges")
    script, *_ = json.loads((folder / "package.json").read_text())["bin"].values()
    return {**entry, "command": node(), "args": [str(folder / script), *args]}


async def approved(folder, name, *args, **sandbox):
    desk, entry = Desk(folder), installed(name)
    await desk.approve(
        **{name: {**entry, "args": [*entry["args"], *args], "sandbox": entry["sandbox"] | sandbox}}
    )
    return desk


async def text(client, tool, **arguments):
    """A tool's text, whether or not it is an error."""
    return (await client.result("tools/call", name=tool, arguments=arguments))["content"][0]["text"]


async def test_filesystem(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "decoy").write_text("private")
    # The server itself allows the whole folder, so only the sandbox keeps it out.
    desk = await approved(tmp_path, "filesystem", str(tmp_path))
    async with desk.following() as client:
        await client.call("filesystem__write_file", path=f"{tmp_path}/notes/a.txt", content="kept")
        assert "ENOENT" in await text(client, "filesystem__read_text_file", path=f"{tmp_path}/decoy")
        assert "EROFS" in await text(client, "filesystem__write_file", path=f"{tmp_path}/b", content="lost")
    assert (tmp_path / "notes/a.txt").read_text() == "kept"


async def test_git(tmp_path):
    git = [program("git"), "-C", project := tmp_path / "project"]
    subprocess.run([git[0], "init", "-q", project], check=True)
    (project / "a.txt").write_text("a")
    async with (await approved(tmp_path, "git")).following() as client:
        await client.call("git__git_add", repo_path=str(project), files=["a.txt"])
        await client.call("git__git_commit", repo_path=str(project), message="From the sandbox")
    assert subprocess.check_output([*git, "log", "--format=%s"], text=True) == "From the sandbox\n"


async def test_memory(tmp_path):
    desk = await approved(tmp_path, "memory")
    async with desk.following() as client:
        ada = {"name": "Ada", "entityType": "person", "observations": []}
        await client.call("memory__create_entities", entities=[ada])
    async with desk.following() as client:
        assert "Ada" in await text(client, "memory__read_graph")


async def test_fetch(tmp_path, caplog):
    with (
        website("<html><body><p>granted page</p></body></html>", "text/html") as granted,
        website("other page") as other,
    ):
        desk = await approved(tmp_path, "fetch", "--allow-private-ips", network=[f"localhost:{granted.port}"])
        async with desk.following() as client:
            assert "granted page" in await text(
                client, "fetch__fetch", url=f"http://localhost:{granted.port}/"
            )
            await text(client, "fetch__fetch", url=f"http://localhost:{other.port}/")
    assert not other.requests
    assert (
        f"[fetch] The sandbox denied a connection to localhost:{other.port}. To allow it, add" in caplog.text
    )


async def test_playwright(tmp_path, caplog):
    program("chromium")
    with website("granted page") as granted, website("other page") as other:
        desk = await approved(tmp_path, "playwright", network=[f"localhost:{granted.port}"])
        async with desk.following() as client:
            await client.call("playwright__browser_navigate", url=f"http://localhost:{granted.port}/")
            assert "granted page" in await text(client, "playwright__browser_snapshot")
            await text(client, "playwright__browser_navigate", url=f"http://localhost:{other.port}/")
    assert not other.requests
    assert f'add "localhost:{other.port}"' in caplog.text
