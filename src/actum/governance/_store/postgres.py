"""A journal in PostgreSQL: finding its schema, and hearing of changes."""

import math
import threading
from collections.abc import Callable
from contextlib import closing, suppress

import psycopg

from actum._sql.postgres import Postgres
from actum.governance._store.reports.documents import ExpiringDocuments
from actum.governance._store.reports.table import DocumentTable

_CHANNEL = "actum_journal"
_WRITERS_LOCK = int.from_bytes(b"actum")
_TABLES = ("actum_head", "actum_journal", "actum_texts", "actum_index", "actum_checkpoint", "actum_reports")
_LONGEST_POLL = 5.0
# Every role may read the catalog. A query, unlike to_regclass(), sees tables made while its transaction waited.
_FIND = """
    SELECT nspname, relname, array_position(current_schemas(false), nspname)
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relname IN (?, ?, ?) AND relkind IN ('r', 'p') AND relpersistence <> 't'
"""
_GRANTED = """
    SELECT privilege_type, rolname
    FROM pg_class CROSS JOIN aclexplode(COALESCE(relacl, acldefault('r', relowner)))
    LEFT JOIN pg_roles ON pg_roles.oid = grantee
    WHERE relname = ? AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = ?)
    AND privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
"""


class PostgresJournal(Postgres):
    """Implements `JournalDatabase`."""

    poll = 0.5

    def __init__(self, url: str, lease: float) -> None:
        # A poll that hangs must leave time to connect again before the lease ends.
        super().__init__(url, _TABLES, _WRITERS_LOCK, poll_patience=min(lease / 3, _LONGEST_POLL))
        #: Whether the URL says where the journal is, so that it means the same to every role.
        self._named = self.schema is not None
        self._closed = threading.Event()
        self.documents: ExpiringDocuments = DocumentTable(self, self.tables, self.grants_on)

    def _journals(self) -> dict[str, tuple[set[str], int | None]]:
        """By schema: its tables, and its place on this role's search path."""
        found: dict[str, tuple[set[str], int | None]] = {}
        for schema, table, place in self.run(_FIND, ("actum_head", "actum_journal", "actum_checkpoint")):
            found.setdefault(schema, (set(), place))[0].add(table)
        return found

    def tables(self) -> set[str]:
        journals = self._journals()
        if self.schema is None and journals:
            self.schema = self._choose({schema: place for schema, (_, place) in journals.items()})
        return journals[self.schema][0] if self.schema in journals else set()

    def _choose(self, places: dict[str, int | None]) -> str | None:
        """The default search path starts with the role's own name, so only a given one can choose."""
        if self._path_is_given():
            on_path = {place: schema for schema, place in places.items() if place}
            return on_path[min(on_path)] if on_path else None
        if len(places) > 1:
            # A server that guessed wrong would never hear of a revocation.
            raise psycopg.ProgrammingError(self._ambiguity(list(places)))
        return next(iter(places))

    def _path_is_given(self) -> bool:
        """Whether the search path came with the connection, as in `?options=-csearch_path%3Dshop`."""
        return self.run("SELECT source FROM pg_settings WHERE name = 'search_path'") == [("client",)]

    def _ambiguity(self, schemas: list[str]) -> str:
        return (
            f"this database has a journal in each of the schemas {', '.join(sorted(schemas))}, and servers "
            "follow only one. Add ?schema=NAME to the URL, to name the one that they use."
        )

    def check_sole(self) -> None:
        if not self._named and len(journals := self._journals()) > 1 and not self._path_is_given():
            raise psycopg.ProgrammingError(self._ambiguity(list(journals)))

    def grants_on(self, table: str) -> list[tuple[str, str | None]]:
        """Each privilege, and the role that has it. None stands for every role."""
        return [(privilege, role) for privilege, role in self.run(_GRANTED, (table, self.schema))]

    def share(self, table: str, *, like: str) -> None:
        for privilege, role in self.grants_on(like):
            self.grant(privilege, table, role)

    def announce(self) -> None:
        self.send(f"NOTIFY {_CHANNEL}")

    def explain(self, error: Exception) -> str:
        cause = super().explain(error)
        if isinstance(error, psycopg.errors.InsufficientPrivilege | psycopg.errors.InvalidSchemaName):
            cause += (
                ". A role needs USAGE on the journal's schema, SELECT and INSERT on actum_journal, actum_texts "
                "and actum_index, and SELECT and UPDATE on actum_head and actum_checkpoint. Making the tables "
                "takes CREATE on the schema: a role that has it can run `actum audit migrate`."
            )
        return cause

    def listen(self, wake: Callable[[], None]) -> None:
        # A pooler lends the server's connection to others between transactions, notifications and all.
        if not self.is_pooled:
            threading.Thread(target=self._listen, args=(wake,), name="actum-listen", daemon=True).start()

    def _listen(self, wake: Callable[[], None]) -> None:
        # Notifications only hasten the poll, which also reports outages: losing one loses nothing.
        while not self._closed.is_set():
            polled = self.connection
            with suppress(*self.errors), closing(self.new_connection()) as connection:
                connection.execute(f"LISTEN {_CHANNEL}")
                connection.patience = math.inf
                wake()
                # What silenced the polling connection has probably silenced this one.
                while not self._closed.is_set() and self.connection is polled:
                    for _ in connection.notifies(timeout=self.poll):
                        wake()
            self._closed.wait(self.poll)

    def close(self) -> None:
        self._closed.set()
        self.disconnect()
