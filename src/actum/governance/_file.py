"""The `file:` store: read by servers, written by the command, with git as its journal."""

import json
import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from actum._files import replace_file
from actum.governance import _file_format
from actum.governance._errors import StoreError, check_version
from actum.governance._ledger import Ledger, Standing
from actum.governance._record import Entry, Record
from actum.governance._statement import Statement, canonical
from actum.governance._store import Decide

_IN_THE_FILE = ("approval", "revocation")
_PLANS_VERSION = 1


class FileStore:
    """A server's side. What its own process publishes and proposes is kept in memory alone."""

    poll = 0.2

    def __init__(self, path: Path, *, create: bool) -> None:
        self.ledger = Ledger()
        self._path = path
        self._label = f"file:{path}"
        self._may_be_missing = create
        self._statements: dict[str, Statement] = {}
        self._signature: object = None

    def refresh(self) -> None:
        try:
            status = self._path.stat()
            signature = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if signature != self._signature:
                self._load(*_file_format.parse(self._path.read_bytes(), self._label))
                self._signature = signature
            # Once seen, a missing file is an outage, which the lease covers: git replaces by deleting.
            self._may_be_missing = False
        except FileNotFoundError:
            if not self._may_be_missing:
                raise StoreError(
                    f"{self._label} does not exist. Check the store's URL, "
                    "or begin the file with `actum approvals plan TARGET`."
                ) from None
        except OSError as error:
            raise StoreError(f"{self._label} can't be read: {error.strerror}.") from None

    def _load(self, standings: dict[str, Standing], statements: dict[str, Statement]) -> None:
        self._statements.update(statements)
        for name in standings.keys() | self.ledger.names.keys():
            read, own = standings.get(name, Standing()), self.ledger[name]
            pending = {digest: each for digest, each in own.pending.items() if digest not in read.approvals}
            self.ledger.names[name] = replace(
                own,
                approvals=read.approvals,
                revocations=read.revocations,
                voided=read.voided,
                pending=pending,
            )
        self.ledger.revision += 1

    def write(self, decide: Decide) -> None:
        entries = decide()
        if any(entry.event in _IN_THE_FILE for entry in entries):
            raise StoreError(
                f"{self._label} is read-only to programs. Change it with `actum approvals approve` "
                "or `actum approvals revoke`, and commit it."
            )
        self._apply(entries)
        needed: set[str | None] = set()
        for each in self.ledger.names.values():
            needed.update(each.approvals, each.pending, each.voided, [each.latest])
            needed.update(digest for stored in each.views.values() for digest in stored.values())
        self._statements = {digest: each for digest, each in self._statements.items() if digest in needed}

    def _apply(self, entries: Sequence[Entry], at: datetime | None = None) -> None:
        for entry in entries:
            if entry.statement:
                self._statements[entry.statement.digest] = entry.statement
            self.ledger.apply(
                Record(0, at or datetime.now(UTC), entry.event, entry.name, entry.by, entry.details)
            )

    def digests(self) -> Collection[str]:
        return self._statements.keys()

    def statement(self, digest: str) -> Statement:
        return self._statements[digest]

    def records(self, before: int | None = None) -> Iterator[Record]:
        standings = self.ledger.names.values()
        found = [record for each in standings for record in (*each.revocations, *each.approvals.values())]
        found = [replace(each, seq=seq) for seq, each in enumerate(sorted(found, key=lambda r: r.at), 1)]
        return (each for each in reversed(found) if before is None or each.seq < before)

    def listen(self, wake: Callable[[], None]) -> None:
        """A file tells nobody of changes; its poll is short instead."""

    def close(self) -> None:
        """Nothing is held open."""


class FileEditor(FileStore):
    """The command's side.

    `plan` must leave the committed file alone, yet `approve DIGEST` needs the text that was planned. That
    waits in a small database in a git-ignored folder, whose write lock also keeps two commands apart.
    """

    def __init__(self, path: Path, *, create: bool) -> None:
        plans = path.parent / ".actum" / f"{path.name}.plans"
        super().__init__(path, create=create or plans.exists())
        self._plans = plans

    def refresh(self) -> None:
        if self._plans.exists():
            with self._database() as database:
                self._read(database)
        else:
            super().refresh()

    def _read(self, database: sqlite3.Connection) -> None:
        self.ledger, self._signature = Ledger(), None
        super().refresh()
        if database.execute("PRAGMA user_version").fetchone()[0]:
            for body, by, at in database.execute("SELECT body, who, at FROM plans ORDER BY name"):
                statement = Statement._from_json(json.loads(body))
                self._apply([Entry.about(statement, "proposal", by)], datetime.fromisoformat(at))

    def write(self, decide: Decide) -> None:
        if not decide():
            return
        with self._database() as database, database:
            database.execute("BEGIN IMMEDIATE")
            database.execute("CREATE TABLE IF NOT EXISTS plans (name TEXT PRIMARY KEY, body, who, at)")
            database.execute(f"PRAGMA user_version = {_PLANS_VERSION}")
            self._read(database)
            entries = decide()
            for entry in entries:
                if entry.statement is None:
                    continue
                body = canonical(entry.statement.to_json())
                if entry.event == "proposal":
                    row = (entry.name, body, entry.by, datetime.now(UTC).isoformat())
                    database.execute("REPLACE INTO plans VALUES (?, ?, ?, ?)", row)
                else:
                    database.execute("DELETE FROM plans WHERE body = ?", (body,))
            self._apply(entries)
            if any(entry.event in _IN_THE_FILE for entry in entries):
                replace_file(self._path, _file_format.render(self.ledger, self._statements))

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            if not self._plans.exists():
                self._plans.parent.mkdir(exist_ok=True)
                (self._plans.parent / ".gitignore").write_text("*\n")
            with closing(sqlite3.connect(self._plans, timeout=30, isolation_level=None)) as database:
                if version := database.execute("PRAGMA user_version").fetchone()[0]:
                    check_version(version, _PLANS_VERSION, str(self._plans))
                yield database
        except OSError as error:
            raise StoreError(f"{self._label} can't be written: {error}") from None
        except sqlite3.Error as error:
            raise StoreError(f"{self._plans} can't be used: {error}. It is safe to delete.") from None
