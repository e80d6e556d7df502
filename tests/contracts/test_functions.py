"""Plain functions as actions, errors with a message, content, and selections."""

import functools
import json
import threading
from collections.abc import Sequence
from contextlib import contextmanager
from typing import Generic, Literal, TypeVar

import httpx2
import pytest
from click.testing import CliRunner
from pydantic import BaseModel

from actum import (
    ActionError,
    Actions,
    ContractError,
    Failed,
    Forbidden,
    Image,
    Internal,
    InvalidInput,
    NotFound,
    Overloaded,
    PerCall,
    Service,
    Text,
    Tool,
    action,
    cli,
    contract,
    prompt,
    resource,
    select,
    translate,
)
from actum.app import create_app
from actum.client import connect
from actum.deploy import Managed
from actum.limits import RateLimit
from actum.mcp import McpServer, bind
from actum.toolkit import Toolkit
from tests.support.mcp import over_http
from tests.support.servers import serving

git = Actions("git", output="content")


@git.action(read_only=True, tags=["history"])
def log(repo: str, count: int = 2) -> str:
    """Show the latest commits."""
    return repo * count


@git.action(tags=["history", "risky"])
async def reset() -> None:
    """Forget it all."""


@git.action(read_only=True)
def graph() -> Image:
    """Draw the branches."""
    return Image(data=b"\xfb\xff", mime_type="image/png")


def of(function, **options):
    actions = Actions("one")
    actions.action(function, **{"description": "Do it.", **options})
    return actions


async def test_a_function_stays_as_it_was_and_is_called_by_itself_or_by_name():
    assert log("a") == "aa"
    async with Service(git) as client:
        assert await client.call(log, "a", count=3) == await client.log(repo="aaa", count=1) == "aaa"
        with pytest.raises(ContractError, match="of is no action of git"):
            await client.call(of)
    with Service(git).blocking() as client:
        assert client.call(log, repo="a") == "aa"


async def test_a_plain_def_runs_on_a_thread_even_if_it_is_named_call():
    def call() -> int:
        return threading.get_ident()

    async with Service(of(call)) as client:
        assert await client.call(call) != threading.get_ident()


async def test_a_partials_keywords_are_no_callers_to_choose():
    fixed = functools.partial(log, repo="x")
    actions = of(fixed)
    limit = RateLimit("1/hour", actions=[fixed])
    async with Service(actions, interceptors=[limit]) as client:
        with pytest.raises(InvalidInput):
            await client.log(repo="y")
        assert await client.call(fixed, count=3) == "xxx"
        with pytest.raises(Overloaded):
            await client.call(fixed)


def test_a_function_that_comes_late_or_twice_is_refused():
    actions = of(log)
    with pytest.raises(ContractError, match="one.log is declared twice"):
        actions.action(log)
    Service(actions)
    with pytest.raises(ContractError, match="one.reset comes too late"):
        actions.action(reset)
    with pytest.raises(ContractError, match="has no actions"):
        Service(Actions("empty"))


async def test_a_prompt_may_have_the_name_of_a_tool():
    def advice(repo: str) -> str:
        """Ask about the log."""
        return f"Explain {repo}."

    actions = of(log)
    actions.prompt(advice, name="log")
    service = Service(actions, interceptors=[RateLimit("2/hour", actions=[advice])])
    assert list(service.actions) == ["one.log@1", "one.log_prompt@1"]
    async with over_http(McpServer(service)) as mcp, service as client:
        for kind in "tools", "prompts":
            assert [each["name"] for each in (await mcp.request(f"{kind}/list"))["result"][kind]] == ["log"]
        got = await mcp.request("prompts/get", {"name": "log", "arguments": {"repo": "a"}})
        assert got["result"]["messages"][0]["content"]["text"] == await client.log_prompt("a") == "Explain a."
        with pytest.raises(Overloaded):
            await client.call(advice, "a")
        assert await client.log("a") == "aa"


def test_each_way_out_of_a_shared_name_that_an_error_gives_works():
    actions = Actions("one")
    actions.prompt(log)
    with pytest.raises(ContractError, match="Add the tool first, or .* name= with tool_name='log'"):
        actions.action(log)
    actions.action(log, name="log_tool", tool_name="log")
    McpServer(actions)

    def declare(**options):
        @contract("one")
        class One:
            @prompt(name="log")
            def advice(self) -> str:
                """Ask."""

            @action(**options)
            def log(self) -> str:
                """Show."""

        return One()

    with pytest.raises(ContractError, match="tool_name='log'"):
        declare()
    McpServer(declare(name="log_tool", tool_name="log"))


@pytest.mark.parametrize("guard", [{"scopes": ["admin"]}, {"confirm": "Sure?"}, {"http": False}])
def test_an_option_of_another_decorator_is_never_dropped_silently(guard):
    class Disk:
        @action(**guard)
        def wipe(self) -> str:
            """Wipe it."""

    def later() -> None:
        """Be marked after it was added."""

    marked_later = of(later)
    action(**guard)(later)
    for actions in of(Disk().wipe), of(functools.partial(Disk().wipe)), marked_later:
        with pytest.raises(ContractError, match=f"doesn't read. Give {next(iter(guard))}= "):
            Service(actions)
    Service(of(Disk().wipe, **guard))
    for other in prompt, resource("disk://all"):
        with pytest.raises(ContractError, match="two of @action, @prompt and @resource"):
            other(Disk.wipe)


async def test_one_method_of_two_objects_is_two_actions():
    class Disk:
        def __init__(self, label):
            self._label = label

        @action
        def label(self) -> str:
            """Name the disk."""
            return self._label

    disks, actions = [Disk("a"), Disk("b")], Actions("disks")
    for each in disks:
        actions.action(each.label, name=each.label())
    async with Service(actions) as client:
        assert [await client.call(each.label) for each in disks] == ["a", "b"]


async def test_an_identity_that_can_hold_no_scope_is_told_so():
    async with Service(of(log, scopes=["read"])).as_("ann") as client:
        with pytest.raises(Forbidden, match="no `scopes` attribute"):
            await client.log("a")


def takes_id(id: int) -> str:
    """Read."""


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda a: a.action("log"), "Give a function"),
        (lambda a: a.action(log, readonly=True), "has no option 'readonly'"),
        (lambda a: a.action(log, tags="history"), "Give a list of strings"),
        (lambda a: a.action(log, meta={"at": object()}), "meta as a dict of JSON"),
        (lambda a: a.action(log, icons=["https://example.com/a.png"]), "icons as a list"),
        (lambda a: a.action(log, output="text"), "Use 'json', 'content' or 'void'"),
        (lambda a: a.resource(takes_id), "Give it a URI"),
        (lambda a: a.resource("/books/{id}")(takes_id), "is no URI"),
        (lambda a: a.resource("a://{key}")(takes_id), "{key}, which is no parameter"),
        (lambda a: a.resource("a://all")(takes_id), "lacks the parameter id"),
        (lambda a: a.resource("a://{id")(takes_id), "braces"),
        (lambda a: a.prompt(graph), r"^one.graph: a prompt returns str or list"),
        (lambda a: a.resource("a://b")(graph), "Return str or bytes"),
        (lambda a: a.prompt(takes_id, complete={"key": print}), "complete must give a function"),
        (lambda a: a.prompt(takes_id, complete=["id"]), "complete must give a function"),
    ],
)
def test_a_wrong_declaration_names_the_fix(declare, words):
    with pytest.raises(ContractError, match=words):
        declare(Actions("one"))


async def test_it_goes_wherever_a_contract_or_a_method_goes():
    managed = Managed(Service(git, interceptors=[RateLimit("2/hour", actions=[log])]))
    hints = {"read_only": True, "destructive": False, "idempotent": True, "open_world": False}
    tool = Tool(name="history", title="", description="Show.", output="content", **hints)
    server = McpServer(views={"public": [bind(managed, log, tool)]})
    async with serving(create_app(managed)) as url, connect(git, f"{url}/api/actions") as remote:
        assert await remote.call(log, "a") == "aa"
        async with over_http(server) as client:
            assert (await client.call("history", repo="b"))["result"]["content"][0]["text"] == "bb"
        with pytest.raises(Overloaded):
            await remote.call(log, "a")
        assert await remote.call(reset) is None


def test_a_function_is_a_command():
    assert CliRunner().invoke(cli.command(git, log), ["--repo", "a"]).stdout == '"aa"\n'


async def test_override_lasts_for_its_block():
    def giving(value):
        return contextmanager(lambda: (yield value))

    db = PerCall(giving("real"))

    def which() -> str:
        return db.get()

    async with Service(of(which), resources=[db]) as client:
        with db.override(giving("fake")):
            assert await client.which() == "fake"
        assert await client.which() == "real"


T = TypeVar("T")


class Book(BaseModel):
    title: str


async def test_a_generic_contract_enforces_the_type_that_it_was_given():
    class Store(Generic[T]):
        @action
        async def add(self, items: list[T]) -> T | None:
            """Add some."""
            assert type(items[0]) is Book
            return items[0]

    @contract("books")
    class Books(Store[Book]):
        pass

    async with Service(Books()) as books:
        assert await books.add([{"title": "Emma"}]) == Book(title="Emma")
        with pytest.raises(InvalidInput):
            await books.add([{"name": "Emma"}])

    class Films(contract("store")(Store)[Book]):
        pass

    with pytest.raises(ContractError, match="which its contract leaves open"):
        Service(Films())


class Duplicate(ActionError, status=409):
    """It is there already."""

    message: str = "a field"


async def raised_by(error, errors=(Duplicate,), **settings):
    async def fail() -> None:
        raise error

    async with Service(of(fail, errors=errors), **settings) as client:
        with pytest.raises(Exception) as caught:
            await client.fail()
    return caught.value


async def test_a_message_is_apart_from_the_fields():
    failure = (await raised_by(Duplicate("Emma is there.", message="mine"))).to_json()
    assert (failure["message"], failure["value"]) == ("Emma is there.", {"message": "mine"})
    assert (await raised_by(Failed("a\udc80.txt"))).to_json()["message"] == "a\\udc80.txt"


async def test_a_contracts_own_failed_wins():
    own = type("Failed", (ActionError,), {}, status=409)
    assert type(await raised_by(own(), [own])) is own
    assert type(await raised_by(Failed("Actum's"), [own])) is Internal


async def test_a_failed_from_another_service_is_not_this_ones_answer():
    assert type(await raised_by(await raised_by(Failed("hunter2")))) is Internal


async def test_translate_publishes_only_what_it_is_told_to():
    table = translate({Exception: Failed, LookupError: lambda error: Duplicate()})
    assert str(await raised_by(ValueError("No such branch."), interceptors=[table])) == "No such branch."
    duplicate = await raised_by(KeyError("hunter2"), interceptors=[table])
    assert type(duplicate) is Duplicate and "hunter2" not in json.dumps(duplicate.to_json())
    for kept in Duplicate(), Forbidden("Not yours."):
        assert type(await raised_by(kept, interceptors=[table])) is type(kept)
    assert type(await raised_by(await raised_by(Failed("hunter2")), interceptors=[table])) is Internal
    with pytest.raises(TypeError, match="Map exception classes"):
        translate({KeyError: "Failed"})


async def test_content_is_the_result_itself_and_only_where_the_result_is_content():
    async with over_http(McpServer(git)) as client:
        assert [name for name, tool in (await client.tools()).items() if "outputSchema" in tool] == ["reset"]
        result = (await client.call("log", repo='"'))["result"]
        assert result["content"] == [{"type": "text", "text": '""'}] and "structuredContent" not in result
        image = {"type": "image", "data": "+/8=", "mimeType": "image/png"}
        assert (await client.call("graph"))["result"]["content"] == [image]


async def test_literal_text_a_sequence_of_blocks_and_a_wrapped_partial_are_content_too():
    actions = Actions("more", output="content")

    @actions.action(description="Say.")
    def word() -> Literal["yes", "no"]:
        return "yes"

    async def blocks(text: str) -> Sequence[Text]:
        return [Text(text=text)]

    wrapped = functools.wraps(blocks)(lambda text: blocks(text))
    actions.action(functools.partial(wrapped, text="yes"), description="Say.")
    async with over_http(McpServer(actions)) as client:
        for name in "word", "blocks":
            assert (await client.call(name))["result"]["content"] == [{"type": "text", "text": "yes"}]


async def test_pydantic_ai_gets_media_as_its_own_type():
    from pydantic_ai import Agent, BinaryContent
    from pydantic_ai.models.test import TestModel

    def both() -> list[Text | Image]:
        return [Text(text="A graph."), graph()]

    toolset = Toolkit(git, of(both, output="content")).pydantic_ai()
    run = await Agent(TestModel(call_tools=["graph", "both"]), toolsets=[toolset]).run("Draw.")
    parts = [part for message in run.all_messages() for part in message.parts]
    given = {part.tool_name: part.content for part in parts if part.part_kind == "tool-return"}
    assert given["both"][0] == "A graph."
    for image in given["graph"], given["both"][1]:
        assert isinstance(image, BinaryContent) and (image.data, image.media_type) == (
            b"\xfb\xff",
            "image/png",
        )


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ({"tags": ["history"]}, ["log", "reset"]),
        ({"exclude_tags": ["risky"]}, ["log", "graph"]),
        ({"tags": ["history"], "read_only": True, "prefix": "git_"}, ["git_log"]),
        ({"tags": []}, []),
    ],
)
def test_a_selection_has_what_was_chosen(choice, names):
    assert [each["name"] for each in Toolkit(select(git, **choice)).definitions("mcp")] == names


async def test_what_a_selection_leaves_out_cant_be_called_through_it():
    part = select(git, read_only=True, prefix="git_")
    async with serving(create_app(part)) as url, httpx2.AsyncClient(base_url=url) as http, part as client:
        assert (await http.post("/api/actions/git/log", json={"repo": "a"})).json() == "aa"
        assert (await http.post("/api/actions/git/reset", json={})).status_code == 404
        assert "reset" not in (await http.get("/openapi.json")).text
        with pytest.raises(NotFound, match="selection leaves out git.reset@1"):
            await client.reset()
    async with over_http(McpServer(part)) as mcp:
        assert (await mcp.call("git_log", repo="a"))["result"]["content"][0]["text"] == "aa"
        for name in "log", "reset", "git_reset":
            assert (await mcp.call(name))["error"]["code"] == -32602


def test_a_misspelt_tag_is_refused():
    with pytest.raises(ValueError, match="The tags are: history, risky"):
        select(git, exclude_tags=["riksy"])
