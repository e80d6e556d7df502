"""Real servers on loopback."""

import asyncio
import contextlib
import socket

import uvicorn


class _Server(uvicorn.Server):
    def __init__(self, config):
        super().__init__(config)
        self.ready = asyncio.Event()

    async def startup(self, sockets=None):
        await super().startup(sockets)
        self.ready.set()

    def capture_signals(self):
        return contextlib.nullcontext()


@contextlib.asynccontextmanager
async def serving(app, **settings):
    """Serve an ASGI app with uvicorn on the test's own loop, and yield its base URL."""
    server = _Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=2, **settings))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = asyncio.create_task(server.serve([listener]))
        ready = asyncio.create_task(server.ready.wait())
        try:
            await asyncio.wait([task, ready], return_when=asyncio.FIRST_COMPLETED)
            assert server.started, "the server did not start"
            yield url
        finally:
            ready.cancel()
            server.should_exit = True
            await task
