"""What the MCP judges share: Node, and a fixture file served by `actum serve`."""

import contextlib
import functools
import subprocess
import sys
from pathlib import Path

from tests.support.programs import missing, program

JUDGES = Path(__file__).parents[1] / "judges"


@functools.cache
def node():
    path = program("node")
    version = subprocess.check_output([path, "--version"], text=True).strip()
    if int(version.removeprefix("v").partition(".")[0]) < 22:
        missing(f"Node is {version}, and the judges need 22 or later")
    if not (JUDGES / "node_modules/@modelcontextprotocol").is_dir():
        missing("run: npm install --no-package-lock --prefix tests/judges")
    return path


def serve_command(name):
    return [sys.executable, "-m", "actum", "serve", str(JUDGES / name)]


@contextlib.contextmanager
def served(name):
    """Yield the URL of the file's MCP endpoint."""
    command = [*serve_command(name), "--port", "0", "--grace", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line.split()[1] for line in process.stdout if line.startswith("MCP"))
        finally:
            process.terminate()
