"""Writing a request to a server: its bytes, and the headers that go with it."""

import contextlib
import functools
import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from msgspec.json import encode as to_json

from actum._core.questions.respondent import Mode
from actum.mcp._client.asker import Asker
from actum.mcp._client.inbox import NeverSent, one_line, parse
from actum.mcp._protocol.headers import Mirror, encode_value, mirrors_of
from actum.mcp._protocol.messages import CAPABILITIES_KEY, CLIENT_INFO_KEY, MODERN, TASKS, VERSION_KEY

CLIENT = {"name": "actum-gateway", "version": version("actum")}
#: What every server is told, in a review and while it serves. A server may list other tools to a client that
#: declares more, so there is only this one declaration. Sampling is left out, as it is deprecated.
CAPABILITIES: dict[str, Any] = {
    "elicitation": {"form": {}, "url": {}},
    "roots": {"listChanged": True},
    "extensions": {
        "io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]},
        TASKS: {},
    },
}
_MODERN_META = {
    VERSION_KEY: MODERN,
    CAPABILITIES_KEY: CAPABILITIES,
    CLIENT_INFO_KEY: CLIENT,
}
TRACE_KEYS = ("traceparent", "tracestate")
IDEMPOTENCY_KEY = "actum/idempotency-key"

#: By tool, the arguments that its schema wants in headers too.
Mirrors = dict[str, tuple[Mirror, ...]]


def encode(
    request: int,
    method: str,
    params: Mapping[str, Any] | None,
    arguments: bytes | None,
    *,
    modern: bool,
    progress: bool,
    asker: Asker | None = None,
) -> tuple[bytes, Any]:
    """The request, and the value of its arguments. `asker` is given for a relayed call."""
    members = dict(params or ())
    given = members.pop("_meta", None)
    meta: dict[str, Any] = dict(_MODERN_META) if modern else {}
    if modern and asker is not None:
        meta[CAPABILITIES_KEY] = _capabilities_for(asker.respondent.modes)
        members |= asker.repeat or {}
    if given and isinstance(given, Mapping):
        meta |= {key: given[key] for key in (*TRACE_KEYS, IDEMPOTENCY_KEY) if isinstance(given.get(key), str)}
    if progress:
        meta["progressToken"] = request
    if meta:
        members["_meta"] = meta
    try:
        body, values = to_json(members), members.get("arguments")
        if arguments is not None:
            values = parse(arguments)  # Anything but one JSON value could add members of its own.
            body = b'%b%b"arguments":%b}' % (body[:-1], b"," if members else b"", one_line(arguments))
    except (ValueError, TypeError, RecursionError):
        raise NeverSent("The request can't be written as JSON.") from None
    return b'{"jsonrpc":"2.0","id":%d,"method":%b,"params":%b}' % (request, to_json(method), body), values


@functools.cache
def _capabilities_for(modes: frozenset[Mode]) -> dict[str, Any]:
    """For one call, less what its caller can't answer. So the server does what it would do for that caller."""
    declared = {key: each for key, each in CAPABILITIES.items() if key not in ("elicitation", "roots")}
    if elicitation := {key: each for key, each in CAPABILITIES["elicitation"].items() if key in modes}:
        declared["elicitation"] = elicitation
    return declared | ({"roots": {}} if "roots" in modes else {})


def mirrored(method: str, params: Mapping[str, Any], arguments: Any, mirrors: Mirrors) -> dict[str, str]:
    """The HTTP headers that repeat parts of a 2026 request."""
    headers = {"mcp-protocol-version": MODERN, "mcp-method": method}
    name = params.get({"resources": "uri", "tasks": "taskId"}.get(method.partition("/")[0], "name"))
    if isinstance(name, str):
        headers["mcp-name"] = name
        for header, path in mirrors.get(name, ()) if method == "tools/call" else ():
            value = arguments
            for key in path:
                value = value.get(key) if isinstance(value, dict) else None
            if isinstance(value, float) and value.is_integer():
                value = int(value)
            if isinstance(value, str | int | float):
                headers[header.decode()] = value if isinstance(value, str) else json.dumps(value)
    try:
        return {header: encode_value(value) for header, value in headers.items()}
    except UnicodeError:
        raise NeverSent("A value that goes in a header is not valid Unicode.") from None


def mirrors_by_tool(tools: list[Any]) -> Mirrors:
    found = {}
    for tool in tools:
        # A malformed tool gets no headers, and costs the others nothing.
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
            found[tool["name"]] = mirrors_of(tool["inputSchema"])
    return found
