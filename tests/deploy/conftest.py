import asyncio

import pytest

from actum.deploy import Managed, Worker
from tests.deploy.lab import LAB, Lab
from tests.support.deploy import Redeclared, Version, Weather, write_sky


@pytest.fixture
async def skip(monkeypatch):
    """Moves the loop's clock on, so that a timeout runs out when a test says so, and never through load."""
    loop = asyncio.get_running_loop()

    def skip(seconds):
        earlier = loop.time
        monkeypatch.setattr(loop, "time", lambda: earlier() + seconds)

    return skip


@pytest.fixture
async def no_task_is_left():
    before = asyncio.all_tasks()
    yield
    assert asyncio.all_tasks() - {asyncio.current_task()} <= before


@pytest.fixture(params=[Weather, Redeclared], ids=["same declaration", "another declaration"])
def v1(request):
    return Version("v1", request.param)


@pytest.fixture
def v2():
    return Version("v2")


@pytest.fixture
def managed(v1):
    return Managed(Weather, v1.service)


@pytest.fixture
def lab_root(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/lab.py").write_text(LAB)
    return tmp_path / "code"


@pytest.fixture
def worker(lab_root):
    return Worker(Lab, "lab:Lab", root=lab_root, grace=60)


@pytest.fixture
def root(tmp_path):
    for label in ("v1", "v2"):
        write_sky(tmp_path / "releases" / label, label)
    write_sky(tmp_path / "releases/broken", "broken", extra="raise OSError('no database')")
    return tmp_path / "releases"
