"""This checkout beside another, by the CPU time that a server spends on each call.

Both serve this checkout's benchmark apps, each from its own environment. They take many short turns, and only
the server's own CPU time counts, so the ratio holds on a machine that has other work to do.
"""

import functools
import socket
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import PIPE

import click

from benchmarks import calls, gateway, messages, stdio
from benchmarks.apps import upstream
from benchmarks.processes import listening, on_core, running, serving
from benchmarks.report import Table, median_ratio, number
from benchmarks.rounds import interleaved

#: A round is shared out into this many turns for each of the two servers.
TURNS = 10


def programs_of(checkout):
    """The folder that has the checkout's `python` and `actum`."""
    for name in (".venv-benchmarks", ".venv"):
        if (folder := Path(checkout, name, "bin").absolute()).joinpath("actum").exists():
            return folder
    raise click.ClickException(f"{checkout} has no environment. Run scripts/bench --help there to make one.")


def cpu_microseconds(process):
    """Of all its threads, and not of its children. The times that psutil gives are too coarse for a turn."""
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1000


def cost(process, make_calls, seconds):
    """One turn. `make_calls` makes a few calls, and says how many."""
    before, end = cpu_microseconds(process), time.monotonic() + seconds
    count = make_calls()
    while time.monotonic() < end:
        count += make_calls()
    return (cpu_microseconds(process) - before) / count


@contextmanager
def over_http(server, request, callers=calls.CONNECTIONS):
    """Gives a function that takes one turn. wrk can't run for less than a second, so this uses sockets."""
    request, length = request.tried(server.url)
    headers = request.headers | {"host": f"127.0.0.1:{server.port}", "content-length": len(request.body)}
    lines = [f"POST {request.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    message = "\r\n".join([*lines, "", request.body]).encode()
    first_id = b"%d" % messages.FIRST_ID
    sent = [message.replace(first_id, b"%d" % (messages.FIRST_ID + each)) for each in range(callers)]
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port))) for _ in sent]
        readers = [stack.enter_context(each.makefile("rb")) for each in sockets]

        def make_calls():
            for each, data in zip(sockets, sent, strict=True):
                each.sendall(data)
            for each in readers:
                read_answer(each, length)
            return callers

        yield functools.partial(cost, server.process, make_calls)


def read_answer(reader, length):
    head = []
    while line := reader.readline().strip():
        head.append(line)
    if b"HTTP/1.1 200 OK" not in head or b"content-length: %d" % length not in head:
        raise RuntimeError(f"A server gave a wrong answer under load: {head}")
    reader.read(length)


def http(programs):
    with serving("Actum", programs / "python") as server:
        for work, name in calls.WORK.items():
            with over_http(server, messages.http(name)) as turn:
                yield work, turn
    with (
        serving("Actum", programs / "python", SERVICE="managed") as server,
        over_http(server, messages.http("greet")) as turn,
    ):
        yield "Greeting, `Managed`", turn


def mcp(programs):
    requests = {work: messages.tool_call(name) for work, name in calls.WORK.items()}
    requests["Greeting, 2025 client"] = messages.tool_call("greet", messages.LEGACY)
    with serving("Actum", programs / "python") as server:
        for work, request in requests.items():
            with over_http(server, request) as turn:
                yield work, turn
    for count in (10, 1000):
        with (
            serving("Actum", programs / "python", TOOLS=str(count)) as server,
            over_http(server, messages.tool_list(count)) as turn,
        ):
            yield f"List of {count:,} tools", turn


def through_gateway(programs):
    with tempfile.TemporaryDirectory() as folder:
        actum = programs / "actum"
        command = [actum, "gateway", "serve", gateway.approved(folder, actum), "--port", "{port}"]
        with listening(command) as server:
            for work, (tool, callers) in gateway.WORK.items():
                request = messages.relayed_call(tool, upstream.RESULTS[tool]["content"])
                with over_http(server, request, callers) as turn:
                    yield work, turn


def over_stdio(programs):
    request = messages.tool_call("greet")
    start = functools.partial(
        running, on_core(0, programs / "actum", *stdio.STDIO_SERVER), stdin=PIPE, stdout=PIPE
    )
    ids = range(messages.FIRST_ID, messages.FIRST_ID + calls.CONNECTIONS)
    lines = "".join(request.body.replace(str(ids[0]), str(each)) + "\n" for each in ids).encode()
    with start() as process:
        length = stdio.ask(process, request)

        def make_calls():
            process.stdin.write(lines)
            process.stdin.flush()
            if any(len(process.stdout.readline()) != length for _ in ids):
                raise RuntimeError(f"{process.args} gave a wrong answer under load.")
            return len(ids)

        yield "Greeting", functools.partial(cost, process, make_calls)

    def first_call(seconds):
        with start() as process:
            stdio.ask(process, request)
            return cpu_microseconds(process)

    yield "From the start to a first answer", first_call


#: Each group gives its kinds of work one by one, each with a function that takes a turn of so many seconds.
COMPARED = {"http": http, "mcp": mcp, "gateway": through_gateway, "stdio": over_stdio}


def compare(groups, other, settings):
    rows = []
    for group in groups:
        both = COMPARED[group](Path(sys.executable).parent), COMPARED[group](other)
        for (work, own_turn), (_, other_turn) in zip(*both, strict=True):
            own, others = take_turns(own_turn, other_turn, settings)
            medians = [number(statistics.median(each)) for each in (own, others)]
            rows.append([group, work, *medians, f"{median_ratio(own, others):.3f}"])
            print(*rows[-1], sep=" | ", file=sys.stderr)
    return Table(["Group", "Work", "CPU µs a call, here", "There", "Here, to there"], rows)


def take_turns(first, second, settings):
    """Each one's costs. Slow work overruns its turns, so it gets fewer of them in the same time."""
    seconds = settings.seconds / TURNS / 2
    contestants = {"first": lambda: first(seconds), "second": lambda: second(seconds)}
    began = time.monotonic()
    interleaved(contestants, 1)
    pair_seconds = (time.monotonic() - began) / 2
    pairs = max(settings.rounds, round(settings.rounds * settings.seconds / pair_seconds))
    return interleaved(contestants, pairs).values()
