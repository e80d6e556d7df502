"""How `actum serve` ends."""

import asyncio
import os
import socket

import psutil
import pytest

from tests.serving.running import request, running, sent, started
from tests.support.mcp import HttpClient, over_stdio
from tests.support.waiting import until

FAILS_TO_OPEN = """
import contextlib
from actum import Service
from tests.serving.shop import Shop

@contextlib.asynccontextmanager
async def opened():
    raise OSError("no database")
    yield

service = Service(Shop, opened)
"""
FAILS_IN_A_WORKER = """
import multiprocessing
from tests.serving.shop import app

if multiprocessing.parent_process():
    raise OSError("no database")
"""


@pytest.mark.parametrize(
    ("source", "workers"),
    [(FAILS_TO_OPEN, "1"), (FAILS_TO_OPEN, "2"), (FAILS_IN_A_WORKER, "2")],
    ids=["one", "two", "import"],
)
async def test_a_failed_start_has_a_failing_status(source, workers, tmp_path):
    (tmp_path / "it.py").write_text(source)
    async with started(
        "-m", "actum", "serve", tmp_path / "it.py", "--port", "0", "--workers", workers
    ) as process:
        _, errors = await process.communicate()
        assert (process.returncode, b"no database" in errors) == (3, True)


@pytest.mark.parametrize("options", [["--workers", "2"], ["--reload"]], ids=" ".join)
async def test_workers_end_with_a_parent_that_is_killed(options):
    def has_ended(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    async with running("actum", *options) as (process, http):
        children = psutil.Process(process.pid).children()
        process.kill()
        await until(lambda: all(map(has_ended, children)))
        assert children
        socket.create_server((http.base_url.host, http.base_url.port)).close()


@pytest.mark.parametrize("server", ["actum", "uvicorn"])
async def test_a_stream_that_opens_after_sigterm_is_ended_at_once(server, tmp_path):
    (tmp_path / "late.py").write_text(
        "from tests.serving.shop import Shop, create_app\napp = create_app(Shop())"
    )
    client = HttpClient(None)
    listen = client.message("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    data = request("/mcp", listen, {**client.headers(listen), "expect": "100-continue"})
    head, _, body = data.partition(b"\r\n\r\n")

    def refuses():
        with socket.socket() as probe:
            return probe.connect_ex((http.base_url.host, http.base_url.port)) != 0

    options = {"app": "late:app", "env": {**os.environ, "PYTHONPATH": str(tmp_path)}}
    async with running(server, **options) as (process, http):
        with sent(http, head + b"\r\n\r\n") as late:
            assert b"100 Continue" in late.recv(100)
            process.terminate()
            await until(refuses)
            late.settimeout(10)
            late.sendall(body)
            assert b'"resultType":"complete"' in b"".join(iter(lambda: late.recv(4096), b""))
        await asyncio.wait_for(process.wait(), 10)


@pytest.mark.parametrize("returns", [True, False])
async def test_a_threaded_call_past_the_grace_time_is_answered_with_cancelled(returns, tmp_path):
    async with running("actum", "--grace", "0") as (process, http):
        call = asyncio.create_task(http.post("/api/actions/shop/block", json={"until": str(tmp_path / "go")}))
        await process.stdout.readuntil(b"blocking")
        process.terminate()
        assert ((await call).status_code, (await call).json()["code"]) == (503, "Cancelled")
        if returns:
            (tmp_path / "go").touch()
        _, errors = await process.communicate()
        assert (process.returncode, b"shop.block@1" in errors) == ((0, False) if returns else (1, True))


async def test_so_is_one_on_stdio(tmp_path):
    async with over_stdio("tests.serving.shop:app", "--grace", "0") as client:
        call = asyncio.create_task(client.call("block", until=str(tmp_path / "go")))
        await client.hear("blocking")
        client.process.terminate()
        assert (await call)["error"]["data"]["code"] == "Cancelled"
        (tmp_path / "go").touch()
        assert await client.process.wait() == 0
