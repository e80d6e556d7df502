"""Where idempotency keys and their outcomes are kept: one table, in SQLite or PostgreSQL.

A row with no outcome is a claim. While the call runs, its process renews the claim's lease, from a thread, so
that a busy event loop can't lose it. Every time is the database's own, so machines need not agree on the time.

A lease that has run out doesn't prove that its process died, since the clock may have stepped. So whoever finds
one waits for a few renewals. Only if none comes is the claim marked as lost, and only a lost claim can expire
or be taken over.

A token that may be used once, such as a signed yes, is a row too, with an empty outcome.
"""

import asyncio
import json
import os
import re
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress

from msgspec import Struct

from actum._core.idempotency.location import DefaultKeys
from actum._log import logger
from actum._os.tasks import outlast
from actum._sql.database import Database, Rows, Statement
from actum._sql.pool import DatabaseError, Pool
from actum._sql.url import is_postgres

StoreError = DatabaseError

#: In seconds: how long a key is kept, and how long after its process's death a claim still counts as running.
KEPT, LEASE = 24 * 3600, 15.0
#: What is stored in place of an outcome that the database won't take.
UNSTORED = "unstored"
#: How often a lease is renewed within its length, and how many renewals a lost claim must be seen to miss.
_RENEWALS, _MISSED = 15, 3
#: A used token is kept this many seconds longer than asked, for replicas whose clocks are behind.
_SKEW = 3600
#: The most connections to PostgreSQL. SQLite has one writer anyway.
_CONNECTIONS = 4
#: The most old rows that one statement removes.
_SWEEP = 2000
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]+")

# Two leases are marks. 0: the claim is lost. -1: it had expired at a sweep, and has not been renewed since.
_EXPIRED = "(actum_keys.expires < NOW AND (actum_keys.outcome IS NOT NULL OR actum_keys.lease <= 0))"
_MAY_REPEAT = "(? AND actum_keys.outcome IS NULL AND actum_keys.lease = 0 AND actum_keys.input = ?)"
# A row that may be the same caller's under another id: from format 1, or with its tenant read from other claims.
_RIVAL = "(id = ? OR (key_group = ? AND tenant_source <> ?))"
# Rivals have different ids, so the primary key alone wouldn't keep two of them from being written at once.
_LOCK_GROUP = "SELECT pg_advisory_xact_lock(1801812339, hashtext(?))"
_CLAIM = f"""
    INSERT INTO actum_keys SELECT ?, ?, ?, NOW + ?, NOW + ?, NULL, ?, ?, ?
    WHERE NOT EXISTS (SELECT 1 FROM actum_keys WHERE {_RIVAL} AND NOT {_EXPIRED} AND NOT {_MAY_REPEAT})
    ON CONFLICT (id) DO UPDATE SET input = excluded.input, owner = excluded.owner, lease = excluded.lease,
    expires = excluded.expires, outcome = NULL, claims = excluded.claims
    WHERE {_EXPIRED} OR ({_MAY_REPEAT} AND actum_keys.claims = excluded.claims)
"""
_READ = f"""
    SELECT id, owner, input, claims, outcome, lease, lease < NOW FROM actum_keys
    WHERE (id = ? OR {_RIVAL}) AND NOT {_EXPIRED} ORDER BY id = ? DESC LIMIT 1
"""
_MARK_LOST = "UPDATE actum_keys SET lease = 0 WHERE id = ? AND lease = ? AND outcome IS NULL"
_OWN = "WHERE id = ? AND owner = ?"
_RENEW = f"UPDATE actum_keys SET lease = NOW + ?, expires = NOW + ? {_OWN} AND outcome IS NULL"
_SETTLE = f"UPDATE actum_keys SET outcome = ?, expires = NOW + ? {_OWN}"
_FREE = f"DELETE FROM actum_keys {_OWN}"
_USE = "INSERT INTO actum_keys VALUES (?, '', ?, 0, NOW + ?, '', '', NULL, NULL) ON CONFLICT (id) DO NOTHING"
_OWNER = "SELECT owner FROM actum_keys WHERE id = ?"
_DOUBT_OLD = f"""
    UPDATE actum_keys SET lease = -1, expires = NOW + ? WHERE id IN
    (SELECT id FROM actum_keys WHERE expires < NOW AND NOT {_EXPIRED} LIMIT {_SWEEP} UNLESS_LOCKED)
"""
_REMOVE_OLD = f"""
    DELETE FROM actum_keys WHERE id IN (SELECT id FROM actum_keys WHERE {_EXPIRED} LIMIT {_SWEEP} UNLESS_LOCKED)
"""
_ANY_OLD = f"SELECT 1 FROM actum_keys WHERE {_EXPIRED} LIMIT 1"
_SQLITE_WORDS = "((julianday('now') - 2440587.5) * 86400)", ""
_POSTGRES_WORDS = "extract(epoch FROM now())::float8", "FOR UPDATE SKIP LOCKED"


class Entry(Struct, eq=False):
    """One call's attempt at a key. `naming.py` makes it."""

    #: It starts with `group`, so that transactions lock groups and rows in the same order.
    id: str
    #: The same for this key in every tenant of its issuer and subject.
    group: str
    #: A digest of the names of the claims that the tenant was read from, or empty.
    tenant_source: str
    #: The id that format 1 gave this key.
    earlier_id: str
    #: Whether a subject is all that is known of its caller, as in format 1.
    is_bare_subject: bool
    input: str
    #: A digest of the caller's other lasting claims, or empty.
    claims: str
    #: Whether it may take over from a process that died.
    may_repeat: bool
    #: What marks the row as this call's, once it has the key.
    owner: str | None = None

    @property
    def is_held(self) -> bool:
        return self.owner is not None


class Taken(Struct, frozen=True):
    """What is known of a key that another call has."""

    id: str
    input: str
    claims: str
    outcome: str | None
    is_lost: bool


class KeyStore:
    """It connects at its first use, and again at the first use after `close`."""

    def __init__(self, location: str | DefaultKeys) -> None:
        self._location = location
        self._keeper: _Keeper | None = None

    async def claim(self, entry: Entry) -> Taken | None:
        """None if the key is now this entry's. Raises `StoreError`."""
        return await outlast(asyncio.ensure_future(_claim(self._opened(), entry)))

    async def settle(self, entry: Entry, outcome: str | None) -> None:
        """Store the outcome, or with None free the key. If that fails, it is tried again while the store is open."""
        assert entry.owner is not None
        try:
            await _result(self._opened().settle((entry.id, entry.owner), outcome))
        except StoreError as error:
            logger.error("A keyed call has ended, but that could not be stored yet: %s", str(error))

    async def id(self) -> str:
        """Random text that is the same for every process on this store, for good. Raises `StoreError`."""
        # Not remembered: a store that was deleted and made anew has forgotten which tokens were used.
        return str((await _result(self._opened().run("", ("SELECT id FROM actum_keys_format", ()))))[0][0])

    async def use(self, token: str, seconds: float) -> bool:
        """Record `token` as used, for at least `seconds`. True only the first time. Raises `StoreError`."""
        keeper, id, owner = self._opened(), f"used {token}", _new_owner()
        read = _OWNER, (id,)
        try:
            return await _result(keeper.run(id, (_USE, (id, owner, seconds + _SKEW)), read)) == [(owner,)]
        except StoreError:
            keeper.free_later((id, owner))
            raise

    def close(self) -> "Future[None] | None":
        keeper, self._keeper = self._keeper, None
        return None if keeper is None else keeper.close()

    def _opened(self) -> "_Keeper":
        self._keeper = self._keeper or _Keeper(self._location)
        self._keeper.is_used = True
        return self._keeper


async def _result(future: Future[Rows]) -> Rows:
    return await outlast(asyncio.wrap_future(future))


def _new_owner() -> str:
    return os.urandom(12).hex()


async def _claim(keeper: "_Keeper", entry: Entry) -> Taken | None:
    owner, has_waited = _new_owner(), False
    repeat = entry.may_repeat, entry.input
    rival = entry.earlier_id, entry.group, entry.tenant_source
    row = entry.id, entry.input, owner, LEASE, KEPT, entry.claims, entry.group, entry.tenant_source
    statements: list[Statement] = [(_LOCK_GROUP, (entry.group,))] if keeper.is_postgres else []
    statements += (_CLAIM, (*row, *rival, *repeat, *repeat)), (_READ, (entry.id, *rival, entry.id))
    while True:
        try:
            rows = await _result(keeper.run(entry.id, *statements))
        except (StoreError, asyncio.CancelledError):  # A loop that is closing cancels every task.
            keeper.free_later((entry.id, owner))  # It may have been written all the same.
            raise
        if not rows:
            continue  # It was freed or it expired in between.
        id, found_owner, input, claims, outcome, lease, has_lapsed = rows[0]
        if found_owner == owner:
            entry.owner = owner
            keeper.hold((id, owner))
            return None
        if outcome is not None or lease == 0 or not has_lapsed or has_waited:
            return Taken(id, input, claims, outcome, is_lost=lease == 0)
        await asyncio.sleep(LEASE / _RENEWALS * _MISSED)
        await _result(keeper.run(id, (_MARK_LOST, (id, lease))))
        has_waited = True


#: A row's id, and its owner.
_Row = tuple[str, str]


class _Keeper:
    """An open store. One thread renews its leases. Another stores what is overdue, and removes old rows."""

    def __init__(self, location: str | DefaultKeys) -> None:
        #: Whether the store was used since the last sweep. An idle service leaves its database alone.
        self.is_used = False
        self.is_postgres = isinstance(location, str) and is_postgres(location)
        self._pool = Pool(lambda: _connect(location), _CONNECTIONS if self.is_postgres else 1, "actum-keys")
        #: When each claim of this process was made, on the monotonic clock.
        self._held: dict[_Row, float] = {}
        self._overdue: dict[_Row, str | None] = {}
        self._closing = threading.Event()
        self._closed: Future[None] = Future()
        self._sweep()  # At once, since a command ends soon.
        for work in self._renew, self._tidy:
            threading.Thread(target=work, name="actum-keys", daemon=True).start()

    def run(self, id: str, *statements: Statement) -> Future[Rows]:
        """Run statements that change the row with this id."""
        now, unless_locked = _POSTGRES_WORDS if self.is_postgres else _SQLITE_WORDS
        written = [
            (sql.replace("NOW", now).replace("UNLESS_LOCKED", unless_locked), values)
            for sql, values in statements
        ]
        return self._pool.submit(*written, order=id)

    def hold(self, row: _Row) -> None:
        self._held[row] = time.monotonic()

    def free_later(self, row: _Row) -> None:
        self._overdue[row] = None

    def settle(self, row: _Row, outcome: str | None) -> Future[Rows]:
        def note(written: Future[Rows]) -> None:
            if written.exception() is None:
                self._held.pop(row, None)
            else:
                self._overdue[row] = outcome

        written = self._write(row, outcome)
        written.add_done_callback(note)
        return written

    def close(self) -> Future[None]:
        self._closing.set()
        return self._closed

    def _write(self, row: _Row, outcome: str | None) -> Future[Rows]:
        if outcome is None:
            return self.run(row[0], (_FREE, row))
        if self.is_postgres:  # A database's encoding may lack a character, and then no try would do.
            outcome = _BEYOND_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], outcome)
        return self.run(row[0], (_SETTLE, (outcome, KEPT, *row)))

    def _renew(self) -> None:
        while not self._closing.wait(pause := LEASE / _RENEWALS):
            due = [row for row, since in self._held.copy().items() if since < time.monotonic() - pause / 2]
            # An outage is logged by the calls that it refuses, and by those whose outcome has to wait.
            wait([self.run(row[0], (_RENEW, (LEASE, KEPT, *row))) for row in due], timeout=pause)

    def _tidy(self) -> None:
        while not self._closing.wait(LEASE / 5):
            self._write_overdue()
            if self.is_used:
                self.is_used = False
                with suppress(StoreError):
                    while self._sweep().result() and not self._closing.wait(0.05):
                        pass
        self._write_overdue()
        self._pool.close().result()
        self._closed.set_result(None)

    def _write_overdue(self) -> None:
        overdue = self._overdue.copy()
        refused = self._write_each(overdue)
        # If the database takes a mark where it took no outcome, the fault lies in the outcome. The mark keeps the
        # call from running twice. The outcome gets a last try, since an outage may have ended just before the mark.
        unmarked = self._write_each({row: UNSTORED for row in refused if overdue[row] is not None})
        marked = {row: overdue[row] for row in refused if overdue[row] is not None and row not in unmarked}
        for error in self._write_each(marked).values():
            logger.error("The key store won't take a call's outcome, so a repeat gets Internal: %s", error)
        for row in (overdue.keys() - refused.keys()) | marked.keys():
            del self._overdue[row]
            self._held.pop(row, None)

    def _write_each(self, outcomes: dict[_Row, str | None]) -> dict[_Row, BaseException]:
        """Gives the error of each that could not be written."""
        writes = {row: self._write(row, outcome) for row, outcome in outcomes.items()}
        return {row: error for row, written in writes.items() if (error := written.exception()) is not None}

    def _sweep(self) -> Future[Rows]:
        """Gives a row if more old ones are left."""
        # "~" sorts after every id, so the sweep holds no lock while its transaction waits for another.
        return self.run("~", (_DOUBT_OLD, (4 * LEASE,)), (_REMOVE_OLD, ()), (_ANY_OLD, ()))


def _connect(location: str | DefaultKeys) -> Database:
    from actum._core.idempotency.tables import (
        open_tables,  # A program with no keys doesn't import a database's driver.
    )

    return open_tables(location)
