import asyncio
import copy
import re
from contextlib import asynccontextmanager

import anyio
import pytest
from fastapi import APIRouter, Depends, FastAPI
from openapi_spec_validator import validate
from pydantic import create_model
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import PlainTextResponse

from actum import ActionError, Actions, CallError, Forbidden, Identity, Service
from actum.app import App, create_app
from actum.http import Bearer, Dependency, Docs, Health, HttpApi, ProtectedResource
from actum.limits import RateLimit
from actum.mcp import McpServer
from tests.support.servers import serving
from tests.support.web import API, Closed, Desk, browsing, client_of, request, send_and_leave, value, verify


@pytest.mark.parametrize("kind", [FastAPI, Starlette])
async def test_an_installed_app_needs_no_lifespan_and_never_redirects(kind, surface):
    host, desk = kind(), Service(Desk, Desk())
    create_app(desk).install(host)
    async with client_of(host) as client:
        sent = request(surface, "greet", {"name": "Ada"})
        assert value(await client.send(sent)) == "Hello, Ada!"
        slashed = await client.post(f"{sent.url}/", content=sent.content, headers=sent.headers)
        assert "Hello, Ada!" in slashed.text
        assert (await client.post(f"{API}/local")).json()["code"] == "NotFound"
        assert f"{API}/greet" in (await client.get("/openapi.json")).json()["paths"]
        for path in "/docs", "/reference", "/healthz":
            assert (await client.get(path)).status_code == 200
    await desk.aclose()


async def test_services_open_inside_the_hosts_lifespan_whose_state_is_kept():
    events = []

    @asynccontextmanager
    async def hosts(app):
        events.append("host up")
        yield {"pool": "ready"}
        events.append("host down")

    @asynccontextmanager
    async def opened():
        events.append("desk up")
        yield Desk()
        events.append("desk down")

    host = FastAPI(lifespan=hosts)
    create_app(Service(Desk, opened)).install(host)
    async with host.router.lifespan_context(host) as state:
        assert state == {"pool": "ready"}
    assert events == ["host up", "desk up", "desk down", "host down"]


def test_the_hosts_openapi_gains_the_actions_and_keeps_its_own_names():
    host, own = FastAPI(), create_model("Closed", mine=int)
    create_app(Desk(), auth=Bearer(verify)).install(host)
    first = copy.deepcopy(host.openapi())
    assert f"{API}/greet" in first["paths"] and host.openapi() == first

    @host.get("/later")
    def later() -> own: ...

    host.openapi_schema = None
    document = host.openapi()
    validate(document)
    assert {"/later", f"{API}/greet"} <= document["paths"].keys()
    assert list(document["components"]["schemas"]["Closed"]["properties"]) == ["mine"]
    closed = document["paths"][f"{API}/greet"]["post"]["responses"]["409"]
    assert closed["content"]["application/json"]["schema"] == {"$ref": "#/components/schemas/Closed_2"}
    assert document["components"]["securitySchemes"] == {"bearer": {"type": "http", "scheme": "bearer"}}


def test_a_clashing_path_is_refused_and_nothing_changes():
    host, router = FastAPI(), APIRouter()
    router.post("/desk/greet/")(lambda: None)
    host.include_router(router, prefix="/api/actions")
    before = list(host.routes)
    with pytest.raises(ValueError, match=f"already serves {API}/greet"):
        create_app(Desk()).install(host)
    with pytest.raises(ValueError, match="already serves /docs"):
        App(Docs(HttpApi(Desk()))).install(host)
    assert host.routes == before


async def test_a_host_that_hid_its_documentation_gets_none():
    host = FastAPI(openapi_url=None)
    create_app(Desk()).install(host)
    async with browsing(host) as client:
        for path in "/openapi.json", "/docs", "/reference":
            assert (await client.get(path)).status_code == 404


async def test_an_app_by_itself_links_its_documentation_from_the_root():
    async with browsing(create_app(Desk(), name="<b>{desk}")) as client:
        page = (await client.get("/")).text
        assert re.findall('<a href="(.*?)"', page) == ["/docs", "/reference", "/openapi.json"]
        assert "<b>" not in page
        assert (await client.post("/")).json()["code"] == "NotFound"
    api = HttpApi(Desk())
    async with browsing(App(Docs(api), api, Health(path="/"))) as client:
        assert (await client.get("/")).headers["content-type"] == "application/json"


async def test_the_root_stays_the_hosts():
    host = FastAPI()
    create_app(Desk()).install(host)
    async with browsing(host) as client:
        assert (await client.get("/")).json() == {"detail": "Not Found"}
        host.get("/")(lambda: "the host")
        assert (await client.get("/")).json() == "the host"


async def test_a_catch_all_hides_no_action_and_gets_every_other_request():
    host = FastAPI()
    host.mount("/", PlainTextResponse("the host"))
    resource = ProtectedResource(
        resource="http://localhost/mcp", authorization_servers=["https://id.example.test"]
    )
    App(HttpApi(Desk()), resource).install(host)
    async with browsing(host) as client:
        assert value(await client.send(request("http", "greet", {"name": "Ada"}))) == "Hello, Ada!"
        assert "authorization_servers" in (await client.get(resource.metadata_url)).json()
        assert (await client.post(resource.metadata_url)).text == "the host"
        assert (await client.post(f"{API}/other")).text == "the host"


@pytest.mark.parametrize("cause", ["disconnect", "the host's own deadline"])
async def test_cleanup_finishes_under_the_hosts_middleware(surface, cause):
    desk, auth_left = Desk(), asyncio.Event()

    async def dispatch(request, call_next):
        return await call_next(request)

    def deadline(app):
        async def limited(scope, receive, send):
            if scope["type"] != "http" or cause == "disconnect":
                await app(scope, receive, send)
                return
            async with anyio.create_task_group() as group:
                group.start_soon(app, scope, receive, send)
                await desk.entered.wait()
                group.cancel_scope.cancel()

        return limited

    @asynccontextmanager
    async def auth(request):
        try:
            yield Identity("ada")
        finally:
            for _ in range(3):
                await asyncio.sleep(0.001)
            if desk.cleaned.is_set():
                auth_left.set()

    host = FastAPI(middleware=[Middleware(deadline), Middleware(BaseHTTPMiddleware, dispatch=dispatch)])
    create_app(desk, auth=auth).install(host)
    async with serving(host) as url:
        await send_and_leave(request(surface, "hang", base=url), desk.entered)
        await asyncio.wait_for(auth_left.wait(), 20)


GUARDS = [Depends(lambda: None)]


def test_actions_with_no_auth_are_not_installed_in_a_host_with_dependencies():
    host = FastAPI(dependencies=GUARDS)
    before = list(host.routes)
    with pytest.raises(ValueError, match=f"{API}/<action>, /mcp would be public.*auth=Dependency.*auth=None"):
        create_app(Desk()).install(host)
    with pytest.raises(ValueError, match="so /tools would be public"):
        App(HttpApi(Desk(), auth=Bearer(verify)), McpServer(Desk()).http("/tools")).install(host)
    assert host.routes == before


def mounted(app, guards):
    host = FastAPI(dependencies=guards)
    host.mount("/", app)
    return host


def as_routes(app, guards):
    host = FastAPI(dependencies=guards)
    host.router.routes.extend(app.routes)
    return host


def in_a_mounted_host(app, guards):
    app.install(inner := FastAPI())
    return mounted(inner, guards)


def guarded_later(app, guards):
    app.install(host := FastAPI())
    host.router.dependencies.extend(guards)
    return host


def in_a_router(app, guards):
    host, router = FastAPI(), APIRouter()
    router.routes.extend(app.routes)
    host.include_router(router, dependencies=guards)
    return host


@pytest.mark.parametrize("put", [mounted, as_routes, in_a_mounted_host, guarded_later, in_a_router])
async def test_no_other_way_into_a_host_skips_its_dependencies_by_oversight(put, surface, caplog):
    async def status(guards, **settings):
        app = create_app(desk, **settings)
        async with app.lifespan(), client_of(put(app, guards)) as client:
            return (await client.send(request(surface, "who"))).status_code

    desk = Desk()
    assert (await status(GUARDS), desk.calls) == (500, 0)
    assert "write auth=None" in caplog.text
    assert await status(GUARDS, auth=None) == 200
    assert await status(GUARDS, auth=Bearer(verify)) == 401
    assert await status([]) == (500 if put is in_a_router else 200)


async def test_a_route_that_calls_as_its_user_passes_refusals_on_but_not_its_own_mistakes():
    vault, host = Actions("vault"), FastAPI()

    @vault.action(scopes=["open"])
    async def unlock(times: int) -> None:
        """Open it."""

    service = Service(vault, interceptors=[RateLimit("1/hour")])

    @host.get("/own")
    async def own(scope: str, times: str = "1"):
        async with service.using(identity=Identity("ada", [scope])) as client:
            await client.unlock(times=int(times) if times.isdigit() else times)

    create_app(service, auth=Dependency(lambda: None)).install(host, errors=True)
    async with browsing(host, raise_app_exceptions=False) as client:
        queries = "scope=other", "scope=open&times=x", "scope=open", "scope=open"
        answers = [await client.get(f"/own?{query}") for query in queries]
        assert [each.status_code for each in answers] == [403, 500, 200, 429]
        assert answers[0].json()["code"] == "Forbidden" and "retry-after" in answers[3].headers
        assert (await client.post("/api/actions/vault/unlock")).status_code == 401


async def test_the_hosts_own_handler_for_refusals_wins():
    host = FastAPI(exception_handlers={CallError: lambda *_: PlainTextResponse("the host")})

    @host.get("/own")
    def own():
        raise Forbidden()

    create_app(Desk()).install(host, errors=True)
    async with browsing(host) as client:
        assert (await client.get("/own")).text == "the host"


@pytest.mark.parametrize("kind", [FastAPI, Starlette])
@pytest.mark.parametrize("errors", [True, False])
async def test_a_declared_error_from_the_hosts_route_is_answered_as_an_actions_if_asked(kind, errors):
    host, desk = kind(), Service(Desk, Desk())

    async def own(request):
        async with desk as client:
            await client.greet(name=request.path_params["name"])

    host.router.add_route("/own/{name}", own)
    create_app(desk).install(host, errors=errors)
    async with browsing(host, raise_app_exceptions=False) as client:
        action = await client.send(request("http", "greet", {"name": "late"}))
        got = await client.get("/own/late")
        assert (got.status_code, got.text) == (
            (409, action.text) if errors else (500, "Internal Server Error")
        )
        assert (await client.get("/own/crash")).text == "Internal Server Error"


@pytest.mark.parametrize("handled", [Closed, ActionError])
async def test_the_hosts_own_handler_for_a_declared_error_wins(handled):
    host = FastAPI(exception_handlers={handled: lambda *_: PlainTextResponse("the host")})

    @host.get("/own")
    def own():
        raise Closed(until="9")

    create_app(Desk()).install(host, errors=True)
    async with browsing(host) as client:
        assert (await client.get("/own")).text == "the host"


async def test_errors_is_refused_once_it_could_have_no_effect():
    host = FastAPI()
    before = list(host.routes)
    async with browsing(host):
        with pytest.raises(ValueError, match="Install before it starts"):
            create_app(Desk()).install(host, errors=True)
    assert host.routes == before
