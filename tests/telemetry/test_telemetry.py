import asyncio
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.metrics import _internal as metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from actum import Actions, Service, action, contract
from actum.app import create_app
from actum.client import connect
from actum.deploy import Managed
from actum.http import Bearer
from actum.testing import mcp_request
from tests.support.servers import serving
from tests.support.web import Desk, bearer, browsing, request, value, verify

TRACE, PARENT = 0x0AF7651916CD43DD8448EB211C80319C, 0xB7AD6B7169203331
CONTEXT = {"traceparent": f"00-{TRACE:032x}-{PARENT:016x}-01", "tracestate": "shop=1"}


# The API lets a process set each provider only once, and other tests must run without one.
@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


@pytest.fixture
def durations(monkeypatch):
    reader = InMemoryMetricReader()
    monkeypatch.setattr(metrics, "_METER_PROVIDER", MeterProvider([reader], shutdown_on_exit=False))

    def points():
        [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {(each.name, each.unit): list(each.data.data_points) for each in scope.metrics}

    return points


def over_mcp(meta):
    return mcp_request("http://localhost/mcp", "tools/call", {"name": "who", "_meta": meta})


async def test_a_call_has_one_span_by_its_conventions_under_the_callers(spans):
    async with browsing(create_app(Desk())) as client:
        await client.send(request("http", "who", headers=CONTEXT))
        await client.send(over_mcp(CONTEXT))
    http, mcp = spans()
    for span in http, mcp:
        assert (span.context.trace_id, span.parent.span_id, span.kind) == (
            TRACE,
            PARENT,
            trace.SpanKind.SERVER,
        )
        assert span.context.trace_state["shop"] == "1"
        assert (span.attributes["actum.action"], span.attributes["actum.outcome"]) == ("desk.who@1", "OK")
    assert (http.name, http.attributes["rpc.method"], http.attributes["rpc.system.name"]) == (
        "desk/who",
        "desk/who",
        "actum",
    )
    assert (mcp.name, mcp.attributes["mcp.method.name"], mcp.attributes["gen_ai.tool.name"]) == (
        "tools/call who",
        "tools/call",
        "who",
    )


@pytest.mark.parametrize(
    "meta", [{"traceparent": "junk"}, {"traceparent": 7, "baggage": [None], "tracestate": {}}]
)
async def test_a_broken_context_starts_a_new_trace(spans, meta):
    async with browsing(create_app(Desk())) as client:
        assert value(await client.send(over_mcp(meta))) is None
    assert [span.parent for span in spans()] == [None]


async def test_a_hosts_own_span_is_the_parent_over_http_and_a_link_over_mcp(spans):
    async with browsing(create_app(Desk())) as client:
        with trace.get_tracer("host").start_as_current_span("POST") as hosts:
            await client.send(request("http", "who", headers=CONTEXT))
            await client.send(over_mcp(CONTEXT))
    http, mcp, _ = spans()
    assert http.parent == mcp.links[0].context == hosts.get_span_context()
    assert mcp.parent.span_id == PARENT


async def test_connect_passes_the_context_on(spans):
    async with serving(create_app(Desk())) as url, connect(Desk, f"{url}/api/actions") as desk:
        await desk.who()
    server, client = spans()
    assert server.parent.is_remote
    assert server.parent.span_id == client.context.span_id


async def test_failures_are_named_and_no_argument_result_or_token_is_recorded(spans, durations, caplog):
    caplog.set_level("DEBUG", "actum")
    async with browsing(create_app(Desk(), auth=Bearer(verify))) as client:
        for surface in "http", "mcp":
            for name in "hunter2", ["hunter2"], "late", "crash":
                answer = await client.send(request(surface, "greet", {"name": name}, bearer("ok-hunter2")))
    assert [span.attributes.get("error.type") for span in spans()] == [
        *(None, "InvalidInput", "Closed", "Internal"),
        *(None, "tool_error", "tool_error", "tool_error"),
    ]
    assert [span.status.is_ok for span in spans()[:4]] == [True, True, True, False]
    assert spans()[-1].attributes["actum.ref"] in answer.text
    recorded = "".join(span.to_json() for span in spans()) + repr(durations())
    assert "secret" not in recorded
    assert "hunter2" not in recorded + caplog.text


async def test_durations_need_only_a_meter_provider(durations):
    async with browsing(create_app(Desk())) as client:
        for surface in "http", "http", "mcp":
            await client.send(request(surface, "who"))
    counts = {name: [point.count for point in points] for name, points in durations().items()}
    assert counts == {("rpc.server.call.duration", "s"): [2], ("mcp.server.operation.duration", "s"): [1]}


async def test_a_cancelled_call_ends_its_span(spans):
    desk = Desk()
    async with Service(Desk, desk) as client:
        call = asyncio.create_task(client.hang())
        await desk.entered.wait()
        call.cancel()
        await asyncio.wait([call])
    assert [span.attributes["actum.outcome"] for span in spans()] == ["Cancelled"]


async def test_a_managed_call_has_one_span_which_holds_its_threads_own(spans):
    def declare():
        @contract("job")
        class Job:
            @action
            async def run(self) -> None:
                """Run."""

        return Job

    outer, inner = declare(), declare()

    class Threaded(inner):
        def run(self):
            trace.get_tracer("job").start_span("query").end()

    async with Managed(outer, Service(inner, Threaded())) as job:
        await job.run()
    query, call = spans()
    assert query.parent == call.context


def test_the_api_is_not_imported_until_a_provider_is_set_however_late():
    program = """
import sys
from actum import Service
from examples.quickstart import greet, greeter
with Service(greeter).blocking() as client:
    client.call(greet, name="Ada")
    assert "opentelemetry" not in sys.modules
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider, export
    provider = TracerProvider()
    provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
    trace.set_tracer_provider(provider)
    client.call(greet, name="Ada")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.count('"name": "greeter/greet"') == 1


shelf = Actions("shelf")


@shelf.resource("books://{title}")
async def book(title: str) -> str | None:
    """A book."""
    if title == "crash":
        raise RuntimeError("secret")
    return None if title == "missing" else title


@shelf.prompt(complete={"count": lambda typed: ["1"]})
async def review(count: int) -> str:
    """Review some books."""
    return str(1 / count)


SUGGEST = {"ref": {"type": "ref/prompt", "name": "review"}, "argument": {"name": "count", "value": ""}}


@pytest.mark.parametrize(
    ("method", "params", "name", "code", "is_error"),
    [
        ("resources/read", {"uri": "books://emma"}, "resources/read book", None, False),
        ("resources/read", {"uri": "books://crash"}, "resources/read book", "-32603", True),
        ("resources/read", {"uri": "books://missing"}, "resources/read book", "-32602", False),
        ("resources/read", {"uri": "films://secret"}, "resources/read", "-32602", False),
        (
            "prompts/get",
            {"name": "review", "arguments": {"count": "0"}},
            "prompts/get review",
            "-32603",
            True,
        ),
        ("prompts/get", {"name": "review"}, "prompts/get review", "-32602", False),
        ("completion/complete", SUGGEST, "completion/complete review", None, False),
        ("tools/call", {"name": "secret"}, "tools/call", "-32602", False),
        ("secret/list", {}, "_OTHER", "-32601", False),
    ],
)
async def test_a_json_rpc_error_is_recorded_by_its_code(
    spans, durations, method, params, name, code, is_error
):
    sent = mcp_request("http://localhost/mcp", method, {**params, "_meta": CONTEXT})
    async with browsing(create_app(shelf)) as client:
        answer = (await client.send(sent)).json()
    assert str(answer.get("error", {}).get("code")) == str(code)
    [span], [[point]] = spans(), durations().values()
    assert (span.name, span.parent.span_id, span.status.is_ok) == (name, PARENT, not is_error)
    assert span.attributes["jsonrpc.request.id"] == str(answer["id"])
    for attributes in span.attributes, point.attributes:
        assert attributes["mcp.method.name"] == name.split()[0]
        assert attributes.get("rpc.response.status_code") == code
        assert attributes.get("error.type") == (code if is_error else None)
    assert "jsonrpc.request.id" not in point.attributes and "secret" not in span.to_json()
