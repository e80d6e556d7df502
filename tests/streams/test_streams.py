"""Streams: their pace, their memory, and each way in which one ends."""

import asyncio
import gc
import os
import runpy
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Protocol

import httpx2
import pytest

from actum import (
    Actions,
    Cancelled,
    ContractError,
    Failed,
    Internal,
    PerCall,
    Service,
    TransportError,
    action,
    contract,
)
from actum.app import App, create_app
from actum.client import connect
from actum.core import SURFACES, Invocation, Peer
from actum.deploy import Managed, Worker
from actum.http import HttpApi
from tests.streams.subject import tap
from tests.streams.subject.tap import Tap
from tests.support.servers import serving

ROOT = Path(tap.__file__).parent
ENDLESS = 10**12


@pytest.fixture(params=["local", "worker", "http", "redeclared"])
async def service(request):
    async with AsyncExitStack() as stack:
        if request.param == "http":
            yield connect(
                Tap,
                await stack.enter_async_context(serving(App(HttpApi(Tap(), send_timeout=2))))
                + "/api/actions",
            )
        elif request.param == "redeclared":
            yield Managed(Tap, runpy.run_path(tap.__file__)["Tap"]())
        else:
            yield Service(Tap()) if request.param == "local" else Worker(Tap, "tap:Tap", root=ROOT)


async def listed(items):
    return [each async for each in items]


async def test_a_slow_reader_slows_the_producer_and_leaving_the_loop_ends_it(service):
    async with service as client:
        async for _ in client.flow(ENDLESS, 10_000):
            assert await client.settled() < 3000  # A socket's buffers hold some megabytes.
            break
        await client.ended()


async def test_a_reader_may_leave_a_silent_stream(service):
    async with service as client:
        async for _ in client.drip():
            break
        await client.ended()


async def test_a_half_read_stream_does_not_keep_its_service_open(service):
    async with service as client:
        items = client.drip()
        await anext(items)
    with pytest.raises(Cancelled):
        await anext(items)


async def test_a_reader_that_stalls_is_cut_off(service, monkeypatch):
    monkeypatch.setattr("actum._core.call.reader.STALL", 0.2)
    async with service as client:
        items = client.flow(ENDLESS, 10_000)
        await anext(items)
        await client.ended()
        with pytest.raises((Cancelled, TransportError)):
            await listed(items)


async def test_a_plain_generator_keeps_one_thread_of_the_pool(service):
    async with service as client:
        [thread] = set(await listed(client.threads()))
    assert thread != threading.get_ident()


async def test_a_stream_asks_only_before_its_first_item(service):
    async with service.using(ask=lambda question: True) as client:
        assert await listed(client.curious(False)) == [1]
        items = client.curious(True)
        assert await anext(items) == 0
        with pytest.raises(Internal):
            await anext(items)


async def test_a_workers_death_midway_is_no_clean_end():
    async with Worker(Tap, "tap:Tap", root=ROOT) as client:
        items = client.drip()
        os.kill(await anext(items), signal.SIGKILL)
        with pytest.raises((Internal, Cancelled)):
            await anext(items)


@pytest.mark.parametrize("finishes", [True, False])
async def test_a_transition_lets_a_stream_finish_or_ends_it_after_the_drain(finishes):
    managed, new = Managed(Tap()), Tap()
    async with managed as client:
        items = client.flow(1000, 1000)
        await anext(items)
        change = asyncio.create_task(managed.transition(new, drain=30 if finishes else 0.05))
        while not new.made:
            await listed(client.flow(1))
        if finishes:
            assert len(await listed(items)) == 999
        await change
        if not finishes:
            with pytest.raises(Cancelled):
                await listed(items)


async def test_resources_last_for_the_stream_and_roll_back_unless_it_ends_well():
    events, actions = [], Actions("rows")

    @contextmanager
    def transaction():
        try:
            yield
        except BaseException:
            events.append("rollback")
            raise
        events.append("commit")

    @actions.action
    def rows(count: int) -> Iterator[int]:
        """Give rows."""
        try:
            yield from range(count)
        finally:
            events.append("closed")

    def read():
        with Service(actions, resources=[PerCall(transaction)]).blocking() as client:
            assert list(client.call(rows, 2)) == [0, 1]
            assert next(client.call(rows, ENDLESS)) == 0
            kept = client.call(rows, ENDLESS)
            assert next(kept) == 0
        return kept

    await asyncio.to_thread(read)
    assert events == ["closed", "commit", "closed", "rollback", "closed", "rollback"]


async def test_an_interceptor_surrounds_a_stream_and_cannot_repeat_it():
    async def meddle(call, proceed):
        if call.arguments["count"] == 0:
            return ["cached"]
        assert await proceed() == []
        return await proceed() if call.arguments["count"] == 2 else []

    async with Service(Tap(), interceptors=[meddle]) as client:
        assert await listed(client.flow(0)) == ["cached"]
        assert await listed(client.flow(1)) == ["1"]
        with pytest.raises(Internal):
            await listed(client.flow(2))


async def test_collecting_reports_its_count():
    service, reports = Service(Tap()), []
    peer = Peer(lambda *report: reports.append(report))
    async with service:
        call = Invocation(service.actions["tap.flow@1"], b'{"count": 2}', SURFACES["mcp"], peer=peer)
        assert (await service.call(call)).data == b'["1","2"]'
    assert reports[0] == (1, None, None)


async def test_http_keeps_an_early_failures_status_and_collects_on_request():
    async with (
        serving(create_app(Tap())) as url,
        httpx2.AsyncClient(base_url=f"{url}/api/actions/tap") as http,
    ):
        assert (await http.post("/flow", json={})).status_code == 400
        assert (await http.post("/curious", json={"late": False})).status_code == 428
        assert (
            await http.post("/flow", json={"count": 1})
        ).text == 'event: item\ndata: "1"\n\nevent: end\ndata: {}\n\n'
        as_json = {"Accept": "application/json"}
        assert (await http.post("/flow", json={"count": 2}, headers=as_json)).json() == ["1", "2"]
        assert (await http.post("/flow", json={"count": ENDLESS}, headers=as_json)).json()[
            "code"
        ] == "ResultTooLarge"


@pytest.mark.parametrize(
    "rest", [b"", b"event: end", b"event: item\ndata: 5\n\n", b"event: error\ndata: [\n\n"]
)
async def test_a_stream_that_is_cut_or_broken_is_a_transport_error(rest):
    body = b':\r\n\r\nevent: item\r\ndata: "1"\r\n\r\n' + rest
    answer = httpx2.MockTransport(
        lambda _: httpx2.Response(200, content=body, headers={"content-type": "text/event-stream"})
    )
    async with (
        httpx2.AsyncClient(transport=answer) as http,
        connect(Tap, "http://localhost/api", client=http) as client,
    ):
        items = client.flow(2)
        assert await anext(items) == "1"
        with pytest.raises(TransportError):
            await anext(items)


async def test_a_protocol_declares_a_stream_with_a_plain_def_and_a_client_implements_it():
    @contract("count")
    class Count(Protocol):
        @action
        def up(self) -> AsyncIterator[int]:
            """Count."""

    class Counter(Count):
        async def up(self):
            yield 1

    async with Service(Counter()) as inner, Service(Count, inner) as outer:
        assert await listed(outer.up()) == [1]


async def test_a_failed_stream_forms_no_cycle():
    actions, seen = Actions("rows"), []

    class Rows:
        pass

    @actions.action
    async def rows() -> AsyncIterator[int]:
        """Fail midway."""
        seen.append(weakref.ref(held := Rows()))
        yield id(held)
        raise Failed("No more.")

    service = Service(actions)
    async with service as client, serving(create_app(service)) as url, httpx2.AsyncClient() as http:
        gc.disable()
        try:
            try:
                await listed(client.rows())
            except Failed:
                assert "event: error" in (await http.post(f"{url}/api/actions/rows/rows")).text
            await asyncio.sleep(0.01)
            assert [each() for each in seen] == [None, None]
        finally:
            gc.enable()


@pytest.mark.parametrize(
    ("options", "problem"), [({"max_items": 0}, "whole number"), ({"cancellable": False}, "reader leaves")]
)
def test_wrong_options_are_refused_where_a_stream_is_declared(options, problem):
    async def rows() -> AsyncIterator[int]:
        """Give rows."""
        yield 1

    with pytest.raises(ContractError, match=problem):
        Actions("rows").action(rows, **options)


@pytest.mark.parametrize("own", [False, True], ids=["actum call", "a host's command"])
def test_a_command_prints_lines_as_they_come_and_ends_quietly_when_its_reader_leaves(own):
    program = "from actum.cli import commands; from tap import Tap; commands(Tap())()"
    start = ["-c", program] if own else ["-m", "actum", "call", "tap.py", "tap"]
    command = [sys.executable, "-B", *start, "flow", "--count", str(ENDLESS)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b'"1"\n'
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 4)


MILLION = """
import asyncio, sys
from actum import Service
from actum.client import connect
from actum.deploy import Worker
from tap import Tap

async def main(kind):
    service = {"local": Service(Tap()), "worker": Worker(Tap, "tap:Tap", root=".")}.get(kind) or connect(Tap, kind)
    async with service as client:
        peaks = []
        for count in 50_000, 1_000_000:
            number = 0
            async for item in client.flow(count, 100):
                number += 1
                assert int(item) == number
                if number % 50_000 == 1:
                    await asyncio.sleep(0.05)
            assert number == count
            peaks.append((await client.peak(), await Tap().peak()))
        print(max(after - before for before, after in zip(*peaks)))

asyncio.run(main(sys.argv[1]))
"""


@asynccontextmanager
async def in_a_process():
    command = [sys.executable, "-B", "-m", "actum", "serve", "tap.py", "--port", "0", "--grace", "1"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line.split()[1] for line in server.stdout if line.startswith("HTTP")).rpartition(
                "/tap/"
            )[0]
        finally:
            server.terminate()


@pytest.mark.once
@pytest.mark.parametrize("kind", ["local", "worker", "http"])
async def test_a_million_items_take_flat_memory_at_both_ends(kind):
    async with AsyncExitStack() as stack:
        where = await stack.enter_async_context(in_a_process()) if kind == "http" else kind
        grown = subprocess.check_output([sys.executable, "-B", "-c", MILLION, where], cwd=ROOT)
    assert int(grown) < 10_000  # Kilobytes. The items are 100 MB.
