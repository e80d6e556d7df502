"""The official SDK's `MCPServer` at its fastest: stateless, with JSON answers and no log of requests."""

from mcp.server import MCPServer

from benchmarks import work

server = MCPServer("work", log_level="ERROR")
for name, handler in work.handlers().items():
    server.add_tool(handler, name=name)


def build():
    return server.streamable_http_app(stateless_http=True, json_response=True)


if __name__ == "__main__":
    server.run()
