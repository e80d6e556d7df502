"""Actions as MCP tools, over stdio and Streamable HTTP, and views: tools that change while it serves."""

from typing import TYPE_CHECKING

from actum.mcp._adopted.service import adopt
from actum.mcp._server.server import McpServer

if TYPE_CHECKING:
    from actum.mcp._views.bindings import Binding, ProjectionConflict, ProjectionError, bind
    from actum.mcp._views.view import Changed, Offered, View
else:
    # Most servers have no views, and start sooner without their code.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'actum.mcp' has no attribute {name!r}")
        from actum.mcp._views import bindings, view

        return getattr(view if name in ("Changed", "Offered", "View") else bindings, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__} - {"TYPE_CHECKING"})


__all__ = [
    "Binding",
    "Changed",
    "McpServer",
    "Offered",
    "ProjectionConflict",
    "ProjectionError",
    "View",
    "adopt",
    "bind",
]
