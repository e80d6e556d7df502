"""The memory that a sandbox adds to a server, counting what it adds to the gateway."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks.apps import upstream
from benchmarks.processes import ACTUM, running
from benchmarks.report import Figure

SANDBOXES = {"no network": {}, "a list of hosts": {"network": ["example.com", "localhost:5432"]}}
CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "greet", "arguments": {}}}


def resident_mb(**keys):
    """Of a gateway with one server, and of all its descendants, once a call has been answered."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "actum-gateway.json")
        entry = {"command": sys.executable, "args": [upstream.__file__], "prefix": "", **keys}
        config.write_text(json.dumps({"mcpServers": {"work": entry}}))
        subprocess.run([ACTUM, "gateway", "review", config, "--yes"], check=True, capture_output=True)
        command = [ACTUM, "gateway", "serve", config, "--stdio"]
        with running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            print(json.dumps(CALL), file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
            assert answer["result"]["content"] == upstream.RESULTS["greet"]["content"], answer
            gateway = psutil.Process(process.pid)
            return sum(each.memory_info().rss for each in [gateway, *gateway.children(recursive=True)]) / 1e6


def sandbox(settings):
    plain = resident_mb()
    for name, grants in SANDBOXES.items():
        sandboxed = resident_mb(sandbox=grants)
        detail = f"{sandboxed:.0f} and {plain:.0f} MB resident, with the gateway"
        yield Figure(f"Added by a sandbox with {name}", sandboxed - plain, "MB", detail, most=15)
