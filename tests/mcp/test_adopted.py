"""A server of the official SDK, adopted: it is the same server to its clients, behind a service's guards."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, MCPError, types
from mcp.server import MCPServer, Server
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import Context
from pydantic import BaseModel

from actum import ContractError, Failed, Identity, Overloaded
from actum.app import App, create_app
from actum.catalog import catalog
from actum.governance import Governor
from actum.http import Bearer
from actum.mcp import McpServer, adopt
from actum.mcp._adopted import sessions
from actum.testing import mcp_client
from actum.toolkit import Toolkit
from tests.support.servers import serving
from tests.support.waiting import until
from tests.support.web import browsing

MODERN, LEGACY = "2026-07-28", "2025-11-25"
both_eras = pytest.mark.parametrize("protocol", [MODERN, LEGACY])
MODES = {MODERN: "auto", LEGACY: "legacy"}
USERS = {
    "ann": Identity("ann", ["notes"]),
    "bob": Identity("bob", ["notes", "admin"]),
    "eve": Identity("eve"),
}


class Colour(BaseModel):
    name: str


def notes(events=None):
    events = [] if events is None else events

    @asynccontextmanager
    async def lifespan(server):
        events.append("opened")
        yield {"milk": "Buy oat milk."}
        events.append("closed")

    server = MCPServer("My notes", instructions="Keep notes short.", lifespan=lifespan)

    @server.tool(title="Read", meta={"shelf": 1}, annotations=types.ToolAnnotations(read_only_hint=True))
    async def read(title: str, ctx: Context) -> str:
        """Read a note."""
        await ctx.report_progress(1, 2, "Half way")
        return ctx.request_context.lifespan_context[title]

    @server.tool()
    async def paint(ctx: Context) -> str:
        return (await ctx.elicit("Which **colour**?", Colour)).data.name

    @server.tool()
    async def grow(ctx: Context) -> None:
        server.add_tool(lambda: "new", name="sprout")
        await ctx.notify_tools_changed()

    @server.tool()
    async def wait() -> None:
        events.append("waiting")
        try:
            await asyncio.Event().wait()
        finally:
            events.append("cancelled")

    @server.resource("notes://all")
    def everything() -> str:
        return "milk"

    @server.resource("notes://one/{title}")
    def note(title: str) -> str:
        return title.upper()

    @server.prompt()
    def shorten(title: str) -> str:
        return f"Shorten {title}."

    @server.completion()
    async def complete(ref, argument, context):
        return types.Completion(values=[f"{argument.value}ilk"])

    return server


async def verify(token):
    return USERS.get(token)


@asynccontextmanager
async def client_of(service, user=None, protocol=MODERN):
    server = McpServer(service)
    app = server.http(auth=user and Bearer(verify))
    try:
        async with mcp_client(app, protocol=protocol, headers={"Authorization": f"Bearer {user}"}) as client:
            yield client
    finally:
        await server.aclose()


async def names_in(client):
    return [each.name for each in (await client.list_tools(cache_mode="bypass")).tools]


async def seen_by(client):
    progress = []

    async def note_progress(*step):
        progress.append(step)

    ref = types.PromptReference(type="ref/prompt", name="shorten")
    results = [
        await client.call_tool("read", {"title": "milk"}, progress_callback=note_progress),
        await client.call_tool("read", {"title": "none"}),
        await client.call_tool("read", {}),
    ]
    return {
        "instructions": client.instructions,
        "tools": (await client.list_tools()).tools,
        "prompts": (await client.list_prompts()).prompts,
        "resources": (await client.list_resources()).resources,
        "templates": (await client.list_resource_templates()).resource_templates,
        "results": [(each.content, each.structured_content, each.is_error) for each in results],
        "progress": progress,
        "read": [(await client.read_resource(uri)).contents for uri in ("notes://all", "notes://one/tea")],
        "prompt": (await client.get_prompt("shorten", {"title": "tea"})).messages,
        "suggested": (await client.complete(ref, {"name": "title", "value": "m"})).completion,
    }


@both_eras
async def test_a_client_sees_what_it_would_see_of_the_server_itself(protocol):
    async with Client(notes(), mode=MODES[protocol]) as client:
        direct = await seen_by(client)
    async with (
        (service := adopt(notes())).held(),
        client_of(service, protocol=protocol) as client,
    ):
        assert await seen_by(client) == direct
    assert direct["progress"] == [(1, 2, "Half way")]


async def test_a_question_reaches_the_client_in_the_servers_own_words():
    async def answer(context, question):
        return types.ElicitResult(action="accept", content={"name": question.message})

    service = adopt(notes())
    async with (
        serving(App(McpServer(service).http(sticky=True))) as url,
        Client(f"{url}/mcp", mode="legacy", elicitation_callback=answer) as client,
    ):
        assert (await client.call_tool("paint")).content[0].text == "Which **colour**?"


def ask_as_in_2026(ctx):
    if ctx.input_responses:
        return ctx.input_responses["colour"].content["name"]
    form = types.ElicitRequestFormParams(message="Which?", requested_schema=Colour.model_json_schema())
    return types.InputRequiredResult(input_requests={"colour": types.ElicitRequest(params=form)})


async def answered_outside_mcp(service, tool):
    """The tool's results in a toolkit and over HTTP, when the answer is red."""
    async with browsing(create_app(service)) as http:
        url = f"/api/actions/{service.name}/{tool}"
        asked = (await http.post(url, json={})).json()["value"]
        answers = {key: {"action": "accept", "content": {"name": "red"}} for key in asked["questions"]}
        headers = {"Actum-State": asked["state"], "Actum-Answers": json.dumps(answers)}
        async with Toolkit(service, ask=lambda question: {"name": "red"}) as toolkit:
            return [await toolkit.call(tool), (await http.post(url, json={}, headers=headers)).json()]


@pytest.mark.parametrize("tool", ["paint", "tint"])
async def test_both_ways_to_ask_work_outside_mcp(tool):
    server = notes()

    @server.tool()
    async def tint(ctx: Context) -> str | types.InputRequiredResult:
        return ask_as_in_2026(ctx)

    assert await answered_outside_mcp(adopt(server), tool) == [{"result": "red"}] * 2


async def rounds_run(server, context):
    """What a tool that asks as in 2026 was given in each of its runs, for two calls."""
    runs = []

    @server.tool()
    async def tint(ctx: context) -> str | types.InputRequiredResult:
        runs.append(ctx.request_state)
        asked = ask_as_in_2026(ctx)
        return asked if isinstance(asked, str) else asked.model_copy(update={"request_state": "mixed"})

    assert await answered_outside_mcp(adopt(server), "tint") == [{"result": "red"}] * 2
    return runs


async def test_a_tool_that_asks_as_in_2026_runs_once_for_each_round():
    assert await rounds_run(notes(), Context) == [None, None, "mixed", "mixed"]


class TestSessionState:
    @pytest.fixture
    async def service(self, monkeypatch):
        monkeypatch.setattr(sessions, "_MOST_SESSIONS", 3)
        monkeypatch.setattr(sessions, "_MOST_OF_ONE_CALLER", 2)
        server, counts = MCPServer("counter"), {}

        @server.tool()
        async def count(ctx: Context) -> int:
            # Each session has one such object, which stays alive here.
            seen = counts.setdefault(id(params := ctx.session.client_params), [])
            seen.append(params)
            return len(seen)

        async with (service := adopt(server)).held():
            yield service

    async def count(self, service, user, **claims):
        async with Toolkit(service) as toolkit:
            return (await toolkit.call("count", identity=Identity(user, claims=claims)))["result"]

    async def test_a_newcomer_is_refused_sooner_than_a_recent_caller_loses_state(self, service):
        assert [await self.count(service, each) for each in "abc"] == [1, 1, 1]
        with pytest.raises(Overloaded):
            await self.count(service, "d")
        assert [await self.count(service, each) for each in "abc"] == [2, 2, 2]

    @pytest.mark.parametrize("users", [[None] * 3, ["ann", "bob", "ann"]])
    async def test_a_client_that_has_said_goodbye_shuts_nobody_out(self, service, users):
        await self.count(service, "kept")
        for user in users:
            async with client_of(service, user, LEGACY) as client:
                assert (await client.call_tool("count")).structured_content == {"result": 1}
        assert [await self.count(service, each) for each in ("new", "kept")] == [1, 2]

    async def test_a_caller_with_many_sessions_loses_only_its_own(self, service):
        await self.count(service, "bob")
        assert [await self.count(service, "eve", shop=each) for each in "12345"] == [1] * 5
        assert await self.count(service, "bob") == 2
        with pytest.raises(Failed, match="is lost"):
            await self.count(service, "eve", shop="1")

    async def test_a_caller_whose_unused_session_gave_way_is_told_before_it_goes_on(
        self, service, monkeypatch
    ):
        monkeypatch.setattr(sessions, "_KEPT_FOR", 0)
        async with client_of(service, "ann", LEGACY) as client:
            await client.call_tool("count")
            assert [await self.count(service, each) for each in "abcd"] == [1] * 4
            told, after = [await client.call_tool("count") for _ in range(2)]
        assert told.is_error and "is lost" in told.content[0].text
        assert after.structured_content == {"result": 1}


def test_a_server_is_refused_if_its_auth_is_not_where_it_was():
    server = notes()
    del server.settings
    with pytest.raises(ContractError, match="can't tell whether"):
        adopt(server)


async def test_the_lifespan_runs_once_for_all_callers_and_again_when_it_reopens():
    service = adopt(notes(events := []))
    for _ in range(2):
        async with service.held():
            for user in "ann", "bob":
                async with client_of(service, user, LEGACY) as client:
                    assert not (await client.call_tool("read", {"title": "milk"})).is_error
    assert events == ["opened", "closed"] * 2


async def test_a_call_that_times_out_is_cancelled_in_the_server():
    service = adopt(notes(events := []), timeout=0.2)
    async with service.held(), client_of(service) as client:
        assert (await client.call_tool("wait")).is_error
        await until(lambda: "cancelled" in events)


async def test_a_change_of_its_list_is_taken_up():
    service = adopt(notes())
    async with service.held(), client_of(service) as client:
        await client.call_tool("grow")
        await until(lambda: "My-notes.sprout@1" in service.actions)
        assert (await client.call_tool("sprout")).content[0].text == "new"


async def test_it_serves_only_the_text_that_was_approved(tmp_path):
    governor = Governor(f"sqlite:///{tmp_path}/actum.db")
    service = adopt(notes(), name="notes", governor=governor)
    async with service.held(), client_of(service) as client:
        assert (client.instructions, await names_in(client)) == (None, [])
        statement = await governor.statement("notes")
        facts = {each["name"]: each for each in statement.facts["mcp/tools"]["contract"]}
        assert facts["read"]["definition"]["_meta"] == {"shelf": 1}
        await governor.approve(statement.digest, by="ada")
        assert "read" in await until(lambda: names_in(client))
        await client.call_tool("grow")
        await until(lambda: "notes.sprout@1" in service.actions)
        assert await names_in(client) == []


async def test_its_unapproved_text_is_on_no_other_surface(tmp_path):
    service = adopt(notes(), name="notes", governor=Governor(f"sqlite:///{tmp_path}/actum.db"))
    async with browsing(create_app(service)) as http, Toolkit(service) as toolkit:
        refusal = (await http.post("/api/actions/notes/read", json={})).json()
        with pytest.raises(ContractError, match="waiting for an operator") as undescribed:
            catalog(service)
        shown = [
            refusal,
            (await http.get("/openapi.json")).json(),
            toolkit.definitions("mcp"),
            str(undescribed.value),
        ]
    assert refusal["code"] == "Unapproved"
    assert not any(text in json.dumps(shown) for text in ("Read a note", "paint", "Keep notes"))


async def test_its_tools_work_over_http_and_in_a_toolkit():
    service = adopt(notes(), name="notes")
    async with serving(create_app(service)) as url, httpx2.AsyncClient(base_url=url) as http:
        answers = [
            await http.post("/api/actions/notes/read", json={"title": each}) for each in ("milk", "no", 1)
        ]
        assert [each.status_code for each in answers] == [200, 422, 400]
        assert answers[0].json() == {"result": "Buy oat milk."}
        async with Toolkit(service) as toolkit:
            assert await toolkit.call("read", {"title": "milk"}) == answers[0].json()


def test_a_command_does_not_adopt_a_server_unasked(tmp_path):
    (file := tmp_path / "bare.py").write_text("from mcp.server import MCPServer\nserver = MCPServer('bare')")
    done = subprocess.run([sys.executable, "-m", "actum", "catalog", file], capture_output=True, text=True)
    assert done.returncode == 2 and "adopt(server)" in done.stderr


async def test_scopes_confirmation_and_interceptors_guard_its_calls():
    passed = []

    async def note(call, proceed):
        passed.append(call.identity.subject)
        return await proceed()

    service = adopt(
        notes(),
        require_scopes=["notes"],
        tool_scopes={"read": ["admin"]},
        confirm_tools=["grow"],
        interceptors=[note],
    )
    async with service.held():
        for user in "eve", "ann":
            async with client_of(service, user) as client:
                with pytest.raises(MCPError):
                    await client.call_tool("read", {"title": "milk"})
        async with client_of(service, "eve") as client:
            with pytest.raises(MCPError):
                await client.read_resource("notes://all")
        async with client_of(service, "bob") as client:
            assert not (await client.call_tool("read", {"title": "milk"})).is_error
    assert passed == ["bob"]
    assert service.actions["My-notes.grow@1"].confirm == "Run grow of My-notes with {*}?"


@pytest.mark.parametrize("guard", [{"tool_scopes": {"raed": ["admin"]}}, {"confirm_tools": ["raed"]}])
async def test_it_does_not_open_with_a_guard_that_names_no_tool(guard):
    with pytest.raises(ContractError, match="'raed', which My-notes doesn't list"):
        async with adopt(notes(), **guard):
            pass


@pytest.mark.parametrize(
    "options", [{"require_scopes": "a"}, {"tool_scopes": ["a"]}, {"timeout": -1}, {"resources": []}]
)
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises((TypeError, ContractError), match=next(iter(options))):
        adopt(notes(), **options)


def test_only_a_server_without_auth_of_its_own_is_adopted():
    auth = AuthSettings(issuer_url="https://id.example", resource_server_url=None)
    with pytest.raises(ContractError, match="auth= of its own"):
        adopt(MCPServer("guarded", auth=auth, token_verifier=object()))
    with pytest.raises(TypeError, match="was given a dict"):
        adopt({})


async def test_a_low_level_servers_unwritable_result_fails_only_its_call():
    async def list_tools(context, params):
        return types.ListToolsResult(tools=[types.Tool(name="say", input_schema={"type": "object"})])

    async def call_tool(context, params):
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=chr(params.arguments["code"]))]
        )

    service = adopt(Server("low", on_list_tools=list_tools, on_call_tool=call_tool))
    async with service.held(), client_of(service) as client:
        with pytest.raises(MCPError):
            await client.call_tool("say", {"code": 0xD800})
        assert (await client.call_tool("say", {"code": 65})).content[0].text == "A"


async def test_a_result_that_is_no_object_fits_its_listed_schema():
    async def list_tools(context, params):
        tool = types.Tool(name="digits", input_schema={"type": "object"}, output_schema={"type": "array"})
        return types.ListToolsResult(tools=[tool])

    async def call_tool(context, params):
        return types.CallToolResult(content=[], structured_content=[1])

    service = adopt(Server("low", on_list_tools=list_tools, on_call_tool=call_tool))
    async with Toolkit(service) as toolkit, client_of(service, protocol=LEGACY) as client:
        assert await toolkit.call("digits") == [1]
        assert await names_in(client) == ["digits"]
        assert not (await client.call_tool("digits")).is_error


@pytest.mark.once
class TestFastMcp:
    @pytest.fixture
    def server(self):
        fastmcp = pytest.importorskip("fastmcp")
        server = fastmcp.FastMCP("counter")

        @server.tool
        async def count(ctx: fastmcp.Context) -> int:
            await ctx.set_state("count", (await ctx.get_state("count") or 0) + 1)
            return await ctx.get_state("count")

        return server

    @both_eras
    async def test_one_callers_session_state_reaches_no_other(self, server, protocol):
        async def counts(opening):
            async with opening as client:
                return [(await client.call_tool("count")).structured_content["result"] for _ in range(2)]

        service = adopt(server)
        async with service.held():
            known = [await counts(client_of(service, user, protocol)) for user in ("ann", "bob")]
            unknown = [await counts(client_of(service, protocol=protocol)) for _ in range(2)]
        assert known == unknown == [[1, 2] if protocol == LEGACY else [1, 1]] * 2

    async def test_outside_mcp_only_a_known_caller_keeps_state(self, server):
        service = adopt(server)
        async with browsing(create_app(service)) as http, Toolkit(service) as toolkit:
            users = [USERS["ann"], USERS["bob"], None] * 2
            known = [await toolkit.call("count", identity=each) for each in users]
            unknown = [(await http.post("/api/actions/counter/count", json={})).json() for _ in range(2)]
        assert [each["result"] for each in known + unknown] == [1, 1, 1, 2, 2, 2, 1, 1]

    @pytest.mark.parametrize("tool", ["paint", "tint"])
    async def test_both_ways_to_ask_work_outside_mcp(self, server, tool):
        from fastmcp import Context

        @server.tool
        async def paint(ctx: Context) -> str:
            return (await ctx.elicit("Which colour?", Colour)).data.name

        @server.tool
        async def tint(ctx: Context) -> str | types.InputRequiredResult:
            return ask_as_in_2026(ctx)

        assert await answered_outside_mcp(adopt(server), tool) == [{"result": "red"}] * 2

    async def test_a_tool_that_asks_as_in_2026_runs_once_for_each_round(self, server):
        from fastmcp import Context

        middleware = list(server.middleware)
        assert await rounds_run(server, Context) == [None, None, "mixed", "mixed"]
        assert server.middleware == middleware

    def test_it_is_refused_if_its_lifespan_is_not_where_it_was(self, server):
        server._lifespan_manager = None
        with pytest.raises(ContractError, match="can't run the lifespan"):
            adopt(server)

    async def test_its_own_auth_is_never_dropped(self, server):
        from fastmcp.server.auth import StaticTokenVerifier, require_scopes

        server.tool(lambda: "secret", name="secret", auth=require_scopes("admin"))
        service = adopt(server)
        async with service.held(), client_of(service, "ann") as client:
            assert await names_in(client) == ["count"]
        server.auth = StaticTokenVerifier({})
        with pytest.raises(ContractError, match="auth= of its own"):
            async with service:
                pass

    async def test_its_auth_middleware_refuses_every_caller(self, server):
        from fastmcp.server.auth import require_scopes
        from fastmcp.server.middleware import AuthMiddleware

        server.add_middleware(AuthMiddleware(auth=require_scopes("notes")))
        async with Toolkit(service := adopt(server)) as toolkit, client_of(service, "ann") as client:
            assert toolkit.definitions("mcp") == await names_in(client) == []

    async def test_a_tool_that_runs_only_as_a_task_gives_its_result(self, server):
        from fastmcp.utilities.tasks import TaskConfig

        server.add_extension(pytest.importorskip("fastmcp_tasks").TasksExtension())
        runs = []

        @server.tool(task=TaskConfig(mode="required"))
        async def double(number: int) -> int:
            runs.append(number)
            return number * 2

        async with adopt(server) as client:
            assert await client.double(number=4) == {"result": 8}
        assert runs == [4]

    async def test_its_middleware_runs(self, server):
        from fastmcp.exceptions import ToolError
        from fastmcp.server.middleware import Middleware

        class Closed(Middleware):
            async def on_call_tool(self, context, call_next):
                raise ToolError("Closed today.")

        server.add_middleware(Closed())
        async with (service := adopt(server)).held(), client_of(service) as client:
            assert (await client.call_tool("count")).content[0].text == "Closed today."
