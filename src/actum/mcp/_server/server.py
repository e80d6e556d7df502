"""`McpServer`: the transports that serve an offering of tools."""

import copy
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal, Unpack

from actum._core.service.service import services_of
from actum._os.stdout import reserve_stdin, reserve_stdout
from actum._settings import check_counts, check_timeouts
from actum.mcp._protocol.dispatch import Protocol
from actum.mcp._protocol.messages import LEGACY, MODERN
from actum.mcp._server.offering import Offering
from actum.mcp._server.table import ToolTable
from actum.mcp._views.bindings import Binding

if TYPE_CHECKING:
    from actum.http.parts import Settings
    from actum.mcp._server.http import McpEndpoint

_MAX_MESSAGE = 4 * 1024 * 1024


class McpServer(Offering):
    """Serves the MCP-enabled actions of `services` as tools.

    Serve it with `run_stdio()`, or give `http()` to an `App`.

    ```python
    from actum.testing import mcp_client
    from quickstart import greeter

    server = McpServer(greeter, name="greeter", version="1.0")
    async with mcp_client(server.http()) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["greet"]
    ```

    Args:
        name: The server's name, as clients see it.
        version: The server's version, as clients see it.
        instructions: Guidance for the model. It is the host's own text, and approvals don't cover it.
        protocols: The revisions to speak.
        schemas: "exact" publishes JSON Schema as pydantic makes it, references and all.
        views: Bindings by view name, offered for as long as the server serves.
        hide_forbidden: Leave out of a caller's list the tools whose scopes it lacks.
        show_unapproved: List a governed service's tools before they are approved. Calls are still refused.
    """

    def __init__(
        self,
        *services: object,
        name: str = "actum",
        version: str = "0",
        instructions: str | None = None,
        protocols: Iterable[str] = (MODERN, *LEGACY),
        schemas: Literal["portable", "exact"] = "portable",
        views: Mapping[str, Iterable[Binding]] | None = None,
        hide_forbidden: bool = False,
        show_unapproved: bool = False,
    ) -> None:
        if schemas not in ("portable", "exact"):
            raise ValueError(f"schemas is {schemas!r}. Give 'portable' or 'exact'.")
        if not isinstance(name, str):
            raise TypeError(f"name is {name!r}. Give a string.")
        if not isinstance(instructions, str | None):
            raise TypeError(f"instructions is a {type(instructions).__name__}. Give one string.")
        self._name, self._version = name, str(version)
        table = ToolTable(hides_forbidden=hide_forbidden, shows_unapproved=show_unapproved)
        self._protocol = Protocol(
            table, name=name, version=self._version, instructions=instructions, protocols=protocols
        )
        super().__init__(name, services_of(*services), table, views, exact=schemas == "exact")

    def http(
        self,
        path: str = "/mcp",
        *,
        max_streams: int = 1024,
        sticky: bool | None = None,
        **settings: "Unpack[Settings]",
    ) -> "McpEndpoint":
        """The Streamable HTTP endpoint, for an `App`.

        Args:
            max_streams: Past this many open listeners, another is refused. Give 0 on a host that can't stream,
                such as AWS Lambda: `GET` then answers 405.
            sticky: Whether all requests of a session reach this process. Only then can a 2025 client be asked
                a question. Unless it is given, `actum serve` sets it when there is one worker.
        """
        from actum.mcp._server.http import McpEndpoint

        protocol = copy.copy(self._protocol)
        protocol.notifies = max_streams != 0
        return McpEndpoint(self, protocol, path, max_streams, sticky, settings)

    async def run_stdio(
        self,
        *,
        identity: object = None,
        max_line: int = _MAX_MESSAGE,
        grace: float = 30,
        send_timeout: float | None = 60,
    ) -> None:
        """Serve until the input ends or SIGTERM comes, and then give pending calls `grace` seconds.

        Standard input and output belong to the protocol from here until the process exits:
        whatever else is printed goes to standard error. Raises `TimeoutError` if the client has
        16 MiB waiting, and reads none of it for `send_timeout` seconds.

        Args:
            identity: Who makes the calls, since stdio has no authentication.
            max_line: The largest message that it reads, in bytes.
            grace: Seconds that pending calls get at the end.
            send_timeout: Seconds to wait for a client that doesn't read, or None for no limit.
        """
        from actum.mcp._server.stdio import StdioConnection

        check_counts(max_line=max_line)
        check_timeouts(send_timeout=send_timeout)
        reserve_stdout()
        reserve_stdin()
        async with self._serving():
            await StdioConnection(self._protocol, self._table, identity, max_line, send_timeout).serve(grace)
