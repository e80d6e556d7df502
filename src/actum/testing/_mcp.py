"""MCP requests and the official client, for tests."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

import httpx2
from starlette.types import ASGIApp

from actum._extras import extra
from actum.mcp._protocol.headers import encode_value
from actum.mcp._protocol.messages import CAPABILITIES_KEY, CLIENT_INFO_KEY, LEGACY, MODERN, VERSION_KEY
from actum.testing._asgi import StreamingTransport, checked

if TYPE_CHECKING:
    from mcp import Client

_META = {
    CAPABILITIES_KEY: {},
    CLIENT_INFO_KEY: {"name": "actum.testing", "version": "1"},
}


def mcp_request(
    url: str, method: str, params: Any = None, headers: Mapping[str, str] | None = None
) -> httpx2.Request:
    """Build one raw MCP request of revision 2026-07-28, to test statuses, headers or malformed arguments.

    It fills in `_meta` and MCP's headers, and checks nothing. Send it with an httpx2 client.

    ```python
    import httpx2
    from actum.app import create_app
    from quickstart import greeter

    request = mcp_request("http://localhost/mcp", "tools/call", {"name": "greet", "arguments": {"name": 7}})

    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(create_app(greeter))) as client:
        assert (await client.send(request)).json()["result"]["isError"]
    ```

    Args:
        url: The MCP endpoint's whole URL.
        method: Such as "tools/list" or "tools/call".
        params: Any JSON. A `_meta` in it is merged shallowly over the defaults.
        headers: More headers. Neither they nor `_meta` can change the protocol version.
    """
    sent = httpx2.Headers(
        {"Accept": "application/json, text/event-stream", "Mcp-Method": encode_value(method)}
    )
    params = {} if params is None else params
    if isinstance(params, Mapping):
        meta = params.get("_meta") or {}
        params = {
            **params,
            "_meta": {**_META, **meta, VERSION_KEY: MODERN} if isinstance(meta, Mapping) else meta,
        }
        key = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}.get(method)
        key = "taskId" if method.startswith("tasks/") else key
        if isinstance(name := params.get(key), str):
            sent["Mcp-Name"] = encode_value(name)
    sent.update(headers)
    sent["MCP-Protocol-Version"] = MODERN
    return httpx2.Request(
        "POST", url, headers=sent, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    )


@asynccontextmanager
async def mcp_client(
    app: ASGIApp,
    *,
    path: str = "/mcp",
    protocol: str = MODERN,
    headers: Mapping[str, str] | None = None,
    base_url: str = "http://localhost",
) -> AsyncIterator["Client"]:
    """The official MCP client, connected to an app in memory, to test what an MCP client sees.

    No lifespan runs. It needs the `testing` extra.

    ```python
    from actum.app import create_app
    from quickstart import greeter

    async with mcp_client(create_app(greeter)) as client:
        result = await client.call_tool("greet", {"name": "Ada"})
        assert result.structured_content == {"value": "Hello, Ada!"}
    ```

    Args:
        app: The ASGI app that serves MCP.
        path: Its MCP endpoint.
        protocol: The revision of MCP to speak, such as "2025-11-25". By default, the newest.
        headers: Sent with every request, such as `Authorization`.
        base_url: The address that the app sees. Change it to test `allowed_hosts`.

    Raises:
        httpx2.HTTPStatusError: The app refused the connection, as for a missing token or a wrong path.
    """
    with extra("testing", "mcp_client"):
        from mcp import Client
        from mcp.client.streamable_http import streamable_http_client

    if protocol not in (MODERN, *LEGACY):
        raise ValueError(f"protocol is {protocol!r}. Give one of: {', '.join((MODERN, *LEGACY))}.")
    failure: Exception | None = None
    offering = _RevisionOffer(protocol)
    async with AsyncExitStack() as stack:
        http = await stack.enter_async_context(
            httpx2.AsyncClient(transport=StreamingTransport(checked(app)), headers=headers, auth=offering)
        )
        transport = streamable_http_client(f"{base_url.rstrip('/')}/{path.lstrip('/')}", http_client=http)
        try:
            client = await stack.enter_async_context(
                Client(transport, mode="auto" if protocol == MODERN else "legacy")
            )
        except ExceptionGroup as error:  # The client's own error hides the status.
            if (answer := offering.last_answer) is None or not answer.is_error:
                raise
            message = (
                f"The app answered HTTP {answer.status_code} at {path}. Check path=, headers= and protocol=."
            )
            raise httpx2.HTTPStatusError(message, request=answer.request, response=answer) from error
        if client.protocol_version != protocol:
            failure = RuntimeError(
                f"The server agreed {client.protocol_version}, not {protocol}. See its protocols=."
            )
        else:
            try:
                yield client
            except Exception as error:  # Raised outside the client's task groups, which would wrap it.
                failure = error
    if failure is not None:
        raise failure


class _RevisionOffer(httpx2.Auth):
    """The official client always offers the newest revision in `initialize`. This puts the chosen one there."""

    def __init__(self, protocol: str) -> None:
        self._protocol = protocol
        self.last_answer: httpx2.Response | None = None

    def auth_flow(self, request: httpx2.Request) -> Any:
        if b'"method":"initialize"' in request.content:
            offer = b'"protocolVersion":"%b"'
            body = request.content.replace(offer % LEGACY[0].encode(), offer % self._protocol.encode(), 1)
            request = httpx2.Request(
                "POST", request.url, headers=request.headers, content=body, extensions=request.extensions
            )
        self.last_answer = yield request
