"""The migration of a journal from version 1.

Version 1 is the chain alone. The first record to mention a statement holds its whole text *inline*. Version 2
adds three tables beside the chain, and keeps texts in one of them. A migration adds those tables and copies
the texts there. It never rewrites a record, since every hash must stay. `old_records.py` reads them.
"""

from contextlib import suppress

from actum.governance._model.errors import StoreError
from actum.governance._model.record import Record
from actum.governance._model.statement import Statement, statement_from_json
from actum.governance._store.chain import HashChain
from actum.governance._store.checkpoint import JournalSummary
from actum.governance._store.old_records import inline_text


def add_tables(chain: HashChain, summary: JournalSummary) -> None:
    """Begin the migration of a journal of version 1, or refuse and say who can."""
    try:
        with chain.database.writing():
            summary.create()
    except chain.database.errors as error:
        chain.database.disconnect()
        raise StoreError(
            f"{chain.label} holds a journal in an older format, which this process can't migrate. Run "
            f"`actum audit migrate` as the store's owner. The cause: {chain.database.explain(error)}"
        ) from None


class InlineTexts:
    """Finds the statements of the inline records that this process has read, which may not have been copied yet."""

    def __init__(self, chain: HashChain) -> None:
        self._chain = chain
        #: By digest, the number of the record that holds the text.
        self.places: dict[str, int] = {}

    def note(self, record: Record) -> None:
        if inline_text(record) is not None:
            with self._chain.parsing(record.seq):
                self.places[record.details["digest"]] = record.seq

    def statement(self, digest: str) -> Statement:
        [row] = self._chain.read([self.places[digest]])
        with suppress(LookupError, TypeError, ValueError):
            if (statement := statement_from_json(inline_text(row.record))).digest == digest:
                return statement
        raise self._chain.damaged(f"record {row.record.seq} no longer holds the statement {digest}")
