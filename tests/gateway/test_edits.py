"""A running gateway follows its file."""

import asyncio
import json
import logging
import shutil

import pytest

from actum.gateway import Gateway
from actum.governance import Governor
from actum.governance._review import decisions
from actum.http import Bearer
from tests.gateway.desk import entry, front, starts, tool
from tests.gateway.servers import gone, running, unruly
from tests.support.waiting import until
from tests.support.web import verify


async def test_an_edited_entry_is_swapped_in_once_it_is_approved_and_no_call_is_lost(desk, record, caplog):
    server, other = unruly("--record", record), entry(unruly())
    await desk.approve(odd=entry(server), other=other)
    pids, is_done = set(), False

    async def caller():
        while not is_done:
            pids.add(await client.pid())
            await asyncio.sleep(0.01)

    async def mode_is(wanted):
        return (await client.value("odd__env"))["env"].get("MODE") == wanted

    async with desk.following() as client, asyncio.TaskGroup() as callers:
        for _ in range(4):
            callers.create_task(caller())
        first, untouched = await client.pid(), await client.pid("other")
        desk.write(odd=entry(server, env={"MODE": "new"}), other=other)
        await until(lambda: "Its edited entry waits" in caplog.text)
        assert f"Run: actum gateway review {desk.config}\n" in caplog.text
        assert starts(record)[-1] == first

        await desk.gateway("review", "odd", "--yes")
        await until(lambda: mode_is("new"))
        await gone(first)
        desk.write(odd=entry(server), other=other)
        await desk.gateway("review", "odd", "--yes")
        await until(lambda: mode_is(None))
        assert await client.pid("other") == untouched
        is_done = True
    assert len(pids) > 1


async def test_a_disabled_tool_and_a_removed_entry_go_at_once_and_a_new_one_waits(desk, record):
    odd, new = entry(unruly()), entry(unruly("--record", record))
    await desk.approve(odd=odd, other=odd)
    async with desk.following() as client:
        pid, other, held = await client.pid(), await client.pid("other"), await client.waiting("other")
        desk.write(odd=odd | {"disabled_tools": ["echo"]}, new=new)
        await until(lambda: client.hides("odd__echo"))
        assert await client.code("odd__echo") == -32602
        assert "other was removed" in (await held).text
        await gone(other)
        assert {name.partition("__")[0] for name in await client.tools()} == {"odd"}
        assert await client.pid() == pid and starts(record) == []

        await desk.gateway("review", "new", "--yes")
        await until(lambda: client.shows("new__echo"))
        desk.write(odd=odd, new=new | {"disabled": True})
        await until(lambda: client.hides("new__echo"))
        await until(lambda: client.shows("odd__echo"))
        assert await client.pid() == pid


async def test_a_loosened_guard_waits_for_approval(desk, caplog):
    odd = entry(unruly())
    await desk.approve(odd=odd | {"disabled_tools": ["env"], "confirm_tools": ["echo"]})
    async with desk.following() as client:
        desk.write(odd=odd)
        await until(lambda: "Its edited entry waits" in caplog.text)
        assert await client.hides("odd__env")
        assert (await client.send("tools/call", name="odd__echo")).json()["error"]["code"] == -32021
        await desk.gateway("review", "--yes")
        await until(lambda: client.shows("odd__env"))
        await client.call("odd__echo")


@pytest.mark.parametrize("obstacle", ["hangs", "fails", "has other text"])
async def test_an_approved_guard_binds_the_old_process_while_the_new_one_cannot_serve(desk, caplog, obstacle):
    (gate := desk.folder / "gate").touch()
    (tools := desk.folder / "tools.json").write_text("[]")
    odd = entry(unruly("--gate", gate, "--tools", tools), tool_scopes={"seen": ["audit"]}, per_caller=False)
    strict = odd | {"require_scopes": ["use"], "tool_scopes": {"crash": ["admin"]}}
    strict |= {"confirm_tools": ["echo"]}
    await desk.approve(odd=odd)
    gateway = Gateway.from_file(desk.config, governor=(governor := Governor(desk.store)))
    async with front(gateway, auth=Bearer(verify)) as client:
        nobody, user = client.as_("a"), client.as_("b+use")
        pid = await nobody.pid()
        desk.write(odd=odd | {"require_scopes": ["unapproved"]})
        await until(lambda: "Its edited entry waits" in caplog.text)
        assert await nobody.pid() == pid

        desk.write(odd=strict)
        statement = await Gateway.from_file(desk.config, governor=governor).review("odd")
        if obstacle == "hangs":
            gate.unlink()
        elif obstacle == "fails":
            tools.unlink()
        else:
            tools.write_text(json.dumps([tool("new")]))
        await governor.approve(statement.digest, by="ada")
        await until(lambda: nobody.hides("odd__env"), 10)

        caplog.clear()
        desk.write(odd=strict | {"env": {"MODE": "an attempt to mend it"}})
        await until(lambda: "No approval covers the new launch" in caplog.text)
        assert (await nobody.send("tools/call", name="odd__env")).status_code == 403
        assert await user.hides("odd__crash") and await user.hides("odd__seen")
        assert (await user.send("tools/call", name="odd__echo")).json()["error"]["code"] == -32021
        assert await user.pid() == pid

        gate.touch()
        tools.write_text("[]")
        await desk.approve(odd=odd)
        await until(lambda: nobody.shows("odd__env"))
        assert await nobody.pid() == pid


async def test_a_new_caller_waits_for_an_approved_edit_and_gets_no_process_of_the_old_launch(desk, record):
    (gate := desk.folder / "gate").touch()
    new = unruly("--gate", gate, "--record", record, per_caller=True)
    await desk.approve(odd=entry(unruly(), per_caller=False))
    gateway = Gateway.from_file(desk.config, governor=(governor := Governor(desk.store)))
    statement = await gateway.review("odd", new)
    gate.unlink()
    async with front(gateway, auth=Bearer(verify)) as client:
        ada, bob = client.as_("ada"), client.as_("bob")
        assert await ada.pid() == await bob.pid()
        desk.write(odd=entry(new, per_caller=True))
        await governor.approve(statement.digest, by="ada")
        await until(lambda: len(starts(record)) == 2)
        pids = asyncio.gather(ada.pid(), bob.pid())
        await asyncio.wait([pids], timeout=0.5)  # Their chance to start the old launch.
        gate.touch()
        assert len(set(await pids)) == 2 and set(await pids) <= set(starts(record))


async def test_a_new_caller_is_refused_while_an_approved_edit_fails_and_an_old_one_goes_on(desk, caplog):
    (tools := desk.folder / "tools.json").write_text("[]")
    await desk.approve(odd=entry(unruly()))
    gateway = Gateway.from_file(desk.config, governor=(governor := Governor(desk.store)))
    statement = await gateway.review("odd", new := unruly("--tools", tools))
    tools.unlink()
    async with front(gateway, auth=Bearer(verify)) as client:
        pid = await client.as_("ada").pid()
        await governor.approve(statement.digest, by="ada")
        desk.write(odd=entry(new))
        await until(lambda: "Its edited entry waits" in caplog.text)
        assert await client.as_("bob").code("odd__env") == "Unavailable"
        assert await client.as_("ada").pid() == pid


async def test_a_clash_is_logged_once_for_as_long_as_it_lasts(desk, caplog):
    a, b = (entry(unruly(), prefix="", enabled_tools=["echo", each]) for each in ("env", "seen"))
    desk.write(a=a, b=b, odd=entry(unruly()))
    await desk.gateway("review", "--yes", status=1)
    async with desk.following() as client:
        await client.call("odd__change", name="env", description="Other.")
        await until(lambda: client.hides("odd__env"))
        assert caplog.text.count("'echo' is left out") == 1
        desk.write(a=a)
        await until(lambda: client.shows("echo"))
        desk.write(a=a, b=b)
        await until(lambda: client.hides("echo"))
    assert caplog.text.count("'echo' is left out") == 2


async def test_a_folder_that_cannot_be_written_is_logged_once_and_tried_again(desk, caplog, monkeypatch):
    await desk.approve(odd=entry(unruly()))
    shutil.rmtree(waiting := desk.folder / ".actum")
    waiting.touch()  # Unlike a folder's mode, this stops root too.
    attempts, propose = [], decisions.propose
    monkeypatch.setattr(decisions, "propose", lambda *given: attempts.append(given) or propose(*given))
    async with desk.following() as client:
        await client.call("odd__change", name="env", description="Other.")
        await until(lambda: len(attempts) > 1)
        waiting.unlink()
        await until((waiting / "approvals.json.plans").exists)
    assert caplog.text.count("will be recorded once this is mended") == 1


async def test_a_broken_edit_changes_nothing_and_is_logged_once(desk, caplog):
    odd = entry(unruly())
    await desk.approve(odd=odd)
    async with desk.following() as client:
        pid, tools = await client.pid(), await client.tools()
        for edit, words in [
            (lambda: desk.config.write_text('{"mcpServers": {'), "is not valid JSON"),
            (desk.config.unlink, "can't be read"),
            (lambda: desk.write(odd=odd | {"serail": True}), "Write serial."),
            (lambda: desk.write(odd=odd | {"env": {"A": "${NOT_SET_HERE}"}}), "NOT_SET_HERE is not set"),
        ]:
            edit()
            await until(lambda: words in caplog.text)  # noqa: B023
            assert (await client.pid(), await client.tools()) == (pid, tools)
        desk.write(odd=odd, new=odd)
        await until(lambda: "[new] It has no approval" in caplog.text)
    assert caplog.text.count("Write serial.") == caplog.text.count("NOT_SET_HERE is not set") == 1


async def test_an_env_files_secret_rotates_and_its_other_variables_need_approval(desk, caplog):
    (env := desk.folder / ".env").write_text("API_KEY=one")
    await desk.approve(odd=entry(unruly(), envFile=".env"))

    async def key_is(wanted):
        return (await client.value("odd__env"))["env"]["API_KEY"] == wanted

    with caplog.at_level(logging.INFO, "actum"):
        async with desk.following() as client:
            assert await key_is("one")
            (new := desk.folder / "new").write_text("API_KEY=two")
            new.replace(env)
            await until(lambda: key_is("two"))
            pid = await client.pid()
            env.write_text("API_KEY=two\nNODE_OPTIONS=--require=x")
            await until(lambda: "Its edited entry waits" in caplog.text)
            assert running(pid) and await client.pid() == pid


async def test_a_limit_applies_at_once_while_the_rest_of_an_edit_waits(desk, caplog):
    odd = entry(unruly())
    await desk.approve(odd=odd)
    async with desk.following() as client:
        pid = await client.pid()
        desk.write(odd=odd | {"env": {"MODE": "new"}, "rate": "2/hour", "tool_timeout_sec": 2})
        await until(lambda: "Its edited entry waits" in caplog.text)
        assert await client.pid() == pid
        assert await client.code("odd__wait", seconds=20) == "Timeout"
        assert await client.code("odd__echo") == "Overloaded"


async def test_a_list_with_ever_new_faults_has_a_share_of_the_log(desk, caplog):
    (tools := desk.folder / "tools.json").write_text("[]")
    await desk.approve(odd=entry(unruly("--tools", tools)))
    async with desk.following() as client:
        for name in "echo", "say", "env", "seen", "wait":
            (new := desk.folder / "new").write_text(json.dumps([{"name": f"{name}{n}"} for n in range(50)]))
            new.replace(tools)
            await client.call("odd__change", name=name, description="Other.")
            await until(lambda: client.hides(f"odd__{name}"))  # noqa: B023
    assert "prints too much" in caplog.text and caplog.text.count("Its inputSchema is not") == 200
