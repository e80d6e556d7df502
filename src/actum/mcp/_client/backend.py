"""The sending half of a backend whose actions are another server's: a call's request, and its outcome."""

import logging
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from actum._core.action.outcome import Failure, Success
from actum._core.call.invocation import Invocation
from actum._core.call.telemetry import trace_headers
from actum._core.codec.raw_json import JsonObject
from actum._core.errors import Cancelled, Overloaded, TransportError, Unavailable
from actum._core.idempotency.naming import key_to_pass_on
from actum.mcp._client.inbox import NeverSent, Result, RpcError, TaskCancelled, UpstreamError, parse
from actum.mcp._client.log import ServerLog
from actum.mcp._client.session.requests import IDEMPOTENCY_KEY, TRACE_KEYS
from actum.mcp._protocol.messages import HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION
from actum.mcp._relayed import McpError

_METHODS = {"tool": "tools/call", "prompt": "prompts/get"}

#: Takes a server's secrets out of JSON. If there are none, it gives back the same object.
MaskJson = Callable[[bytes], bytes]


class RelayedRequest(Struct):
    """What `ClientSession.request` is given for one call."""

    method: str
    params: dict[str, Any]
    #: As the caller wrote them.
    arguments: bytes | None


class ServerAsks(TransportError):
    """A 2026 server wants its request repeated, with answers. `Relay` does that.

    Args:
        server: Its name.
        requests: Its `inputRequests`, masked.
        state: Its `requestState`, as it wrote it.
        is_state_secret: Whether that quotes one of its secrets.
    """

    def __init__(
        self, server: str, requests: dict[str, Any], state: str | None = None, is_state_secret: bool = False
    ) -> None:
        super().__init__(f"{server} asked for input.")
        self.requests, self.state, self.is_state_secret = requests, state, is_state_secret


def request_for(call: Invocation, own_name: str) -> RelayedRequest:
    """`own_name` is what the server calls the tool or prompt."""
    given = trace_headers() or call.meta
    meta = {key: given[key] for key in TRACE_KEYS if key in given} if given and "traceparent" in given else {}
    if call.idempotency_key is not None:  # The server may see all of the gateway's callers as one.
        meta[IDEMPOTENCY_KEY] = key_to_pass_on(call.identity, call.idempotency_key)
    if call.spec.mcp.kind == "resource":
        return RelayedRequest("resources/read", {"uri": call.arguments.get("uri"), "_meta": meta}, None)
    return RelayedRequest(_METHODS[call.spec.mcp.kind], {"name": own_name, "_meta": meta}, call.payload)


def outcome_of_result(result: Result, log: ServerLog, mask: MaskJson) -> Success | Failure:
    written = mask(result.json)
    value = result.value if written is result.json else parse(written)
    kind = value.get("resultType", "complete")
    if kind == "complete":
        return Success(written, value)
    requests, state = value.get("inputRequests") or {}, result.value.get("requestState")
    if (
        kind == "input_required"
        and isinstance(requests, dict)
        and all(isinstance(each, dict) for each in requests.values())
        and (isinstance(state, str) or (state is None and requests))
    ):
        return Failure(ServerAsks(log.name, requests, state, state != value.get("requestState")))
    return Failure(TransportError(f"{log.name} gave neither a result nor a question. The call may have run."))


def outcome_of_error(error: UpstreamError, log: ServerLog, mask: MaskJson) -> Failure:
    if isinstance(error, RpcError):
        written = mask(error.error.json)
        masked = JsonObject(written, parse(written))
        if _is_about_the_gateway(error):
            reason = f"{log.name} refused the gateway's request, with error {error.code}: {masked['message']}"
            return Failure(TransportError(reason))
        return Failure(McpError(masked["message"], error=masked))
    if isinstance(error, TaskCancelled):
        return Failure(Cancelled(f"{log.name} has cancelled its task."))
    if isinstance(error, NeverSent) and error.retry_after is not None:
        return Failure(
            Overloaded(f"{log.name} is busy.", retry_after=error.retry_after or 1), may_have_run=False
        )
    if isinstance(error, NeverSent):
        log.write(str(error).encode(), logging.WARNING, "A call was not taken. ")
        refusal = Unavailable(f"{log.name} did not take the call. The gateway's log says why.")
        return Failure(refusal, may_have_run=False)
    return Failure(TransportError(f"{log.name}: {error} The call may have run."))


def _is_about_the_gateway(error: RpcError) -> bool:
    """Whether it objects to the gateway's own headers, revision or capabilities.

    A client that got such an error would take it to be about its own request, and try to mend that.
    """
    if error.code != MISSING_CAPABILITY:
        return error.code in (HEADER_MISMATCH, UNSUPPORTED_VERSION)
    # These two are declared for a call only if its caller has them.
    needed = error.data.get("requiredCapabilities") if isinstance(error.data, dict) else None
    return not (isinstance(needed, dict) and needed and needed.keys() <= {"elicitation", "roots"})
