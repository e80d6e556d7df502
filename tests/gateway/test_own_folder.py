"""With the default store, no edit to the files in the gateway's folder loosens anything."""

import json
import re
import shutil
import subprocess

import pytest

from actum._os.state import state_path
from actum.gateway import Gateway
from actum.governance import Governor
from tests.gateway.desk import Desk, entry, front, starts
from tests.gateway.servers import node_server, unruly
from tests.support.waiting import until

ODD = entry(unruly())
STRICT = ODD | {"confirm_tools": ["echo"]}
CANNOT_ASK = -32021


@pytest.fixture
def approvals(desk):
    return desk.folder / "approvals.json"


@pytest.fixture
def approved_elsewhere(tmp_path_factory):
    """Gives the text of an approvals.json that another folder's review wrote."""

    async def approve(**entries):
        other = Desk(tmp_path_factory.mktemp("elsewhere"))
        other.write(**entries)
        await other.gateway("review", "--yes", "--by", "bob", "--store", other.store)
        return (other.folder / "approvals.json").read_text()

    return approve


async def offered(desk):
    async with desk.following() as client:
        return await client.tools()


async def refusal_of(client, name, **arguments):
    return (await client.send("tools/call", name=name, arguments=arguments)).json()["error"]["code"]


@pytest.mark.once
async def test_a_file_server_in_the_gateways_folder_cannot_lift_its_own_guard(
    desk, approvals, approved_elsewhere, caplog
):
    loose = entry(node_server("filesystem", "."))
    await desk.approve(fs=loose)
    await desk.approve(fs=loose | {"confirm_tools": ["move_file"]})
    forged, move = await approved_elsewhere(fs=loose), {"source": "approvals.json", "destination": "moved"}
    async with desk.following() as client:
        edit = {"oldText": ', "confirm_tools": ["move_file"]', "newText": ""}
        await client.call("fs__edit_file", path=str(desk.config), edits=[edit])
        await until(lambda: "Its edited entry waits" in caplog.text)
        assert await refusal_of(client, "fs__move_file", **move) == CANNOT_ASK

        await client.call("fs__write_file", path=str(approvals), content=forged)
        await until(lambda: client.hides("fs__move_file"))
        assert await client.code("fs__move_file", **move) == "Unapproved"
    assert await offered(desk) == {}


@pytest.mark.parametrize("way", ["edited", "deleted and made again", "linked", "added to"])
async def test_an_approval_that_arrives_in_the_file_counts_once_a_review_accepts_it(
    desk, approvals, approved_elsewhere, way
):
    await desk.approve(odd=STRICT)
    pulled = await approved_elsewhere(odd=ODD, other=ODD)
    desk.write(odd=ODD, other=ODD)
    if way == "deleted and made again":
        approvals.unlink()
        shutil.rmtree(desk.folder / ".actum")
        assert await offered(desk) == {}
    elif way == "linked":
        approvals.unlink()
        approvals.symlink_to(desk.folder / "another.json")
    elif way == "added to":
        both, own = json.loads(pulled), json.loads(approvals.read_text())["names"]["odd"]
        both["names"]["odd"]["approvals"][:0] = own["approvals"]
        both["names"]["odd"]["texts"] |= own["texts"]
        pulled = json.dumps(both)
    approvals.write_text(pulled)
    assert await offered(desk) == {}
    await desk.gateway("plan")
    async with front(Gateway.from_file(desk.config, governor=Governor(desk.store))) as trusting:
        await trusting.call("odd__echo")

    async with desk.following() as client:
        said = await desk.gateway("review", "odd", input="y\ny\n")
        assert "this machine hasn't accepted that approval" in said
        assert ('- confirm_tools: ["echo"]' if way == "added to" else "added tool echo") in said
        await until(lambda: client.shows("odd__echo"))
        assert await client.hides("other__echo")
    names = json.loads(approvals.read_text())["names"]
    assert [each["by"] for name in ("odd", "other") for each in names[name]["approvals"]] == ["bob", "bob"]


async def test_the_first_use_takes_the_file_as_it_is_and_a_link_to_its_folder_is_no_first_use(
    desk, approvals, approved_elsewhere, tmp_path_factory
):
    approvals.write_text(await approved_elsewhere(odd=STRICT))
    desk.write(odd=STRICT)
    assert "odd__echo" in await offered(desk)
    approvals.write_text(await approved_elsewhere(odd=ODD))
    desk.write(odd=ODD)
    (link := tmp_path_factory.mktemp("links") / "project").symlink_to(desk.folder)
    assert await offered(Desk(link)) == {}


async def test_a_file_that_turns_up_after_the_first_start_is_not_taken_as_it_is(
    desk, approvals, approved_elsewhere
):
    desk.write(odd=ODD)
    assert await offered(desk) == {}
    approvals.write_text(await approved_elsewhere(odd=ODD))
    assert await offered(desk) == {}


async def test_putting_back_an_older_file_revives_nothing(desk, approvals):
    await desk.approve(odd=ODD)
    older = approvals.read_text()
    await desk.approve(odd=STRICT)
    approvals.write_text(older)
    desk.write(odd=ODD)
    assert await offered(desk) == {}


@pytest.mark.parametrize("where", ["here", "on another machine"])
@pytest.mark.parametrize("decision", ["revoke", "withdraw"])
async def test_deleting_a_decision_does_not_undo_it(desk, approvals, record, monkeypatch, decision, where):
    await desk.approve(odd=entry(unruly("--record", record)))
    before = approvals.read_text()
    subject = "odd" if decision == "revoke" else json.loads(before)["names"]["odd"]["approvals"][0]["digest"]
    with monkeypatch.context() as machine:
        if where != "here":
            machine.setenv("XDG_STATE_HOME", str(desk.folder / "other-machine"))
        await desk.actum("approvals", decision, subject, "--by", "ada", "--store", desk.store)
    if where != "here":
        assert await offered(desk) == {}
    approvals.write_text(before)
    assert await offered(desk) == {} and len(starts(record)) == 1
    if decision == "revoke":
        assert "--yes doesn't lift that" in await desk.gateway("review", "--yes", status=1)
    await desk.gateway("review", input="y\ny\n")
    assert "odd__echo" in await offered(desk)


@pytest.mark.parametrize("later", [{}, {"old": ODD | {"enabled": False}}])
async def test_a_server_that_was_gone_at_the_last_review_needs_one_to_come_back(desk, later):
    await desk.approve(old=ODD)
    await desk.approve(renamed=STRICT, **later)
    desk.write(old=ODD)
    assert await offered(desk) == {}


async def test_a_reviewed_rate_holds_until_the_next_review(desk, caplog):
    await desk.approve(odd=ODD | {"rate": "1/hour"})

    async def is_answered():
        return "Overloaded" not in (await client.send("tools/call", name="odd__echo")).text

    async with desk.following() as client:
        assert await is_answered()
        desk.write(odd=ODD)
        await until(lambda: "Its rate has changed from 1/hour to none. The old one holds" in caplog.text)
        assert not await is_answered()
        desk.write()
        await until(lambda: client.hides("odd__echo"))
        desk.write(odd=ODD)
        await until(lambda: client.shows("odd__echo"))
        assert not await is_answered()
        assert "from 1/hour to none" in await desk.gateway("review", input="n\n", status=1)
        async with desk.following() as restarted:
            await restarted.call("odd__echo")
            assert await restarted.code("odd__echo") == "Overloaded"
        await desk.gateway("review", input="y\n")
        await until(is_answered)


async def test_another_env_file_with_the_same_names_needs_a_review(desk, caplog):
    for name in "docs", "deploy":
        (desk.folder / f"{name}.env").write_text(f"API_KEY={name}")
    await desk.approve(odd=ODD | {"envFile": "docs.env"})
    desk.write(odd=ODD | {"envFile": "deploy.env"})
    async with desk.following() as client:
        assert await client.tools() == {} and "changed from docs.env to deploy.env" in caplog.text
        await desk.gateway("review", "--yes")
        await until(lambda: client.shows("odd__env"))
        assert (await client.value("odd__env"))["env"]["API_KEY"] == "deploy"


async def test_a_new_server_that_is_approved_outside_a_review_is_held_to_its_settings_too(desk, caplog):
    for name in "docs", "deploy":
        (desk.folder / f"{name}.env").write_text(f"API_KEY={name}")
    await desk.approve()
    for rate in "9/hour", "1/hour":  # Until its first approval, its settings may change freely.
        desk.write(odd=ODD | {"rate": rate, "envFile": "docs.env"})
        assert "has changed" not in await desk.gateway("review", input="y\nn\n", status=1)
    digest = re.search(r"v1:\w+", await desk.actum("approvals", "list", "--store", desk.store))[0]
    await Governor(desk.store).approve(digest, by="ada")  # The same decision as the console's button.

    desk.write(odd=ODD | {"envFile": "docs.env"})
    assert "odd__echo" in await offered(desk) and "from 1/hour to none. The old one holds" in caplog.text
    desk.write(odd=ODD | {"envFile": "deploy.env"})
    assert await offered(desk) == {} and "changed from docs.env to deploy.env" in caplog.text


async def test_a_record_that_cannot_be_used_refuses_and_names_the_fix(desk, monkeypatch):
    await desk.approve(odd=ODD)
    [record] = (state_path() / "accepted").iterdir()
    record.write_text("Not a database. " * 100)
    assert "is damaged. Check approvals.json" in await desk.gateway("review", "--yes", status=2)
    done = subprocess.run(desk.command("--stdio"), input="", capture_output=True, text=True)
    assert done.returncode == 2 and "is damaged" in done.stderr

    monkeypatch.setenv("XDG_STATE_HOME", str(desk.config))  # Unlike a folder's mode, this stops root too.
    assert "Set XDG_STATE_HOME" in await desk.gateway("review", "--yes", status=2)
    await desk.gateway("review", "--yes", "--store", desk.store)
    await desk.gateway("plan")
