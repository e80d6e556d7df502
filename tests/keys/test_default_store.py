"""With no `keys=`, a program finds its own keys wherever it is started, and no other program's."""

import inspect
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from actum import Service
from actum.app import create_app
from actum.client import connect
from actum.deploy import Managed
from actum.governance import Governor
from tests.keys.stores import FORMATS, charge, load
from tests.keys.till import Till
from tests.support.servers import serving

PROGRAM = """
import sys
from actum import Actions, Service

shop = Actions("shop")

@shop.action(idempotency_key="id")
def pay(id: int) -> str:
    "Pay."
    print("ran", file=sys.stderr)
    return {answer!r}

if __name__ == "__main__":
    with Service(shop).blocking() as client:
        print(client.call(pay, id=1))
"""


def program(path, answer):
    path.parent.mkdir(exist_ok=True)
    path.write_text(PROGRAM.format(answer=answer))
    return path


def test_a_program_keeps_its_keys_however_and_wherever_it_is_started(tmp_path):
    path = program(tmp_path / "code/shop.py", "paid")
    starts = {tmp_path: [path], path.parent: ["-m", "actum", "call", "shop.py", "shop", "pay", "--id", "1"]}
    runs = [
        subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=True)
        for folder, arguments in starts.items()
    ]
    assert [("paid" in each.stdout, "ran" in each.stderr) for each in runs] == [(True, True), (True, False)]
    assert not list(tmp_path.rglob("*.db"))


def has_run(*arguments, cwd, **env):
    command, env = [sys.executable, *arguments], os.environ | env
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=True)
    return "ran" in done.stderr


@pytest.mark.parametrize(("link", "is_inside"), [("live", False), ("current", True)])
def test_a_program_keeps_its_keys_when_a_link_is_moved_to_its_next_release(tmp_path, link, is_inside):
    (tmp_path / "releases").mkdir()
    ran = []
    for number in "12":
        path = program(tmp_path / "releases" / number / "shop.py", "paid")
        (tmp_path / link).unlink(missing_ok=True)
        (tmp_path / link).symlink_to(path.parent)
        ran.append(
            has_run("shop.py", cwd=path.parent) if is_inside else has_run(f"{link}/shop.py", cwd=tmp_path)
        )
    assert [*ran, has_run(path, cwd=tmp_path)] == [True, False, False]


def test_an_installed_program_keeps_its_keys_in_a_new_environment(tmp_path):
    ran = []
    for name, folder in ("old", tmp_path), ("new", tmp_path), ("another", tmp_path / "another"):
        (tmp_path / name).mkdir()
        path = program(tmp_path / name / "site-packages/shop.py", "paid")
        ran.append(has_run("-m", "shop", cwd=folder, PYTHONPATH=str(path.parent)))
    assert ran == [True, False, True]


def test_a_container_keeps_its_keys_in_the_volume_where_0_2_kept_them(tmp_path):
    load(f"sqlite:///{tmp_path}/actum-keys.db", FORMATS / "keys-v1.sql")
    path = program(tmp_path / "code/shop.py", "paid")
    assert [has_run(path, cwd=tmp_path, XDG_STATE_HOME=str(tmp_path / each)) for each in "ab"] == [
        True,
        False,
    ]


async def test_programs_that_use_the_same_names_share_nothing(tmp_path):
    for name in "a/shop.py", "b/shop.py", "b/other.py":
        async with Service(runpy.run_path(program(tmp_path / name, name))["shop"]) as client:
            assert await client.pay(1) == name


async def test_programs_whose_actions_are_partial_functions_share_nothing(tmp_path):
    source = (
        "import functools, actum\nshop = actum.Actions('shop')\n"
        "def pay(answer: str, id: int) -> str:\n    'Pay.'\n    return answer\n"
        "shop.action(functools.partial(pay, __file__), name='pay', idempotency_key='id')"
    )
    for path in tmp_path / "a.py", tmp_path / "b.py":
        path.write_text(source)
        async with Service(runpy.run_path(str(path))["shop"]) as client:
            assert await client.pay(1) == str(path)


async def test_programs_that_implement_one_contract_share_nothing(tmp_path, monkeypatch):
    for name in "ours", "theirs":
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.py").write_text("from tests.keys.till import Till\nclass Own(Till): pass")
        monkeypatch.syspath_prepend(tmp_path / name)
        await charge(Service(till := __import__(name).Own()))
        assert till.ran == ["k"]


async def test_programs_in_front_of_two_servers_of_one_contract_share_nothing(tmp_path):
    source = "from actum.deploy import Managed\nfront = Managed(remote)"
    for name in "ours", "theirs":
        (tmp_path / name).mkdir()
        (tmp_path / name / "main.py").write_text(source)
        async with serving(
            create_app(Service(till := Till(), keys=f"sqlite:///{tmp_path}/{name}.db"))
        ) as base:
            remote = connect(Till, f"{base}/api/actions")
            await charge(runpy.run_path(str(tmp_path / name / "main.py"), {"remote": remote})["front"])
        assert len(till.ran) == 1


async def test_a_service_in_front_of_its_own_server_does_not_take_the_servers_key(tmp_path):
    source = PROGRAM.partition("shop =")[0] + (
        "from actum import action, contract\n"
        "@contract('shop')\nclass Shop:\n"
        "    @action(idempotency_key='id')\n    async def pay(self, id: int) -> int:\n        'Pay.'\n        return id"
    )
    (tmp_path / "shop.py").write_text(source)
    Shop = runpy.run_path(tmp_path / "shop.py")["Shop"]
    async with serving(create_app(Shop())) as base, Managed(connect(Shop, f"{base}/api/actions")) as client:
        assert await client.pay(7) == 7


async def test_the_file_is_made_at_the_first_key_and_only_its_owner_reads_it():
    state = Path(os.environ["XDG_STATE_HOME"])
    await charge(service := Service(Till()), None)
    assert os.listdir(state) == []
    await charge(service)
    [file] = state.glob("actum/keys/*.db")
    assert [each.stat().st_mode & 0o777 for each in (state / "actum", file)] == [0o700, 0o600]


async def test_a_state_folder_that_cannot_be_made_refuses_the_call_and_names_the_fix(
    tmp_path, monkeypatch, caplog
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    assert await charge(Service(Till())) == "Unavailable"
    assert "Give keys=, or set XDG_STATE_HOME" in caplog.text


async def test_the_keys_that_0_2_left_in_the_working_directory_are_taken_over(tmp_path, monkeypatch):
    load(f"sqlite:///{tmp_path}/actum-keys.db", FORMATS / "keys-v1.sql")
    before = (tmp_path / "actum-keys.db").read_bytes()
    (tmp_path / "elsewhere").mkdir()
    for folder in tmp_path, tmp_path / "elsewhere", tmp_path:
        monkeypatch.chdir(folder)
        assert await charge(Service(till := Till()), "paid", identity="ada") == 1
        assert till.ran == []
    assert (tmp_path / "actum-keys.db").read_bytes() == before


async def test_a_worker_takes_over_the_keys_of_0_2_too(tmp_path, monkeypatch):
    load(f"sqlite:///{tmp_path}/actum-keys.db", FORMATS / "keys-v1.sql")
    (tmp_path / "v1").mkdir()
    shutil.copy(inspect.getfile(Till), tmp_path / "v1")
    (tmp_path / "main.py").write_text(
        "from actum.deploy import Worker\nworker = Worker(Till, 'till:Till', root='v1')"
    )
    monkeypatch.chdir(tmp_path)
    worker = runpy.run_path("main.py", {"Till": Till})["worker"]
    assert await charge(worker, "paid", identity="ada", amount=99) == "KeyReused"


async def test_a_file_of_0_2_that_cannot_be_read_refuses_the_call(tmp_path, monkeypatch, caplog):
    (tmp_path / "actum-keys.db").write_text("This is damaged. " * 100)
    monkeypatch.chdir(tmp_path)
    assert await charge(Service(Till())) == "Unavailable"
    assert "actum-keys.db could not be taken over" in caplog.text


@pytest.mark.parametrize("kind", ["keys", "approvals", "file"])
async def test_a_tilde_in_a_stores_url_is_the_home_folder(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    if kind == "keys":
        await charge(Service(Till(), keys="sqlite:///~/x"))
    elif kind == "approvals":
        await Governor("sqlite:///~/x").pending()
    else:
        (tmp_path / "x").write_bytes((FORMATS / "approvals-v2.json").read_bytes())
        assert await Governor("file:~/x").audit()
    assert (tmp_path / "x").exists() and os.listdir() == []
