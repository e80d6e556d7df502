"""A small service, and ways to reach an ASGI app, for the tests of HTTP."""

import asyncio
import contextlib

import httpx2

from actum import ActionError, Identity, action, contract, current_call
from actum.testing import mcp_request

API = "/api/actions/desk"


class Closed(ActionError, status=409):
    """The desk is closed."""

    until: str


@contract("desk")
class Desk:
    """A help desk."""

    def __init__(self):
        self.calls = 0
        self.entered, self.cleaned = asyncio.Event(), asyncio.Event()

    @action(errors=[Closed])
    async def greet(self, name: str) -> str:
        """Greet someone."""
        self.calls += 1
        if name == "late":
            raise Closed(until="9")
        if name == "crash":
            raise RuntimeError("a secret")
        return f"Hello, {name}!"

    @action
    async def who(self) -> str | None:
        """Name the caller."""
        self.calls += 1
        await asyncio.sleep(0)
        return getattr(current_call().identity, "subject", None)

    @action
    async def hang(self) -> None:
        """Wait until cancelled, and take several turns of the loop to clean up."""
        self.entered.set()
        try:
            await asyncio.Event().wait()
        finally:
            for _ in range(5):
                await asyncio.sleep(0.001)
            self.cleaned.set()

    @action(http=False, mcp=False)
    async def local(self) -> None:
        """Stay at home."""


@contract("vault")
class Vault:
    @action(scopes=["vault:read", "vault:open"])
    async def unlock(self) -> str:
        """Open the vault."""
        return "open"


async def verify(token):
    """Takes `ok-NAME`, and `ok-NAME+SCOPE+SCOPE`."""
    subject, *scopes = token.removeprefix("ok-").split("+")
    return Identity(subject, scopes) if token.startswith("ok-") else None


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@contextlib.asynccontextmanager
async def browsing(app, base_url="http://localhost", **transport):
    """A client of `app` in memory, with the app's lifespan running."""
    async with lifespan(app), client_of(app, base_url, **transport) as client:
        yield client


def client_of(app, base_url="http://localhost", **transport):
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app, **transport), base_url=base_url)


@contextlib.asynccontextmanager
async def lifespan(app):
    given, sent = asyncio.Queue(), asyncio.Queue()
    task = asyncio.create_task(app({"type": "lifespan", "state": {}}, given.get, sent.put))
    given.put_nowait({"type": "lifespan.startup"})
    if (await sent.get())["type"] != "lifespan.startup.complete":
        await task
    try:
        yield
    finally:
        given.put_nowait({"type": "lifespan.shutdown"})
        await task


def request(surface, name, arguments=None, headers=None, *, base="http://localhost", contract="desk"):
    """One call, as a request to either surface of `create_app`."""
    if surface == "mcp":
        return mcp_request(f"{base}/mcp", "tools/call", {"name": name, "arguments": arguments or {}}, headers)
    return httpx2.Request(
        "POST", f"{base}/api/actions/{contract}/{name}", json=arguments or {}, headers=headers
    )


def value(response):
    assert response.status_code == 200, response.text
    is_mcp = response.request.url.path == "/mcp"
    return response.json()["result"]["structuredContent"]["value"] if is_mcp else response.json()


async def send_and_leave(call, started):
    """Send a request on a real socket, and close it once `started` is set."""
    _, writer = await asyncio.open_connection(call.url.host, call.url.port)
    head = b"".join(b"%b: %b\r\n" % pair for pair in call.headers.raw)
    writer.write(b"POST %b HTTP/1.1\r\n%b\r\n%b" % (call.url.raw_path, head, call.read()))
    await asyncio.wait_for(started.wait(), 20)
    writer.close()
    await writer.wait_closed()
