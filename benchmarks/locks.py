"""What five real servers take to reach their first answers: locked behind the gateway, and through npx and uvx."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks.processes import ACTUM, ENVIRONMENT
from benchmarks.report import Figure, median_ratio, number
from benchmarks.rounds import interleaved
from tests.gateway.five_servers import five_servers

HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}


def send(process, method, params, **more):
    print(
        json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}),
        file=process.stdin,
        flush=True,
    )


def ask(process, method, **params):
    send(process, method, params, id=1)
    return next(each for each in map(json.loads, process.stdout) if each.get("id") == 1)["result"]


def first_answers(commands, folder, environment):
    """Seconds of CPU, and MiB resident, of all the processes. `commands` pairs each with its calls."""
    options = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
        "text": True,
    }
    with ExitStack() as stack:
        started = [
            stack.enter_context(subprocess.Popen(words, cwd=folder, env=environment, **options))
            for words, _ in commands
        ]
        for process, (words, calls) in zip(started, commands, strict=True):
            ask(process, "initialize", **HELLO)
            send(process, "notifications/initialized", {})
            ask(process, "tools/list")
            for tool, arguments, expected in calls:
                if expected not in (
                    answer := str(ask(process, "tools/call", name=tool, arguments=arguments))
                ):
                    raise RuntimeError(f"{words} answered {answer[:300]}")
        seconds = resident = 0
        for parent in (psutil.Process(each.pid) for each in started):
            for each in [parent, *parent.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    seconds += sum(each.cpu_times()[:4])  # With that of its children that have ended.
                    resident += each.memory_info().rss
        return seconds, resident / 2**20


def locks(settings):
    with tempfile.TemporaryDirectory() as scratch:
        folder, path = Path(scratch), os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = ENVIRONMENT | {
            "PATH": path,
            "npm_config_cache": f"{folder}/npm",
            "UV_CACHE_DIR": f"{folder}/uv",
        }
        servers, config = five_servers(folder / "work"), folder / "actum-gateway.json"
        entries = {name: {"command": words[0], "args": words[1:]} for name, (words, _) in servers.items()}
        config.write_text(json.dumps({"mcpServers": entries}))
        review = [ACTUM, "gateway", "review", config, "--by", "benchmark", "--yes"]
        subprocess.run(review, check=True, capture_output=True, env=environment)
        calls = [(f"{name}__{tool}", *rest) for name, (_, (tool, *rest)) in servers.items()]
        locked = [([ACTUM, "gateway", "serve", config, "--stdio"], calls)]
        direct = [(words, [call]) for words, call in servers.values()]
        # The run that is thrown away fills the caches of npx and uvx.
        results = interleaved(
            {
                "locked": lambda: first_answers(locked, folder, environment),
                "direct": lambda: first_answers(direct, folder, environment),
            },
            settings.rounds,
        )
    for place, (what, unit) in enumerate([("CPU time", "s"), ("Memory", "MiB")]):
        own, peer = ([each[place] for each in results[name]] for name in ("locked", "direct"))
        detail = f"{number(statistics.median(own))} and {number(statistics.median(peer))} {unit}"
        name = f"{what} of five locked servers and their gateway, to that through npx and uvx"
        yield Figure(name, median_ratio(own, peer), "x", detail, most=0.7)
