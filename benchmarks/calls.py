"""Calls a second over HTTP, under wrk."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

from benchmarks import messages
from benchmarks.processes import on_core, peak_mib, serving
from benchmarks.report import Figure, Rate, Row, number
from benchmarks.rounds import compared, interleaved

CONNECTIONS = 32
WORK = {
    "Greeting": "greet",
    "Handler that awaits": "greet_later",
    "Threaded handler": "greet_on_thread",
    "Order of 20 lines": "place",
    "1 MB result": "export",
}


def wrk(url, request, length, seconds):
    """The rate, and the p99 in milliseconds. Raises if any answer is wrong."""
    headers = [part for name, value in request.headers.items() for part in ("--header", f"{name}: {value}")]
    script = Path(__file__).with_name("load.lua")
    options = ["--threads", 1, "--connections", CONNECTIONS, "--duration", seconds, "--timeout", 600]
    arguments = [url + request.path, "--", request.body, length, messages.FIRST_ID]
    command = on_core(-1, "wrk", *options, *headers, "--script", script, *arguments)
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    answered, microseconds, p99, failed = map(float, output.splitlines()[-1].split())
    if failed or not answered:
        raise RuntimeError(f"{url}{request.path} answered {answered:.0f} calls, and failed {failed:.0f}.")
    return answered / microseconds * 1e6, p99 / 1000


def loader(server, request, seconds):
    """A function that runs one round."""
    tried = request.tried(server.url)

    def run():
        result = wrk(server.url, *tried, seconds)
        server.wait_until_idle()
        return result

    return run


def beside(peers, table, work, request, settings, slow=False, **environment):
    """A slow peer takes seconds to answer 32 large requests once, so those rounds are longer and fewer."""
    seconds = max(settings.seconds, 10) if slow else settings.seconds
    with ExitStack() as stack:
        started = {
            name: stack.enter_context(serving(name, **environment)) for name in ("Actum", *peers, "floor")
        }
        loaders = {name: loader(each, request, seconds) for name, each in started.items()}
        results = interleaved(loaders, min(settings.rounds, 3) if slow else settings.rounds)
        return Row(
            table,
            work,
            {name: Rate.of(results[name], peak_mib(each.process)) for name, each in started.items()},
        )


def ratio(title, rates, name, to, least):
    detail = f"{number(rates[name].calls)} and {number(rates[to].calls)} calls/s"
    return Figure(title, rates[name].calls / rates[to].calls, "x", detail, least=least)


def http(settings):
    peers = {"FastAPI": 2.2, "Litestar": 1.5}
    for work, name in WORK.items():
        row = beside(peers, "HTTP", work, messages.http(name), settings)
        yield row
        if name == "greet":
            yield from (ratio(f"HTTP greeting, to {to}", row.rates, "Actum", to, peers[to]) for to in peers)


def mcp(settings):
    peers = {"FastMCP": 12, "SDK": 5}
    for work, name in WORK.items():
        row = beside(peers, "MCP", work, messages.tool_call(name), settings, slow=name == "export")
        yield row
        if name == "greet":
            yield from (ratio(f"MCP greeting, to {to}", row.rates, "Actum", to, peers[to]) for to in peers)
    yield beside(
        peers, "MCP", "Greeting, 2025 client", messages.tool_call("greet", messages.LEGACY), settings
    )
    for count in (10, 100, 1000):
        work, request = f"List of {count:,} tools", messages.tool_list(count)
        yield beside(peers, "MCP", work, request, settings, slow=count == 1000, TOOLS=str(count))


def layers(settings):
    """Most of these ratios are near 1, so they get more and shorter rounds."""

    def between(name, first, second, request, least):
        with first as one, second as other:
            runs = loader(one, request, 1), loader(other, request, 1)
            rounds = settings.rounds * 3
            return compared(name, lambda: runs[0]()[0], lambda: runs[1]()[0], "calls/s", rounds, least=least)

    def actum(kind):
        return serving("Actum", SERVICE=kind)

    greeting = messages.http("greet")
    yield between("`Bearer`, to the open route", actum("bearer"), actum("local"), greeting, 0.85)
    yield between("`Managed`, to the service inside it", actum("managed"), actum("local"), greeting, 0.9)
    yield between("Governed, to ungoverned", actum("governed"), actum("managed"), greeting, 0.95)
    name = "A tool behind a `Worker` on the same core, to FastMCP"
    yield between(name, actum("worker"), serving("FastMCP"), messages.tool_call("greet"), 4)
