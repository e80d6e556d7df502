"""Other processes on the same store: `python -m tests.governance.programs NAME ARGUMENT...`"""

import asyncio
import itertools
import os
import random
import signal
import sys
import time
from contextlib import closing

from actum import CallError
from actum.governance import Governor
from actum.governance._review import decisions as _operations
from actum.governance._store.store import Location
from tests.governance.world import bound, governed


async def _replica(url, artifact, description=None):
    from actum.mcp import McpServer

    governor = Governor(url)
    weather = governed(governor, artifact)
    server = McpServer(name="shop", version="1")
    async with weather as client, server.offer("public", bound(weather, description or "Read.")) as view:
        while line := (await asyncio.to_thread(sys.stdin.readline)).strip():
            word, _, rest = line.partition(" ")
            if word == "update":
                await view.update(bound(weather, rest))
            try:
                call = client.forecast(city=rest or "Oslo") if word == "call" else None
                print(await call if call else (await governor.statement("weather")).digest, flush=True)
            except CallError as error:
                print(error.code, flush=True)


def replica(*arguments):
    """Answer `call`, `digest` and `update DESCRIPTION`, a line each."""
    asyncio.run(_replica(*arguments))


def briefly_leased(url):
    """Serve until the input ends, with a report that expires two seconds after its last renewal."""

    async def serve():
        async with governed(Governor(url, lease=2)):
            print("ready", flush=True)
            await asyncio.to_thread(sys.stdin.readline)

    asyncio.run(serve())


def _write(url, who, numbers, acknowledge):
    # The command's way in, which every kind of store allows, without a new process for each record.
    with closing(Location.parse(url).store(command=True)) as store:
        for number in numbers:
            store.refresh()
            _operations.revoke(store, "weather", by=who, reason=str(number), also_known=["weather"])
            acknowledge(f"{who} {number}\n")


def writer(url, who, count):
    print("ready", flush=True)
    sys.stdin.readline()
    _write(url, who, range(int(count)), lambda line: None)


def killer(url, rounds):
    """Kill one writer after another, each at a random moment, and print all that they acknowledged."""
    moments = random.Random(6)
    Location.parse(url).store()  # Imports the driver once, for every fork.
    for round in range(int(rounds)):
        read, write = os.pipe()
        if not (pid := os.fork()):
            try:
                _write(url, f"writer{round}", itertools.count(), lambda line: os.write(write, line.encode()))  # noqa: B023
            finally:
                os._exit(1)
        os.close(write)
        with open(read) as acknowledged:
            first = acknowledged.readline()
            time.sleep(moments.uniform(0, 0.02))
            os.kill(pid, signal.SIGKILL)
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL, "a writer failed"
            print(first + acknowledged.read(), end="", flush=True)


def interrupted(url):
    """For each number read, migrate in a process that is killed after that many changes. Print its status."""
    store = Location.parse(url).store()
    database, run = store._database, store._database.run

    def dying(sql, *values, **options):
        nonlocal left
        rows = run(sql, *values, **options)
        left -= sql.startswith(("CREATE", "INSERT", "UPDATE"))
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)
        return rows

    database.run = store._texts._run = dying
    for line in sys.stdin:
        left = int(line)
        if not (pid := os.fork()):
            store.migrate(rebuild=False)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
