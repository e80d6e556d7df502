"""The journal's hash chain, on either SQL database: `actum_journal` and `actum_head`.

Each record's hash covers the record before it, and the head repeats the last one. These two tables have not
changed since the first release, so their version is still 1. `checkpoint.py` has the version of the others.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from actum._sql.database import Database
from actum.governance._model.errors import StoreDamaged, StoreError, check_version
from actum.governance._model.record import JournalEntry, Record
from actum.governance._model.statement import canonical
from actum.governance._store.old_records import event_of
from actum.governance._store.reports.documents import ExpiringDocuments

VERSION = 1
ORIGIN = "0" * 64
#: Records read at once. Few, since one that an old release wrote may hold the text of a thousand tools.
PAGE = 50

# The head repeats the last record's place and hash, so that records cut from the end are missed too.
TABLES = (
    "CREATE TABLE actum_head (version INTEGER NOT NULL, seq BIGINT NOT NULL, hash TEXT NOT NULL)",
    "CREATE TABLE actum_journal (seq BIGINT PRIMARY KEY, body TEXT NOT NULL, hash TEXT NOT NULL)",
    f"INSERT INTO actum_head VALUES ({VERSION}, 0, '{ORIGIN}')",
)


class JournalDatabase(Database, Protocol):
    """What a journal needs besides, and differs between SQLite and PostgreSQL."""

    poll: float
    #: Where the reports of processes are kept.
    documents: ExpiringDocuments

    def tables(self) -> set[str]:
        """The names of the tables of Actum's that exist."""

    def share(self, table: str, *, like: str) -> None:
        """Let whoever may use the table `like` use the new `table` in the same ways."""

    def check_sole(self) -> None:
        """Raise one of `errors` if the same URL could lead another user to another journal."""

    def announce(self) -> None:
        """Wake those who `listen`, when this transaction ends."""

    def listen(self, wake: Callable[[], None]) -> None: ...

    def close(self) -> None: ...


class StoredRecord(NamedTuple):
    """A record as it is stored."""

    record: Record
    hash: str
    previous: str
    #: Whether it is the first to mention its statement, whose text is in `actum_texts`.
    introduces: bool


def link(previous: str, body: str) -> str:
    return hashlib.sha256(f"{previous}{body}".encode()).hexdigest()


def marks(values: Sequence[object]) -> str:
    """The placeholders for `values`, as in `(?, ?)`."""
    return f"({', '.join('?' * len(values))})"


def pages(after: int, last: int, *, oldest_first: bool = True) -> Iterator[range]:
    """The record numbers above `after` and up to `last`, a page at a time."""
    numbers = range(after + 1, last + 1) if oldest_first else range(last, after, -1)
    return (numbers[start : start + PAGE] for start in range(0, len(numbers), PAGE))


def _body(seq: int, entry: JournalEntry, introduces: bool) -> str:
    at, details = datetime.now(UTC).isoformat(), dict(entry.details)
    data = {
        "seq": seq,
        "at": at,
        "event": entry.event,
        "name": entry.name,
        "by": entry.by,
        "details": details,
    }
    if introduces:
        data["introduces"] = True
    return canonical(data)


def _row(seq: int, body: str, hash: str, previous: str) -> StoredRecord:
    data = json.loads(body)
    event, details = event_of(data)
    record = Record(seq, datetime.fromisoformat(data["at"]), event, data["name"], data["by"], details, hash)
    return StoredRecord(record, hash, previous, "introduces" in data)


class HashChain:
    """Reads and appends records. Nothing is returned that doesn't match its hash."""

    def __init__(self, database: JournalDatabase, label: str) -> None:
        self.database = database
        self.label = label

    @contextmanager
    def failing(self, verb: str) -> Iterator[None]:
        """Turn the database's errors into `StoreError`."""
        try:
            yield
        except self.database.errors as error:
            self.database.disconnect()
            raise StoreError(f"{self.label} can't be {verb}: {self.database.explain(error)}") from None

    def damaged(self, fault: str, cure: str = "Restore it from a backup.") -> StoreDamaged:
        return StoreDamaged(f"The journal in {self.label} is damaged: {fault}. {cure}")

    def head(self, *, polling: bool = False) -> tuple[int, str]:
        """The last record's number and hash."""
        # The version is read alone, since a newer format may have other columns.
        versions = self.database.run("SELECT version FROM actum_head", polling=polling)
        if len(versions) != 1:
            raise self.damaged(f"the table actum_head has {len(versions)} rows, not one")
        check_version(versions[0][0], VERSION, self.label)
        [(seq, hash, last)] = self.database.run(
            "SELECT seq, hash, (SELECT COALESCE(MAX(seq), 0) FROM actum_journal) FROM actum_head",
            polling=polling,
        )
        if not isinstance(seq, int) or last > seq:
            raise self.damaged(f"record {last} lies past the end, which is record {seq}")
        return seq, hash

    def read(self, numbers: Sequence[int]) -> Iterator[StoredRecord]:
        """These records, in this order. Each is parsed only when it is needed, since some are large."""
        rows = self.database.run(
            "SELECT seq, body, hash, (SELECT hash FROM actum_journal p WHERE p.seq = j.seq - 1) "
            f"FROM actum_journal j WHERE seq IN {marks(numbers)}",
            list(numbers),
        )
        stored, found = {row[0]: row for row in rows}, {}
        for seq in sorted(numbers):
            if seq not in stored:
                raise self.damaged(f"record {seq} is missing")
            _, body, hash, previous = stored[seq]
            if (previous := ORIGIN if seq == 1 else previous) is None:
                raise self.damaged(f"record {seq - 1} is missing")
            if hash != link(previous, body):
                raise self.damaged(f"record {seq} was changed, and no longer matches its hash")
            found[seq] = (body, hash, previous)
        for seq in numbers:
            with self.parsing(seq):
                row = _row(seq, *found[seq])
            yield row

    @contextmanager
    def parsing(self, seq: int) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError):
            raise self.damaged(f"record {seq} is not in the journal's format") from None

    def append(self, seq: int, hash: str, entries: Sequence[tuple[JournalEntry, bool]]) -> list[StoredRecord]:
        """Inside `writing`, add entries after the head. Each comes with whether it introduces a statement."""
        rows = []
        for entry, introduces in entries:
            seq += 1
            body = _body(seq, entry, introduces)
            previous, hash = hash, link(hash, body)
            self.database.run("INSERT INTO actum_journal VALUES (?, ?, ?)", (seq, body, hash))
            rows.append(_row(seq, body, hash, previous))
        if rows:
            self.database.run("UPDATE actum_head SET seq = ?, hash = ?", (seq, hash))
            self.database.announce()
        return rows
