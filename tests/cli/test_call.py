"""`actum call`, as a real process."""

import asyncio
import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from actum import Identity
from actum.app import App
from actum.http import HttpApi
from tests.cli import depot
from tests.support.programs import free_port
from tests.support.servers import serving

CALL = [sys.executable, "-m", "actum", "call"]
DEPOT = depot.__file__


def call(*args, target=DEPOT):
    return subprocess.run([*CALL, str(target), *args], capture_output=True, text=True)


@contextlib.contextmanager
def started(name):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # A test run in the background ignores SIGINT, and its children would too.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([*CALL, DEPOT, "depot", name], text=True, **pipes) as process:
        try:
            wait_for(process, "started")
            yield process
        finally:
            signal.signal(signal.SIGINT, before)
            process.kill()


def wait_for(process, words):
    assert any(words in line for line in process.stderr), f"{words!r} never came"


def test_all_but_the_result_goes_to_standard_error(tmp_path):
    (tmp_path / "loud.py").write_text(f"print('from import')\n{Path(DEPOT).read_text()}")
    done = call("depot", "noisy", "--at-exit", target=tmp_path / "loud.py")
    assert (done.returncode, done.stdout) == (0, '"result"\n')
    assert all(f"from {way}" in done.stderr for way in ("import", "print", "write", "child", "exit"))


def test_flags_after_the_action_are_its_own():
    found = json.loads(call("depot", "clash", "--url", "a", "--scope", "b").stdout)
    assert (found["url"], found["scope"]) == ("a", "b")


def test_the_process_is_given_an_identity_by_options():
    assert call("--identity", "ada", "--scope", "admin", "depot", "who").stdout == '"ada on cli"\n'
    assert call("--identity", "ada", "depot", "who").returncode == 3


@pytest.mark.parametrize(
    ("args", "words"),
    [([], "Parcels and where"), (["depot"], "Find a parcel."), (["depot", "track"], "--parcel")],
)
def test_help_is_on_standard_output_at_each_level(args, words):
    done = call(*args, "--help")
    assert (done.returncode, done.stderr) == (0, "")
    assert words in done.stdout


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["shop", "ship"], "It has: depot."),
        (["depot", "send"], "It has: ship, clash"),
        (["--scope", "admin", "depot", "who"], "Add --identity"),
        (["--header", "A: b", "depot", "who"], "Add --url"),
        (["--url", "localhost", "depot", "who"], "http://"),
        (["--url", "http://localhost", "--header", "hunter2", "depot", "who"], "no colon"),
        (["--url", "http://localhost", "depot", "noisy"], "no HTTP route"),
        (["depot", "who", "--url", "http://localhost"], "--url goes before the action's name"),
    ],
)
def test_a_mistake_is_explained_with_no_traceback(args, words):
    done = call(*args)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert "Traceback" not in done.stderr


async def test_with_a_url_the_server_is_called_and_no_local_code_runs():
    async def auth(request):
        return Identity(request.headers["x-name"], ["admin"])

    async with serving(App(HttpApi(depot.Depot(), auth=auth))) as url:
        done = await asyncio.to_thread(
            call, "--url", f"{url}/api/actions", "--header", "X-Name: a:b", "depot", "who"
        )
    assert (done.stdout, done.stderr) == ('"a:b on http"\n', "")


def test_an_unreachable_server_is_one_failure_object():
    done = call("--url", f"http://127.0.0.1:{free_port()}", "depot", "who")
    assert (done.returncode, json.loads(done.stderr)["code"]) == (4, "TransportError")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_cancels_and_waits_for_cleanup_even_if_repeated(number):
    with started("hang") as process:
        process.send_signal(number)
        wait_for(process, "cleaning")
        process.send_signal(number)
        wait_for(process, "once more")
        stdout, stderr = process.communicate("\n")
    *said, failure = stderr.splitlines()
    assert (process.returncode, stdout, said) == (4, "", ["cleaned", "closed"])
    assert json.loads(failure)["kind"] == "cancelled"


def test_a_third_interrupt_abandons_the_cleanup():
    with started("hang") as process:
        for words in ("cleaning", "once more"):
            process.send_signal(signal.SIGINT)
            wait_for(process, words)
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT


def test_an_interrupted_thread_sees_it_and_is_waited_for():
    with started("spin") as process:
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].startswith("cleaned\nclosed\n")
    assert process.returncode == 4


def test_a_signal_that_does_not_wake_the_main_thread_is_still_heard():
    done = call("depot", "spin", "--takes-the-signal")
    assert done.returncode == 4 and "cleaned\nclosed\n" in done.stderr


def test_an_action_that_is_not_cancellable_still_gives_its_result():
    with started("pay") as process:
        process.send_signal(signal.SIGINT)
        assert process.communicate("\n")[0] == '"paid"\n'
    assert process.returncode == 0


def test_a_terminal_gets_a_bar_and_no_control_characters_from_a_handler():
    ours, theirs = pty.openpty()
    subprocess.run([*CALL, DEPOT, "depot", "count"], stdout=theirs, stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"[############------------]  50% half\\x1b]0;title\\x07" in shown
    assert shown.endswith('\r\x1b[K"\\u202eå\\u009b"\r\n'.encode())


def test_a_pipe_gets_no_bar_and_the_exact_result():
    done = call("depot", "count")
    assert (json.loads(done.stdout), done.stderr) == ("\u202eå\x9b", "opened\nclosed\n")


def test_a_local_call_imports_no_other_surface():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *CALL[1:], DEPOT, "depot", "double", "--input", "1"],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "pydantic" in imported
    assert imported.isdisjoint({"httpx2", "starlette", "uvicorn", "anyio"})


@pytest.mark.parametrize(
    ("target", "words"),
    [(f"{DEPOT}:Address", "a class with no contract"), (Path(DEPOT).parent, "is a folder")],
)
def test_a_target_of_the_wrong_kind_is_told_what_it_is(target, words):
    done = call("depot", "who", target=target)
    assert done.returncode == 2
    assert words in done.stderr


def test_an_interrupt_while_the_target_loads_is_not_taken_for_a_declared_error(tmp_path):
    (tmp_path / "slow.py").write_text("raise KeyboardInterrupt")
    done = call("depot", "who", target=tmp_path / "slow.py")
    assert (done.returncode, done.stderr.strip()) == (4, "The command was interrupted.")


def test_a_result_that_cannot_be_written_is_not_taken_for_a_declared_error():
    command = [*CALL, DEPOT, "depot", "double", "--input", "1"]
    with open(os.devnull) as read_only:
        done = subprocess.run(command, stdout=read_only, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 4
    assert "The call succeeded, but" in done.stderr
    assert "Traceback" not in done.stderr
