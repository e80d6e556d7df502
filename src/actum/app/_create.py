"""`create_app`: every surface at its default path."""

from typing import Any, Unpack

from actum._settings import listed
from actum.app._app import App
from actum.http import Bearer, Docs, Health, HttpApi
from actum.http._guard import Settings, layers_of
from actum.http._part import Part
from actum.mcp import McpServer


def create_app(
    *services: object,
    name: str | None = None,
    version: str | None = None,
    assets_url: str | None = None,
    max_streams: int = 1024,
    sticky: bool | None = None,
    **settings: Unpack[Settings],
) -> App:
    """Make an ASGI app that serves actions over HTTP and MCP, with documentation and a health check.

    It serves /api/actions, /mcp, /openapi.json, /docs, /reference and /healthz. For other paths or
    fewer parts, use `App`.

    ```python
    from actum.testing import http_client
    from quickstart import greeter

    app = create_app(greeter, name="greeter", version="1.0")  # Serve it with `actum serve` or uvicorn.

    async with http_client(greeter, app) as client:
        assert await client.greet(name="Ada") == "Hello, Ada!"
    ```

    Args:
        services: Services, `Actions` or bare implementations. One of them may be an `McpServer`. It then
            serves /mcp as it was built, and its services get HTTP routes beside the others.
        name: The MCP server's name, and the documentation's title.
        version: The version that both of them give.
        assets_url: Where the documentation pages load their files from, as for `Docs`.
        max_streams: How many MCP clients may listen for changes at once.
        sticky: Whether all requests of an MCP session reach this process. Only then can a 2025 client be
            asked a question. Unless it is given, `actum serve` sets it when there is one worker.
        settings: Those of `HttpApi`: `auth`, `middleware`, `allowed_origins`, `allowed_hosts`, `max_body`,
            `body_timeout` and `send_timeout`. `auth` guards the actions; the documentation stays public.
    """
    servers = [each for each in services if isinstance(each, McpServer)]
    plain = [each for each in services if not isinstance(each, McpServer)]
    if part := next((each for each in plain if isinstance(each, Part)), None):
        raise TypeError(f"create_app takes services, and {type(part).__name__} is a part. Give parts to App.")
    if len(servers) > 1:
        raise ValueError("create_app was given two MCP servers. Use App(one.http('/a'), other.http('/b')).")
    server = servers[0] if servers else McpServer(*plain, name=name or "actum", version=version or "0")
    # Several parts read these, and only the first would find anything in a generator.
    shared: Any = {
        "middleware": layers_of(settings.get("middleware", ())),
        "allowed_origins": listed("allowed_origins", settings.get("allowed_origins")),
        "allowed_hosts": listed("allowed_hosts", settings.get("allowed_hosts")),
    }
    calls, auth = {**settings, **shared}, settings.get("auth")
    api = HttpApi(*server.own_services(), *plain, **calls)
    docs = Docs(
        api, title=name or server.name, version=version or server.version, assets_url=assets_url, **shared
    )
    tools = [each for each in server.services() if any(action.mcp.tool for action in each.actions.values())]
    parts: list[Part] = [
        api,
        server.http(max_streams=max_streams, sticky=sticky, **calls),
        docs,
        Health(*api.services(), *tools),
    ]
    if isinstance(auth, Bearer) and auth.resource is not None:
        parts.append(auth.resource)
    app = App(*parts)
    app.default_docs = docs
    return app
