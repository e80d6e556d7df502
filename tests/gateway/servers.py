"""Servers to put behind a gateway: the unruly one, and real ones."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from actum.gateway import Command, Remote
from actum.gateway._config.launch import launch_of
from actum.gateway._server.upstream import Upstream
from tests.support.judges import JUDGES, node
from tests.support.programs import free_port
from tests.support.waiting import until

UNRULY = ["-S", str(Path(__file__).with_name("unruly.py"))]
MODERN = "2026-07-28"
# The everything server has no option for its address, and would listen on all of them.
LOOPBACK = (
    "data:text/javascript,import {Server} from 'node:net'; const {listen} = Server.prototype;"
    "Server.prototype.listen = function (port, ready) { return listen.call(this, port, '127.0.0.1', ready) }"
)


def unruly(*options, **keys):
    return Command(sys.executable, [*UNRULY, *map(str, options)], **keys)


@contextlib.contextmanager
def unruly_remote(*options, answers="events", **keys):
    command = [sys.executable, *UNRULY, "--http", answers, *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Remote(process.stdout.readline().strip(), **keys)
        finally:
            process.kill()


def node_server(name, *args, **keys):
    """One of everything, filesystem, memory and sequential-thinking."""
    script = JUDGES / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"
    return Command(node(), [script, *args], **keys)


def python_server(name, *args, **keys):
    """One of git and time."""
    return Command(sys.executable, ["-m", f"mcp_server_{name}", *args], **keys)


@contextlib.contextmanager
def everything_remote(port=None, **keys):
    server, port = node_server("everything", "streamableHttp"), port or free_port()
    command, env = [server.command, "--import", LOOPBACK, *server.args], {"PORT": str(port)}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            next(line for line in process.stderr if b"listening" in line)
            yield Remote(f"http://127.0.0.1:{port}/mcp", **keys)
        finally:
            process.kill()


def connect(server, **options):
    return Upstream("odd", launch_of(server), **options)


async def call(upstream, name, /, progress=None, **arguments):
    """The value of one of the unruly server's tools."""
    result = await upstream.request("tools/call", {"name": name, "arguments": arguments}, progress=progress)
    return result.value["structuredContent"]["value"]


def running(pid):
    """A zombie is not: in a container, nobody may be there to reap it."""
    try:
        os.kill(pid, 0)
        stat = Path(f"/proc/{pid}/stat")
        return not Path("/proc").exists() or stat.read_text().rpartition(") ")[2][0] != "Z"
    except (ProcessLookupError, FileNotFoundError):
        return False


async def gone(*pids):
    await until(lambda: not any(map(running, pids)), 20)
