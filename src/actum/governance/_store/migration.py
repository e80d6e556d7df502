"""All that reads journals in the forms that earlier releases wrote, and the migration from version 1.

Version 1 is the chain alone. The first record to mention a statement holds its whole text *inline*. Version 2
adds three tables beside the chain, and keeps texts in one of them. A migration adds those tables and copies
the texts there. It never rewrites a record, since every hash must stay, so the readers here stay too.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from actum.governance._model.errors import StoreError
from actum.governance._model.record import Record
from actum.governance._model.statement import Statement, statement_from_json

if TYPE_CHECKING:
    from actum.governance._store.chain import Chain
    from actum.governance._store.checkpoint import Summary


def add_tables(chain: "Chain", summary: "Summary") -> None:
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


def event_of(data: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """A stored record's event and details. Actum 0.2 wrote a withdrawal as a revocation with a mark."""
    details = dict(data["details"])
    if not data.get("withdrawal"):
        return data["event"], details
    del details["voided"]
    return "withdrawal", details


def inline_text(record: Record) -> Any:
    """The text of its statement, if the record itself holds that."""
    return None if record.event in ("transition", "release") else record.details.get("statement")


def without_text(record: Record) -> Record:
    if inline_text(record) is None:
        return record
    return replace(record, details={key: each for key, each in record.details.items() if key != "statement"})


class InlineTexts:
    """Finds the statements of the inline records that this process has read, which may not have been copied yet."""

    def __init__(self, chain: "Chain") -> None:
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
