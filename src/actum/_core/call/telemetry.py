"""A span and a duration for each call, once the host has configured OpenTelemetry.

MCP calls follow the semantic conventions for MCP, and all others those for RPC. Only names and
outcome codes are recorded: an exception's text may quote an argument.
"""

import functools
import sys
import time
from collections.abc import Mapping
from typing import Any

from actum._core.action.declared_errors import ActionError
from actum._core.action.outcome import Failure, Outcome, Success
from actum._core.call.invocation import Invocation
from actum._core.call.request import McpRequest
from actum._core.errors import CallError, Cancelled, InputRequired

_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60, 300)
#: The most seconds for which a provider that is set while services are open goes unnoticed.
_LOOK_EVERY = 0.1
#: The JSON-RPC errors that blame the request. By the conventions, a server doesn't count them as its errors.
_CLIENT_ERRORS = (-32700, -32600, -32601, -32602, -32002)
_INTERNAL_ERROR = -32603
_MCP_METHODS = {"tool": "tools/call", "prompt": "prompts/get", "resource": "resources/read"}
#: A client chooses a request's id, so only this many characters of it are recorded.
_LONGEST_ID = 128


class _Providers:
    """Whether OpenTelemetry has a provider. Asking it takes a tenth of a call's time, so the answer is kept briefly."""

    def __init__(self) -> None:
        self.are_set = False
        self.look_again_at = 0.0

    def look(self) -> None:
        from opentelemetry import metrics, trace

        has_traces = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
        # The stand-in for a provider of metrics has no public name, but it is the API's own class.
        has_metrics = not type(metrics.get_meter_provider()).__module__.startswith("opentelemetry.metrics")
        self.are_set = has_traces or has_metrics
        self.look_again_at = time.monotonic() + _LOOK_EVERY


_providers = _Providers()


def is_observed() -> bool:
    """Whether the host has given OpenTelemetry a provider of traces or of metrics."""
    # None can have been set unless the host imported the API, so Actum never imports it first.
    if "opentelemetry.trace" not in sys.modules and "opentelemetry.metrics" not in sys.modules:
        return False
    if time.monotonic() >= _providers.look_again_at:
        _providers.look()
    return _providers.are_set


def look_for_providers() -> None:
    """Have the next call look afresh. A service does this as it opens, so that its first calls aren't missed."""
    _providers.look_again_at = 0.0


def observe_mcp_error(request: int | str, method: str, code: int, carrier: Mapping[Any, Any] | None) -> None:
    """Record an MCP request that got the JSON-RPC error `code` and made no call. `carrier` has trace context."""
    if not is_observed():
        return
    from opentelemetry import metrics, trace

    began = time.perf_counter()
    tracer, _, duration = _instruments(trace.get_tracer_provider(), metrics.get_meter_provider())
    attributes = {"actum.surface": "mcp", "mcp.method.name": method, **_of_error_code(code)}
    parent, links = _parent(carrier, "mcp")
    span = tracer.start_span(method, parent, trace.SpanKind.SERVER, attributes | _of_id(request), links)
    if "error.type" in attributes:
        span.set_status(trace.StatusCode.ERROR)
    duration.record(time.perf_counter() - began, attributes)
    span.end()


def _of_error_code(code: int) -> dict[str, str]:
    status = {"rpc.response.status_code": str(code)}
    return status if code in _CLIENT_ERRORS else status | {"error.type": str(code)}


def _of_id(request: int | str) -> dict[str, str]:
    """Only for a span: in a metric, each id would begin a series of its own."""
    return {"jsonrpc.request.id": str(request)[:_LONGEST_ID]}


def trace_headers() -> dict[str, str]:
    """The current trace context, as headers for an outgoing call."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry import propagate

        propagate.inject(headers)
    return headers


class _ToolError(CallError):
    """Stands for a result that another MCP server has marked as an error. It is never raised."""

    code = "ToolError"


class Observation:
    """Begun before a call is decoded, and ended in the same task once its outcome is known."""

    _error: ActionError | CallError | None = Cancelled()
    #: The JSON-RPC error that an MCP client gets, if it gets one.
    _code: int | None = _INTERNAL_ERROR

    def __init__(self, call: Invocation, service: str) -> None:
        from opentelemetry import context, metrics, trace

        self._call = call
        # The request holds the call, so the call must not go on holding the request.
        self._request: McpRequest | None = call.peer.request
        call.peer.request = None
        self._began = time.perf_counter()
        tracer, rpc_duration, mcp_duration = _instruments(
            trace.get_tracer_provider(), metrics.get_meter_provider()
        )
        self._attributes = {
            "actum.service": service,
            "actum.action": call.action,
            "actum.surface": call.surface,
        }
        if call.via.protocol == "mcp":
            tool = call.tool_name or (call.spec.mcp.tool or call.spec).name
            method = self._request.method if self._request else _MCP_METHODS[call.spec.mcp.kind]
            name, self._duration = f"{method} {tool}", mcp_duration
            self._attributes["mcp.method.name"] = method
            # A resource's URI is left out, since it holds the arguments.
            if method == "tools/call":
                self._attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
            elif method == "prompts/get":
                self._attributes["gen_ai.prompt.name"] = tool
        else:
            name, self._duration = f"{call.spec.contract}/{call.spec.name}", rpc_duration
            self._attributes |= {"rpc.system.name": "actum", "rpc.method": name}
        parent, links = _parent(call.meta, call.via.protocol)
        kind = trace.SpanKind.INTERNAL if call.meta is None and not self._request else trace.SpanKind.SERVER
        own = _of_id(self._request.id) if self._request else {}
        self._span = tracer.start_span(name, parent, kind, self._attributes | own, links)
        self._token = context.attach(trace.set_span_in_context(self._span, parent))

    def note(self, outcome: Outcome) -> Outcome:
        self._error = outcome.error if isinstance(outcome, Failure) else None
        if isinstance(outcome, Success) and self._call.spec.mcp.reports_failure(outcome.value):
            self._error = _ToolError()
        self._code = self._request.error_code(outcome) if self._request else None
        return outcome

    def end(self) -> None:
        from opentelemetry import context, trace

        call, error, self._error = self._call, self._error, None
        code = "OK" if error is None else error.code if isinstance(error, CallError) else type(error).__name__
        outcome = {"actum.outcome": code}
        has_failed = error is not None and not isinstance(error, InputRequired)  # A question is only a step.
        if call.via.protocol == "mcp":
            if self._code is not None:
                outcome |= _of_error_code(self._code)
            elif has_failed:  # The conventions name every `isError` result alike.
                outcome["error.type"] = "tool_error" if call.spec.mcp.kind == "tool" else code
            is_error = "error.type" in outcome
        else:
            outcome["rpc.response.status_code"] = code
            if has_failed:
                outcome["error.type"] = code
            is_error = error is not None and has_failed and Failure(error).status >= 500
        if is_error:
            self._span.set_status(trace.StatusCode.ERROR, code)
        if isinstance(error, CallError) and hasattr(error, "ref"):
            self._span.set_attribute("actum.ref", error.ref)
        self._span.set_attributes(outcome)
        self._duration.record(time.perf_counter() - self._began, self._attributes | outcome)
        context.detach(self._token)
        self._span.end()


@functools.lru_cache(1)
def _instruments(tracers: Any, meters: Any) -> tuple[Any, Any, Any]:
    meter = meters.get_meter("actum")
    rpc, mcp = (
        meter.create_histogram(name, "s", description, explicit_bucket_boundaries_advisory=_BUCKETS)
        for name, description in (
            ("rpc.server.call.duration", "The duration of a call."),
            ("mcp.server.operation.duration", "The duration of an MCP request."),
        )
    )
    return tracers.get_tracer("actum"), rpc, mcp


def _parent(carrier: Mapping[Any, Any] | None, protocol: str | None) -> tuple[Any, list[Any]]:
    """The context that the span starts in, where that isn't the current one, and the span's links."""
    from opentelemetry import context, propagate, trace

    ambient = trace.get_current_span().get_span_context()
    # A host that traces HTTP itself has already read these headers, and its span is the nearer parent.
    if not carrier or (protocol == "http" and ambient.is_valid):
        return None, []
    parent = propagate.extract(_as_text(carrier), context.get_current())
    replaced = ambient.is_valid and trace.get_current_span(parent).get_span_context() != ambient
    return parent, [trace.Link(ambient)] if replaced else []


def _as_text(carrier: Mapping[Any, Any]) -> dict[str, str]:
    """Headers are bytes, and `_meta` holds any JSON."""

    def text(value: str | bytes) -> str:
        return value if isinstance(value, str) else value.decode("latin-1")

    return {text(key): text(value) for key, value in carrier.items() if isinstance(value, str | bytes)}
