import asyncio
import base64
import json
from typing import Annotated

import pytest
from pydantic import Field

from actum import ContractError, Identity
from actum.http import Bearer
from actum.mcp import McpServer
from tests.support.actions import declare
from tests.support.lab import Lab
from tests.support.mcp import (
    ACCEPT,
    LEGACY,
    META,
    MODERN,
    VERSIONS,
    HttpClient,
    checked,
    failure,
    over_http,
    value,
)

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"


@pytest.fixture
async def client():
    async with over_http(McpServer(Lab(), name="shop", version="1.0", instructions="Be brief.")) as opened:
        yield opened


def error_of(answer):
    response, message = answer
    return response.status_code, message["error"]["code"]


@pytest.mark.parametrize("version", VERSIONS)
async def test_outcomes_have_one_shape_in_every_revision(version):
    async with over_http(McpServer(Lab()), version) as client:
        response, message = await client.post(
            client.message("tools/call", {"name": "echo", "arguments": {"text": 'é"\n'}}, id="a")
        )
        assert (value(message), message["id"], response.headers["content-type"]) == (
            'é"\n',
            "a",
            "application/json",
        )
        assert ("resultType" in message["result"]) == (version == MODERN)
        assert failure(await client.call("refuse", why="no"))["value"] == {"why": "no"}
        assert failure(await client.call("echo", text=1))["kind"] == "invalid_input"
        assert list(failure(await client.call("crash"))["value"]) == ["ref"]
        assert error_of(await client.post(client.message("tools/call", {"name": "nothing"}))) == (200, -32602)
        assert list(await client.tools())[:3] == ["echo", "refuse", "crash"]


async def test_discovery_names_the_server_and_its_revisions(client):
    result = (await client.request("server/discover"))["result"]
    assert result["supportedVersions"] == VERSIONS and result["instructions"] == "Be brief."
    assert result["_meta"]["io.modelcontextprotocol/serverInfo"] == {"name": "shop", "version": "1.0"}
    assert (result["capabilities"], result["cacheScope"]) == ({"tools": {"listChanged": True}}, "public")


@pytest.mark.parametrize(
    ("offered", "agreed"), [*zip(LEGACY, LEGACY, strict=True), ("2024-10-07", LEGACY[0]), (MODERN, LEGACY[0])]
)
async def test_initialize_agrees_a_version(client, offered, agreed):
    old = HttpClient(client.http, agreed)
    response, message = await old.post(
        old.message("initialize", {"protocolVersion": offered}), {"mcp-protocol-version": None}
    )
    random, _, revision = response.headers["mcp-session-id"].partition(".")
    assert message["result"]["protocolVersion"] == agreed and len(random) == 32
    assert revision == (agreed if agreed < "2025-11-25" else "")
    assert message["result"]["capabilities"]["tools"]["listChanged"] is True
    assert (await old.request("ping"))["result"] == {}
    assert error_of(await old.post(old.message("prompts/list"))) == (200, -32601)


async def test_a_session_from_one_worker_is_served_by_another():
    async with (
        over_http(McpServer(Lab()), LEGACY[0]) as first,
        over_http(McpServer(Lab()), LEGACY[0]) as second,
    ):
        second.extra = first.extra
        assert value(await second.call("echo", text="a")) == "a"


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"{", -32700),
        (b"", -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"\xff"}', -32700),
        (b'{"jsonrpc":"2.0","id":NaN,"method":"ping"}', -32700),
        (b"[" * 100_000, -32700),
        (b'[{"jsonrpc":"2.0","id":1,"method":"ping"}]', -32600),
        (b'{"jsonrpc":"1.0","id":1,"method":"ping"}', -32600),
        (b'{"jsonrpc":"2.0","id":1}', -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":[]}', -32600),
        *(
            (b'{"jsonrpc":"2.0","id":%b,"method":"ping"}' % bad, -32600)
            for bad in (b"null", b"true", b"1.5", b"{}")
        ),
    ],
    ids=lambda each: ascii(each)[:60],
)
async def test_a_broken_message_gets_the_protocols_error_and_the_server_goes_on(client, body, code):
    response = await client.http.post("/mcp", content=body, headers=ACCEPT)
    assert (response.status_code, checked(response.content, MODERN)["error"]["code"]) == (400, code)
    assert value(await client.call("echo")) == ""


@pytest.mark.parametrize(
    ("change", "headers", "expected"),
    [
        ({"params": {"name": "echo"}}, {}, (400, -32602)),
        ({"params": {"name": "echo", "_meta": {VERSION_KEY: MODERN}}}, {}, (400, -32602)),
        ({}, {"mcp-protocol-version": None}, (400, -32020)),
        ({}, {"mcp-protocol-version": LEGACY[0]}, (400, -32020)),
        ({}, {"mcp-method": None}, (400, -32020)),
        ({}, {"mcp-method": "tools/list"}, (400, -32020)),
        ({}, {"mcp-name": None}, (400, -32020)),
        ({}, {"mcp-name": "crash"}, (400, -32020)),
        ({}, {"mcp-name": "=?base64?!?="}, (400, -32020)),
        ({"method": "ping"}, {}, (404, -32601)),
        ({"method": "initialize"}, {}, (404, -32601)),
        ({"params": {"_meta": META}}, {}, (200, -32602)),
        ({"params": {"_meta": META, "name": "echo", "arguments": []}}, {}, (200, -32602)),
        ({"method": "tools/list", "params": {"_meta": META, "cursor": "x"}}, {}, (200, -32602)),
        ({"method": "subscriptions/listen"}, {}, (200, -32602)),
    ],
)
async def test_each_fault_has_its_code_and_status(client, change, headers, expected):
    answer = await client.post({**client.message("tools/call", {"name": "echo"}), "id": 7, **change}, headers)
    assert error_of(answer) == expected and answer[1]["id"] == 7


async def test_an_unsupported_version_lists_the_supported_ones(client):
    request = client.message("tools/list", {"_meta": {VERSION_KEY: "2099-01-01"}})
    response, message = await client.post(request, {"mcp-protocol-version": "2099-01-01"})
    assert (response.status_code, message["error"]["data"]) == (
        400,
        {"supported": VERSIONS, "requested": "2099-01-01"},
    )
    assert error_of(await client.post({**request, "params": {}}, {"mcp-protocol-version": "2099-01-01"})) == (
        400,
        -32022,
    )


async def test_protocols_narrows_the_revisions():
    async with over_http(McpServer(Lab(), protocols=[MODERN])) as client:
        assert (await HttpClient(client.http, LEGACY[0]).initialize())["error"]["data"]["supported"] == [
            MODERN
        ]
        assert (await client.http.get("/mcp", headers=ACCEPT)).status_code == 405
    async with over_http(McpServer(Lab(), protocols=[LEGACY[1]])) as client:
        assert (await client.request("server/discover"))["error"]["data"]["supported"] == [LEGACY[1]]
        assert (await HttpClient(client.http, LEGACY[0]).initialize())["result"]["protocolVersion"] == LEGACY[
            1
        ]
    with pytest.raises(ValueError, match="Give one or more of"):
        McpServer(protocols=["2024-10-07"])


async def test_notifications_and_responses_get_no_answer(client):
    for message in (
        {"method": "notifications/initialized"},
        {"method": "notifications/cancelled", "params": {"requestId": 9}},
        {"id": 1, "result": {}},
    ):
        response = await client.http.post("/mcp", json={"jsonrpc": "2.0", **message})
        assert (response.status_code, response.content) == (202, b"")


async def test_http_faults_get_the_failure_object():
    async with over_http(McpServer(Lab()), max_body=500) as client:
        request = client.message("tools/call", {"name": "echo", "arguments": {"text": "x" * 500}})
        answers = [
            await client.http.delete("/mcp"),
            await client.http.get("/mcp"),
            (await client.post(request))[0],
            (await client.post(client.message("tools/list"), {"content-type": "text/plain"}))[0],
            (await client.post(client.message("tools/list"), {"origin": "https://other.test"}))[0],
        ]
        assert [(each.status_code, each.json()["kind"]) for each in answers] == [
            (code, "refused") for code in (405, 405, 413, 415, 403)
        ]
        response, _ = await client.post(
            client.message("tools/list"), {"content-type": "Application/JSON; charset=utf-8"}, "/mcp/"
        )
        assert response.status_code == 200


async def test_marked_arguments_must_equal_their_headers():
    def header(name):
        return Field(json_schema_extra={"x-mcp-header": name})

    async def run(
        self,
        region: Annotated[str | None, header("Region")] = None,
        dry: Annotated[bool, header("Dry")] = False,
    ) -> None: ...

    async def listed(self, regions: Annotated[list[str], header("Region")]) -> None: ...

    encoded = f"=?base64?{base64.b64encode('Tromsø'.encode()).decode()}?="
    async with over_http(McpServer(declare(run)())) as client:
        for arguments, headers, status in [
            ({"region": "Tromsø", "dry": True}, {"mcp-param-region": encoded, "mcp-param-dry": "true"}, 200),
            ({"region": None}, {"mcp-name": "=?base64?cnVu?="}, 200),
            ({"region": "eu"}, {}, 400),
            ({"region": "eu"}, {"mcp-param-region": "us"}, 400),
            ({}, {"mcp-param-region": "us"}, 400),
        ]:
            response, _ = await client.post(
                client.message("tools/call", {"name": "run", "arguments": arguments}), headers
            )
            assert response.status_code == status, arguments
    with pytest.raises(ContractError, match="regions has an x-mcp-header"):
        McpServer(declare(listed)())


@pytest.mark.parametrize("version", VERSIONS)
async def test_progress_streams_only_when_asked_and_only_rising(version):
    params = {"name": "count", "arguments": {"steps": [0, 2, 2, 1, 3]}}
    async with over_http(McpServer(Lab()), version) as client:
        assert value(await client.request("tools/call", params)) == 5
        async with client.stream(client.message("tools/call", {**params, "_meta": {"progressToken": 0}})) as (
            response,
            events,
        ):
            *progress, result = [each async for each in events]
    assert response.headers["x-accel-buffering"] == "no" and value(result) == 5
    assert [each["params"] for each in progress] == [
        {"progressToken": 0, "progress": step, "total": 10, "message": f"step {step}"} for step in (0, 2, 3)
    ]


async def test_a_modern_client_cancels_by_disconnecting():
    lab = Lab()
    async with over_http(McpServer(lab)) as client:
        call = asyncio.create_task(client.call("hold"))
        await lab.started.wait()
        call.cancel()
        await lab.cleaned.wait()
        assert lab.log == ["cancelled"] and value(await client.call("echo")) == ""


async def test_a_2025_clients_disconnect_does_not_cancel():
    lab = Lab()
    async with over_http(McpServer(lab), LEGACY[0]) as client:
        call = asyncio.create_task(client.call("hold"))
        await lab.started.wait()
        call.cancel()
        await asyncio.wait([call])
        await client.request("ping")
        lab.release.set()
        await lab.cleaned.wait()
    assert lab.log == ["finished"]


async def verify(token):
    return Identity(token, token.split("+"), {"nonce": object()})


async def test_a_2025_cancellation_counts_only_from_the_same_session_and_identity():
    lab = Lab()
    async with over_http(McpServer(lab), auth=Bearer(verify)) as modern:
        client = HttpClient(modern.http, LEGACY[0])
        client.extra["authorization"] = "Bearer ada"
        await client.initialize()
        call = asyncio.create_task(client.post(client.message("tools/call", {"name": "hold"}, id=5)))
        await lab.started.wait()
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 5}}
        for other in (
            {"authorization": "Bearer eve"},
            {"mcp-session-id": "another"},
            {"mcp-session-id": None},
        ):
            await client.post(cancel, other)
        await client.post({**cancel, "params": {"requestId": "5"}})
        assert not lab.cleaning.is_set()
        await client.post(cancel)
        response, _ = await call
    assert lab.log == ["cancelled"] and b"data:" not in response.content


async def test_a_missing_scope_is_a_403_and_each_caller_has_its_own_list():
    async def run(self) -> str:
        return "refunded"

    scoped = declare(run, scopes=["read", "refund"])()
    with pytest.raises(ContractError, match="has no auth"):
        McpServer(scoped).http()
    async with over_http(McpServer(scoped, Lab(), hide_forbidden=True), auth=Bearer(verify)) as client:
        for token, allowed in [("read+refund", True), ("read", False), ("read+refund", True)]:
            client.extra["authorization"] = f"Bearer {token}"
            listing = (await client.request("tools/list"))["result"]
            assert ('"run"' in json.dumps(listing), listing["cacheScope"]) == (allowed, "private")
            response, message = await client.post(
                client.message("tools/call", {"name": "run", "_meta": {"progressToken": 1}})
            )
            assert response.status_code == (200 if allowed else 403)
            if not allowed:
                assert failure(message)["code"] == "Forbidden"
                assert (
                    response.headers["www-authenticate"]
                    == 'Bearer error="insufficient_scope", scope="read refund"'
                )


async def test_open_streams_are_capped():
    async with over_http(McpServer(Lab()), max_streams=1) as client, client.listen():
        response = await client.http.get("/mcp", headers=ACCEPT)
        assert (response.status_code, response.json()["code"], response.headers["retry-after"]) == (
            429,
            "Overloaded",
            "5",
        )


async def test_a_listen_stream_is_granted_only_what_is_supported(client):
    request = client.message(
        "subscriptions/listen",
        {"notifications": {"toolsListChanged": True, "promptsListChanged": True}},
        id="s",
    )
    async with client.stream(request) as (_, events):
        granted = {
            "_meta": {"io.modelcontextprotocol/subscriptionId": "s"},
            "notifications": {"toolsListChanged": True},
        }
        assert (await anext(events))["params"] == granted


async def test_the_list_answers_while_threads_block():
    lab = Lab()
    async with over_http(McpServer(lab)) as client:
        calls = [asyncio.create_task(client.call("block")) for _ in range(4)]
        for _ in calls:
            await asyncio.to_thread(lab.thread_started.acquire)
        assert "block" in await client.tools()
        lab.thread_release.set()
        assert [value(each) for each in await asyncio.gather(*calls)] == [True] * 4
