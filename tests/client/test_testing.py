import json

import httpx2
import pytest

from actum import Forbidden
from actum.app import create_app
from actum.http import Bearer
from actum.testing import http_client, mcp_client, mcp_request
from tests.support.lab import Lab
from tests.support.mcp import VERSIONS


async def nobody(token):
    return None


@pytest.mark.parametrize("protocol", VERSIONS)
@pytest.mark.parametrize(("path", "status"), [("/mcp", 401), ("mcp", 401), ("/tools", 404)])
async def test_a_refused_mcp_connection_gives_its_status(protocol, path, status):
    with pytest.raises(httpx2.HTTPStatusError) as raised:
        async with mcp_client(create_app(Lab(), auth=Bearer(nobody)), path=path, protocol=protocol):
            pass
    assert raised.value.response.status_code == status


async def test_an_implementation_in_place_of_an_app_is_told_the_fix():
    with pytest.raises(TypeError, match="create_app"):
        http_client(Lab, Lab())
    with pytest.raises(TypeError, match="create_app"):
        async with mcp_client(Lab()):
            pass


@pytest.mark.parametrize("params", [[], [1], "text", {"_meta": 3}])
def test_mcp_request_sends_what_is_no_object_as_it_is(params):
    assert json.loads(mcp_request("http://localhost/mcp", "tools/call", params).content)["params"] == params


async def test_http_client_calls_at_its_base_url():
    app = create_app(Lab(), allowed_hosts=["lab.example.test"])
    async with http_client(Lab, app, base_url="http://lab.example.test") as lab:
        assert await lab.echo("here") == "here"
    async with http_client(Lab, app, base_url="http://other.example.test") as lab:
        with pytest.raises(Forbidden, match="allowed_hosts"):
            await lab.echo()
