"""Resources, prompts and completion, and the guards that they share with tools."""

from pathlib import Path

import pytest

from actum import Actions, ContractError, Identity, Service, select
from actum.deploy import Managed, Worker
from actum.governance import Governor
from actum.limits import RateLimit
from actum.mcp import McpServer
from tests.mcp.library.shelf import Tone, books, edition
from tests.support.mcp import LEGACY, MODERN, VERSIONS, over_http

ROOT = Path(__file__).parent / "library"
KINDS = {"local": lambda **settings: Service(books, **settings)}
KINDS["worker"] = lambda **settings: Worker(books, "shelf:books", root=ROOT, **settings)
both_eras = pytest.mark.parametrize("version", [MODERN, LEGACY[0]])
each_kind = pytest.mark.parametrize("kind", KINDS)


async def auth(request):
    return Identity("ada", request.headers.get("x-scopes", "staff"))


async def read(client, uri):
    answer = await client.request("resources/read", {"uri": uri})
    return answer.get("error") or answer["result"]["contents"][0]


async def get(client, name, **arguments):
    answer = await client.request("prompts/get", {"name": name, "arguments": arguments})
    return answer.get("error") or [each["content"] for each in answer["result"]["messages"]]


async def complete(client, of, name, value="", **others):
    ref = {"type": "ref/resource", "uri": of} if ":" in of else {"type": "ref/prompt", "name": of}
    params = {"ref": ref, "argument": {"name": name, "value": value}, "context": {"arguments": others}}
    answer = await client.request("completion/complete", params)
    return answer.get("error") or answer["result"]["completion"]


async def listed(client):
    lists = {"resources": "resources", "resources/templates": "resourceTemplates", "prompts": "prompts"}
    results = [(await client.request(f"{each}/list"))["result"][key] for each, key in lists.items()]
    return {each["name"]: each for result in results for each in result}


@pytest.mark.parametrize("version", VERSIONS)
async def test_they_are_listed_read_and_filled_in(version):
    async with over_http(McpServer(books), version, auth=auth) as client:
        assert list(await client.tools()) == ["echo", "wait"]
        found, meta = await listed(client), {"_meta": {"ui": {"prefersBorder": True}}}
        where = {"uri": "books://index", "mimeType": "application/json", **meta}
        assert found["index"] == {"name": "index", "title": "Index", "description": "All ids.", **where}
        assert found["book"]["uriTemplate"] == "books://{id}"
        assert found["review"]["arguments"] == [
            {"name": "title", "description": "The book's.", "required": True},
            {"name": "tone", "required": False},
            {"name": "stars", "required": False},
        ]
        assert await read(client, "books://index") == {**where, "text": "[1,2]"}
        assert (await read(client, "books://9"))["text"] == "# Book 1, first"
        assert (await read(client, "files:///a/bl%C3%A5%20b.txt?lines=3"))["text"] == "a/blå b.txt 3"
        assert (await get(client, "review", title="7", tone="", stars="5"))[0]["text"] == "7 brief 5 first"
        image, file, link = await get(client, "show")
        assert image == {"type": "image", "data": "+/8=", "mimeType": "image/png"}
        assert file["resource"] == {"uri": "a:b", "mimeType": "application/octet-stream", "blob": "+/8="}
        assert link["type"] == ("text" if version < "2025-06-18" else "resource_link")


@both_eras
async def test_what_goes_wrong_is_a_protocol_error_that_says_why(version):
    async with over_http(McpServer(books), version, auth=auth) as client:
        not_found = -32602 if version == MODERN else -32002
        for uri, code, words in [
            ("books://10", not_found, "Book 10 is lost."),
            ("films://1", not_found, "There is no such resource"),
            ("books://1/2", not_found, "There is no such resource"),
            ("books://one", -32602, "valid integer"),
            ("books://0", -32603, ""),
            ("files:///100%", -32602, "starts no escape"),
            ("files:///%FF", -32602, "not UTF-8"),
            ("files:///a/%2E%2E/b", -32602, "'..'"),
            ("files:////etc", -32602, "starts with a slash"),
            ("files:///a?line=1", -32602, "unknown or repeated key"),
            ("files:///" + "a" * 3000, -32602, "over 2048 characters"),
        ]:
            error = await read(client, uri)
            assert error["code"] == code and words in error["message"], (uri, error)
            assert "division" not in str(error)
        for error in (
            await get(client, "review"),
            await get(client, "echo"),
            await get(client, "book", id="1"),
        ):
            assert error["code"] == -32602
        for name in "review", "prompt review", "book":
            assert (await client.call(name))["error"]["code"] == -32602


@both_eras
async def test_arguments_are_completed(version):
    async with over_http(McpServer(books), version, auth=auth) as client:
        tones = {"values": ["brief", "blunt"], "total": 2, "hasMore": False}
        assert await complete(client, "review", "tone", "B") == tones
        assert (await complete(client, "review", "stars"))["values"] == ["1", "5"]
        assert (await complete(client, "review", "title", "Em", tone="full"))["values"] == ["full Em for ada"]
        many = await complete(client, "books://{id}", "id")
        assert many == {"values": [str(each) for each in range(100)], "hasMore": True}
        assert (await complete(client, "review", "nothing"))["values"] == []
        for unknown in "nothing", "films://{id}":
            assert (await complete(client, unknown, "id"))["code"] == -32602


@each_kind
async def test_scopes_guard_them_and_their_completion(kind):
    async with over_http(McpServer(KINDS[kind](), hide_forbidden=True), auth=auth) as client:
        assert {"review", "private"} < (await listed(client)).keys()
        client.extra["x-scopes"] = "guest"
        assert list(await listed(client)) == ["index", "book", "file", "show"]
        response, answer = await client.post(client.message("prompts/get", {"name": "review"}))
        assert (response.status_code, answer["error"]["data"]["code"]) == (403, "Forbidden")
        assert [(await complete(client, "review", each))["values"] for each in ("tone", "title")] == [[], []]
        # A wider template must not become a way around the scope.
        assert (await read(client, "files:///private/a"))["data"]["code"] == "Forbidden"


@each_kind
async def test_limits_count_them(kind):
    async with over_http(McpServer(KINDS[kind](interceptors=[RateLimit("2/hour")])), auth=auth) as client:
        assert "text" in await read(client, "books://1") and len(await get(client, "show")) == 3
        for error in await read(client, "books://1"), await get(client, "show"):
            assert (error["code"], error["data"]["code"]) == (-32603, "Overloaded")


@both_eras
@each_kind
async def test_only_what_is_approved_is_shown_and_clients_hear_of_each_change(kind, version, tmp_path):
    governor = Governor(f"sqlite:///{tmp_path}/actum.db")
    managed = Managed(KINDS[kind](), governor=governor)

    async def check_told():
        assert {(await anext(events))["method"] for _ in range(3)} == {
            f"notifications/{each}/list_changed" for each in ("tools", "prompts", "resources")
        }

    async def check_hidden():
        assert await listed(client) == {}
        uris = "books://1", "books://%FF", "files:///private/a", "files:///a?line=1"
        for error in [await read(client, each) for each in uris] + [await get(client, "review")]:
            assert error["data"]["code"] == "Unapproved"
        for of, name in ("review", "tone"), ("review", "title"), ("books://{id}", "id"):
            assert (await complete(client, of, name))["values"] == []

    async with over_http(McpServer(managed), version, auth=auth) as client, client.listen() as events:
        await check_hidden()
        await governor.approve((await governor.statement("books")).digest, by="ops")
        await check_told()
        assert len(await listed(client)) == 6
        assert (await read(client, "books://9"))["text"] == "# Book 1, first"

        refused = await managed.transition(Service(edition("second"), artifact="v2"))
        assert refused.reason == "unapproved" and "first" in (await read(client, "books://9"))["text"]
        [waiting] = await governor.pending()
        await governor.approve(waiting.digest, by="ops")
        await managed.transition(Service(edition("second"), artifact="v2"))
        assert (await read(client, "books://9"))["text"] == "# Book 1, second"
        assert (await read(client, "books://10"))["message"] == "Book 10 is lost."
        assert (await get(client, "review", title="Emma"))[0]["text"] == "Emma brief None second"
        assert (await get(client, "show"))[0]["data"] == "+/8="
        client.extra["x-scopes"] = "guest"
        assert (await get(client, "review", title="Emma"))["data"]["code"] == "Forbidden"
        del client.extra["x-scopes"]

        await governor.revoke("books", by="ops")
        await check_told()
        await check_hidden()


async def test_a_prefix_goes_on_prompts_and_leaves_uris_alone():
    async with over_http(McpServer(select(books, read_only=True, prefix="lib_")), auth=auth) as client:
        assert await client.tools() == {} and len(await get(client, "lib_show")) == 3
        assert (await get(client, "show"))["code"] == -32602
        assert (await read(client, "books://index"))["text"] == "[1,2]"
        assert (await complete(client, "lib_review", "tone", "f"))["values"] == ["full"]


async def test_a_server_with_only_tools_advertises_and_has_nothing_else():
    tools = Actions("tools")
    tools.action(books.source.members["echo"])
    async with over_http(McpServer(tools)) as client:
        assert list((await client.request("server/discover"))["result"]["capabilities"]) == ["tools"]
        for method in "resources/list", "prompts/list", "completion/complete":
            assert (await client.request(method))["error"]["code"] == -32601


async def test_optional_text_is_text_or_not_found_and_suggestions_are_what_a_client_must_send():
    notes = Actions("notes")

    @notes.resource("notes://{tone}", complete={"tone": lambda typed, most=2: list(Tone)[:most]})
    def note(tone: Tone) -> str | None:
        """A note."""
        return "# Hi" if tone is Tone.BRIEF else None

    async with over_http(McpServer(notes), LEGACY[0]) as client:
        assert (await complete(client, "notes://{tone}", "tone"))["values"] == ["brief", "blunt"]
        assert await read(client, "notes://brief") == {
            "uri": "notes://brief",
            "mimeType": "text/plain",
            "text": "# Hi",
        }
        assert (await read(client, "notes://full"))["code"] == -32002


def test_two_resources_for_the_same_uris_are_refused():
    other = Actions("other")
    other.resource("books://{text}")(books.source.members["echo"])
    with pytest.raises(ContractError, match="fits all that books.book@1's does"):
        McpServer(books, other)
