"""A service that takes two calls at a time, behind each thing that can stand in front of one."""

import asyncio
import os
import sys

from actum import Service, Tool, action, contract, select
from actum.deploy import Managed, Worker
from actum.mcp import McpServer, bind


def declare():
    @contract("narrow")
    class Narrow:
        running = 0

        @action
        async def work(self, seconds: float = 0.02) -> int:
            """Take a while, and say how many calls were running when it began."""
            self.running += 1
            seen = self.running
            try:
                await asyncio.sleep(seconds)
            finally:
                self.running -= 1
            return seen

        @action(confirm="Go on?")
        async def ask(self) -> str:
            """Ask first."""
            return "went on"

        @action(timeout=0.01)
        async def linger(self) -> None:
            """Time out, and hold its place after its caller has been answered."""
            try:
                await asyncio.sleep(60)
            finally:
                await asyncio.sleep(0.7)

    return Narrow


Narrow = declare()
narrow = Service(Narrow, Narrow(), max_in_flight=2)
HINTS = dict.fromkeys(["read_only", "destructive", "idempotent", "open_world"], False)
WORK = Tool(name="work", title="Work", description="Work.", output="json", **HINTS)


async def slowly(call, proceed):
    await asyncio.sleep(0.005)
    return await proceed()


def server(kind):
    match kind:
        case "select":
            return McpServer(select(narrow))
        case "managed":
            return McpServer(select(Managed(declare(), narrow, interceptors=[slowly])))
        case "two selections":
            return McpServer(select(narrow), select(narrow, prefix="also_"))
        case "view":
            return McpServer(views={"all": [bind(Managed(narrow), Narrow.work, WORK)]})
        case "worker":
            return McpServer(Worker(Narrow, "waiting_server:narrow", root=os.getcwd()))


if __name__ == "__main__":
    asyncio.run(server(sys.argv[1]).run_stdio())
