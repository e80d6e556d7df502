"""What a message holds outside its arguments can't fill the server's memory."""

import pytest

from actum.mcp import McpServer
from tests.support.lab import Lab
from tests.support.mcp import over_http, value

MANY = [{}] * 1000


@pytest.mark.parametrize("member", ["_meta", "inputResponses", "requestState", "context"])
async def test_too_many_values_outside_the_arguments_are_refused(member):
    async with over_http(McpServer(Lab())) as client:
        sent = client.message("tools/call", {"name": "echo", "arguments": {"text": "a"}}, id=7)
        sent["params"].setdefault(member, {})["x"] = MANY
        response, message = await client.post(sent)
    assert (response.status_code, message["id"], message["error"]["code"]) == (400, 7, -32600)
    assert "over 1000 values" in message["error"]["message"]


async def test_text_and_arguments_are_not_counted():
    text = '{"a": [1, 2]}, \\' * 2000
    async with over_http(McpServer(Lab())) as client:
        sent = client.message("tools/call", {"name": "echo", "arguments": {"text": text}})
        sent["params"]["_meta"] = {**sent["params"]["_meta"], "note": text}
        assert value((await client.post(sent))[1]) == text
        sent["params"]["arguments"]["text"] = MANY
        assert (await client.post(sent))[1]["result"]["isError"]
