import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.middleware import Middleware

from actum import ActionError, ContractError, SchemaErrorPolicy, Service, action, contract
from actum.app import App, create_app
from actum.http import Docs, Health, HttpApi
from actum.mcp import McpServer
from tests.support.lab import Lab
from tests.support.servers import serving
from tests.support.web import API, Desk, Vault, browsing, client_of, request, send_and_leave, value

JSON = {"Content-Type": "application/json"}
ADA = b'{"name": "Ada"}'


async def drive(app, receive, headers, path=f"{API}/greet"):
    sent = asyncio.Queue()
    scope = {"type": "http", "method": "POST", "path": path, "headers": headers, "server": ("127.0.0.1", 80)}
    await app(scope, receive, sent.put)
    return sent.get_nowait()


async def test_the_answer_is_the_bare_result_null_included():
    async with browsing(HttpApi(Desk())) as client:
        assert (await client.post(f"{API}/greet", json={"name": "Ada"})).content == b'"Hello, Ada!"'
        nobody = await client.post(f"{API}/who", json={})
        assert (nobody.content, nobody.headers["content-type"]) == (b"null", "application/json")


@pytest.mark.parametrize(
    ("path", "content", "headers"),
    [
        ("greet/", ADA, JSON),
        ("greet", ADA, {"Content-Type": "Application/JSON; charset=utf-8"}),
        ("greet", b"\xef\xbb\xbf" + ADA + b"\r\n", JSON),
        ("greet", ADA, JSON | {"Actum-Action": "desk.greet@1"}),
    ],
)
async def test_variants_of_a_request_get_the_same_answer(path, content, headers):
    async with browsing(create_app(Desk())) as client:
        assert value(await client.post(f"{API}/{path}", content=content, headers=headers)) == "Hello, Ada!"


async def test_no_body_is_no_input():
    async with browsing(create_app(Desk())) as client:
        assert value(await client.post(f"{API}/who")) is None
        assert (await client.post(f"{API}/greet")).json()["value"]["issues"][0]["path"] == ["name"]


@pytest.mark.parametrize(
    ("path", "content", "headers", "status", "code"),
    [
        ("greet", b'{"name": "late"}', JSON, 409, "Closed"),
        ("greet", b'{"name": "crash"}', JSON, 500, "Internal"),
        ("greet", b'{"name": ', JSON, 400, "InvalidInput"),
        ("greet", b'{"name": "\xff"}', JSON, 400, "InvalidInput"),
        pytest.param("greet", b'{"name": ' + b"[" * 50_000, JSON, 400, "InvalidInput", id="deep"),
        pytest.param("greet", b" " * (4 * 2**20 + 1), JSON, 413, "TooLarge", id="large"),
        ("greet", ADA, {"Content-Type": "text/plain"}, 415, "UnsupportedMediaType"),
        ("greet", ADA, {}, 415, "UnsupportedMediaType"),
        ("greet", ADA, JSON | {"Actum-Action": "desk.greet@2"}, 404, "NotFound"),
        ("local", b"{}", JSON, 404, "NotFound"),
        ("greet/more", b"{}", JSON, 404, "NotFound"),
    ],
)
async def test_a_failure_is_one_object_and_the_server_goes_on(path, content, headers, status, code):
    async with browsing(create_app(Desk())) as client:
        answer = await client.post(f"{API}/{path}", content=content, headers=headers)
        assert (answer.status_code, answer.json()["code"]) == (status, code)
        assert list(answer.json()) == ["kind", "code", "message", "value"]
        assert "secret" not in answer.text
        assert value(await client.send(request("http", "greet", {"name": "Ada"}))) == "Hello, Ada!"


async def test_a_timeout_is_504():
    async with browsing(create_app(Lab())) as client:
        answer = await client.send(request("http", "hurry", contract="lab"))
    assert (answer.status_code, answer.json()["kind"], answer.json()["code"]) == (504, "system", "Timeout")


async def test_another_method_is_told_which_is_allowed():
    async with browsing(create_app(Desk())) as client:
        answer = await client.get(f"{API}/greet")
    assert (answer.status_code, answer.headers["allow"], answer.json()["code"]) == (
        405,
        "POST",
        "MethodNotAllowed",
    )


@pytest.mark.parametrize(("declared", "most_reads"), [([(b"content-length", b"101")], 0), ([], 3)])
async def test_a_large_body_is_refused_without_reading_the_rest(declared, most_reads):
    reads = []

    async def endless():
        reads.append(1)
        return {"type": "http.request", "body": b" " * 50, "more_body": True}

    start = await drive(
        HttpApi(Desk(), max_body=100), endless, [(b"content-type", b"application/json"), *declared]
    )
    assert (start["status"], len(reads)) == (413, most_reads)


async def test_a_body_in_pieces_is_read_whole_up_to_exactly_the_limit():
    async def pieces():
        for byte in ADA:
            await asyncio.sleep(0)
            yield bytes([byte])

    async with browsing(HttpApi(Desk(), max_body=len(ADA))) as client:
        assert value(await client.post(f"{API}/greet", content=pieces(), headers=JSON)) == "Hello, Ada!"


@pytest.mark.parametrize("arrived", [[], [{"type": "http.request", "body": b"{", "more_body": True}]])
async def test_a_stalled_body_is_refused_and_its_connection_closed(arrived):
    messages = asyncio.Queue()
    for each in arrived:
        messages.put_nowait(each)
    start = await drive(HttpApi(Desk(), body_timeout=0.01), messages.get, [])
    assert start["status"] == 400
    assert (b"connection", b"close") in start["headers"]


async def test_a_body_that_was_cut_off_reaches_no_handler():
    desk, messages = Desk(), asyncio.Queue()
    messages.put_nowait({"type": "http.request", "body": ADA, "more_body": True})
    messages.put_nowait({"type": "http.disconnect"})
    await drive(HttpApi(desk), messages.get, [(b"content-type", b"application/json")])
    assert desk.calls == 0


async def test_a_client_that_disconnects_cancels_its_call():
    desk = Desk()
    async with serving(create_app(desk)) as url:
        await send_and_leave(request("http", "hang", base=url), desk.entered)
        await asyncio.wait_for(desk.cleaned.wait(), 20)


NAMES = b"host origin content-type content-length actum-action authorization access-control-request-method".split()


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(NAMES), st.binary(max_size=30))), st.binary(max_size=30))
def test_no_headers_or_body_give_a_server_error(headers, body):
    async def receive():
        return {"type": "http.request", "body": body}

    assert asyncio.run(drive(HttpApi(Desk()), receive, headers))["status"] < 500


class Malformed(ActionError, status=418):
    phase: str


def policed(policy):
    @contract("strict", schema_error=SchemaErrorPolicy(errors=[Malformed], map=policy))
    class Strict:
        @action
        async def half(self, number: int) -> int:
            """Halve a number."""
            if number == 0:
                raise Malformed(phase="handler")
            return "odd" if number % 2 else number // 2

    return create_app(Strict())


def half(surface, number):
    return request(surface, "half", {"number": number}, contract="strict")


async def test_a_policy_answers_codec_failures_over_http_alone():
    async with browsing(policed(lambda failure: Malformed(phase=failure.phase))) as client:
        for number, phase in ("x", "input"), (1, "output"):
            answer = await client.send(half("http", number))
            assert (answer.status_code, answer.json()["value"]) == (418, {"phase": phase})
        assert "InvalidInput" in (await client.send(half("mcp", "x"))).text
        assert (await client.send(half("http", 0))).json()["code"] == "Internal"
        assert (
            "418"
            in (await client.get("/openapi.json")).json()["paths"]["/api/actions/strict/half"]["post"][
                "responses"
            ]
        )


@pytest.mark.parametrize("policy", [lambda _: 1 / 0, lambda _: ValueError(), lambda _: Malformed(phase=1)])
async def test_a_policy_that_fails_gives_a_system_error(policy, caplog):
    async with browsing(policed(policy)) as client:
        failure = (await client.send(half("http", "hunter2"))).json()
    assert failure["code"] == "Internal"
    assert failure["value"]["ref"] in caplog.text
    assert "hunter2" not in caplog.text


@contract("inner")
class Inner:
    @action(http=False, mcp=False)
    async def only(self) -> None:
        """Stay local."""


async def test_a_lifespan_opens_once_what_is_served_and_nothing_else():
    events = []

    def service(cls):
        @asynccontextmanager
        async def opened():
            events.append(f"open {cls.__name__}")
            yield cls()
            events.append(f"close {cls.__name__}")

        return Service(cls, opened)

    async with browsing(create_app(service(Desk), service(Inner))) as client:
        assert events == ["open Desk"]
        assert (await client.get("/healthz")).status_code == 200
    assert events == ["open Desk", "close Desk"]


async def test_an_app_with_nothing_to_serve_still_starts():
    async with browsing(create_app(Inner())) as client:
        assert (await client.get("/openapi.json")).json()["paths"] == {}


async def test_create_app_takes_a_server_as_it_was_built(surface):
    async with browsing(create_app(McpServer(Desk(), name="front", version="3"))) as client:
        assert value(await client.send(request(surface, "greet", {"name": "Ada"}))) == "Hello, Ada!"
        assert (await client.get("/openapi.json")).json()["info"] == {"title": "front", "version": "3"}


async def test_routes_and_pages_work_behind_a_prefix():
    app = create_app(Desk(), name="<b>")
    async with browsing(app), client_of(app, root_path="/shop") as client:
        assert value(await client.post(f"/shop{API}/greet", json={"name": "Ada"})) == "Hello, Ada!"
        assert (await client.get("/shop/openapi.json")).json()["servers"] == [{"url": "/shop"}]
        for page in "/shop/docs", "/shop/reference/":
            text = (await client.get(page)).text
            assert '"/shop/openapi.json"' in text
            assert "<title>&lt;b&gt;</title>" in text


@pytest.mark.parametrize(
    ("build", "error", "says"),
    [
        (lambda: HttpApi(Desk(), Desk()), ContractError, "desk is served over HTTP twice"),
        (lambda: App(HttpApi(Desk()), HttpApi(Desk(), path="/v2")), ContractError, "twice"),
        (lambda: App(Health(), Docs(swagger_path="/healthz/")), ValueError, "both serve /healthz"),
        (lambda: HttpApi(Vault()), ContractError, "Give auth="),
        (lambda: App(Desk()), TypeError, r"HttpApi\(service\)"),
        (lambda: create_app(HttpApi(Desk())), TypeError, "Give parts to App"),
        (lambda: create_app(Desk(), middleware=Middleware(App)), TypeError, "Give a list"),
        (lambda: HttpApi(Desk(), middleware=[Desk().greet]), TypeError, "BaseHTTPMiddleware"),
        (lambda: Docs(Desk()), TypeError, "HttpApi"),
        (lambda: HttpApi(Desk(), path="api"), ValueError, "starts with '/'"),
        (lambda: HttpApi(Desk(), max_body=0), ValueError, "max_body"),
        (lambda: create_app(Desk(), allowed_hosts="a.test"), TypeError, "Give a list"),
        (lambda: HttpApi(Desk(), allowed_hosts=["https://a.test"]), ValueError, "no scheme"),
        (lambda: HttpApi(Desk(), allowed_origins=["a.test"]), ValueError, "a scheme and a host"),
    ],
)
def test_a_wrong_app_is_refused_when_it_is_built(build, error, says):
    with pytest.raises(error, match=says):
        build()


def test_the_package_loads_only_what_is_asked_for():
    check = (
        "import sys, actum.http, actum.mcp; assert 'starlette' not in sys.modules;"
        "import actum.app; assert not {'jwt', 'httpx2', 'opentelemetry', 'limits'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
