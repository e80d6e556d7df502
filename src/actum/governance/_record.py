"""One line of the journal, before and after it is written."""

import os
import socket
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

from actum.governance._statement import Statement


@dataclass(frozen=True, slots=True)
class Record:
    """Who did what to a managed name, and when."""

    seq: int
    at: datetime
    event: str
    name: str
    by: str
    details: Mapping[str, Any]
    #: Covers this record and all before it. A `file:` store has no chain, and gives None.
    hash: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "at": self.at.isoformat()}


def this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


@dataclass(frozen=True)
class Entry:
    """A record to be written. The store adds its place, its time and, the first time, its statement."""

    event: str
    name: str
    by: str
    details: Mapping[str, Any] = field(default_factory=dict)
    statement: Statement | None = None

    @classmethod
    def about(cls, statement: Statement, event: str, by: str | None = None, **details: Any) -> "Entry":
        details = {"digest": statement.digest, "artifact": statement.artifact, **details}
        return cls(event, statement.name, by or this_process(), details, statement)
