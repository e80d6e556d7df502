"""One line of the journal, before and after it is written."""

import json
import os
import re
import socket
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from actum._os.terminal import visible
from actum.governance._model.statement import Statement, short

#: The events that are an operator's decisions. The others are processes' reports.
DECISIONS = ("approval", "withdrawal", "dismissal", "revocation", "forget")
EVENTS = (*DECISIONS, "statement", "publication", "proposal", "views", "transition", "release")


@dataclass(frozen=True, slots=True)
class Record:
    """One entry of the journal: who did what to a service, and when. `Governor.audit` gives them.

    Attributes:
        seq: Its number in the journal. Later records have higher ones.
        at: When it was written.
        event: What happened. Operators write "approval", "withdrawal", "dismissal", "revocation" and "forget".
            Processes write "statement", "publication", "proposal", "views", "transition" and "release".
        name: The service's name.
        by: The operator or the process that wrote it.
        details: What else the event has, such as a `digest` or a `reason`.
    """

    seq: int
    at: datetime
    event: str
    name: str
    by: str
    details: Mapping[str, Any]
    #: Covers this record and all before it. A `file:` store has no chain, and gives None.
    hash: str | None = None

    def to_json(self) -> dict[str, Any]:
        """The record as JSON data, with `at` in ISO 8601."""
        return {**asdict(self), "at": self.at.isoformat()}


def record_from_json(data: Mapping[str, Any]) -> Record:
    return Record(**{**data, "at": datetime.fromisoformat(data["at"])})


@dataclass(frozen=True)
class Filter:
    """Which records are wanted. A part that is left out matches every record."""

    name: str | None = None
    events: Collection[str] = ()
    by: str | None = None

    def matches(self, record: Record) -> bool:
        wanted = not self.events or record.event in self.events
        return wanted and self.name in (None, record.name) and self.by in (None, record.by)


EVERY = Filter()


def when(record: Record) -> str:
    return f"{record.at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def summary(record: Record) -> str:
    """A record's details in one line, safe to print."""
    parts: list[str] = []
    for key, value in record.details.items():
        bookkeeping = key in ("statement", "replaces") and "digest" in record.details
        if bookkeeping or value is False or value in (None, "", [], {}):
            continue
        if key == "digest" and isinstance(value, str):
            parts.insert(0, short(value))
        elif key == "voided" and isinstance(value, list):
            parts.append(f"voided={len(value)}")
        else:
            plain = isinstance(value, str) and re.fullmatch(r"[\w./:@-]+", value)
            parts.append(f"{key}={value if plain else json.dumps(value, ensure_ascii=False)}")
    return visible(" ".join(parts))


def this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


@dataclass(frozen=True)
class JournalEntry:
    """A record to be written. The store adds its place, its time and, the first time, its statement."""

    event: str
    name: str
    by: str
    details: Mapping[str, Any] = field(default_factory=dict)
    statement: Statement | None = None

    @classmethod
    def about(cls, statement: Statement, event: str, by: str | None = None, **details: Any) -> "JournalEntry":
        details = {"digest": statement.digest, "artifact": statement.artifact, **details}
        return cls(event, statement.name, by or this_process(), details, statement)


#: Looks at the ledger and says what to write. It may be called more than once.
Decide = Callable[[], Sequence[JournalEntry]]
