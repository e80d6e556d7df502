"""The SQLite and PostgreSQL stores: a chain of records, with its texts and its summary beside it."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

from actum._log import logger
from actum.governance._model.errors import StoreError
from actum.governance._model.ledger import Ledger
from actum.governance._model.record import DECISIONS, EVERY, Decide, Filter, JournalEntry, Record
from actum.governance._model.statement import Statement, statement_from_json
from actum.governance._store.chain import (
    ORIGIN,
    PAGE,
    TABLES,
    HashChain,
    JournalDatabase,
    StoredRecord,
    pages,
)
from actum.governance._store.checkpoint import JournalSummary
from actum.governance._store.migration import InlineTexts, add_tables
from actum.governance._store.old_records import inline_text, without_text
from actum.governance._store.reports.documents import Reports
from actum.governance._store.texts import Texts, split

#: How many records may follow the checkpoint before it is moved up.
_TAIL = 32
_REST_AFTER_FAILURE = 60


def _token(decision: Record | None) -> str:
    # With the hash, a token from another store, or from before a restore, matches nothing.
    return "0" if decision is None else f"{decision.seq}-{decision.hash!s:.8}"


class Journal:
    """Implements `Store`."""

    def __init__(self, database: JournalDatabase, label: str, *, create: bool) -> None:
        self.ledger = Ledger()
        self.reports = Reports(database.documents)
        self.poll = database.poll
        self._database = database
        self._chain = HashChain(database, label)
        self._texts = Texts(self._chain)
        self._summary = JournalSummary(self._chain)
        self._inline = InlineTexts(self._chain)
        self._create = create
        #: The last record in the ledger.
        self._seq, self._hash = 0, ORIGIN
        #: The last record that the checkpoint was seen to cover.
        self._saved = 0
        self._wrote = self._warned = False
        self._rests_until = 0.0

    def refresh(self) -> None:
        if self._database.connected:
            try:
                self._catch_up(polling=True)
                return
            except self._database.errors as error:
                # A connection that died while idle says nothing about the store as it is now.
                cause = self._database.explain(error)
                logger.warning("Connecting to %s again: %s", self._chain.label, cause)
        with self._chain.failing("read"):
            self._connect()
            self._open()
        # A store that vanishes under a running process is a fault, not a fresh start.
        self._create = False

    def write(self, decide: Decide) -> None:
        with self._chain.failing("written"):
            if not decide():
                return
            with self._database.writing():
                self._catch_up()
                rows = self._chain.append(self._seq, self._hash, [self._stored(each) for each in decide()])
            for row in rows:
                self._take(row)
        self._wrote = True

    def check_sole(self) -> None:
        with self._chain.failing("written"):
            self._database.check_sole()

    def digests(self, prefix: str) -> Collection[str]:
        with self._chain.failing("read"):
            apart = self._texts.digests(prefix)
        return {*apart, *(each for each in self._inline.places if each.startswith(prefix))}

    def statement(self, digest: str) -> Statement:
        with self._chain.failing("read"):
            if digest in self._inline.places:
                return self._inline.statement(digest)
            return statement_from_json(self._texts.read(digest, {}))

    def records(
        self,
        before: int | None = None,
        *,
        after: int = 0,
        where: Filter = EVERY,
        oldest_first: bool = False,
        texts: bool = False,
    ) -> Iterator[Record]:
        last = self._seq if before is None else max(min(before - 1, self._seq), 0)
        recent: dict[str, Any] = {}
        with self._chain.failing("read"):
            for page in self._pages(where, min(max(after, 0), last), last, oldest_first):
                for row in self._chain.read(page):
                    if not where.matches(record := row.record if texts else without_text(row.record)):
                        continue
                    if texts and row.introduces:
                        text = self._texts.read(record.details["digest"], recent)
                        record = replace(record, details={**record.details, "statement": text})
                    yield record

    def token(self, name: str) -> str:
        return _token(self.ledger[name].decision)

    def decisions_since(self, name: str, token: str) -> list[Record]:
        newest = self.records(where=Filter(name, DECISIONS))
        return list(takewhile(lambda each: _token(each) != token, newest))[::-1]

    def verified(self) -> Iterator[Record]:
        ledger, hash = Ledger(), ORIGIN
        recent: dict[str, Any] = {}
        with self._chain.failing("read"):
            checkpoint = self._summary.checkpoint()
            indexed = self._summary.indexed()
            self._catch_up()
            if not (checkpoint[0].record.seq if checkpoint else 0) <= indexed <= self._seq:
                raise self._summary.damaged(f"its index ends at record {indexed}")
            for page in pages(0, self._seq):
                records = []
                for row in self._chain.read(page):
                    records.append(record := self._apply(ledger, hash, row))
                    if row.introduces or (inline_text(row.record) and record.seq <= indexed):
                        self._texts.read(record.details["digest"], recent)
                    if (
                        checkpoint
                        and checkpoint[0].record.seq == record.seq
                        and checkpoint[1] != ledger.dump()
                    ):
                        raise self._summary.damaged(
                            f"its checkpoint is not what records 1 to {record.seq} add up to"
                        )
                    hash = row.hash
                if page[0] <= indexed:
                    self._summary.check_index(records[: indexed - page[0] + 1])
                yield from records

    def tidy(self, *, idle: bool) -> None:
        wrote, self._wrote = self._wrote, False
        if not (idle or wrote) or self._seq - self._saved < _TAIL or time.monotonic() < self._rests_until:
            return
        try:
            with self._chain.failing("written"):
                self._summary.check_version()
                self._saved = self._summary.saved()
                if self._seq - self._saved >= _TAIL:
                    self._summarize_page()
        except StoreError as error:
            self._rests_until = time.monotonic() + _REST_AFTER_FAILURE
            if not self._warned:
                self._warned = True
                logger.warning(
                    "This process can't keep the journal compact, so start-up may slow down as it grows. "
                    "Run `actum audit migrate` as the store's owner. The cause: %s",
                    error,
                )

    def migrate(self, *, rebuild: bool) -> int:
        """In place of `refresh`: make any missing table, and summarize every record. Returns their number."""
        with self._chain.failing("written"):
            self._connect()
            self._chain.head()
            if rebuild and self._summary.exists():
                self._catch_up()
                with self._database.writing():
                    if self._database.run("SELECT 1 FROM actum_checkpoint WHERE version IS NOT NULL"):
                        self._summary.check_version()
                    self._summary.clear()
            self._open()
            self._saved = self._summary.saved()
            self._summarize()
        self._database.documents.create()
        return self._seq

    def listen(self, wake: Callable[[], None]) -> None:
        self._database.listen(wake)

    def close(self) -> None:
        self._database.close()

    def _connect(self) -> None:
        self._database.connect(create=self._create)
        if self._database.tables():
            return
        if not self._create:
            self._database.disconnect()
            raise StoreError(f"{self._chain.label} holds no Actum journal. Check the store's URL.")
        with self._chain.failing("set up"), self._database.writing():
            if not self._database.tables():
                for sql in TABLES:
                    self._database.run(sql)
                self._summary.create()
        with suppress(StoreError):  # The first report says why.
            self._database.documents.create()

    def _open(self) -> None:
        """Read from the checkpoint on. A journal of version 1 is checked whole, and then migrated."""
        is_migrated = self._summary.exists()
        if not self._seq and is_migrated and (found := self._summary.checkpoint()):
            row, state = found
            with self._chain.parsing(row.record.seq):
                self.ledger = Ledger.load(state, revision=row.record.seq)
            self._seq = self._saved = row.record.seq
            self._hash = row.hash
        self._catch_up()
        if not is_migrated:
            add_tables(self._chain, self._summary)
            self._summarize()

    def _catch_up(self, *, polling: bool = False) -> None:
        seq, hash = self._chain.head(polling=polling)
        if seq < self._seq:
            raise self._chain.damaged(
                f"it ends at record {seq}, but had {self._seq} when this process last read it"
            )
        for page in pages(self._seq, seq):
            for row in self._chain.read(page):
                self._take(row)
        if hash != self._hash:
            raise self._chain.damaged(f"record {seq}, the last, was replaced")

    def _take(self, row: StoredRecord) -> None:
        record = self._apply(self.ledger, self._hash, row)
        self._inline.note(row.record)
        self._seq, self._hash = record.seq, row.hash

    def _apply(self, ledger: Ledger, hash: str, row: StoredRecord) -> Record:
        if row.previous != hash:
            raise self._chain.damaged(f"record {row.record.seq - 1} was replaced")
        with self._chain.parsing(row.record.seq):
            ledger.apply(record := without_text(row.record))
        return record

    def _stored(self, entry: JournalEntry) -> tuple[JournalEntry, bool]:
        """Store the text of an entry's statement if it is new, and say whether it was."""
        if entry.statement is None or self.digests(entry.statement.digest):
            return entry, False
        self._texts.add(split(entry.statement.digest, entry.statement.to_json()))
        return entry, True

    def _pages(self, where: Filter, after: int, last: int, oldest_first: bool) -> Iterator[Sequence[int]]:
        indexed = self._summary.indexed() if where != EVERY else 0
        parts: list[Iterator[Sequence[int]]] = [pages(max(after, indexed), last, oldest_first=oldest_first)]
        if indexed:
            parts.append(self._summary.pages(where, after, min(last, indexed), oldest_first=oldest_first))
        for part in reversed(parts) if oldest_first else parts:
            yield from part

    def _summarize(self) -> None:
        while self._saved < self._seq:
            self._summarize_page()

    def _summarize_page(self) -> None:
        """Index the next page of records. If that is the last page, move the checkpoint up too.

        A page is one transaction, prepared outside the lock. So a kill loses nothing, other processes
        share the work, and a revocation waits for one page at most.
        """
        indexed = self._summary.indexed()
        page = range(indexed + 1, min(indexed + PAGE, self._seq) + 1)
        records = [row.record for row in self._chain.read(page)] if page else []
        texts = {}
        for record in records:
            if (text := inline_text(record)) is not None:
                with self._chain.parsing(record.seq):
                    texts.update(split(record.details["digest"], text))
        with self._database.writing():
            if records and self._summary.indexed() == indexed:
                self._texts.add(texts)
                self._summary.index(records)
            if is_last := self._summary.indexed() >= self._seq:
                self._summary.save(self.ledger, self._seq, self._hash)
        if is_last:
            self._saved = self._seq
