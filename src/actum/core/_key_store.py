"""Where idempotency keys and their outcomes are kept: one table, in SQLite or PostgreSQL.

A row with no outcome is a claim. Its process renews the claim's lease while the call runs, so a lease that
has run out means that the process died. Every time is the database's own, so machines need not agree on it.
One thread does all the work, so a busy event loop can't lose a lease, and a slow database can't block the loop.
"""

import asyncio
import json
import os
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from actum._extras import extra
from actum._log import logger
from actum._tasks import outlast

T = TypeVar("T")

DEFAULT_KEYS = "sqlite:///actum-keys.db"
VERSION = 1
#: In seconds: how long a key is kept, and how long after its process's death a claim still counts as running.
KEPT, LEASE = 24 * 3600, 15.0
_PATIENCE = 5
#: For this long after a failure, calls are refused without waiting for the database again.
_REST = 0.5
_SWEEP = 2000
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]+")

_TABLES = (
    "CREATE TABLE IF NOT EXISTS actum_keys_format (version INTEGER PRIMARY KEY)",
    """CREATE TABLE IF NOT EXISTS actum_keys (
        id TEXT PRIMARY KEY, input TEXT NOT NULL, owner TEXT NOT NULL,
        lease DOUBLE PRECISION NOT NULL, expires DOUBLE PRECISION NOT NULL, outcome TEXT)""",
    "CREATE INDEX IF NOT EXISTS actum_keys_expires ON actum_keys (expires)",
)
_CLAIM = """
    INSERT INTO actum_keys VALUES (?, ?, ?, NOW + ?, NOW + ?, NULL) ON CONFLICT (id) DO UPDATE SET
    input = excluded.input, owner = excluded.owner, lease = excluded.lease, expires = excluded.expires, outcome = NULL
    WHERE actum_keys.expires < NOW
    OR (? AND actum_keys.outcome IS NULL AND actum_keys.lease < NOW AND actum_keys.input = excluded.input)
"""
_KEEP = "INSERT INTO actum_keys VALUES (?, '', ?, 0, NOW + ?, NULL) ON CONFLICT (id) DO NOTHING"
_OWN = "WHERE id = ? AND owner = ?"


def located(url: object) -> str:
    """The URL with its path made absolute, so that a later chdir changes nothing. Raises `ValueError`."""
    if isinstance(url, str) and url.startswith(("postgresql://", "postgres://")):
        return url
    if (
        isinstance(url, str)
        and (path := url.removeprefix("sqlite:///")) not in (url, "", ":memory:")
        and "?" not in path
    ):
        return f"sqlite:///{os.path.abspath(os.path.expanduser(path))}"
    raise ValueError(
        "keys names no store. Give sqlite:///relative.db, sqlite:////absolute.db or postgresql://user@host/database."
    )


class StoreError(Exception):
    """The store can't be used now. Its text is for the log."""


@dataclass(eq=False)
class Entry:
    """One call's attempt at a key."""

    id: str
    input: str
    #: Whether it may take over from a process that died.
    may_repeat: bool
    owner: str = field(default_factory=lambda: os.urandom(12).hex())
    is_held: bool = False


@dataclass(frozen=True)
class Taken:
    """What is known of a key that another call has."""

    input: str
    outcome: str | None
    is_lost: bool


class KeyStore:
    """It starts its thread and connects at the first key."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._thread: _Thread | None = None

    def claim(self, entry: Entry) -> "Future[Taken | None]":
        """None if the key is now this entry's. Fails with `StoreError`."""
        return self._submit(lambda thread: thread.claim(entry))

    def settle(self, entry: Entry, outcome: str | None) -> "Future[None]":
        """Store the outcome, or with None free the key. If that fails, it is tried again while the store is open."""
        return self._submit(lambda thread: thread.settle(entry, outcome))

    async def id(self) -> str:
        """Random text that is the same for every process on this store, for good. Raises `StoreError`."""
        return await outlast(asyncio.wrap_future(self._submit(_Thread.id)))

    async def use(self, token: str, seconds: float) -> bool:
        """Record `token` as used, for at least `seconds`. True only the first time. Raises `StoreError`."""
        return await outlast(asyncio.wrap_future(self._submit(lambda thread: thread.use(token, seconds))))

    async def give_back(self, token: str) -> None:
        """Undo a `use` that gave True. If the store can't be reached, the token stays used."""
        with suppress(StoreError):
            await outlast(asyncio.wrap_future(self._submit(lambda thread: thread.give_back(token))))

    def close(self) -> "Future[None] | None":
        closed = None if self._thread is None else self._submit(_Thread.stop)
        self._thread = None
        return closed

    def _submit(self, job: "Callable[[_Thread], T]") -> "Future[T]":
        thread = self._thread = self._thread or _Thread(self.url)
        future: Future[T] = Future()
        thread.jobs.put((job, future))
        return future


class _Thread:
    def __init__(self, url: str) -> None:
        self.jobs: SimpleQueue[tuple[Callable[[_Thread], Any], Future[Any]]] = SimpleQueue()
        self._url, self._is_sqlite = url, url.startswith("sqlite:")
        self._connection: Any = None
        self._inode = 0
        self._failure: tuple[float, str] = (0.0, "")
        self._running: set[Entry] = set()
        self._unsettled: dict[Entry, str | None] = {}
        self._is_stopped = False
        threading.Thread(target=self._work, name="actum-keys", daemon=True).start()

    def claim(self, entry: Entry) -> Taken | None:
        if time.monotonic() < self._failure[0]:
            raise StoreError(self._failure[1])
        try:
            while not self._run(
                _CLAIM, (entry.id, entry.input, entry.owner, LEASE, KEPT, entry.may_repeat)
            ).rowcount:
                rows = self._run(
                    "SELECT owner, input, outcome, lease < NOW FROM actum_keys WHERE id = ?", [entry.id]
                )
                if (row := next(iter(rows.fetchall()), None)) is None:
                    continue  # It was freed in between.
                if row[0] != entry.owner:
                    return Taken(row[1], row[2], bool(row[3]))
                break  # The first try was written, though its answer was lost.
        except StoreError:
            self._unsettled[entry] = None  # It may have been written all the same.
            raise
        self._unsettled.pop(entry, None)  # An earlier try that failed must not free it now.
        entry.is_held = True
        self._running.add(entry)
        return None

    def settle(self, entry: Entry, outcome: str | None) -> None:
        self._running.discard(entry)
        self._unsettled[entry] = outcome
        try:
            self._write(entry)
        except StoreError as error:
            logger.error("A keyed call has ended, but that could not be stored yet: %s", error)

    def id(self) -> str:
        self._run(_KEEP, ("store", os.urandom(16).hex(), 1e11))
        return str(self._run("SELECT owner FROM actum_keys WHERE id = 'store'").fetchall()[0][0])

    def use(self, token: str, seconds: float) -> bool:
        return bool(self._run(_KEEP, (f"used {token}", "", seconds)).rowcount)

    def give_back(self, token: str) -> None:
        self._run("DELETE FROM actum_keys WHERE id = ?", [f"used {token}"])

    def stop(self) -> None:
        self._is_stopped = True
        with suppress(StoreError):
            for entry in list(self._unsettled):
                self._write(entry)
        self._disconnect()

    def _write(self, entry: Entry) -> None:
        if time.monotonic() < self._failure[0] and not self._is_stopped:
            raise StoreError(self._failure[1])
        if (outcome := self._unsettled[entry]) is None:
            self._run(f"DELETE FROM actum_keys {_OWN}", (entry.id, entry.owner))
        else:
            if not self._is_sqlite:  # A database's encoding may lack a character, and then no try would do.
                outcome = _BEYOND_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], outcome)
            values = (outcome, KEPT, entry.id, entry.owner)
            self._run(f"UPDATE actum_keys SET outcome = ?, expires = NOW + ? {_OWN}", values)
        del self._unsettled[entry]

    def _work(self) -> None:
        self._do(*self.jobs.get())
        due = time.monotonic() + (0.05 if self._tend() else LEASE / 5)  # At once, as a command ends soon.
        while not self._is_stopped:
            with suppress(Empty):
                self._do(*self.jobs.get(timeout=max(0, due - time.monotonic())))
            if time.monotonic() >= due and not self._is_stopped:
                is_behind = self._tend()
                due = time.monotonic() + (0.05 if is_behind else LEASE / 5)

    def _do(self, job: "Callable[[_Thread], Any]", future: "Future[Any]") -> None:
        try:
            future.set_result(job(self))
        except Exception as error:
            future.set_exception(error)

    def _tend(self) -> bool:
        """Renew leases, write what could not be written, and remove old keys. True if more of those are left."""
        is_idle = self._connection is None and not self._running and not self._unsettled
        if is_idle or time.monotonic() < self._failure[0]:
            return False
        try:
            running = list(self._running)
            for start in range(0, len(running), 400):
                batch = running[start : start + 400]
                marks = ", ".join("?" * len(batch))
                self._run(
                    f"UPDATE actum_keys SET lease = NOW + ?, expires = NOW + ? "
                    f"WHERE id IN ({marks}) AND owner IN ({marks})",
                    [LEASE, KEPT, *(each.id for each in batch), *(each.owner for each in batch)],
                )
            for entry in list(self._unsettled):
                self._write(entry)
            old = f"SELECT id FROM actum_keys WHERE expires < NOW LIMIT {_SWEEP}"
            return bool(
                self._run(f"DELETE FROM actum_keys WHERE expires < NOW AND id IN ({old})").rowcount == _SWEEP
            )
        except StoreError as error:
            logger.warning("The key store can't be reached: %s", error)
            return False

    def _run(self, sql: str, values: Sequence[object] = ()) -> Any:
        """Each statement commits by itself and may be repeated, so one that meets a dead connection is."""
        if self._is_sqlite:
            sql = sql.replace("NOW", "((julianday('now') - 2440587.5) * 86400)")
        else:
            sql = sql.replace("NOW", "extract(epoch FROM now())::float8").replace("?", "%s")
        try:
            if self._connection is not None:
                with suppress(Exception):
                    # A file that was deleted still takes writes, which no other process would see.
                    if not self._is_sqlite or os.stat(self._path).st_ino == self._inode:
                        return self._connection.execute(sql, values)
                self._disconnect()
            self._connect()
            return self._connection.execute(sql, values)
        except Exception as error:
            self._disconnect()
            self._failure = time.monotonic() + _REST, f"{type(error).__name__}: {error}"
            raise StoreError(self._failure[1]) from None

    @property
    def _path(self) -> str:
        return self._url.removeprefix("sqlite:///")

    def _connect(self) -> None:
        run = (self._connect_sqlite if self._is_sqlite else self._connect_postgres)()
        if self._is_sqlite or run("SELECT to_regclass('actum_keys_format')").fetchall() == [(None,)]:
            run("BEGIN IMMEDIATE" if self._is_sqlite else "BEGIN; SELECT pg_advisory_xact_lock(1801812339)")
            run(_TABLES[0])
            if not run("SELECT version FROM actum_keys_format").fetchall():
                for statement in (*_TABLES[1:], f"INSERT INTO actum_keys_format VALUES ({VERSION})"):
                    run(statement)
            run("COMMIT")
        if (found := run("SELECT max(version) FROM actum_keys_format").fetchall()[0][0]) != VERSION:
            raise StoreError(
                f"Its format has the version {found}, and this Actum reads only {VERSION}. Upgrade Actum."
            )

    def _connect_sqlite(self) -> Any:
        import sqlite3

        # It holds results, so only its owner may read it. SQLite gives its other files the same mode.
        # One that exists isn't opened here, since closing it would drop this process's locks on it.
        if not os.path.exists(self._path):
            with suppress(FileExistsError):
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        self._connection = sqlite3.connect(self._path, timeout=_PATIENCE, isolation_level=None)
        self._inode = os.stat(self._path).st_ino
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                self._connection.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"
                )
                return self._connection.execute
            except sqlite3.OperationalError as error:  # SQLite's own timeout doesn't cover the switch to WAL.
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _connect_postgres(self) -> Any:
        with extra("postgres", "A PostgreSQL key store"):
            from psycopg.sql import SQL, Identifier

            from actum._postgres import connect, own_options

        url, options = own_options(self._url)
        self._connection = connect(url, _PATIENCE)
        if options.get("schema"):
            self._connection.execute(SQL("SET search_path = {}").format(Identifier(options["schema"])))
        return self._connection.execute

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):
                connection.close()
