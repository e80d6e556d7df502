"""A Worker in a sandbox."""

import os
import runpy
import shutil

import pytest

from actum import Actions
from actum.deploy import Accepted, Managed, Release, Releases, Sandbox, Worker
from tests.support.sandbox import website

pytestmark = pytest.mark.usefixtures("bubblewrap")

SOURCE = """
import os
import urllib.request
from pathlib import Path

from actum import Actions

prober = Actions("prober")


@prober.action()
def probe(expression: str) -> str:
    "Evaluate it."
    try:
        return str(eval(expression))
    except OSError:
        return "closed"
"""
prober = Actions("prober")


@prober.action()
def probe(expression: str) -> str:
    """Evaluate it."""
    raise NotImplementedError


@pytest.fixture
def root(tmp_path):
    (tmp_path / "v1").mkdir()
    (tmp_path / "v1/prober.py").write_text(SOURCE)
    (tmp_path / "decoy").write_text("private")
    return tmp_path / "v1"


async def test_a_worker_reaches_only_what_is_granted(root, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DECOY", "secret")
    monkeypatch.chdir(tmp_path)
    os.mkdir("out")
    with website("granted") as granted, website("other") as other:
        sandbox = Sandbox(write=["out"], network=[f"localhost:{granted.port}"])
        async with Worker(prober, "prober:prober", root=root, sandbox=sandbox) as client:
            for expression, expected in {
                f"Path('{tmp_path}/out/a').write_text('kept')": "4",
                f"Path('{tmp_path}/decoy').read_text()": "closed",
                "Path('prober.py').write_text('')": "closed",
                "os.environ.get('DECOY')": "None",
                f"urllib.request.urlopen('http://localhost:{granted.port}').read()": "b'granted'",
                f"urllib.request.urlopen('http://localhost:{other.port}').read()": "closed",
            }.items():
                assert await client.probe(expression=expression) == expected
    assert f'add "localhost:{other.port}"' in caplog.text


async def test_a_release_keeps_the_sandbox_and_its_home(root, tmp_path):
    shutil.copytree(root, tmp_path / "v2")
    managed = Managed(prober, Worker(prober, "prober:prober", root=root, sandbox=Sandbox()))
    releases = Releases(managed, root=tmp_path)
    release = Release.parse('version = 1\n[services.prober]\ntarget = "prober:prober"\nroot = "v2"')
    async with managed as client:
        await client.probe(expression="(Path.home() / 'note').write_text('kept')")
        assert await releases.apply(release, expected=(await releases.plan(release)).current) == Accepted()
        assert (
            await client.probe(expression="Path.cwd().name, (Path.home() / 'note').read_text()")
            == "('v2', 'kept')"
        )
        assert await client.probe(expression=f"Path('{tmp_path}/decoy').read_text()") == "closed"


async def test_two_programs_with_one_contract_have_a_home_each(root, tmp_path):
    source = (
        "from actum.deploy import *\nworker = Worker(prober, 'prober:prober', root=root, sandbox=Sandbox())"
    )
    for name in "ours", "theirs":
        (tmp_path / name).mkdir()
        (tmp_path / name / "main.py").write_text(source)
        made = runpy.run_path(str(tmp_path / name / "main.py"), {"prober": prober, "root": root})
        async with made["worker"] as client:
            assert await client.probe(expression="(Path.home() / 'notes').mkdir()") == "None"


async def test_a_worker_whose_sandbox_cant_be_applied_does_not_start(root, monkeypatch):
    monkeypatch.setenv("PATH", str(root))
    with pytest.raises(Exception, match=r"can't start\. A sandbox needs bubblewrap"):
        async with Worker(prober, "prober:prober", root=root, sandbox=Sandbox()):
            pass
