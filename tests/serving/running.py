"""Servers in processes of their own."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import sys

import httpx2
import psutil

from tests.support.programs import free_port
from tests.support.waiting import until

APP = "tests.serving.shop:app"
MB = 1_000_000
SERVERS = {
    "uvicorn": "uvicorn {app} --port {port} --log-level warning",
    "hypercorn": "hypercorn {app} --bind 127.0.0.1:{port} --workers 0",
    "granian": "granian {app} --interface asgi --port {port} --log-level warning",
    "actum": "actum serve {app} --port {port}",
}


@contextlib.asynccontextmanager
async def started(*words, **options):
    pipe = asyncio.subprocess.PIPE
    options = {"stdout": pipe, "stderr": pipe, "limit": 1 << 26, **options}
    process = await asyncio.create_subprocess_exec(sys.executable, *words, start_new_session=True, **options)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.communicate(b"" if process.stdin else None)


@contextlib.asynccontextmanager
async def running(server, *more, app=APP, **options):
    port = free_port()
    words = SERVERS[server].format(app=app, port=port).split()
    async with (
        started("-m", *words, *more, **options) as process,
        httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=30) as http,
    ):

        async def is_up():
            assert process.returncode is None, (await process.stderr.read()).decode()
            with contextlib.suppress(httpx2.TransportError):
                return (await http.get("/healthz")).status_code == 200

        await until(is_up)
        yield process, http


def memory(process):
    parent = psutil.Process(process.pid)
    return sum(each.memory_info().rss for each in [parent, *parent.children(recursive=True)])


def request(path, body, headers=None, method="POST"):
    data = b"" if body is None else json.dumps(body).encode()
    fields = {
        "host": "localhost",
        "content-type": "application/json",
        "content-length": len(data),
        **(headers or {}),
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{method} {path} HTTP/1.1\r\n{head}\r\n".encode() + data


def sent(http, data):
    """A connection that has sent `data`, and reads only when the test does."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    connection.settimeout(30)
    connection.connect((http.base_url.host, http.base_url.port))
    connection.sendall(data)
    return connection
