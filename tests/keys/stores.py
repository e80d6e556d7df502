"""Making keyed calls, and looking into their store."""

import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg

from actum import ActionError, CallError

FORMATS = Path(__file__).parents[1] / "formats"


def sql(url, statement):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)) as database:
            return database.execute(statement).fetchall()
    with psycopg.connect(url, autocommit=True) as database:
        return found.fetchall() if (found := database.execute(statement)).description else []


async def charge(service, key="k", amount=1, name="charge", identity=None):
    """The result, or the error's code."""
    async with service.using(idempotency_key=key, identity=identity) as client:
        try:
            return await getattr(client, name)(amount)
        except (ActionError, CallError) as error:
            return error.to_json()["code"]


def load(url, dump):
    for statement in dump.read_text().split(";\n")[:-1]:
        sql(url, statement)
