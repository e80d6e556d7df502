"""What the stress runs serve, with `actum serve`."""

import asyncio
import enum
import gc
import os
import sys
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, create_model

from actum import ActionError, Service, Tool, action, contract, current_call, threaded
from actum.app import create_app
from actum.mcp import McpServer, bind

Row = create_model("Row", **dict.fromkeys(["id", *"abcdefghi"], int))
Colour = enum.Enum("Colour", "RED GREEN")
Choices = create_model(
    "Choices", bulk=(list[int], []), **dict.fromkeys("abcd", Colour), **dict.fromkeys("efg", int | str)
)
Sparse = create_model("Sparse", **{f"field_{number}": (int, 0) for number in range(50)})


class Cond(BaseModel):
    op: Literal["eq"]


class And(BaseModel):
    op: Literal["and"]
    args: list["And | Or | Cond"]


class Or(BaseModel):
    op: Literal["or"]
    args: list["And | Or | Cond"]


class Declined(ActionError):
    text: str


@contract("load")
class Load:
    def __init__(self):
        self.running = 0
        self.edition = 0

    @action
    async def echo(self, text: str) -> str:
        """Return the text."""
        return text

    @action
    @threaded
    def echo_on_thread(self, text: str) -> str:
        """Return the text from a thread."""
        return text

    @action
    async def store(
        self,
        rows: list[Row] | None = None,
        named: dict[str, Row] | None = None,
        pages: list[list[Row]] | None = None,
        mixed: list[Row | int] | list[str] | None = None,
        choices: list[Choices] | None = None,
        sparse: list[Sparse] | None = None,
        where: And | Or | Cond | None = None,
    ) -> None:
        """Take rows, in any of several shapes."""

    @action(mcp=False)
    async def hold(self, sparse: list[Sparse], seconds: float) -> None:
        """Keep rows in memory for a while."""
        await asyncio.sleep(seconds)

    @action(mcp=False, idempotency_key=True)
    async def keep(self, values: list[float]) -> None:
        """Take numbers, once for each key."""

    @action(errors=[Declined])
    async def decline(self, text: str) -> None:
        """Raise a declared error."""
        raise Declined(text=text)

    @action
    async def wait(self, seconds: float) -> float:
        """Report progress, and then wait."""
        self.running += 1
        try:
            await current_call().progress(1, 2, "waiting")
            return await asyncio.sleep(seconds, seconds)
        finally:
            await asyncio.sleep(0)
            self.running -= 1

    @action(mcp=False)
    async def change_tools(self) -> None:
        """Change the tool list."""
        self.edition += 1
        await tools.views["changing"].update(edition(self.edition))

    @action(mcp=False)
    async def read(self, texts: list[str]) -> None:
        """Take some strings, and keep none."""

    @action(mcp=False)
    async def vitals(self, collect: bool) -> dict[str, int]:
        """Measure this process."""
        if collect:
            gc.collect()
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        return {
            "tasks": len(asyncio.all_tasks()),
            "descriptors": len(os.listdir("/proc/self/fd")),
            "handlers": self.running,
            "blocks": sys.getallocatedblocks(),
            "resident_kib": int(status["VmRSS"].split()[0]),
            "peak_kib": int(status["VmHWM"].split()[0]),
            "mapped_kib": int(status["VmSize"].split()[0]),
        }


def edition(number):
    hints = {"read_only": True, "destructive": False, "idempotent": True, "open_world": False}
    tool = Tool(name="changing", title="Changing", description=f"Edition {number}", output="json", **hints)
    return [bind(service, Load.echo, tool)]


service = Service(Load, Load())
tools = McpServer(service, name="stress", views={"changing": edition(0)})
app = create_app(tools, body_timeout=float(os.environ["STRESS_BODY_TIMEOUT"]))
