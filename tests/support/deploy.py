"""Code for managed services to run: in this process with faults on demand, and in workers' directories."""

import asyncio
import contextlib
import os
import textwrap
from pathlib import Path
from typing import Protocol

from actum import ActionError, Service, action, contract


class UnknownCity(ActionError, status=404):
    city: str


@contract("weather")
class Weather(Protocol):
    @action(errors=[UnknownCity])
    async def forecast(self, city: str) -> str:
        """Read a city's forecast."""
        ...


@contract("weather")
class Redeclared(Protocol):
    @action
    async def forecast(self, city: str) -> str:
        """The same identity, as a later release declares it."""
        ...


class Version:
    """One version of the code. It answers with its label, and holds a call for the city "slow"."""

    def __init__(self, label, declared=Weather, **options):
        self.label = label
        self.opens = self.closes = 0
        self.opening, self.opened, self.entered, self.closing = (asyncio.Event() for _ in range(4))
        self.may_answer, self.may_open, self.may_close = (asyncio.Event() for _ in range(3))
        self.may_open.set()
        self.may_close.set()
        self.broken = False
        self.cleaned_up = 0
        self.service = Service(declared, self._open, artifact=label, **options)

    async def forecast(self, city):
        if city == "slow":
            self.entered.set()
            try:
                await self.may_answer.wait()
            finally:
                await asyncio.sleep(0)
                self.cleaned_up += 1
        return self.label

    def crash(self):
        """A background task of the implementation fails, as a lost connection's would."""
        self._crashed.set()

    @contextlib.asynccontextmanager
    async def _open(self):
        async def background():
            await crashed.wait()
            raise ConnectionError("the line dropped")

        crashed = self._crashed = asyncio.Event()
        self.opening.set()
        await self.may_open.wait()
        if self.broken:
            raise OSError("no database")
        self.opens += 1
        try:
            async with asyncio.TaskGroup() as group:
                task = group.create_task(background())
                self.opened.set()
                yield self
                task.cancel()
        finally:
            self.closing.set()
            await self.may_close.wait()
            self.closes += 1


async def refusing(candidate):
    """A probe."""
    raise AssertionError("wrong answer")


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    # An orphan that nobody has reaped is dead all the same.
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return True


SKY = '''
import asyncio, os
from actum import ActionError, action, contract

class UnknownCity(ActionError, status=404):
    city: str

@contract({name!r})
class Sky:
    @action(errors=[UnknownCity])
    async def forecast(self, city: str) -> str:
        """Read a city's forecast."""
        if city == "crash":
            os._exit(3)
        if city == "Atlantis":
            raise UnknownCity(city=city)
        return str(os.getpid()) if city == "pid" else {label!r}
'''


def write_sky(folder, label, *, name="weather", extra=""):
    """A worker's directory, whose target is sky:Sky."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sky.py").write_text(SKY.format(name=name, label=label) + textwrap.dedent(extra))
    return folder
