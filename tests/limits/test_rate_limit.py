import asyncio
import contextlib
import signal
import subprocess
import time
import tracemalloc

import pytest
import redis

from actum import Identity, Internal, Overloaded, Service, Unavailable
from actum.app import create_app
from actum.http import Bearer
from actum.limits import RateLimit
from tests.support.programs import free_port, program
from tests.support.web import Desk, bearer, browsing, request, verify


class Redis:
    def __init__(self, folder):
        port = free_port()
        self.url = f"redis://127.0.0.1:{port}"
        self.command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--dir", folder]

    def start(self):
        self.process = subprocess.Popen([*self.command, "--save", ""], stdout=subprocess.DEVNULL)
        with redis.from_url(self.url) as client:
            while self.process.poll() is None:
                with contextlib.suppress(redis.ConnectionError):
                    return client.ping()
                time.sleep(0.02)
        raise RuntimeError("redis-server did not start")

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def server(tmp_path):
    server = Redis(tmp_path)
    server.start()
    yield server
    server.stop()


@pytest.fixture(params=["memory", "redis"])
def storage(request):
    return "memory://" if request.param == "memory" else request.getfixturevalue("server").url


def limited(*rates, desk=None, **settings):
    return Service(Desk, desk or Desk(), interceptors=[RateLimit(rate, **settings) for rate in rates])


async def passes(service, identity=None):
    async with service.as_(identity) as desk:
        try:
            await desk.who()
        except Overloaded:
            return False
    return True


async def test_each_identity_has_one_count_over_http_and_mcp(storage):
    desk = Desk()
    async with browsing(
        create_app(limited("2/minute", desk=desk, storage=storage), auth=Bearer(verify))
    ) as client:
        ada = [
            await client.send(request(each, "who", headers=bearer("ok-ada"))) for each in ["http", "mcp"] * 2
        ]
        assert ["Overloaded" in each.text for each in ada] == [False, False, True, True]
        assert ada[2].status_code == 429
        assert all(30 < int(each.headers["retry-after"]) <= 60 for each in ada[2:])
        assert (await client.send(request("http", "who", headers=bearer("ok-bob")))).status_code == 200
    assert desk.calls == 3


async def test_a_call_passes_after_retry_after(storage):
    async with limited("1/second", storage=storage) as desk:
        with pytest.raises(Overloaded) as refusal:
            while True:
                await desk.who()
        await asyncio.sleep(refusal.value.retry_after + 0.05)
        assert await desk.who() is None


async def test_a_call_that_one_rate_refuses_does_not_use_up_another(storage):
    async with limited("2/hour; 1/minute", storage=storage) as desk:
        await desk.who()
        for _ in range(3):
            with pytest.raises(Overloaded, match="1 per 1 minute") as refusal:
                await desk.who()
            assert refusal.value.retry_after <= 60


async def test_a_limit_may_cover_some_actions_only():
    async with limited("1/minute", actions=[Desk.greet]) as desk:
        await desk.greet(name="Ada")
        with pytest.raises(Overloaded):
            await desk.greet(name="Ada")
        assert await desk.who() is None


async def test_an_identity_without_a_subject_needs_a_key(caplog):
    with pytest.raises(Internal):
        await passes(limited("1/minute"), {"team": "red"})
    assert "key=lambda call" in caplog.text
    service = limited("1/minute", key=lambda call: call.identity["team"])
    assert [await passes(service, {"team": team}) for team in ("red", "red", "blue")] == [True, False, True]


async def test_memory_forgets_identities_whose_window_has_passed(monkeypatch):
    service, clock = limited("1/minute"), time.monotonic
    async with service:
        tracemalloc.start()
        try:
            for number in range(500):
                await passes(service, number)
            remembering = tracemalloc.take_snapshot()
            monkeypatch.setattr(time, "monotonic", lambda: clock() + 61)
            assert await passes(service, 0)
            forgotten = tracemalloc.take_snapshot()
        finally:
            tracemalloc.stop()
    limits = [tracemalloc.Filter(True, "*limits*.py"), tracemalloc.Filter(False, __file__)]
    before, after = (
        sum(block.size for block in each.filter_traces(limits).traces) for each in (remembering, forgotten)
    )
    assert after < before / 4


async def test_workers_share_one_exact_count_on_redis_which_holds_no_subject(server):
    workers = [limited("10/minute", storage=server.url) for _ in range(3)]
    assert sum(await asyncio.gather(*(passes(each, Identity("ada@shop")) for each in workers * 10))) == 10
    with redis.from_url(server.url) as client:
        [key] = client.keys()
    assert b"ada@shop" not in key


async def test_while_redis_is_down_calls_are_refused_or_allowed_and_then_it_recovers(server, caplog):
    strict, lenient = (
        limited("9/minute", storage=server.url, when_down=each) for each in ("refuse", "allow")
    )
    assert await passes(strict)
    server.stop()
    with pytest.raises(Unavailable):
        await passes(strict)
    assert await passes(lenient)
    assert "store is down" in caplog.text
    server.start()
    async with asyncio.timeout(20):
        while True:
            with contextlib.suppress(Unavailable):
                assert await passes(strict)
                break
            await asyncio.sleep(0.1)


async def test_a_redis_that_hangs_does_not_block_the_loop(server):
    server.process.send_signal(signal.SIGSTOP)
    waiting = asyncio.create_task(passes(limited("9/minute", storage=server.url)))
    for _ in range(50):
        await asyncio.sleep(0)
    assert not waiting.done()
    with pytest.raises(Unavailable):
        await waiting


@pytest.mark.parametrize(
    "settings",
    [
        {"rate": "often"},
        {"rate": "0/minute"},
        {"storage": "redis-x://:hunter2@a"},
        {"when_down": "x"},
        {"actions": ["greet"]},
    ],
)
def test_a_wrong_setting_names_its_fix(settings):
    with pytest.raises((ValueError, TypeError), match="Give") as refusal:
        RateLimit(**{"rate": "1/minute"} | settings)
    assert "hunter2" not in str(refusal.value)
