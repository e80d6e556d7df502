"""A plain generator that waits for its next item holds up no other action."""

import asyncio
import threading
from collections.abc import Iterator

import httpx2

from actum import Actions
from actum.app import create_app
from tests.support.servers import serving


async def test_other_actions_go_on_after_every_reader_of_a_quiet_generator_has_left():
    logs, news = Actions("logs"), threading.Event()

    @logs.action
    def follow() -> Iterator[int]:
        """Wait for news."""
        yield 1
        news.wait()

    @logs.action
    def recent() -> Iterator[int]:
        """Stream at once."""
        yield 2

    @logs.action
    def count() -> int:
        """Answer at once."""
        return 3

    async with (
        serving(create_app(logs)) as url,
        httpx2.AsyncClient(base_url=f"{url}/api/actions/logs") as http,
    ):
        try:
            for _ in range(40):
                async with http.stream("POST", "/follow") as response:
                    assert response.status_code == 200
            async with asyncio.timeout(20):
                assert (await http.post("/count", timeout=None)).json() == 3
                assert "data: 2" in (await http.post("/recent", timeout=None)).text
        finally:
            news.set()
