import asyncio
import hmac
from contextlib import asynccontextmanager, contextmanager

import httpx2
import pytest
from fastapi.security import HTTPBasic
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import PlainTextResponse

from actum import Identity, Unauthenticated, action, contract, current_call, threaded
from actum.app import App, create_app
from actum.http import ApiKey, Bearer, Docs, HttpApi, Jwt, ProtectedResource, Reject
from actum.mcp import McpServer
from tests.support.web import API, Desk, Vault, bearer, browsing, request, value, verify

RESOURCE = {
    "resource": "https://shop.example.test/shop/mcp",
    "authorization_servers": ["https://id.example.test"],
}
WELL_KNOWN = "/.well-known/oauth-protected-resource"
METADATA = f'resource_metadata="https://shop.example.test{WELL_KNOWN}/shop/mcp"'


@pytest.mark.parametrize(
    ("headers", "error"),
    [
        ({}, ""),
        ({"Authorization": "Basic ok-ada"}, ""),
        ({"Authorization": "Bearer"}, ', error="invalid_token"'),
        (bearer("wrong"), ', error="invalid_token"'),
        ({b"Authorization": b"Bearer ok-\xff"}, ', error="invalid_token"'),
        ([("Authorization", "Bearer ok-a"), ("Authorization", "Bearer ok-b")], ', error="invalid_token"'),
    ],
)
async def test_a_missing_or_bad_token_is_challenged_and_reaches_no_handler(surface, headers, error):
    desk = Desk()
    async with browsing(
        create_app(desk, auth=Bearer(verify, resource=ProtectedResource(**RESOURCE)))
    ) as client:
        got = await client.send(request(surface, "who", headers=headers))
    assert (got.status_code, got.json()["code"], desk.calls) == (401, "Unauthenticated", 0)
    assert got.headers["www-authenticate"] == f"Bearer {METADATA}{error}"
    assert got.headers.get_list("cache-control") == ["no-store"]


async def test_a_missing_scope_is_403_with_every_scope_needed(surface):
    async with browsing(create_app(Vault(), auth=Bearer(verify))) as client:
        got = await client.send(request(surface, "unlock", {}, bearer("ok-a+vault:read"), contract="vault"))
        assert got.status_code == 403
        assert (
            got.headers["www-authenticate"]
            == 'Bearer error="insufficient_scope", scope="vault:read vault:open"'
        )
        both = {"Authorization": "bearer ok-a+vault:read+vault:open"}
        got = await client.send(request(surface, "unlock", {}, both, contract="vault"))
        assert (value(got), got.headers["cache-control"]) == ("open", "no-store")


async def test_a_403_also_names_the_scopes_granted_while_they_fit_in_a_header(surface):
    many = "+".join(f"scope:{n}" for n in range(500))
    async with browsing(create_app(Vault(), auth=Bearer(verify))) as client:
        for held, named in ("z+vault:open+a", " a z"), (many, ""):
            got = await client.send(request(surface, "unlock", {}, bearer(f"ok-a+{held}"), contract="vault"))
            assert got.headers["www-authenticate"].endswith(f'scope="vault:read vault:open{named}"')


@pytest.mark.parametrize("headers", [{}, bearer("wrong")])
async def test_a_401_names_the_actions_scopes_or_else_those_of_a_first_login(surface, headers):
    resource = ProtectedResource(**RESOURCE, scopes_supported=["basic"])
    async with browsing(create_app(Desk(), Vault(), auth=Bearer(verify, resource=resource))) as client:
        for owner, name, named in ("vault", "unlock", "vault:read vault:open"), ("desk", "who", "basic"):
            got = await client.send(request(surface, name, headers=headers, contract=owner))
            assert got.status_code == 401
            assert got.headers["www-authenticate"].endswith(f'scope="{named}"')


async def test_a_server_that_hides_forbidden_tools_names_none_of_their_scopes_to_a_stranger():
    async with browsing(create_app(McpServer(Vault(), hide_forbidden=True), auth=Bearer(verify))) as client:
        assert (await client.send(request("mcp", "unlock"))).headers["www-authenticate"] == "Bearer"


async def test_a_scope_prefix_goes_once_on_each_scope_of_the_api():
    scopes, asked = ["read", "api://shop/write", "openid"], ["api://shop/read", "api://shop/write", "openid"]
    resource = ProtectedResource(**RESOURCE, scopes_supported=scopes, scope_prefix="api://shop/")
    async with browsing(App(resource)) as client:
        assert (await client.get(resource.metadata_url)).json()["scopes_supported"] == asked
    for given in scopes, " ".join(scopes):
        assert resource.challenge(scope=given).endswith(f'scope="{" ".join(asked)}"')
    with pytest.raises(ValueError, match="no spaces"):
        ProtectedResource(**RESOURCE, scope_prefix="api://shop/ ")


async def test_the_metadata_answers_a_preflight_for_reading_it_and_no_other():
    resource = ProtectedResource(**RESOURCE)
    asked = {"Origin": "https://a.example.test", "Access-Control-Request-Headers": "mcp-protocol-version"}
    async with browsing(App(resource)) as client:
        got = await client.options(
            resource.metadata_url, headers=asked | {"Access-Control-Request-Method": "GET"}
        )
        for other in {}, {"Access-Control-Request-Method": "POST"}:
            assert (await client.options(resource.metadata_url, headers=asked | other)).status_code == 404
    assert (got.status_code, got.headers["access-control-allow-origin"]) == (200, "*")
    assert got.headers["access-control-allow-headers"] == "mcp-protocol-version"


async def test_an_api_key_comes_from_its_header(surface):
    async with browsing(create_app(Desk(), auth=ApiKey(verify, header="X-Key"))) as client:
        assert value(await client.send(request(surface, "who", headers={"x-key": "ok-ada"}))) == "ada"
        for headers in {}, {"x-key": "wrong"}, bearer("ok-ada"):
            assert (await client.send(request(surface, "who", headers=headers))).status_code == 401


async def test_1000_concurrent_calls_each_see_their_own_identity():
    everyone_is_in = asyncio.Barrier(1000)

    @contract("desk")
    class Crowd:
        @action
        async def who(self) -> str:
            """Name the caller, once all have come."""
            await everyone_is_in.wait()
            return current_call().identity.subject

    async with browsing(create_app(Crowd(), auth=Bearer(verify))) as client:
        calls = [request(("http", "mcp")[n % 2], "who", headers=bearer(f"ok-{n}")) for n in range(1000)]
        answers = await asyncio.gather(*map(client.send, calls))
    assert list(map(value, answers)) == list(map(str, range(1000)))


async def test_auth_comes_before_the_body_is_read():
    async def body():
        pytest.fail("the body was read")
        yield b""

    async with browsing(create_app(Desk(), auth=Bearer(verify))) as client:
        for path in f"{API}/who", "/mcp":
            assert (await client.post(path, content=body())).status_code == 401


def raising(error):
    async def auth(request):
        raise error

    return auth


async def nobody(request):
    return None


async def wrapped(request):
    return await ApiKey(verify)(request)


@pytest.mark.parametrize(
    ("auth", "status", "challenge"),
    [
        (raising(Unauthenticated()), 401, "Bearer"),
        (
            raising(
                Reject(PlainTextResponse("pay", 402, {"WWW-Authenticate": "Coin", "Cache-Control": "public"}))
            ),
            402,
            "Coin",
        ),
        (raising(KeyError("a secret")), 500, None),
        (nobody, 401, "Bearer"),
        (wrapped, 401, 'ApiKey header="X-API-Key"'),
        (HTTPBasic(), 401, "Basic"),
    ],
)
async def test_a_custom_auth_refuses_in_its_own_way_and_fails_closed(surface, auth, status, challenge):
    desk = Desk()
    async with browsing(create_app(desk, auth=auth)) as client:
        got = await client.send(request(surface, "who"))
    assert (got.status_code, got.headers.get("www-authenticate"), desk.calls) == (status, challenge, 0)
    assert got.headers.get_list("cache-control") == ["no-store"]
    assert "secret" not in got.text


async def test_auth_may_read_the_body_up_to_the_limit(surface):
    async def signed(request):
        return Identity(hmac.new(b"key", await request.body(), "sha256").hexdigest())

    async with browsing(create_app(Desk(), auth=signed, max_body=1000)) as client:
        sent = request(surface, "who")
        assert value(await client.send(sent)) == hmac.new(b"key", sent.content, "sha256").hexdigest()
        assert value(await client.send(request(surface, "greet", {"name": "Ada"}))) == "Hello, Ada!"
        assert (await client.send(request(surface, "greet", {"name": "a" * 1000}))).status_code == 413


async def test_a_context_manager_sees_a_handlers_error_which_is_not_taken_for_its_refusal(surface):
    events = []

    @contract("desk")
    class Leaky:
        @action
        async def who(self) -> None:
            """Fail as `auth` would."""
            events.append("handler")
            raise Unauthenticated

    @asynccontextmanager
    async def auth(request):
        if "x-user" not in request.headers:
            raise Unauthenticated
        events.append("enter")
        try:
            yield request.headers["x-user"]
        except Exception:
            events.append("failed")
            raise

    async with browsing(create_app(Leaky(), auth=auth)) as client:
        assert (await client.send(request(surface, "who"))).status_code == 401
        got = await client.send(request(surface, "who", headers={"x-user": "ada"}))
    assert "Internal" in got.text
    assert "www-authenticate" not in got.headers
    assert events == ["enter", "handler", "failed"]


async def test_middleware_runs_in_order_before_auth_on_its_own_routes_alone():
    seen = []

    def noting(name):
        async def dispatch(request, call_next):
            seen.append(name)
            if request.headers.get("x-mode") == "raise":
                raise RuntimeError("a secret")
            if request.headers.get("x-mode") == "answer":
                return PlainTextResponse("no", 418, {"Cache-Control": "max-age=60"})
            return await call_next(request)

        return Middleware(BaseHTTPMiddleware, dispatch=dispatch)

    private = HttpApi(Vault(), auth=Bearer(verify), middleware=[noting("outer"), noting("inner")])
    async with browsing(App(HttpApi(Desk()), private)) as client:
        assert "cache-control" not in (await client.send(request("http", "who"))).headers
        assert seen == []
        for mode, status in ("pass", 401), ("answer", 418), ("raise", 500):
            got = await client.send(request("http", "unlock", headers={"x-mode": mode}, contract="vault"))
            assert (got.status_code, got.headers.get_list("cache-control")) == (status, ["no-store"])
        both = bearer("ok-a+vault:read+vault:open")
        assert value(await client.send(request("http", "unlock", headers=both, contract="vault"))) == "open"
    assert seen[:3] == ["outer", "inner", "outer"]


async def test_documentation_can_have_its_own_auth():
    async with browsing(Docs(HttpApi(Desk()), auth=Bearer(verify))) as client:
        for path in "/openapi.json", "/docs", "/reference":
            assert (await client.get(path)).status_code == 401
            assert (await client.get(path, headers=bearer("ok-a"))).status_code == 200


def blocking(credential):
    return Identity(credential)


async def undecorated(request):
    yield Identity("ada")


@pytest.mark.parametrize("wrong", [blocking, undecorated, contextmanager(blocking), {}.get, Jwt, "secret"])
def test_a_verify_or_an_auth_that_cannot_be_awaited_is_refused(wrong):
    with pytest.raises(TypeError, match="async def verify"):
        Bearer(wrong)
    with pytest.raises(TypeError, match=r"async def \(request\)"):
        HttpApi(Desk(), auth=wrong)


def test_a_jwt_given_as_auth_is_told_to_go_in_a_bearer():
    with pytest.raises(TypeError, match="auth=Bearer"):
        HttpApi(Desk(), auth=Jwt(issuer="a", audience="b", jwks_url="https://id.example.test/keys"))


async def test_a_blocking_verify_may_be_threaded(surface):
    async with browsing(create_app(Desk(), auth=Bearer(threaded(blocking)))) as client:
        assert value(await client.send(request(surface, "who", headers=bearer("ada")))) == "ada"


async def test_create_app_publishes_a_bearers_resource():
    resource = ProtectedResource(**RESOURCE, scopes_supported=["a"])
    async with browsing(create_app(Desk(), auth=Bearer(verify, resource=resource))) as client:
        got = await client.get(resource.metadata_url)
        assert (await client.head(f"{WELL_KNOWN}/shop/mcp")).status_code == 200
    assert got.json() == RESOURCE | {"scopes_supported": ["a"], "bearer_methods_supported": ["header"]}
    assert "cache-control" not in got.headers


@pytest.mark.parametrize(
    ("ending", "served", "others"),
    [
        ("", "", ["/", "/mcp", "?a"]),
        ("/", "", ["/"]),
        ("/a/", "/a/", ["/a"]),
        ("/{id}", "/%7Bid%7D", ["/7"]),
        ("/a%2Fb", "/a%2Fb", ["/a/b"]),
        ("/mcp?tenant=a", "/mcp?tenant=a", ["/mcp", "/mcp?tenant=b"]),
    ],
)
async def test_metadata_is_at_the_resources_literal_path_and_query(ending, served, others):
    resource = ProtectedResource(**RESOURCE | {"resource": f"http://localhost{ending}"})
    async with browsing(App(resource)) as client:
        assert httpx2.URL(resource.metadata_url) == httpx2.URL(f"http://localhost{WELL_KNOWN}{served}")
        assert (await client.get(resource.metadata_url)).json()["resource"] == f"http://localhost{ending}"
        assert (await client.post(resource.metadata_url)).status_code == 404
        for other in others:
            assert (await client.get(WELL_KNOWN + other)).status_code == 404


def test_a_challenge_escapes_its_values_and_names_only_the_scopes_given():
    resource = ProtectedResource(**RESOURCE, scopes_supported=["everything"])
    assert resource.challenge() == f"Bearer {METADATA}"
    assert resource.challenge(error='a"\\\r\nb', scope=["x", "é"]) == (
        f'Bearer {METADATA}, error="a\\"\\\\%0D%0Ab", scope="x %C3%A9"'
    )


async def test_mcp_and_documentation_take_middleware_which_runs_before_auth():
    def teapot(app):
        return PlainTextResponse("", 418)

    guarded = {"auth": Bearer(verify), "middleware": [Middleware(teapot)]}
    api = HttpApi(Desk())
    async with browsing(App(api, McpServer(Desk()).http(**guarded), Docs(api, **guarded))) as client:
        assert (await client.send(request("mcp", "who"))).status_code == 418
        assert (await client.get("/docs")).status_code == 418
        assert value(await client.send(request("http", "who"))) is None
