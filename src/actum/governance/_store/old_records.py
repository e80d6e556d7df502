"""Reads records in the forms that earlier releases wrote. A migration never rewrites one, so these stay."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from actum.governance._model.record import Record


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
