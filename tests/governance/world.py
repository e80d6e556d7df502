"""A governed weather service, and the ways that tests look at it."""

import asyncio
import contextlib
import dataclasses
import json
import sqlite3
import sys
from pathlib import Path
from typing import Protocol

from actum import ActionError, Cancelled, Service, Tool, Unapproved, action, contract
from actum.deploy import Managed
from actum.governance import Governor

ROOT = Path(__file__).parents[2]


class UnknownCity(ActionError, status=404):
    """No such city."""

    city: str


@contract("weather")
class Weather(Protocol):
    @action(read_only=True, errors=[UnknownCity])
    async def forecast(self, city: str, days: int = 1) -> str:
        """Read a city's forecast."""
        ...


class Sky(Weather):
    """Answers with its label. A forecast for "slow" waits to be let go."""

    def __init__(self, label="v1"):
        self.label = label
        self.entered, self.let_go = asyncio.Event(), asyncio.Event()

    async def forecast(self, city: str, days: int = 1) -> str:
        if city == "slow":
            self.entered.set()
            await self.let_go.wait()
        return self.label


def sky(artifact="v1"):
    return Service(Weather, Sky(artifact), artifact=artifact)


def governed(governor, artifact="v1", **options):
    governor = Governor(governor) if isinstance(governor, str) else governor
    return Managed(Weather, sky(artifact), governor=governor, **{"name": "weather", **options})


_TOOL = Tool(
    name="city_forecast",
    title="City forecast",
    description="Read a forecast.",
    output="json",
    read_only=True,
    destructive=False,
    idempotent=True,
    open_world=False,
)


def tool(description=_TOOL.description, **changes):
    return dataclasses.replace(_TOOL, description=description, **changes)


def bound(weather, *args, **changes):
    from actum.mcp import bind

    return [bind(weather, Weather.forecast, tool(*args, **changes))]


async def approve_live(governor, name="weather", **options):
    return await governor.approve((await governor.statement(name)).digest, by="ops", **options)


async def events(governor):
    return [record.event for record in await governor.audit()]


async def admitted(client):
    try:
        await client.forecast(city="Oslo")
    except Unapproved:
        return False
    return True


async def refused(client):
    try:
        return not await admitted(client)
    except Cancelled:
        # A revocation arrived during the call. Only the next one shows whether the gate is shut.
        return False


@dataclasses.dataclass
class Ran:
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


async def actum(*arguments, status=0, cwd=None, env=None):
    """Run the real command."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "actum", *map(str, arguments), stdout=pipe, stderr=pipe, cwd=cwd, env=env
    )
    out, err = await process.communicate()
    ran = Ran(process.returncode, out.decode(), err.decode())
    assert ran.status == status, ran
    assert "Traceback" not in ran.err
    return ran


@contextlib.asynccontextmanager
async def child(*arguments):
    """Run one of the programs in `programs.py`."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-m",
        "tests.governance.programs",
        *arguments,
        stdin=pipe,
        stdout=pipe,
        cwd=ROOT,
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def ask(process, line):
    process.stdin.write(f"{line}\n".encode())
    return (await process.stdout.readline()).decode().strip()


def sql(url, statement):
    """Do to a store what Actum never would."""
    if url.startswith("sqlite"):
        connection = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
    else:
        import psycopg

        connection = psycopg.connect(url, autocommit=True)
    with contextlib.closing(connection):
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


async def has_listeners(url, count):
    """Whether PostgreSQL has that many connections that wait for notifications, or more."""
    listeners = "pg_stat_activity WHERE query LIKE 'LISTEN%' AND datname = current_database()"
    return len(sql(url, f"SELECT 1 FROM {listeners}")) >= count


@contextlib.contextmanager
def unwritable(url):
    """Have the database itself fail every new record, as a full disk would."""
    if url.startswith("sqlite"):
        sql(url, "CREATE TRIGGER stop BEFORE INSERT ON actum_journal BEGIN SELECT RAISE(ABORT, 'full'); END")
        yield
        sql(url, "DROP TRIGGER stop")
    else:
        sql(url, "ALTER TABLE actum_journal ADD CONSTRAINT stop CHECK (false) NOT VALID")
        yield
        sql(url, "ALTER TABLE actum_journal DROP CONSTRAINT stop")
