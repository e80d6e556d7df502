"""The MCP client: talking to one server, over any transport."""
