"""Real servers from the registries that this machine's npm and uv are set up for."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.gateway.five_servers import five_servers
from tests.support.judges import node
from tests.support.programs import missing, program

NO_NETWORK = ["unshare", "--map-root-user", "--net"]


@pytest.mark.once
@pytest.mark.timeout(600)
async def test_five_unpinned_servers_are_locked_and_then_serve_with_no_network(desk, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    monkeypatch.setenv("npm_config_cache", str(tmp_path / "npm"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    node(), program("uv"), program("unshare")
    if subprocess.run([*NO_NETWORK, "true"]).returncode:
        missing("this user can't make a network namespace")
    servers = five_servers(tmp_path / "work")
    await desk.approve(
        **{name: {"command": words[0], "args": words[1:]} for name, (words, _) in servers.items()}
    )
    locked = (tmp_path / "actum-gateway.lock").read_text()
    assert list(json.loads(locked)["servers"]) == sorted(servers) and "://" not in locked

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*NO_NETWORK, *desk.command("--stdio")], **pipes) as gateway:
        for name, (_, (tool, arguments, expected)) in servers.items():
            params = {"name": f"{name}__{tool}", "arguments": arguments}
            request = {"jsonrpc": "2.0", "id": name, "method": "tools/call", "params": params}
            print(json.dumps(request), file=gateway.stdin, flush=True)
            answer = next(each for each in map(json.loads, gateway.stdout) if each.get("id") == name)
            assert expected in answer["result"]["content"][0]["text"]
        programs = [each.cmdline() for each in psutil.Process(gateway.pid).children(recursive=True)]
        started = [each[1] for each in programs if each[0] != "/bin/sh"]
        assert len(started) == 5 and all(each.startswith(os.environ["XDG_STATE_HOME"]) for each in started)
