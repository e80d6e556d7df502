import asyncio
import hashlib
import importlib.util
import os
import py_compile
import signal
import site
import subprocess
import sys
import sysconfig
import uuid
import venv
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pytest
from pydantic import BaseModel

from actum import (
    Cancelled,
    ContractError,
    Forbidden,
    Identity,
    Internal,
    Overloaded,
    Timeout,
    Unavailable,
    action,
    contract,
)
from actum.app import App
from actum.deploy import Aborted, Accepted, Managed, Recovered, Worker
from actum.mcp import McpServer
from actum.testing import mcp_client
from tests.support.deploy import UnknownCity, Version, Weather, is_running, until, write_sky

LAB = '''
import asyncio, os, re, subprocess, sys, time, logging
from decimal import Decimal
from pathlib import Path
from typing import Any
from actum import ActionError, Forbidden, action, contract, current_call

class UnknownCity(ActionError, status=404):
    city: str

class Flooded(ActionError):
    pass

@contract("lab", errors=[UnknownCity, Flooded])
class Lab:
    def __init__(self):
        self.met, self.cleaned = asyncio.Barrier(2), 0

    @action
    async def run(self, code: str) -> Any:
        """Run the body of an async function."""
        names = {**globals(), "self": self, "call": current_call()}
        exec("async def body():\\n" + "".join(f" {line}\\n" for line in code.splitlines()), names)
        return await names["body"]()

    @action
    async def count(self, value: Any) -> Any:
        """Looser here than in the host."""
        return value

    @action
    async def brief(self) -> None:
        """Only the host limits its time."""
        await asyncio.Event().wait()
'''


@contract("lab", errors=[UnknownCity])
class Lab(Protocol):
    @action
    async def run(self, code: str) -> Any:
        """Run the body of an async function in the worker."""
        ...

    @action
    async def count(self, value: Any) -> int:
        """Give the value back."""
        ...

    @action(timeout=0.05)
    async def brief(self) -> None:
        """Never end."""
        ...


@pytest.fixture
def root(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/lab.py").write_text(LAB)
    return tmp_path / "code"


@pytest.fixture
def worker(root):
    return Worker(Lab, "lab:Lab", root=root, grace=1)


async def started(lab, code, tmp_path):
    """A call, once it has run `begun()` in the worker."""
    flag = tmp_path / uuid.uuid4().hex
    task = asyncio.create_task(lab.run(f"begun = Path({str(flag)!r}).touch\n{code}"))
    await until(flag.exists)
    return task


async def test_it_runs_in_its_own_process_and_directory_and_has_exited_once_closed(worker, root):
    async with worker as lab:
        pid, cwd = await lab.run("return os.getpid(), os.getcwd()")
        assert (pid != os.getpid(), cwd) == (True, str(root))
        assert await lab.run("return sys.stdin.read()") == ""
        meet = "await self.met.wait()\nreturn 'met'"
        assert await asyncio.gather(lab.run(meet), lab.run(meet)) == ["met", "met"]  # So calls overlap.
        assert await lab.run(f"return {'é' * 1_000_000!r} * 2") == "é" * 2_000_000
        grandchild = await lab.run("return subprocess.Popen(['sleep', '600']).pid")
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    await until(lambda: not is_running(grandchild))


@dataclass(slots=True)
class Member:
    id: uuid.UUID
    scopes: str
    session: object


class Account(BaseModel):
    id: str
    scopes: list[str]


class Pair(NamedTuple):
    id: str
    scopes: tuple[str, ...]


class Plain:
    scopes = property(lambda self: ["a", "b"])

    def __init__(self, id):
        self.id, self._token = id, "secret"


async def test_identity_crosses_without_pickle(worker):
    async def seen(identity, code):
        async with worker.as_(identity) as lab:
            return await lab.run(f"who = call.identity\nreturn {code}")

    key = uuid.uuid4()
    async with worker:
        for value in (None, "ada", 7, {"id": [1]}):
            assert await seen(value, "who") == value
        ada = Identity("ada", ["a"], {"org": "x"})
        code = "type(who).__name__, who.subject, list(who.scopes), who.claims, call.surface"
        assert await seen(ada, code) == ["Identity", "ada", ["a"], {"org": "x"}, "python"]
        others = [Account(id=str(key), scopes=["a", "b"]), Pair(str(key), ("a", "b")), Plain(key)]
        for each in (Member(key, "a b", object()), *others):
            code = "who.id, sorted(who.scopes), sorted(vars(who))"
            assert await seen(each, code) == [str(key), ["a", "b"], ["id", "scopes"]]


async def test_progress_reaches_a_real_client(worker):
    heard = []

    async def hear(*report):
        heard.append(report)

    async with worker, mcp_client(App(McpServer(worker, name="lab", version="1").http())) as client:
        code = "await call.progress(1, 2, 'half')\nawait call.progress(Decimal(2))\nreturn call.surface"
        result = await client.call_tool("run", {"code": code}, progress_callback=hear)
    assert (result.structured_content, heard) == ({"value": "mcp"}, [(1, 2, "half"), (2, None, None)])


async def test_cancelling_waits_for_the_cleanup_in_the_worker(worker, tmp_path):
    code = "try:\n begun()\n await asyncio.Event().wait()\nfinally:\n await asyncio.sleep(0.1)\n self.cleaned += 1"
    async with worker as lab:
        call = await started(lab, code, tmp_path)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        assert await lab.run("return self.cleaned") == 1
        with pytest.raises(Timeout):
            await lab.brief()


async def test_results_and_errors_are_held_to_the_hosts_contract(worker):
    async with worker as lab:
        assert await lab.count(3) == 3
        with pytest.raises(Internal):
            await lab.count("three")
        with pytest.raises(UnknownCity) as declared:
            await lab.run("raise UnknownCity(city='Atlantis')")
        assert declared.value.city == "Atlantis"
        with pytest.raises(Internal):
            await lab.run("raise Flooded()")
        with pytest.raises(Forbidden, match="not yours") as refused:
            await lab.run("raise Forbidden('not yours: \\udcff', scopes=['own'])")
        assert refused.value.scopes == ("own",)


async def test_prints_logs_and_the_cause_behind_a_ref_reach_the_host(worker, capfd, caplog):
    async with Managed(Lab, worker, name="north") as lab:
        await lab.run("print('printed')\nos.write(1, b'written')\nlogging.warning('logged')")
        with pytest.raises(Internal) as caught:
            await lab.run("raise OSError('the cause \\udcff')")
    out, err = capfd.readouterr()
    assert out == ""
    assert all(text in err for text in ("printed", "written", "logged", "the cause", caught.value.ref))
    [record] = caplog.records
    assert (record.ref, record.service, record.action) == (caught.value.ref, "north", "lab.run@1")
    assert "the cause" in record.getMessage()


async def test_a_death_ends_calls_as_internal_unretried_and_managed_starts_it_afresh(worker, tmp_path):
    runs = tmp_path / "runs"
    managed = Managed(Lab, worker)
    async with managed as lab:
        first = await lab.run("return os.getpid()")
        code = (
            f"with open({str(runs)!r}, 'a') as runs: runs.write('x')\nbegun()\nawait asyncio.Event().wait()"
        )
        calls = [await started(lab, code, tmp_path) for _ in range(2)]
        os.kill(first, signal.SIGKILL)
        assert [type(each) for each in await asyncio.gather(*calls, return_exceptions=True)] == [Internal] * 2
        with pytest.raises(Unavailable):
            await lab.count(1)
        await until(lambda: managed.state == "serving")
        assert await lab.run("return os.getpid()") != first
    assert runs.read_text() == "xx"


async def test_a_death_is_seen_though_a_fork_holds_the_socket_and_a_bare_worker_reopens(worker):
    async with worker as lab:
        with pytest.raises(Internal):
            await lab.run("if not os.fork():\n os.setsid()\n time.sleep(3)\nos._exit(1)")
        assert await lab.count(1) == 1


async def test_a_worker_that_dies_on_trial_is_recovered_from(tmp_path):
    managed = Managed(Weather, Version("v1").service)
    async with managed as weather:
        candidate = Worker(Weather, "sky:Sky", root=write_sky(tmp_path, "v2"))
        moving = asyncio.create_task(managed.transition(candidate, trial=60))
        await until(lambda: managed.state == "on trial")
        with pytest.raises(Internal):
            await weather.forecast("crash")
        assert (await moving, await weather.forecast("Oslo")) == (Recovered(), "v1")


async def test_a_worker_whose_call_ignores_cancellation_is_killed_after_the_drain(root, tmp_path):
    managed = Managed(Lab, Worker(Lab, "lab:Lab", root=root, grace=0.2))
    async with managed as lab:
        pid = await lab.run("return os.getpid()")
        call = await started(lab, "begun()\ntime.sleep(600)", tmp_path)
        assert await managed.transition(Worker(Lab, "lab:Lab", root=root), drain=0) == Accepted()
        assert not is_running(pid)
        with pytest.raises(Cancelled):
            await call


async def test_closing_waits_for_a_wanted_call_past_the_grace(root, tmp_path):
    async with Worker(Lab, "lab:Lab", root=root, grace=0.1) as lab:
        call = await started(lab, "begun()\nawait asyncio.sleep(0.5)\nreturn 'done'", tmp_path)
    assert await call == "done"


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


@pytest.mark.parametrize("name", ["instance", "Duck", "opener", "stubborn"])
async def test_each_kind_of_target_serves_and_is_asked_to_stop_before_it_is_killed(tmp_path, name):
    root = write_sky(tmp_path / "code", "v1", extra=OPENERS)
    async with Worker(Weather, f"sky:{name}", root=root, grace=1) as weather:
        assert await weather.forecast("Oslo") == "v1"
    assert (tmp_path / "closed").exists() == (name in ("opener", "stubborn"))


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
        ("sky:Sky", "import time; time.sleep(600)", "timeout", "outlasted"),
    ],
)
async def test_a_worker_that_cannot_start_says_why(tmp_path, target, extra, reason, said):
    candidate = Worker(Weather, target, root=write_sky(tmp_path, "v2", extra=extra))
    managed = Managed(Weather, Version("v1").service)
    async with managed:
        outcome = await managed.transition(candidate, timeout=2 if reason == "timeout" else 60)
    assert outcome == Aborted(reason)
    assert said in outcome.details


async def test_a_worker_must_offer_every_identity(tmp_path):
    source = write_sky(tmp_path, "v2") / "sky.py"
    source.write_text(source.read_text().replace("@action(", "@action(version=2, "))
    with pytest.raises(ContractError, match="doesn't offer weather.forecast@1; it offers weather.forecast@2"):
        await Worker(Weather, "sky:Sky", root=tmp_path).__aenter__()


async def test_a_module_that_python_shadows_is_not_taken_for_the_workers(tmp_path):
    (write_sky(tmp_path, "v1") / "sky.py").rename(tmp_path / "os.py")
    with pytest.raises(RuntimeError, match="another module called os"):
        await Worker(Weather, "os:getcwd", root=tmp_path).__aenter__()


async def test_it_runs_on_its_own_interpreter_which_needs_actum(tmp_path, root):
    venv.create(tmp_path / "env", symlinks=True)
    worker = Worker(Lab, "lab:Lab", root=root, python=tmp_path / "env/bin/python")
    with pytest.raises(RuntimeError, match="Actum installed"):
        await worker.__aenter__()
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "env"}))
    lines = [f"import site; site.addsitedir({each!r})\n" for each in site.getsitepackages()]
    (packages / "host.pth").write_text("".join(lines))
    async with worker as lab:
        assert await lab.run("return sys.prefix") == str(tmp_path / "env")
    with pytest.raises(RuntimeError, match="Check python="):
        await Worker(Lab, "lab:Lab", root=root, python=tmp_path / "none").__aenter__()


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


HOST = """
import asyncio, sys
sys.path.insert(0, sys.argv[1])
from lab import Lab
from actum.deploy import Worker

async def main():
    lab = await Worker(Lab, "lab:Lab", root=sys.argv[1]).__aenter__()
    print(*await lab.run("return os.getpid(), subprocess.Popen(['sleep', '600']).pid"), flush=True)
    if sys.argv[2]:
        await lab.run(f"Path('../busy').touch()\\n{sys.argv[2]}")

asyncio.run(main())
"""


@pytest.mark.parametrize("busy", ["time.sleep(600)", ""])
async def test_no_worker_outlives_a_host_that_is_killed_or_forgets_to_close(root, tmp_path, busy):
    with subprocess.Popen([sys.executable, "-c", HOST, root, busy], stdout=subprocess.PIPE) as host:
        pids = [int(each) for each in host.stdout.readline().split()]
        if busy:
            await until((tmp_path / "busy").exists)
            host.kill()
        assert host.wait(60) == (-signal.SIGKILL if busy else 0)
    assert len(pids) == 2
    await until(lambda: not any(map(is_running, pids)))


def test_bad_settings_name_their_fix(tmp_path):
    for target in ("sky", "sky.py:Sky", "../sky:Sky"):
        with pytest.raises(ValueError, match="module:name"):
            Worker(Weather, target, root=tmp_path)
    with pytest.raises(ValueError, match="no directory"):
        Worker(Weather, "sky:Sky", root=tmp_path / "none")
