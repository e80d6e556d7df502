"""What differs between the kinds of server that can be adopted.

All of them are built on the official SDK's low-level `Server`, which serves one connection on two streams. The
high-level ones have no public way to reach that, so the names of their private parts are here and nowhere else.
"""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from actum._core.action.declared_errors import ContractError
from actum.mcp._adopted.other_era import ServerWithReplay, noting_questions

#: Where FastMCP and the SDK's version 1, and then its version 2, keep the low-level server.
_LOW_LEVEL = ("_mcp_server", "_lowlevel_server")
#: FastMCP's lifespan, which lasts for all connections.
_LIFESPAN = "_lifespan_manager"
_OTHER_VERSION = (
    "Use a version of its library that Actum knows, or run the server on its own, behind a Gateway."
)

#: Serves one connection, given the streams that the server reads and writes, until the first one ends.
Serve = Callable[[Any, Any], Awaitable[None]]


def low_level_of(server: object) -> Any:
    """None if it is no server that can be adopted."""
    sdk = sys.modules.get("mcp.server.lowlevel.server")  # Whoever has such a server has imported this.
    for each in server, *(getattr(server, name, None) for name in _LOW_LEVEL):
        if sdk is not None and isinstance(each, sdk.Server):
            return each
    return None


class SdkServer:
    """A server object of FastMCP or of the official SDK."""

    def __init__(self, server: object) -> None:
        self._server, self._low_level = server, low_level_of(server)
        if self._low_level is None:
            raise TypeError(
                f"adopt() was given a {type(server).__name__}. Give a FastMCP, an MCPServer or a low-level Server."
            )
        self.name: str = self._low_level.name
        #: Whether it is built on the SDK's version 2, which speaks the revision of 2026.
        self.is_modern = "mcp.server.runner" in sys.modules
        self._check_has_no_auth()
        self._lifespan = getattr(server, _LIFESPAN, None)
        if self._lifespan is None and isinstance(server, getattr(sys.modules.get("fastmcp"), "FastMCP", ())):
            raise ContractError(f"Actum can't run the lifespan of {self.name}. {_OTHER_VERSION}")

    def encode(self, message: Any) -> bytes:
        """One of its messages, as its own stdio transport would write that."""
        left_out = {"exclude_unset" if self.is_modern else "exclude_none": True}
        text: str = message.model_dump_json(by_alias=True, **left_out)
        return text.encode()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Serve]:
        """Enter its lifespan, as its own HTTP app would: once, or in the SDK's version 1 for each connection."""
        self._check_has_no_auth()
        server = self._low_level
        async with AsyncExitStack() as stack:
            if self._lifespan is not None:
                await stack.enter_async_context(self._lifespan())
            if not self.is_modern:
                yield lambda read, write: server.run(read, write, server.create_initialization_options())
                return
            from mcp.server.runner import serve_dual_era_loop

            state = await stack.enter_async_context(server.lifespan(server))
            if self._lifespan is not None:
                stack.enter_context(noting_questions(self._server))
            served: Any = ServerWithReplay(server)
            yield lambda read, write: serve_dual_era_loop(
                served, read, write, lifespan_state=state, init_options=server.create_initialization_options()
            )

    def _check_has_no_auth(self) -> None:
        """A server's `auth=` is applied by its HTTP app, which no adopted call passes through.

        FastMCP checks a tool's own `auth=` itself, unless it is told that it runs on stdio. It is not told so, and
        no call brings it a token, so it hides and refuses such a tool.
        """
        holders = {"auth": self._server, "settings.auth": getattr(self._server, "settings", None)}
        found = {place: each.auth for place, each in holders.items() if hasattr(each, "auth")}
        if not found and self._server is not self._low_level:  # A low-level server has no auth.
            raise ContractError(
                f"Actum can't tell whether {self.name} has an auth= of its own. {_OTHER_VERSION}"
            )
        for place, auth in found.items():
            if auth is not None:
                raise ContractError(
                    f"{self.name} has an auth= of its own, which Actum can't apply. Give auth= to the app and "
                    f"require_scopes= to adopt(), and then set server.{place} = None. Or run the server on its "
                    "own, behind a Gateway."
                )
