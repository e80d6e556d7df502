"""Only a server's newest approved entry is in force."""

import json

import pytest

from actum.deploy import Aborted, Accepted
from actum.gateway import Gateway
from actum.governance import ApprovalError, Governor
from actum.governance._review import entries as _entries
from actum.http import Bearer
from tests.gateway.desk import approved, entry, front, starts, tool
from tests.gateway.servers import gone, unruly
from tests.support.waiting import until
from tests.support.web import verify

GUARDS = {"require_scopes": ["use"], "disabled_tools": ["crash"]}


@pytest.fixture(scope="module")
def postgres():
    from tests.support.postgres import Postgres

    with Postgres(synced=False) as server:
        server.start()
        yield server


@pytest.fixture(params=["default", "file", "sqlite", "postgresql"])
def store(request, desk):
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").database()
    return {"default": None, "file": desk.store, "sqlite": f"sqlite:///{desk.folder}/a.db"}[request.param]


async def test_deleting_approved_guards_waits_for_approval(desk, store, caplog):
    named, odd = ["--store", store] if store else [], entry(unruly())

    def serving():
        gateway = Gateway.from_file(desk.config, governor=store and Governor(store))
        return front(gateway, auth=Bearer(verify))

    desk.write(odd=odd)
    await desk.gateway("review", "--yes", *named)
    async with serving() as client:
        nobody, user = client.as_("a"), client.as_("b+use")
        await nobody.call("odd__echo")
        desk.write(odd=odd | GUARDS)
        await until(lambda: "Its edited entry waits" in caplog.text)  # Or the next edit may undo it unseen.
        await desk.gateway("review", "--yes", *named)
        await until(lambda: nobody.hides("odd__echo"))

        caplog.clear()
        desk.write(odd=odd)
        await until(lambda: "No approval covers the new launch or guards" in caplog.text)
        assert await nobody.tools() == {} and await user.hides("odd__crash")
        await user.call("odd__echo")
        async with serving() as restarted:
            assert await restarted.as_("b+use").tools() == {}
        assert '- require_scopes: ["use"]' in await desk.gateway("plan", *named, status=1)
        assert '- require_scopes: ["use"]' in await desk.gateway("review", *named, input="n\n", status=1)

        await desk.gateway("review", "--yes", *named)
        await until(lambda: nobody.shows("odd__crash"))
    await desk.gateway("plan", *named)
    await desk.actum("audit", "verify", "--store", store or desk.store)


async def test_earlier_text_of_the_same_entry_needs_no_approval(desk, store):
    named, tools = ["--store", store] if store else [], desk.folder / "tools.json"
    desk.write(odd=entry(unruly("--tools", tools)))
    for name in "one", "two":
        tools.write_text(json.dumps([tool(name)]))
        await desk.gateway("review", "--yes", *named)
    tools.write_text(json.dumps([tool("one")]))
    await desk.gateway("plan", *named)
    async with front(Gateway.from_file(desk.config, governor=store and Governor(store))) as client:
        await client.call("odd__echo")
        await client.call("odd__one")


async def test_a_process_goes_on_under_the_newest_guards_until_that_approval_is_withdrawn(tmp_path):
    gateway, governor = await approved(tmp_path, {"odd": unruly()})
    strict = await gateway.review("odd", unruly(confirm_tools=["echo"], enabled_tools=["echo", "env"]))
    async with front(gateway) as client:
        pid = await client.pid()
        await governor.approve(strict.digest, by="ada")
        assert await client.pid() == pid and set(await client.tools()) == {"odd__echo", "odd__env"}
        assert (await client.send("tools/call", name="odd__echo")).json()["error"]["code"] == -32021
        assert await gateway.transition("odd", unruly()) == Aborted("unapproved")
        assert await governor.pending() == []

        await governor.withdraw(strict.digest, by="ada")
        assert await client.code("odd__env") == "Unapproved"
        await gone(pid)


@pytest.mark.parametrize("decision", ["approve", "withdraw"])
async def test_a_store_of_0_2_with_two_entries_has_the_newest_in_force(
    desk, store, record, monkeypatch, decision
):
    named, old = ["--store", store or desk.store], entry(unruly("--record", record))
    with monkeypatch.context() as as_0_2:
        as_0_2.setattr(_entries, "entry_of", lambda statement: None)
        for each in old, entry(unruly()):
            desk.write(odd=each)
            await desk.gateway("review", "--yes", *named)
    [odd] = json.loads(await desk.actum("approvals", "list", "--json", *named))
    [newest] = odd["approvals"]
    if decision == "withdraw":
        await desk.actum("approvals", "withdraw", newest["digest"], "--by", "ada", *named)

    desk.write(odd=old)
    await desk.gateway("plan", *named, status=1)
    async with front(Gateway.from_file(desk.config, governor=store and Governor(store))) as client:
        assert await client.tools() == {} and len(starts(record)) == 1
        await desk.gateway("review", "--yes", *(named if store else []))
        await until(lambda: client.shows("odd__echo"))
    desk.write(odd=entry(unruly()))
    await desk.gateway("plan", *named, status=1)


async def test_a_program_approves_what_it_has_reviewed_in_a_new_file(desk):
    governor = Governor(desk.store)
    gateway = Gateway({"odd": unruly()}, governor=governor)
    await governor.approve((await gateway.review("odd")).digest, by="ada")
    async with front(gateway) as client:
        await client.call("odd__echo")
        for server in unruly(env={"MODE": "new"}), unruly():
            statement, token = await gateway.review("odd", server), await governor.token("odd")
            await governor.approve(statement.digest, by="ada", expected=token)
            assert await gateway.transition("odd", server) == Accepted()
    with pytest.raises(ApprovalError, match="No statement has the digest"):
        await governor.approve("v1:" + "0" * 64, by="ada")
