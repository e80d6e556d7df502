"""A span and a duration for each call, once the host has configured OpenTelemetry."""

import sys
import time

from actum.services._call import Invocation


class Observation:
    """Begun before a call is decoded, and ended in the same task once `call.error` is known."""

    def __init__(self, call: Invocation, service: str) -> None:
        from opentelemetry import context, trace

        self._call = call
        self._began = time.perf_counter()
        self._span = trace.get_tracer("actum").start_span(call.action, attributes={"actum.service": service})
        self._token = context.attach(trace.set_span_in_context(self._span))

    def end(self) -> None:
        from opentelemetry import context

        context.detach(self._token)
        self._span.end()


def observe(call: Invocation, service: str) -> Observation | None:
    """No provider can have been set unless the host imported the API, so Actum never imports it first."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return None
    return Observation(call, service)


def trace_headers() -> dict[str, str]:
    """The current trace context, as headers for an outgoing call."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry import propagate

        propagate.inject(headers)
    return headers
