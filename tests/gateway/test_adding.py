"""`actum gateway add` writes one entry and reviews it."""

import json
import os
import sys

import pytest

from tests.gateway.desk import Desk
from tests.gateway.servers import UNRULY, unruly_remote

COMMAND = ["--", sys.executable, *UNRULY]


async def test_a_command_and_a_url_are_added_to_a_new_file_and_serve(desk):
    await desk.gateway("add", "odd", "--yes", "--env", "MODE=a=b", "--env", "TOKEN=hunter2", *COMMAND)
    desk.config.write_text("// Ours\n" + desk.config.read_text())
    with unruly_remote() as remote:
        await desk.gateway("add", "far", "--yes", "--url", remote.url, "--header", "X-Api-Key: hunter3")
        async with desk.following() as front:
            env = (await front.value("odd__env"))["env"]
            assert (env["MODE"], env["TOKEN"]) == ("a=b", "hunter2")
            assert await front.value("far__echo", a=1) == {"a": 1}
    text = desk.config.read_text()
    assert text.startswith("// Ours\n") and "hunter" not in text and "${secret:X_API_KEY}" in text


async def test_a_declined_server_stays_unapproved_and_its_name_is_taken(desk):
    said = await desk.gateway("add", "odd", *COMMAND, input="n\n" * 3, status=1)
    assert "offers no tool until it is approved" in said and "actum gateway review" in said
    assert "odd: unapproved" in await desk.gateway("plan", status=1)
    before = desk.config.read_text()
    assert "has a server odd already" in await desk.gateway("add", "odd", "--", "x", status=2)
    assert desk.config.read_text() == before


async def test_a_relative_path_means_what_it_did_where_it_was_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (desk := Desk(tmp_path / "conf")).folder.mkdir()
    os.symlink(UNRULY[-1], "mine.py")
    await desk.gateway("add", "odd", "--yes", "--", sys.executable, "mine.py")
    assert json.loads(desk.config.read_text())["mcpServers"]["odd"]["cwd"] == ".."


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["a"], "Give either --url"),
        (["a", "--url", "http://h", "x"], "Give either --url"),
        (["a", "--url", "h/mcp"], "must start with http"),
        (["a", "--header", "A: b", "x"], "--header is for a --url"),
        (["a", "--env", "hunter2", "x"], "NAME=VALUE"),
        (["a", "--env", "A=1", "--env", "A=2", "x"], "given twice"),
        (["a\u200b", "x"], "invisible characters"),
        (["a", "actum", "gateway", "serve"], "the gateway itself"),
    ],
)
async def test_a_mistake_is_named_and_writes_nothing(desk, words, said):
    output = await desk.gateway("add", *words, status=2)
    assert said in output and "hunter2" not in output and not desk.config.exists()
