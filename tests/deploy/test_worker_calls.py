"""What crosses between a host and its worker."""

import asyncio
import os
import uuid
from dataclasses import dataclass
from typing import NamedTuple

import pytest
from pydantic import BaseModel

from actum import (
    Forbidden,
    Identity,
    Internal,
    Timeout,
)
from actum.app import App
from actum.deploy import Managed
from actum.mcp import McpServer
from actum.testing import mcp_client
from tests.deploy.lab import Lab, started
from tests.support.deploy import UnknownCity, is_running
from tests.support.waiting import until


async def test_it_runs_in_its_own_process_and_directory_and_has_exited_once_closed(worker, lab_root):
    async with worker as lab:
        pid, cwd = await lab.run("return os.getpid(), os.getcwd()")
        assert (pid != os.getpid(), cwd) == (True, str(lab_root))
        assert await lab.run("return sys.stdin.read()") == ""
        meet = "await self.met.wait()\nreturn 'met'"
        assert await asyncio.gather(lab.run(meet), lab.run(meet)) == ["met", "met"]  # So calls overlap.
        assert await lab.run(f"return {'é' * 1_000_000!r} * 2") == "é" * 2_000_000
        grandchild = await lab.run("return subprocess.Popen(['sleep', '600']).pid")
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    await until(lambda: not is_running(grandchild))


async def test_it_holds_no_network_socket(worker):
    code = (
        "import pathlib, socket\n"
        "held = [int(fd) for fd in os.listdir('/dev/fd') if pathlib.Path('/dev/fd', fd).is_socket()]\n"
        "return [socket.socket(fileno=os.dup(fd)).family.name for fd in held if fd > 2]"
    )
    async with worker as lab:
        assert set(await lab.run(code)) == {"AF_UNIX"}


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
