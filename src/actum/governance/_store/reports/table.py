"""Reports in PostgreSQL: the table `actum_reports`, beside the journal.

Only the database's own clock says what has expired, so replicas need not agree on the time.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psycopg

from actum._sql.postgres import Postgres
from actum.governance._model.errors import StoreError

_TABLE = "CREATE TABLE actum_reports (key TEXT PRIMARY KEY, body TEXT NOT NULL, expires TIMESTAMPTZ NOT NULL)"
_EXISTS = """
    SELECT 1 FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relname = ? AND nspname = COALESCE(?, current_schema())
"""
_PUT = """
    INSERT INTO actum_reports VALUES (?, ?, now() + make_interval(secs => ?))
    ON CONFLICT (key) DO UPDATE SET body = excluded.body, expires = excluded.expires
"""
#: What a role gets on the new table, for what it has on `actum_journal`.
_GRANTS = {"SELECT": "SELECT", "INSERT": "INSERT, UPDATE, DELETE"}
_FIX = (
    "`actum audit migrate`, run as the store's owner, makes the table actum_reports. "
    "A server's role needs SELECT, INSERT, UPDATE and DELETE on it, and a reader's needs SELECT."
)


class DocumentTable:
    """Implements `ExpiringDocuments`. Each statement commits by itself, so no lock outlasts it.

    `find_schema` sets the database's schema to the journal's. `grants_on` gives a table's privileges and roles.
    """

    def __init__(
        self,
        database: Postgres,
        find_schema: Callable[[], object],
        grants_on: Callable[[str], list[tuple[str, str | None]]],
    ) -> None:
        self._database, self._find_schema, self._grants_on = database, find_schema, grants_on
        self._is_known_to_exist = False
        self._why_missing: str | None = None

    def put(self, key: str, text: str, lifetime: float) -> None:
        with self._failing("written"):
            if not self._exists():
                self._create_once()
            self._database.run(_PUT, (key, text, float(lifetime)), polling=True)

    def remove(self, key: str) -> None:
        with self._failing("written"):
            self._database.run("DELETE FROM actum_reports WHERE key = ?", (key,), polling=True)

    def read(self, prefix: str) -> list[str]:
        with self._failing("read"):
            if not self._exists():
                return []
            sql = "SELECT body FROM actum_reports WHERE starts_with(key, ?) AND expires > now()"
            return [body for (body,) in self._database.run(sql, (prefix,), polling=True)]

    def remove_expired(self) -> None:
        with self._failing("written"):
            self._database.run("DELETE FROM actum_reports WHERE expires < now()", polling=True)

    def create(self) -> None:
        with self._failing("set up"):
            if self._exists():
                return
            with self._database.writing():
                if self._exists():
                    return
                self._database.run(_TABLE)
                for privilege, role in self._grants_on("actum_journal"):
                    if privilege in _GRANTS:
                        self._database.grant(_GRANTS[privilege], "actum_reports", role)

    def _create_once(self) -> None:
        """Creating takes the lock that decisions need, so a role that was refused doesn't try at each renewal."""
        if self._why_missing is not None:
            raise StoreError(self._why_missing)
        try:
            self.create()
        except StoreError as error:
            if _FIX in str(error):
                self._why_missing = str(error)
            raise

    def _exists(self) -> bool:
        if not self._is_known_to_exist:
            self._find_schema()
            found = self._database.run(_EXISTS, ("actum_reports", self._database.schema), polling=True)
            self._is_known_to_exist = bool(found)
        return self._is_known_to_exist

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            self._is_known_to_exist = False
            cause = str(error).partition("\n")[0].rstrip(".")
            fix = f" {_FIX}" if isinstance(error, psycopg.errors.InsufficientPrivilege) else ""
            raise StoreError(f"The reports of processes can't be {verb}: {cause}.{fix}") from None
