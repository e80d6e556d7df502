"""An HTTP client that calls an ASGI app in memory."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from typing import TypeVar

import httpx2
from starlette.types import ASGIApp, Message

from actum import Service
from actum._os.tasks import outlast
from actum.client import connect


def checked(app: ASGIApp) -> ASGIApp:
    if not callable(app) or isinstance(app, type):
        raise TypeError(f"{app!r} is no ASGI app. Give create_app(...) of it, or the App that serves it.")
    return app


class StreamingTransport(httpx2.AsyncBaseTransport):
    """httpx2's own transport waits for the whole response, and an event stream never ends."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = _Exchange(self._app, request, await request.aread())
        try:
            start = await exchange.next()
        except BaseException:
            await exchange.aclose()
            raise
        return httpx2.Response(start["status"], headers=start.get("headers", []), stream=exchange)


class _Exchange(httpx2.AsyncByteStream):
    def __init__(self, app: ASGIApp, request: httpx2.Request, body: bytes) -> None:
        url = request.url
        scope = {
            "type": "http",
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "method": request.method,
            "scheme": url.scheme,
            "path": url.path,
            "raw_path": url.raw_path.partition(b"?")[0],
            "query_string": url.query,
            "root_path": "",
            "headers": [(name.lower(), value) for name, value in request.headers.raw],
            "server": (url.host, url.port),
            "client": ("127.0.0.1", 0),
        }
        self._unread = [{"type": "http.request", "body": body}]
        self._sent: asyncio.Queue[Message | None] = asyncio.Queue()
        self._closed = asyncio.Event()
        self._task = asyncio.ensure_future(app(scope, self._receive, self._sent.put))
        self._task.add_done_callback(lambda _: self._sent.put_nowait(None))

    async def _receive(self) -> Message:
        if self._unread:
            return self._unread.pop()
        await self._closed.wait()
        return {"type": "http.disconnect"}

    async def next(self) -> Message:
        message = await self._sent.get()
        if message is None:
            self._task.result()
            raise httpx2.ReadError("The application returned before it had answered.")
        return message

    async def __aiter__(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            message = await self.next()
            more = message.get("more_body", False)
            yield message.get("body", b"")

    async def aclose(self) -> None:
        self._closed.set()
        # As on a socket, a 2025 call goes on after its client has gone. Anything else ends at once.
        await outlast(asyncio.ensure_future(asyncio.wait([self._task], timeout=0.1)))


T = TypeVar("T")


def http_client(
    contract: Callable[..., T],
    app: ASGIApp,
    *,
    path: str = "/api/actions",
    headers: Mapping[str, str] | None = None,
    base_url: str = "http://localhost",
) -> Service[T]:
    """A typed client that calls an app in memory, through its real routes, middleware and authentication.

    It is `connect` with no socket. No lifespan runs, so the app's services open at their first call
    unless the test holds them open.

    ```python
    from actum.app import create_app
    from quickstart import greeter

    async with http_client(greeter, create_app(greeter)) as client:
        assert await client.greet(name="Ada") == "Hello, Ada!"
    ```

    Args:
        contract: The class with `@contract`, or the `Actions`, whose actions to call.
        app: The ASGI app that serves them.
        path: The prefix of its action routes.
        headers: Sent with every request, such as `Authorization`.
        base_url: The address that the app sees. Change it to test `allowed_hosts`.
    """
    client = httpx2.AsyncClient(
        transport=httpx2.ASGITransport(checked(app)), base_url=base_url, trust_env=False
    )
    return connect(contract, path, headers=headers, client=client)
