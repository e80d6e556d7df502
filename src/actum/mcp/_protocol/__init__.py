"""MCP's messages and methods, with no I/O."""
