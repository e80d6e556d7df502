"""FastMCP at its fastest: stateless, with JSON answers. `processes.py` turns its logs and telemetry off."""

from fastmcp import FastMCP

from benchmarks import work

server = FastMCP("work", dereference_schemas=False)
for name, handler in work.handlers().items():
    server.tool(handler, name=name)


def build():
    return server.http_app(stateless_http=True, json_response=True)


if __name__ == "__main__":
    server.run(show_banner=False)
