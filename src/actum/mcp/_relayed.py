"""Actions that stand for another MCP server's tools, prompts and resources."""

from actum._core.action.relayed import McpError, RelayedSpec, relayed_action

__all__ = ["McpError", "RelayedSpec", "relayed_action"]
