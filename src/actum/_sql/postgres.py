"""PostgreSQL, for processes on many machines.

A connection never waits for ever, and its errors never quote its URL. It sets nothing that outlasts a
transaction and prepares no statement, since a pooler such as PgBouncer lends it to the application next.
"""

import functools
import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.sql import Identifier

from actum._sql.database import Rows, Statement
from actum._sql.url import own_options

T = TypeVar("T")

# A silent network must become an error well within a lease. The URL may set each of these otherwise.
_DEFAULTS = {
    "application_name": "actum",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
#: Seconds to wait for an answer. Longer than `statement_timeout`, so that a live server's own error comes first.
PATIENCE = 12.0
# A writer that freezes loses its locks before the next one gives up on them. And a commit is on disk when it
# is reported, even where the database's default says otherwise.
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED",
    "SET LOCAL idle_in_transaction_session_timeout = '5s'",
    "SET LOCAL statement_timeout = '10s'",
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'",
)
# A query, unlike to_regclass(), sees a table that was made while its transaction waited for the lock.
_FIND = """
    SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relname = ? AND nspname = ANY(COALESCE(?::name[], current_schemas(false)))
    ORDER BY array_position(current_schemas(false), nspname)
"""


class Connection(psycopg.Connection[Any]):
    """Gives up on a statement that gets no answer, and closes.

    A proxy that has stopped forwarding still answers keepalives, and the server's timeouts can't get through it.
    """

    patience: float

    def wait(self, gen: PQGen[T], *args: Any, **options: Any) -> T:
        try:
            return super().wait(self._limited(gen), *args, **options)
        except TimeoutError:
            self.close()
            raise psycopg.OperationalError(f"the database gave no answer in {self.patience:.2g} s.") from None

    def _limited(self, steps: PQGen[T]) -> PQGen[T]:
        # psycopg resumes a statement when its socket is ready, and at short intervals while it is not.
        deadline = time.monotonic() + self.patience
        try:
            wanted = next(steps)
            while time.monotonic() < deadline:
                wanted = steps.send((yield wanted))
        except StopIteration as done:
            return cast(T, done.value)
        raise TimeoutError


def _connect(url: str) -> Connection:
    """Each statement commits by itself."""
    try:
        # Left to itself, a SQL_ASCII database would give bytes in place of text.
        settings: dict[str, Any] = {**_DEFAULTS, **conninfo_to_dict(url), "client_encoding": "UTF8"}
    except psycopg.ProgrammingError as error:
        # libpq's other messages quote the URL, password and all.
        option = re.search(r'invalid URI query parameter: "(\w+)"', str(error))
        if option and "@" not in url.rpartition(f"{option[1]}=")[2]:
            fault = f"PostgreSQL has no option {option[1]!r}. Take it out of the URL."
        else:
            fault = "the URL is malformed. Percent-encode its parts."
        raise psycopg.ProgrammingError(fault) from None
    connection = Connection.connect(make_conninfo(**settings), autocommit=True, prepare_threshold=None)
    connection.patience = PATIENCE
    return connection


def _qualified(schema: str | None, table: str) -> str:
    return table if schema is None else Identifier(schema, table).as_string()


@functools.lru_cache(128)
def _translated(sql: str, tables: tuple[str, ...], schema: str | None, has_values: bool) -> str:
    """With psycopg's marks for values, and the schema before each table."""
    percent = "%%" if has_values else "%"
    return re.sub(
        rf"\b(?:{'|'.join(tables)})\b",
        lambda table: _qualified(schema, table[0]).replace("%", percent),
        sql.replace("?", "%s"),
    )


class Postgres:
    """Implements `Database`, for the store that has these `tables`. Its writers take the advisory lock `lock`."""

    errors: tuple[type[Exception], ...] = (psycopg.Error,)

    def __init__(self, url: str, tables: Collection[str], lock: int, poll_patience: float = PATIENCE) -> None:
        self._url, options = own_options(url)
        #: Where the tables are. Once it is known, each statement names it.
        self.schema = options.get("schema") or None
        #: Whether the URL says that a pooler is in front of the server.
        self.is_pooled = options.get("pgbouncer", "false").lower() in ("true", "1")
        self.connection: Connection | None = None
        self._tables = tuple(tables)
        self._lock, self._poll_patience = lock, poll_patience

    @property
    def connected(self) -> bool:
        return self.connection is not None

    def new_connection(self) -> Connection:
        return _connect(self._url)

    def connect(self, *, create: bool) -> None:
        self.disconnect()
        self.connection = self.new_connection()

    def grant(self, privileges: str, table: str, role: str | None) -> None:
        """None stands for every role."""
        grantee = "PUBLIC" if role is None else Identifier(role).as_string()
        self.send(f"GRANT {privileges} ON {self.qualified(table)} TO {grantee}")

    def qualified(self, table: str) -> str:
        return _qualified(self.schema, table)

    def _translated(self, sql: str, values: Sequence[object]) -> str:
        return _translated(sql, self._tables, self.schema, bool(values))

    def _live(self, patience: float) -> Connection:
        if self.connection is None:
            raise psycopg.OperationalError("the connection was lost")
        self.connection.patience = patience
        return self.connection

    def run(self, sql: str, values: Sequence[object] = (), *, polling: bool = False) -> Rows:
        return self.send(self._translated(sql, values), values, polling=polling)

    def send(self, sql: str, values: Sequence[object] = (), *, polling: bool = False) -> Rows:
        """Run PostgreSQL's own SQL, exactly as it is written."""
        cursor = self._live(self._poll_patience if polling else PATIENCE).execute(sql, values or None)
        return cursor.fetchall() if cursor.description else []

    def find_table(self, name: str) -> bool:
        if found := self.run(_FIND, (name, self.schema and [self.schema])):
            self.schema = found[0][0]
        return bool(found)

    def run_all(self, statements: Sequence[Statement]) -> list[Rows]:
        # Values are bound, and never written into the text, which the server logs when a statement fails.
        connection = self._live(PATIENCE)
        with self._rolling_back():
            with connection.pipeline():
                for sql in _BEGIN:
                    connection.execute(sql)
                cursors = [
                    connection.execute(self._translated(sql, values), values or None)
                    for sql, values in statements
                ]
            # psycopg ends a pipeline with a Flush message, which has no answer. If that came after the commit,
            # PgBouncer would lend this client a connection for it, and never take that connection back.
            connection.execute("COMMIT")
        return [cursor.fetchall() if cursor.description else [] for cursor in cursors]

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._rolling_back():
            self.send(";".join(_BEGIN))
            self.run("SELECT pg_advisory_xact_lock(?)", (self._lock,))
            yield
        try:
            self.send("COMMIT")
        except psycopg.OperationalError as error:
            fault = f"{self.explain(error)} That was at the commit, so the change may have been made."
            raise psycopg.OperationalError(fault) from None

    @contextmanager
    def _rolling_back(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            try:
                self.send("ROLLBACK")
            except self.errors:
                self.disconnect()
            raise

    def explain(self, error: Exception) -> str:
        return str(error).partition("\n")[0]

    def disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            connection.close()
