"""Serving MCP over HTTP and stdio."""
