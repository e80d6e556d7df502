"""`current_call().client`."""

import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, types

from actum import Service
from actum._core.caller.client_info import client_in
from actum.app import create_app
from actum.deploy import Worker
from actum.mcp._server.session_ids import facts_in
from tests.mcp import named_server
from tests.mcp.named_server import desk
from tests.support.servers import serving

INFO = types.Implementation(name="Zoë's ask-me.app", version="1.2")


async def named_by(server, mode):
    async with Client(server, mode=mode, client_info=INFO) as client:
        return (await client.call_tool("which")).structured_content["value"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_handler_learns_the_clients_name_over_http_and_stdio(mode):
    arguments = ["-m", "actum", "serve", named_server.__file__, "--stdio"]
    async with serving(create_app(desk)) as url:
        for server in f"{url}/mcp", StdioServerParameters(command=sys.executable, args=arguments):
            assert await named_by(server, mode) == [INFO.name, "1.2"]


async def test_so_does_one_in_a_worker():
    async with serving(create_app(Worker(desk, "named_server:desk", root=Path(__file__).parent))) as url:
        assert await named_by(f"{url}/mcp", "auto") == [INFO.name, "1.2"]


async def test_there_is_none_where_none_was_given():
    async with Service(desk) as client:
        assert await client.which() is None
    for session in b"abc", b"abc~zz", b"abc~31", b"abc~" + b"[1,2]".hex().encode(), b"~\xff":
        assert client_in(facts_in(session).client) is None
    assert client_in({"name": "a" * 99, "version": 1}) == ("a" * 64, "")
