"""An action's own route: where its input comes from, which route answers, and what is refused when declared."""

import enum
import random
from collections.abc import AsyncIterator
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

import pytest
from fastapi import APIRouter, Depends, FastAPI
from fastapi.security import APIKeyQuery
from pydantic import BaseModel
from starlette.responses import PlainTextResponse

from actum import ActionError, Actions, ContractError, Service, select
from actum.app import App, create_app
from actum.catalog import catalog, diff
from actum.core import schema_action
from actum.http import Bearer, Dependency, HttpApi, openapi
from tests.support.web import bearer, browsing, client_of, verify


class Doc(BaseModel):
    id: int
    title: str


class Colour(enum.Enum):
    RED = "red"


class Missing(ActionError, status=404):
    """There is no such document."""


docs = Actions("docs")


@docs.action(read_only=True, route="GET /documents/{id}", errors=[Missing])
async def read(id: int, lang: str = "en") -> str:
    """Read."""
    if id == 404:
        raise Missing
    return f"{id} in {lang}"


@docs.action(read_only=True, route="GET /documents/latest")
async def latest() -> str:
    """The latest."""
    return "latest"


@docs.action(read_only=True, route="GET /documents/")
async def find(
    tag: list[str] = (),
    ids: list[int] | None = None,
    draft: bool = False,
    price: Decimal | None = None,
    limit: int | Literal["all", "10"] = "all",
    owner: int | UUID | None = None,
    colour: Colour | None = None,
) -> list[Any]:
    """Find."""
    return [tag, ids, draft, price, limit, owner, colour]


@docs.action(route="POST /documents/", status=201, idempotency_key=True)
async def create(doc: Doc, /) -> Doc:
    """Create."""
    return doc


@docs.action(route="PUT /documents/{id}", body="doc")
async def replace(id: int, doc: Doc, notify: bool = False) -> list[Any]:
    """Replace."""
    return [id, doc, notify]


@docs.action(route="PATCH /documents/{id}")
async def rename(id: int, title: str = "untitled") -> Doc:
    """Rename."""
    return Doc(id=id, title=title)


@docs.action(route="DELETE /documents/{id}", status=204)
async def remove(id: int, force: bool = False) -> None:
    """Remove."""


@docs.action(read_only=True, route="GET /pages/{name:path}")
async def page(name: str) -> str:
    """A page."""
    return name


@docs.action(read_only=True, route="GET /feed/{count}.events")
async def feed(count: int) -> AsyncIterator[int]:
    """Count."""
    for each in range(count):
        yield each


@pytest.fixture
async def http():
    async with browsing(create_app(docs)) as client:
        yield client


def declared(function=None, name="one", **options):
    async def plain(id: int = 0) -> int:
        return id

    actions = Actions(name)
    actions.action(function or plain, name="it", description="It.", **{"read_only": True, **options})
    return actions


@pytest.mark.parametrize(
    ("url", "result"),
    [
        ("/documents/7", "7 in en"),
        ("/documents/007/?lang=12", "7 in 12"),
        ("/documents/-7?lang=%22%C3%A5+%26", '-7 in "å &'),
        ("/documents/7?lang=", "7 in "),
        ("/documents/latest", "latest"),
        ("/documents", [[], None, False, None, "all", None, None]),
        (
            "/documents?tag=a,b&tag=null&ids=3&draft=True&price=0.10&limit=5&owner=9&colour=red",
            [["a,b", "null"], [3], True, "0.10", 5, 9, "red"],
        ),
        ("/documents?limit=10&draft=0", [[], None, False, None, "10", None, None]),
        ("/pages/a/b%20c.txt", "a/b c.txt"),
    ],
)
async def test_a_get_takes_its_parameters_from_the_path_and_the_query(http, url, result):
    assert (await http.get(url)).json() == result


@pytest.mark.parametrize(
    ("method", "url", "body", "path"),
    [
        ("GET", "/documents/seven", None, ["id"]),
        ("GET", "/documents/7?lnag=en", None, ["lnag"]),
        ("GET", "/documents/7?id=8", None, ["id"]),
        ("GET", "/documents/7?lang=a&lang=b", None, ["lang"]),
        ("GET", "/documents/7?lang=%ff", None, []),
        ("GET", "/pages/%ff", None, ["name"]),
        ("GET", "/documents?ids=1&ids=2,3", None, ["ids", 1]),
        ("DELETE", "/documents/7", '{"force": true}', []),
        ("PATCH", "/documents/7?other=a", None, ["other"]),
        ("PATCH", "/documents/7", '{"id": 8}', ["id"]),
        ("PATCH", "/documents/1", '{"id": true}', ["id"]),
        ("PATCH", "/documents/7", "[]", []),
        ("PATCH", "/documents/7", '{"title": ', []),
        ("PUT", "/documents/7", '{"id": 7, "title": "a"}, "id": 8', ["doc"]),
        ("PUT", "/documents/7", None, ["doc"]),
    ],
)
async def test_input_that_is_unclear_is_refused_with_its_place(http, method, url, body, path):
    got = await http.request(method, url, content=body, headers={"Content-Type": "application/json"})
    assert (got.status_code, got.json()["value"]["issues"][0]["path"]) == (400, path)


async def test_no_query_crashes_the_server_and_text_stays_text(http):
    chance = random.Random(1)
    pieces = ["1", "-", ".", "e", "0", '"', "\\", ",", "}", "null", "true", "9" * 600, "é", "\0", " ", "NaN"]
    for _ in range(150):
        text = "".join(chance.choices(pieces, k=chance.randint(0, 4)))
        key = chance.choice(["ids", "draft", "price", "limit", "owner", text])
        assert (await http.get("/documents", params={key: text})).status_code in (200, 400)
        assert (await http.get("/documents/1", params={"lang": text})).json() == f"1 in {text}"


async def test_a_body_joins_the_path(http):
    for body in {"title": "a"}, {"id": 7, "title": "a"}:
        assert (await http.patch("/documents/7", json=body)).json() == {"id": 7, "title": "a"}
    assert (await http.patch("/documents/7")).json()["title"] == "untitled"
    assert (await http.patch("/documents/7", json={})).json()["title"] == "untitled"
    assert (await http.patch("/documents/7", data={"title": "a"})).status_code == 415
    doc = {"id": 1, "title": "a"}
    assert (await http.put("/documents/7?notify=true", json=doc)).json() == [7, doc, True]


async def test_a_route_has_its_own_status_and_the_usual_route_is_unchanged(http):
    doc, key = {"id": 1, "title": "a"}, {"Idempotency-Key": "k"}
    first, again = [await http.post("/documents", json=doc, headers=key) for _ in range(2)]
    assert (first.status_code, first.json()) == (again.status_code, again.json()) == (201, doc)
    assert again.headers["Idempotent-Replayed"] == "true"
    gone = await http.delete("/documents/7?force=true")
    assert (gone.status_code, gone.content, gone.headers.get("content-length")) == (204, b"", None)
    usual = await http.post("/api/actions/docs/remove", json={"id": 7})
    assert (usual.status_code, usual.json()) == (200, None)
    assert (await http.get("/documents/404")).json()["code"] == "Missing"


async def test_another_method_is_told_all_that_the_path_takes(http):
    got = await http.post("/documents/7")
    assert (got.status_code, got.headers["allow"]) == (405, "DELETE, GET, HEAD, PATCH, PUT")
    assert (await http.get("/documents/7/more")).json()["code"] == "NotFound"


async def test_a_stream_can_be_a_get(http):
    assert (await http.get("/feed/2.events")).text.count("event: item") == 2
    assert (await http.get("/feed/2.events", headers={"Accept": "application/json"})).json() == [0, 1]
    assert (await http.head("/feed/2.events")).status_code == 405


async def test_a_selection_has_only_the_routes_of_its_actions():
    async with browsing(create_app(select(Service(docs), read_only=True))) as http:
        assert (await http.get("/documents/7")).json() == "7 in en"
        assert (await http.delete("/documents/7")).status_code == 405


async def test_a_variable_at_the_root_hides_none_of_the_apps_own_paths():
    app = create_app(declared(route="GET /{id}"), declared(name="home", route="GET /", mcp=False))
    async with browsing(app) as http:
        assert [(await http.get(url)).json() for url in ("/5", "/")] == [5, 0]
        assert "openapi" in (await http.get("/openapi.json")).json()


async def test_each_part_guards_its_own_method_of_a_shared_path():
    reading = HttpApi(declared(route="GET /things/{id}"))
    writing = HttpApi(declared(name="two", route="PUT /things/{id}", scopes=["w"]), auth=Bearer(verify))
    async with browsing(App(reading, writing)) as http:
        assert (await http.get("/things/1")).json() == 1
        refused = await http.put("/things/1")
        assert refused.status_code == 401
        assert 'scope="w"' in refused.headers["www-authenticate"]
        assert (await http.put("/things/1", headers=bearer("ok-ada"))).status_code == 403
        assert (await http.put("/things/1", headers=bearer("ok-ada+w"))).json() == 1


async def test_a_hosts_more_exact_route_answers_whenever_it_was_added():
    host, router = FastAPI(), APIRouter(prefix="/documents")
    host.get("/documents/before")(lambda: "host")
    host.post("/documents/{id}")(lambda id: "host")
    create_app(docs).install(host)
    router.get("/after")(lambda: "host")
    host.include_router(router)
    host.mount("/pages/static", PlainTextResponse('"host"'))
    host.mount("/", PlainTextResponse('"fallback"'))
    async with browsing(host) as http:
        for url in "/documents/before", "/documents/after", "/pages/static/a.css":
            assert (await http.get(url)).json() == "host"
        assert (await http.post("/documents/7")).json() == "host"
        assert (await http.get("/documents/7")).json() == "7 in en"
    assert set(host.openapi()["paths"]["/documents/{id}"]) == {"get", "post", "put", "patch", "delete"}


async def test_a_mounted_apps_routes_are_under_its_prefix():
    host = FastAPI()
    host.mount("/v2", create_app(docs))
    async with client_of(host) as http:
        assert (await http.get("/v2/documents/7")).json() == "7 in en"


async def test_routes_work_in_an_included_router_once_they_are_said_to_be_public():
    for settings, answers in ({"auth": None}, ["7 in en", "latest"]), ({}, None):
        host, router = FastAPI(), APIRouter()
        router.routes.extend(create_app(docs, **settings).routes)
        host.include_router(router)
        async with client_of(host) as http:
            got = [await http.get(f"/documents/{each}") for each in (7, "latest")]
        if answers:
            assert [each.json() for each in got] == answers
        else:
            assert [each.status_code for each in got] == [500, 500]


async def test_a_route_never_skips_a_hosts_dependencies_unasked():
    host = FastAPI(dependencies=[Depends(lambda: None)])
    host.mount("/v2", create_app(docs))
    async with client_of(host) as http:
        assert (await http.get("/v2/documents/7")).status_code == 500


async def test_a_key_in_the_query_is_for_auth_alone():
    def user(key: str = Depends(APIKeyQuery(name="key"))):
        return key == "right" and "ada"

    async with browsing(create_app(docs, auth=Dependency(user))) as http:
        assert (await http.get("/documents/7?key=right")).json() == "7 in en"
        assert (await http.get("/documents/7?key=wrong")).status_code == 401


async def test_routes_that_clash_are_refused_before_any_request():
    async def by_name(name: str) -> str: ...

    one, two = declared(route="GET /a/{id}"), declared(by_name, "two", route="GET /a/{name}/")
    for build in lambda: HttpApi(one, two), lambda: App(HttpApi(one), HttpApi(two)):
        with pytest.raises(
            ValueError, match=r"one\.it@1 has the route GET /a/\{id\}, which two\.it@1 serves"
        ):
            build()
    with pytest.raises(ValueError, match="/healthz"):
        create_app(declared(route="GET /healthz"))
    before, after = FastAPI(), FastAPI()
    before.get("/a/{number}")(by_name)
    with pytest.raises(ValueError, match="by_name serves too"):
        create_app(one).install(before)
    create_app(one).install(after)
    after.get("/a/{number}")(by_name)
    with pytest.raises(ValueError, match="by_name serves too"):
        async with browsing(after):
            pass


async def nested(doc: Doc, ids: list[int]) -> int: ...
async def whole_list(ids: list[int], /) -> int: ...


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"route": "/a"}, "Give one of GET"),
        ({"route": "GET a"}, "starts with '/'"),
        ({"route": "GET /a?b={id}"}, "no query"),
        ({"route": "GET /{id:int}"}, "one {name} at most"),
        ({"route": "GET /{id:path}/a"}, "Put it last"),
        ({"route": "GET /{id}/{id}"}, "twice"),
        ({"route": "GET /{other}"}, "no parameter"),
        ({"route": "GET /a", "read_only": False}, "read_only=True"),
        ({"route": "GET /a", "http": False}, "http=False"),
        ({"route": "GET /a", "function": nested}, "doc can't be written in the query"),
        ({"route": "PUT /{ids}", "function": nested}, "ids can't be written in a path"),
        ({"route": "GET /a", "function": whole_list}, "no named fields"),
        ({"route": "PUT /{id}", "body": "id"}, "not in the path"),
        ({"route": "DELETE /a", "status": 204}, "would be lost"),
        ({"route": "POST /a", "status": 404}, "Give 200, 201"),
        ({"cache": "no-cache"}, "Give route= too"),
        ({"route": "POST /a", "cache": "no-cache"}, "only a GET"),
        ({"route": "GET /a", "cache": "max-age=1", "confirm": "Sure?"}, "skip its question"),
        ({"route": "GET /a", "cache": "max-age=1\r\nX: y"}, "Give a Cache-Control"),
        ({"route": "GET /a", "cache": 'private="x"'}, "Give a Cache-Control"),
        ({"route": "GET /a", "cache": "s-maxage=9"}, "callers share"),
    ],
)
def test_a_route_that_cannot_work_is_refused_where_it_is_declared(options, says):
    with pytest.raises(ContractError) as caught:
        declared(**options)
    assert says in str(caught.value)


async def test_a_service_that_learns_its_actions_cannot_add_a_route():
    class Backend:
        async def run(self, call): ...
        def open(self): ...

    spec = schema_action("late", "it", "It.", {"type": "object"}, route="POST /late")
    with pytest.raises(ContractError, match="before it starts"):
        Service.of(Backend(), "late").offer({spec.id: spec})


def test_a_route_is_no_part_of_what_an_operator_approves():
    [plain], [routed] = (each.actions.values() for each in (declared(), declared(route="GET /a")))
    assert plain.fact(plain.mcp.tool) == routed.fact(routed.mcp.tool)


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ({}, {"route": "GET /a"}, False),
        ({"route": "GET /a"}, {}, True),
        ({"route": "GET /a"}, {"route": "GET /b"}, True),
        ({"route": "GET /a"}, {"route": "GET /a", "cache": "max-age=5"}, False),
        ({"route": "POST /a"}, {"route": "POST /a", "status": 201}, True),
        ({"route": "POST /a"}, {"route": "POST /a", "body": "id"}, True),
    ],
)
def test_diff_judges_a_change_of_route(old, new, breaks):
    [change] = diff(catalog(declared(**old)), catalog(declared(**new)))
    assert ("route" in change.message, change.breaking) == (True, breaks)


def test_openapi_says_where_each_parameter_goes():
    paths = openapi(docs)["paths"]
    put, get = paths["/documents/{id}"]["put"], paths["/documents/{id}"]["get"]
    assert [(each["name"], each["in"]) for each in put["parameters"]] == [("id", "path"), ("notify", "query")]
    assert put["requestBody"]["content"]["application/json"]["schema"]["$ref"].endswith("/DocInput")
    assert ("requestBody" in get, "304" in get["responses"]) == (False, True)
    assert "content" not in paths["/documents/{id}"]["delete"]["responses"]["204"]
    assert "/pages/{name}" in paths


async def test_a_path_that_is_one_letter_longer_than_an_actions_own_goes_to_its_route():
    notes = Actions("notes")

    @notes.action
    def clear() -> str:
        """Remove every note."""
        return "cleared"

    @notes.action(route="POST /notes/clears")
    def schedule() -> str:
        """Plan to clear them."""
        return "planned"

    async with browsing(HttpApi(notes, path="")) as http:
        got = [(await http.post(f"/notes/{each}")).json() for each in ("clears", "clear", "clear/")]
    assert got == ["planned", "cleared", "cleared"]


async def test_a_route_with_a_body_takes_plain_parameters_from_the_query_as_fastapi_does(http):
    assert (await http.patch("/documents/7?title=a")).json() == {"id": 7, "title": "a"}
    assert (await http.post("/documents/?id=7", json={"title": "a"})).json() == {"id": 7, "title": "a"}
    assert "different values" in (await http.patch("/documents/7?title=a", json={"title": "b"})).text
    assert "takes it in the path" in (await http.patch("/documents/7?id=8")).text
    assert "takes it in the body" in (await http.put("/documents/7?doc=a")).text


@pytest.mark.parametrize(("word", "draft"), [("on", True), ("yes", True), ("off", False), ("No", False)])
async def test_a_boolean_is_read_as_a_checkbox_or_fastapi_writes_it(http, word, draft):
    assert (await http.get(f"/documents/?draft={word}")).json()[2] is draft


async def test_a_body_may_have_any_type_that_is_json(http):
    async def patched(media_type):
        return await http.patch(
            "/documents/7", content='{"title": "a"}', headers={"Content-Type": media_type}
        )

    assert (await patched("application/merge-patch+json")).json() == {"id": 7, "title": "a"}
    assert (await patched("text/plain; a=application/b+json")).status_code == 415
