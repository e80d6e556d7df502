import asyncio
from contextvars import ContextVar
from typing import Annotated

import httpx2
import pytest
from fastapi import BackgroundTasks, Depends, FastAPI, Header, HTTPException, Request, Response, Security
from fastapi.security import APIKeyHeader, OAuth2PasswordBearer, SecurityScopes
from jsonschema import Draft202012Validator
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from openapi_spec_validator import validate
from starlette.applications import Starlette
from starlette.responses import JSONResponse

from actum import Identity, Overloaded, action, contract, current_call
from actum.app import create_app
from actum.http import Dependency, HttpApi, openapi
from tests.support.servers import serving
from tests.support.web import API, Desk, Vault, bearer, browsing, request, send_and_leave, value, verify

oauth = OAuth2PasswordBearer("/token")


async def current_user(token: Annotated[str, Depends(oauth)]):
    if (user := await verify(token)) is None:
        raise HTTPException(401, "Who?", {"WWW-Authenticate": "Bearer"})
    return user


CurrentUser = Annotated[Identity, Depends(current_user)]


def hosting(dependency, *services, host=None, **settings):
    host = FastAPI() if host is None else host
    create_app(*services or [Desk()], auth=Dependency(dependency), **settings).install(host)
    return host


@pytest.mark.parametrize("given", [current_user, Depends(current_user), CurrentUser])
async def test_a_dependency_gives_the_identity_or_refuses_in_its_own_words(surface, given):
    desk = Desk()
    async with browsing(hosting(given, desk)) as client:
        for headers, detail in ({}, "Not authenticated"), (bearer("wrong"), "Who?"):
            got = await client.send(request(surface, "who", headers=headers))
            assert (got.status_code, got.json(), desk.calls) == (401, {"detail": detail}, 0)
            assert (got.headers["www-authenticate"], got.headers["cache-control"]) == ("Bearer", "no-store")
        assert value(await client.send(request(surface, "who", headers=bearer("ok-ada")))) == "ada"


async def test_an_actions_scopes_are_looked_for_on_what_it_returns(surface):
    async with browsing(hosting(current_user, Vault())) as client:
        for token, status in ("ok-a+vault:read", 403), ("ok-a+vault:read+vault:open", 200):
            got = await client.send(request(surface, "unlock", {}, bearer(token), contract="vault"))
            assert got.status_code == status


async def test_security_passes_its_scopes_on(surface):
    def scoped(wanted: SecurityScopes):
        return Identity(wanted.scope_str)

    async with browsing(hosting(Security(scoped, scopes=["a", "b"]))) as client:
        assert value(await client.send(request(surface, "who"))) == "a b"


async def test_each_hosts_overrides_apply_at_any_depth_and_to_that_host_alone(surface):
    app, one, other = create_app(Desk(), auth=Dependency(current_user)), FastAPI(), FastAPI()
    app.install(one)
    other.mount("/", app)
    async with browsing(one) as first, browsing(other) as second:
        one.dependency_overrides[oauth] = lambda: "ok-deep"
        assert value(await first.send(request(surface, "who"))) == "deep"
        assert (await second.send(request(surface, "who"))).status_code == 401
        one.dependency_overrides = {}
        other.dependency_overrides[current_user] = lambda: Identity("top")
        assert (await first.send(request(surface, "who"))).status_code == 401
        assert value(await second.send(request(surface, "who"))) == "top"


async def test_dependencies_that_yield_enclose_the_action_and_see_its_failure(surface):
    events, tenant = [], ContextVar("tenant")

    @contract("desk")
    class Failing:
        @action
        async def who(self) -> None:
            """Fail as a dependency would."""
            events.append(f"{current_call().identity} of {tenant.get()}")
            raise HTTPException(418)

    def brief():
        yield
        events.append("brief closed")

    def db():
        events.append("db opened")
        try:
            yield
        finally:
            events.append("db closed")

    async def user(a=Depends(db), b=Depends(db)):
        tenant.set("north")
        try:
            yield "ada"
        except HTTPException as error:
            events.append(f"user saw {error.status_code}")
            raise

    def found(name=Depends(user), c=Depends(brief, scope="function")):
        return name

    async with browsing(hosting(found, Failing())) as client:
        assert "Internal" in (await client.send(request(surface, "who"))).text
    assert events == ["db opened", "brief closed", "ada of north", "user saw 418", "db closed"]


async def test_a_caller_that_leaves_cancels_the_action_and_then_the_dependency_closes(surface):
    desk, closed = Desk(), asyncio.Event()

    async def user():
        try:
            yield "ada"
        finally:
            await asyncio.sleep(0.001)
            if desk.cleaned.is_set():
                closed.set()

    async with serving(hosting(user, desk)) as url:
        await send_and_leave(request(surface, "hang", base=url), desk.entered)
        await asyncio.wait_for(closed.wait(), 20)


class Expired(Exception):
    pass


@pytest.mark.parametrize(
    ("outcome", "status"),
    [(None, 401), (False, 401), (Expired(), 440), (Overloaded(), 429), (KeyError("a secret"), 500)],
)
async def test_anything_but_an_identity_refuses_and_the_hosts_handlers_apply(surface, outcome, status):
    def user():
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    desk, host = Desk(), FastAPI(exception_handlers={Expired: lambda *_: JSONResponse("expired", 440)})
    async with browsing(hosting(user, desk, host=host)) as client:
        got = await client.send(request(surface, "who"))
    assert (got.status_code, desk.calls, "secret" in got.text) == (status, 0, False)


@pytest.mark.parametrize("kind", [FastAPI, Starlette, None])
async def test_it_answers_alike_in_any_host_or_none(surface, kind):
    def user(x_user: Annotated[str, Header()]):
        if x_user == "eve":
            raise HTTPException(403)
        return Identity(x_user)

    app = hosting(user, host=kind()) if kind else create_app(Desk(), auth=Dependency(user))
    async with browsing(app) as client:
        missing = await client.send(request(surface, "who"))
        assert (missing.status_code, missing.json()["detail"][0]["loc"]) == (422, ["header", "x-user"])
        assert (await client.send(request(surface, "who", headers={"x-user": "eve"}))).status_code == 403
        assert value(await client.send(request(surface, "who", headers={"x-user": "ada"}))) == "ada"


async def test_it_may_read_the_body_set_cookies_and_add_background_tasks(surface):
    bodies = []

    async def user(request: Request, response: Response, tasks: BackgroundTasks):
        response.set_cookie("session", "renewed")
        tasks.add_task(bodies.append, await request.body())
        return "ada"

    async with browsing(hosting(user, max_body=1000)) as client:
        got = await client.send(sent := request(surface, "greet", {"name": "Ada"}))
        assert (value(got), bodies) == ("Hello, Ada!", [sent.content])
        assert got.headers["set-cookie"].startswith("session=renewed")
        assert got.headers.get_list("content-length") == [str(len(got.content))]
        assert (await client.send(request(surface, "greet", {"name": "a" * 1000}))).status_code == 413


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_calls_through_it(mode):
    async with (
        serving(hosting(current_user)) as url,
        httpx2.AsyncClient(headers=bearer("ok-ada")) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as client,
    ):
        assert (await client.call_tool("who")).structured_content == {"value": "ada"}


@pytest.mark.parametrize("scheme", [oauth, APIKeyHeader(name="X-Key")])
def test_openapi_gives_the_actions_the_scheme_of_the_hosts_own_routes(scheme):
    host = FastAPI()
    host.get("/own", dependencies=[Depends(scheme)])(lambda: None)
    document = hosting(lambda token=Depends(scheme): token, host=host).openapi()
    validate(document)
    assert document["paths"][f"{API}/who"]["post"]["security"] == document["paths"]["/own"]["get"]["security"]


async def test_openapi_allows_the_hosts_own_refusals_and_only_under_a_dependency():
    def fits(document, got):
        answer = document["paths"][f"{API}/who"]["post"]["responses"][str(got.status_code)]
        schema = {**answer["content"]["application/json"]["schema"], "components": document["components"]}
        return Draft202012Validator(schema).is_valid(got.json())

    async def staff(user: CurrentUser):
        raise HTTPException(403, {"needs": "staff"})

    async def nobody():
        return None

    statuses = []
    for dependency, headers in (current_user, {}), (staff, bearer("ok-ada")), (nobody, {}):
        async with browsing(host := hosting(dependency)) as client:
            got = await client.send(request("http", "who", headers=headers))
        validate(host.openapi())
        assert fits(host.openapi(), got)
        statuses.append((got.status_code, fits(openapi(Desk), got)))
    assert statuses == [(401, False), (403, False), (401, True)]


@pytest.mark.parametrize(
    "wrong", [None, "user", Depends(), Annotated[str, "a"], Annotated[CurrentUser, Header()]]
)
def test_what_is_no_dependency_is_refused(wrong):
    with pytest.raises(TypeError, match="Give the function"):
        Dependency(wrong)


async def by_default(user=Depends(current_user)):
    return user


async def by_annotation(user: CurrentUser):
    return user


async def postponed(user: "CurrentUser"):
    return user


@pytest.mark.parametrize("bare", [by_default, by_annotation, postponed, Depends(current_user), CurrentUser])
def test_a_dependency_given_bare_is_told_to_go_in_a_dependency(bare):
    with pytest.raises(TypeError, match=r"auth=Dependency\("):
        HttpApi(Desk(), auth=bare)
