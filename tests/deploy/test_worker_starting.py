"""A worker's target, interpreter and artifact."""

import asyncio
import hashlib
import importlib.util
import py_compile
import site
import sysconfig
import venv
from pathlib import Path

import pytest

from actum import (
    ContractError,
    Overloaded,
)
from actum.deploy import Aborted, Managed, Worker
from tests.deploy.lab import Lab
from tests.support.deploy import Version, Weather, is_running, write_sky
from tests.support.waiting import until

OPENERS = """
import contextlib, pathlib, time
from actum import Service
asyncio.run(asyncio.sleep(0))
instance = Sky()
service = Service(Sky, instance, max_in_flight=1, interceptors=[lambda call, proceed: shout(proceed)])

async def shout(proceed):
    await asyncio.sleep(0.1)
    return (await proceed()).upper()

class Duck:
    def forecast(self, city):
        return "v1"

@contextlib.asynccontextmanager
async def opener():
    yield Sky()
    pathlib.Path("../closed").touch()

@contextlib.contextmanager
def stubborn():
    yield Sky()
    pathlib.Path("../closed").touch()
    time.sleep(600)
"""


@pytest.mark.parametrize("name", ["instance", "Duck", "opener"])
async def test_each_kind_of_target_serves_and_closes(tmp_path, name):
    root = write_sky(tmp_path / "code", "v1", extra=OPENERS)
    async with Worker(Weather, f"sky:{name}", root=root, grace=60) as weather:
        assert await weather.forecast("Oslo") == "v1"
    assert (tmp_path / "closed").exists() == (name == "opener")


async def test_a_worker_is_asked_to_stop_before_it_is_killed(tmp_path, skip):
    root = write_sky(tmp_path / "code", "v1", extra=OPENERS)
    worker = Worker(Weather, "sky:stubborn", root=root, grace=300)
    pid = int(await (await worker.__aenter__()).forecast("pid"))
    closing = asyncio.create_task(worker.__aexit__(None, None, None))
    await until((tmp_path / "closed").exists)
    assert is_running(pid)
    skip(300)
    await closing
    assert not is_running(pid)


async def test_a_service_as_the_target_keeps_its_settings(tmp_path):
    async with Worker(Weather, "sky:service", root=write_sky(tmp_path, "v1", extra=OPENERS)) as weather:
        calls = [weather.forecast("Oslo"), weather.forecast("Oslo")]
        answer, refusal = await asyncio.gather(*calls, return_exceptions=True)
    assert (answer, type(refusal), refusal.retry_after) == ("V1", Overloaded, 1)


@pytest.mark.parametrize(
    ("target", "extra", "reason", "said"),
    [
        ("sky:Sky", "import not_installed", "failed", "No module named 'not_installed'"),
        ("sky:Sun", "", "failed", "Sun"),
        ("sky:Sky", "os._exit(7)", "failed", "status 7"),
        ("sky:Sky", "Sky = object", "incompatible", "contract called weather"),
    ],
)
async def test_a_worker_that_cannot_start_says_why(tmp_path, target, extra, reason, said):
    candidate = Worker(Weather, target, root=write_sky(tmp_path, "v2", extra=extra))
    managed = Managed(Weather, Version("v1").service)
    async with managed:
        outcome = await managed.transition(candidate)
    assert outcome == Aborted(reason)
    assert said in outcome.details


async def test_a_worker_that_hangs_as_it_starts_times_out_and_is_killed(tmp_path, skip):
    hang = "import time; os.mkdir(f'../pid-{os.getpid()}'); time.sleep(600)"
    candidate = Worker(Weather, "sky:Sky", root=write_sky(tmp_path / "code", "v2", extra=hang))
    moving = asyncio.create_task(Managed(Weather, Version("v1").service).transition(candidate))
    await until(lambda: any(tmp_path.glob("pid-*")))
    skip(300)
    assert await moving == Aborted("timeout")
    [mark] = tmp_path.glob("pid-*")
    assert not is_running(int(mark.name.removeprefix("pid-")))


async def test_a_worker_must_offer_every_identity(tmp_path):
    source = write_sky(tmp_path, "v2") / "sky.py"
    source.write_text(source.read_text().replace("@action(", "@action(version=2, "))
    with pytest.raises(ContractError, match="doesn't offer weather.forecast@1; it offers weather.forecast@2"):
        await Worker(Weather, "sky:Sky", root=tmp_path).__aenter__()


async def test_a_module_that_python_shadows_is_not_taken_for_the_workers(tmp_path):
    (write_sky(tmp_path, "v1") / "sky.py").rename(tmp_path / "os.py")
    with pytest.raises(RuntimeError, match="another module called os"):
        await Worker(Weather, "os:getcwd", root=tmp_path).__aenter__()


async def test_a_worker_with_another_version_of_actum_is_refused_with_the_fix(lab_root, monkeypatch):
    monkeypatch.setattr("actum.deploy._worker.wire.VERSION", 1)
    with pytest.raises(ContractError, match="Install the host's version of Actum"):
        await Worker(Lab, "lab:Lab", root=lab_root).__aenter__()


async def test_it_runs_on_its_own_interpreter_which_needs_actum(tmp_path, lab_root):
    venv.create(tmp_path / "env", symlinks=True)
    worker = Worker(Lab, "lab:Lab", root=lab_root, python=tmp_path / "env/bin/python")
    with pytest.raises(RuntimeError, match="version of Actum"):
        await worker.__aenter__()
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "env"}))
    lines = [f"import site; site.addsitedir({each!r})\n" for each in site.getsitepackages()]
    (packages / "host.pth").write_text("".join(lines))
    async with worker as lab:
        assert await lab.run("return sys.prefix") == str(tmp_path / "env")
    with pytest.raises(RuntimeError, match="Check python="):
        await Worker(Lab, "lab:Lab", root=lab_root, python=tmp_path / "none").__aenter__()


def test_the_artifact_covers_sorted_paths_and_bytes_and_nothing_else(tmp_path):
    def artifact():
        return Worker(Weather, "sky:Sky", root=tmp_path).artifact

    (tmp_path / "b/__pycache__").mkdir(parents=True)
    for name in ("b/c.txt", "a.py", "b/__pycache__/c.pyc"):
        (tmp_path / name).write_bytes(b"1")
    content = hashlib.sha256(b"1").digest()
    first = artifact()
    assert first == "sha256:" + hashlib.sha256(b"a.py\0%bb/c.txt\0%b" % (content, content)).hexdigest()
    (tmp_path / "a.py").rename(tmp_path / "d.py")
    assert artifact() != first
    (tmp_path / "b/loop").symlink_to(tmp_path)
    with pytest.raises(ValueError, match="Remove the link"):
        artifact()


async def test_the_artifact_is_checked_at_each_start_and_bytecode_there_never_runs(tmp_path):
    source = write_sky(tmp_path / "code", "planted") / "sky.py"
    cache = Path(importlib.util.cache_from_source(source))
    py_compile.compile(source, cache, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    (write_sky(source.parent, "v1", extra="import pkg.part") / "pkg").mkdir()
    (source.parent / "pkg/part.py").touch()
    worker = Worker(Weather, "sky:Sky", root=source.parent)
    async with worker as weather:
        assert await weather.forecast("Oslo") == "v1"
    assert list(tmp_path.rglob("*.pyc")) == [cache]
    write_sky(source.parent, "v2")
    with pytest.raises(RuntimeError, match="files have changed"):
        await worker.__aenter__()


def test_bad_settings_name_their_fix(tmp_path):
    for target in ("sky", "sky.py:Sky", "../sky:Sky"):
        with pytest.raises(ValueError, match="module:name"):
            Worker(Weather, target, root=tmp_path)
    with pytest.raises(ValueError, match="no directory"):
        Worker(Weather, "sky:Sky", root=tmp_path / "none")
