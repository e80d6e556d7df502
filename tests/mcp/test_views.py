import asyncio
import dataclasses
import json
from contextlib import asynccontextmanager
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field

from actum import Service, Tool
from actum.mcp import McpServer, ProjectionConflict, ProjectionError, bind
from tests.support.actions import declare
from tests.support.lab import Lab
from tests.support.mcp import ACCEPT, LEGACY, MODERN, failure, over_http, over_stdio, value


def tool(name, description="First.", **fields):
    plain = Tool(
        name=name,
        title="T",
        description=description,
        output="json",
        read_only=True,
        destructive=False,
        idempotent=True,
        open_world=False,
    )
    return dataclasses.replace(plain, **fields)


def tracked(lab):
    @asynccontextmanager
    async def opened():
        lab.log.append("open")
        yield lab
        lab.log.append("close")

    return Service(Lab, opened)


async def turns():
    for _ in range(20):
        await asyncio.sleep(0)


@pytest.mark.parametrize("version", [MODERN, LEGACY[0]])
async def test_an_idle_client_hears_of_each_change_and_of_nothing_else(version):
    server, lab, changes = McpServer(), Lab(), []
    server.on_change(changes.append)
    echo, refuse = bind(lab, Lab.echo, tool("echo")), bind(lab, Lab.refuse, tool("refuse"))
    async with over_http(server, version) as client, client.listen() as events:
        async with server.offer("v", [echo, refuse]) as view:
            assert (await anext(events))["method"] == "notifications/tools/list_changed"
            await view.update([refuse, bind(Lab(), Lab.echo, tool("echo"))])
            heard = asyncio.create_task(anext(events))
            assert list(await client.tools()) == ["echo", "refuse"] and not heard.done() and not view.history
            await view.update([bind(lab, Lab.echo, tool("say", "Second."))])
            await heard
            assert (await client.tools())["say"]["description"] == "Second."
            assert (await client.call("echo"))["error"]["code"] == -32602
        await anext(events)
        assert await client.tools() == {} and server.views == {}
    [change] = changes
    assert view.history == (change,) and (change.view, change.revision) == ("v", 1)
    assert [(each.tool.name, each.service, each.action) for each in (*change.before, *change.after)] == [
        ("echo", "lab", "lab.echo@1"),
        ("refuse", "lab", "lab.refuse@1"),
        ("say", "lab", "lab.echo@1"),
    ]


@pytest.mark.parametrize("version", [MODERN, LEGACY[0]])
async def test_changes_reach_a_stdio_client_and_a_handler_may_update_its_own_view(version, tmp_path):
    (tmp_path / "live.py").write_text('''
from actum import Tool, action, contract
from actum.mcp import McpServer, bind

@contract("live")
class Live:
    @action
    async def rename(self, to: str) -> None:
        """Rename this tool."""
        await server.views["v"].update(named(to))

def named(name):
    hints = dict(read_only=False, destructive=False, idempotent=True, open_world=False)
    return [bind(live, Live.rename, Tool(name=name, title="T", description="D", output="json", **hints))]

live = Live()
server = McpServer(views={"v": named("old")})
''')
    async with over_stdio(tmp_path / "live.py", version=version) as client:
        if version == MODERN:
            client.send(client.message("subscriptions/listen", {"notifications": {"toolsListChanged": True}}))
            await client.receive()
        client.send(client.message("tools/call", {"name": "old", "arguments": {"to": "new"}}))
        assert {(await client.receive()).get("method") for _ in range(2)} == {
            "notifications/tools/list_changed",
            None,
        }
        assert list(await client.tools()) == ["new"]


async def test_a_listener_that_never_reads_holds_up_nobody_and_its_changes_collapse():
    server, lab, sent = McpServer(), Lab(), asyncio.Queue(1)
    scope = {
        "type": "http",
        "method": "GET",
        "path": "/mcp",
        "headers": [(b"host", b"localhost"), (b"accept", ACCEPT["accept"].encode())],
    }
    stuck = asyncio.create_task(server.http()(scope, asyncio.Event().wait, sent.put))
    assert (await sent.get())["status"] == 200
    async with over_http(server) as client, server.offer("v", []) as view, client.listen() as events:
        for number in range(50):
            await view.update([bind(lab, Lab.echo, tool(f"t{number}"))])
            await anext(events)
        assert [each.revision for each in view.history] == list(range(19, 51))
        backlog = b""
        while not sent.empty():
            backlog += sent.get_nowait()["body"]
            await turns()
        assert backlog.count(b"list_changed") == 2  # One was on its way when the client stopped reading.
    stuck.cancel()


class Node(BaseModel):
    children: list["Node"]


def taking(annotation, **options):
    async def run(self, it: annotation) -> None: ...

    cls = declare(run, **options)
    return cls(), cls.run


async def whole(self, it: int, /) -> None: ...


LAB, WHOLE = Lab(), declare(whole)


@pytest.mark.parametrize(
    ("bindings", "operation", "reason"),
    [
        ([bind(LAB, WHOLE.run, tool("a"))], "whole", "no action of that service"),
        ([bind(*taking(int, mcp=False), tool("a"))], "one.run@1", "mcp=False"),
        ([bind(LAB, Lab.echo)], "lab.echo@1", "has no Tool"),
        ([bind(LAB, Lab.echo, tool("a")), bind(LAB, Lab.echo, tool("b"))], "lab.echo@1", "bound twice"),
        ([bind(LAB, Lab.echo, tool("a")), bind(LAB, Lab.crash, tool("a"))], "lab.crash@1", "used twice"),
        ([bind(LAB, Lab.echo, tool("taken"))], "lab.echo@1", "the view 'other' holds"),
        ([bind(LAB, Lab.echo, tool("crash"))], "lab.echo@1", "the server holds"),
        ([bind(*taking(Node), tool("a"))], "one.run@1", "recursive"),
        *(
            ([bind(*taking(opaque), tool("a"))], "one.run@1", "opaque")
            for opaque in (Any, dict, list, dict[str, Any], list[Any] | None)
        ),
        ([bind(WHOLE(), WHOLE.run, tool("a"))], "one.run@1", "no object root"),
    ],
)
async def test_a_bad_view_is_refused_before_anything_is_published(bindings, operation, reason):
    server, fine = McpServer(LAB), bind(Lab(), Lab.count, tool("fine"))
    async with (
        over_http(server) as client,
        server.offer("other", [bind(LAB, Lab.echo, tool("taken"))]),
        server.offer("live", []) as view,
    ):
        before = await client.tools()
        with pytest.raises(ProjectionError, match=reason) as caught:
            await server.offer("new", [fine, *bindings]).__aenter__()
        with pytest.raises(ProjectionError, match=reason):
            await view.update_after(pytest.fail, [fine, *bindings], accepted=bool)
        assert caught.value.operation == operation and caught.value.service in ("lab", "one")
        assert await client.tools() == before and list(server.views) == ["other", "live"]


@pytest.mark.parametrize(
    "typed", [dict[str, int], dict[Annotated[str, Field(pattern="^a")], int], tuple[int, str], tuple[()]]
)
async def test_a_typed_container_is_not_opaque_and_the_actions_own_tool_serves(typed):
    async with McpServer().offer("v", [bind(*taking(typed, mcp=tool("own")))]) as view:
        assert view.tools[0].tool == tool("own")


async def test_a_name_has_one_live_owner():
    server = McpServer()
    async with server.offer("v", []):
        with pytest.raises(ProjectionConflict):
            await server.offer("v", []).__aenter__()
        assert list(server.views) == ["v"]
    async with server.offer("v", []) as view:
        assert server.views["v"] is view
    with pytest.raises(ProjectionError, match="is closed"):
        await view.update([])


async def test_an_admitted_call_goes_on_and_its_service_closes_after_it():
    server, old, new = McpServer(), Lab("old"), Lab("new")
    new.release.set()
    async with (
        over_http(server) as client,
        server.offer("v", [bind(tracked(old), Lab.hold, tool("hold"))]) as view,
    ):
        slow = asyncio.create_task(client.call("hold"))
        await old.started.wait()
        await view.update([bind(tracked(new), Lab.hold, tool("hold"))])
        assert value(await client.call("hold")) == "new" and old.log == ["open"]
        old.release.set()
        assert value(await slow) == "old"
        await turns()
        assert old.log == ["open", "finished", "close"]
    assert new.log == ["open", "finished", "close"]


async def test_update_after_publishes_only_what_is_accepted():
    server, lab, other = McpServer(), Lab(), Lab()
    renamed = [bind(tracked(other), Lab.echo, tool("new"))]
    async with server.offer("v", [bind(lab, Lab.echo, tool("old"))]) as view:
        assert (
            await view.update_after(lambda: lab.echo("no"), renamed, accepted=lambda it: it == "yes") == "no"
        )
        with pytest.raises(KeyError):
            await view.update_after(lab.crash, renamed, accepted=bool)
        with pytest.raises(TypeError, match="not an async one"):
            await view.update_after(lab.echo, renamed, accepted=lab.echo)
        with pytest.raises(TypeError, match="Give a function"):
            await view.update_after(None, renamed, accepted=bool)
        await turns()
        assert view.tools[0].tool.name == "old" and other.log.count("open") == other.log.count("close") > 0
        assert (
            await view.update_after(lambda: lab.echo("yes"), renamed, accepted=lambda it: it == "yes")
            == "yes"
        )
        assert view.tools[0].tool.name == "new"


async def test_a_running_update_outlives_its_caller_keeps_its_names_and_admits_no_second():
    server, lab, changed = McpServer(), Lab(), asyncio.Queue()
    server.on_change(lambda _: 1 / 0)
    server.on_change(changed.put)
    renamed = [bind(lab, Lab.echo, tool("new"))]

    async def slow():
        lab.started.set()
        return await lab.release.wait()

    async with server.offer("v", []) as view:
        caller = asyncio.create_task(view.update_after(slow, renamed, accepted=bool))
        await lab.started.wait()
        caller.cancel()
        await asyncio.wait([caller])
        with pytest.raises(ProjectionError, match="is running"):
            await view.update_after(pytest.fail, [], accepted=bool)
        with pytest.raises(ProjectionError, match="the view 'v' holds"):
            await server.offer("rival", renamed).__aenter__()
        lab.release.set()
        assert (await changed.get()).after[0].tool.name == "new"


async def test_leaving_withdraws_cancels_waits_and_only_then_notifies():
    server, lab, updating, leave = McpServer(), Lab(), asyncio.Event(), asyncio.Event()
    service = tracked(lab)
    lab.may_clean.clear()

    async def own():
        async with server.offer("v", [bind(service, Lab.commit, tool("commit"))]):
            await leave.wait()

    async def forever():
        try:
            updating.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            lab.log.append("update cleaned")

    async with over_http(server) as client, client.listen() as events:
        owner = asyncio.create_task(own())
        await anext(events)
        call = asyncio.create_task(client.call("commit"))
        update = asyncio.create_task(server.views["v"].update_after(forever, [], accepted=bool))
        await asyncio.gather(lab.started.wait(), updating.wait())
        leave.set()
        await lab.cleaning.wait()
        heard = asyncio.create_task(anext(events))
        assert await client.tools() == {} and not heard.done() and not owner.done()
        lab.may_clean.set()
        await asyncio.gather(owner, heard)
        assert lab.log == ["open", "update cleaned", "cancelled", "close"]
        error = (await call)["error"]
        assert (error["code"], error["data"]["code"]) == (-32603, "Cancelled")
        with pytest.raises(ProjectionError, match="closed"):
            await update


async def test_leaving_cancels_only_the_views_own_calls():
    lab = Lab()
    server = McpServer(lab)
    async with over_http(server) as client:
        async with server.offer("v", [bind(lab, Lab.hold, tool("viewed"))]):
            call = asyncio.create_task(client.call("hold"))
            await lab.started.wait()
        lab.release.set()
        assert value(await call) == "done"


@pytest.mark.parametrize("lifespan", ["on", "off"])
async def test_declared_views_are_offered_while_the_server_serves(lifespan):
    lab = Lab()
    server = McpServer(views={"v": [bind(tracked(lab), Lab.refuse, tool("quiet", output="void"))]})
    async with over_http(server, lifespan=lifespan) as client:
        assert "outputSchema" not in json.dumps(await client.tools()) and list(server.views) == ["v"]
        assert failure(await client.call("quiet", why="no"))["code"] == "Refused"
    await server.aclose()
    assert lab.log == ["open", "close"] and server.views == {}
    with pytest.raises(ProjectionError, match="the view 'a' holds"):
        McpServer(views={name: [bind(lab, Lab.echo, tool("same"))] for name in "ab"})
