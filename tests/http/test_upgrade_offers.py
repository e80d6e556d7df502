"""A request that offers another protocol, as `curl --http2` does, keeps its body."""

import pytest

from actum.app import create_app
from tests.http.test_connection_limits import ADA, connecting, head, limited, rest, status
from tests.support.servers import serving
from tests.support.web import API, Desk

OFFER = b"connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAMAAABk\r\n"
CHUNKED = b"transfer-encoding: chunked\r\n"
LAST = head(more=b"connection: close\r\n") + ADA


@pytest.mark.parametrize(
    "sent",
    [head(more=OFFER) + ADA, head(more=OFFER + CHUNKED, length=0) + b"f\r\n%b\r\n0\r\n\r\n" % ADA],
    ids=["length", "chunked"],
)
async def test_the_offer_is_declined_and_the_connection_goes_on(sent):
    async with limited() as connect:
        reader, _ = await connect(sent + sent + LAST)
        assert (await rest(reader)).count(b"Hello, Ada!") == 3


async def test_a_body_that_comes_later_is_not_taken_for_a_request():
    desk = Desk()
    async with limited(create_app(desk)) as connect:
        reader, writer = await connect(head(more=OFFER + b"expect: 100-continue\r\n", length=len(LAST)))
        assert await status(reader) == 100
        writer.write(LAST)
        assert (await status(reader), desk.calls) == (400, 0)


async def test_under_plain_uvicorn_a_lost_body_is_not_taken_for_no_arguments():
    desk = Desk()
    async with serving(create_app(desk), http="httptools") as url, connecting(url) as connect:
        reader, _ = await connect(head(f"{API}/who", more=OFFER) + ADA)
        assert (await status(reader), desk.calls) == (400, 0)
