"""PostgreSQL, for processes on many machines."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

_CHANNEL = "actum_journal"
_WRITERS_LOCK = int.from_bytes(b"actum")
# A silent network must become an error well within a lease. The URL may set each of these otherwise.
_DEFAULTS = {
    "application_name": "actum",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
# Set in each transaction, so that they hold behind a connection pooler. A writer that freezes loses the
# lock before the next one, who may be revoking, gives up on it.
_WRITING = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SET LOCAL statement_timeout = '10s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'
"""


class Postgres:
    poll = 0.5
    errors: tuple[type[Exception], ...] = (psycopg.Error,)

    def __init__(self, url: str) -> None:
        self._url = url
        self._connection: psycopg.Connection[Any] | None = None
        self._closed = threading.Event()

    @property
    def connected(self) -> bool:
        return self._connection is not None

    def _open(self) -> psycopg.Connection[Any]:
        try:
            settings: dict[str, Any] = {**_DEFAULTS, **conninfo_to_dict(self._url)}
        except psycopg.ProgrammingError:
            # libpq's own message quotes the URL, password and all.
            raise psycopg.ProgrammingError("the URL is malformed. Percent-encode its parts.") from None
        return psycopg.connect(make_conninfo(**settings), autocommit=True, prepare_threshold=None)

    def connect(self, *, create: bool) -> None:
        self.disconnect()
        self._connection = self._open()

    def has_tables(self) -> bool:
        # A query, unlike to_regclass(), sees tables that were made while this transaction waited.
        return bool(
            self.run(
                "SELECT 1 FROM pg_tables WHERE tablename IN ('actum_head', 'actum_journal') "
                "AND schemaname = ANY(current_schemas(false))"
            )
        )

    def run(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        if self._connection is None:
            raise psycopg.OperationalError("the connection was lost")
        cursor = self._connection.execute(sql.replace("?", "%s"), values or None)
        return cursor.fetchall() if cursor.description else []

    @contextmanager
    def writing(self) -> Iterator[None]:
        if self._connection is None:
            raise psycopg.OperationalError("the connection was lost")
        with self._connection.transaction():
            self.run(_WRITING)
            self.run("SELECT pg_advisory_xact_lock(?)", (_WRITERS_LOCK,))
            yield
            self.run(f"NOTIFY {_CHANNEL}")

    def explain(self, error: Exception) -> str:
        return str(error).partition("\n")[0]

    def listen(self, wake: Callable[[], None]) -> None:
        threading.Thread(target=self._listen, args=(wake,), name="actum-listen", daemon=True).start()

    def _listen(self, wake: Callable[[], None]) -> None:
        # Notifications only hasten the poll, which also reports outages: losing one loses nothing.
        while not self._closed.is_set():
            with suppress(psycopg.Error), self._open() as connection:
                connection.execute(f"LISTEN {_CHANNEL}")
                wake()
                while not self._closed.is_set():
                    for _ in connection.notifies(timeout=self.poll):
                        wake()
            self._closed.wait(self.poll)

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def close(self) -> None:
        self._closed.set()
        self.disconnect()
