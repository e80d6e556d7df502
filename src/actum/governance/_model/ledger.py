"""The state that a journal's records add up to. No I/O.

Statements appear here only as digests, so memory doesn't grow with the text of every past revision.
"""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from actum.governance._model.record import DECISIONS, Record


@dataclass
class NameStanding:
    """What the store says of one service's name."""

    #: In force, by digest, oldest first.
    approvals: dict[str, Record] = field(default_factory=dict)
    revocations: list[Record] = field(default_factory=list)
    #: Digests whose approval a revocation took away, even if it has been given again.
    voided: dict[str, None] = field(default_factory=dict)
    #: The record that asked for each review, by digest.
    pending: dict[str, Record] = field(default_factory=dict)
    #: The statement that a process most recently ran on.
    latest: str | None = None
    #: By view and artifact, a statement that holds the view's stored facts.
    views: dict[str, dict[str | None, str]] = field(default_factory=dict)
    #: The ledger's revision when each view was last forgotten.
    forgotten: dict[str, int] = field(default_factory=dict)
    #: The newest approval that a revocation took away.
    last_voided: Record | None = None
    #: The newest decision of an operator's.
    decision: Record | None = None
    #: Digests that a process reported before `latest`.
    earlier: dict[str, None] = field(default_factory=dict)

    @property
    def revoked(self) -> bool:
        return bool(self.revocations) and not self.approvals

    @property
    def last_revocations(self) -> list[Record]:
        """The last revocation that voided anything, and those that only repeated it. Oldest first."""
        voiding = [place for place, each in enumerate(self.revocations) if each.details["voided"]]
        return self.revocations[max(voiding, default=0) :]

    def needs_override(self, digest: str) -> bool:
        return digest not in self.approvals and (self.revoked or digest in self.voided)

    def needs_request(self, digest: str) -> bool:
        return digest not in self.approvals and digest not in self.pending


class Ledger:
    """Changed by one thread. Others may look up single keys, and are told after each change."""

    def __init__(self) -> None:
        self.names: dict[str, NameStanding] = {}
        self.revision = 0

    def __getitem__(self, name: str) -> NameStanding:
        return self.names.get(name) or NameStanding()

    def dump(self) -> str:
        """As JSON, less the revocations that no longer matter. The same records always give the same text."""
        names = {}
        for name, each in self.names.items():
            # As pairs, since an artifact may be None. Sorted, since a set decides the order of views.
            views = {view: list(each.views[view].items()) for view in sorted(each.views)}
            names[name] = {**vars(each), "revocations": each.last_revocations, "views": views}
        return json.dumps(names, separators=(",", ":"), default=_packed)

    @classmethod
    def load(cls, text: str, *, revision: int) -> Self:
        ledger = cls()
        ledger.revision = revision
        for name, data in json.loads(text).items():
            ledger.names[name] = _standing(data)
        return ledger

    def apply(self, record: Record) -> None:
        standing = self.names.get(record.name) or self.names.setdefault(record.name, NameStanding())
        details = record.details
        match record.event:
            case "approval":
                standing.approvals[details["digest"]] = record
                standing.pending.pop(details["digest"], None)
            case "withdrawal":
                standing.approvals.pop(details["digest"], None)
            case "revocation":
                standing.last_voided = next(reversed(standing.approvals.values()), standing.last_voided)
                standing.voided.update(dict.fromkeys(standing.approvals))
                # In this order, a gate that cancels its calls has already stopped admitting more.
                standing.approvals = {}
                standing.revocations.append(record)
            case "proposal":
                _request(standing, record)
            case "dismissal":
                standing.pending.pop(details["digest"], None)
            case "statement":
                _make_latest(standing, record)
            case "publication":
                _make_latest(standing, record)
                _store(standing, record, details["view"], kept=bool(details["tools"]))
            case "views":
                kept = set(details["views"])
                for view in kept | standing.views.keys():
                    _store(standing, record, view, kept=view in kept)
            case "forget":
                standing.views.pop(details["view"], None)
                standing.forgotten[details["view"]] = self.revision + 1
        if record.event in DECISIONS:
            standing.decision = record
        self.revision += 1


def _packed(record: Record) -> list[Any]:
    return [
        record.seq,
        record.at.isoformat(),
        record.event,
        record.name,
        record.by,
        record.details,
        record.hash,
    ]


def _unpacked(data: list[Any]) -> Record:
    return Record(data[0], datetime.fromisoformat(data[1]), *data[2:])


def _standing(data: dict[str, Any]) -> NameStanding:
    for key in ("approvals", "pending"):
        data[key] = {digest: _unpacked(each) for digest, each in data[key].items()}
    for key in ("last_voided", "decision"):
        data[key] = data[key] and _unpacked(data[key])
    data["revocations"] = [_unpacked(each) for each in data["revocations"]]
    data["views"] = {view: dict(pairs) for view, pairs in data["views"].items()}
    return NameStanding(**data)


def _request(standing: NameStanding, record: Record) -> None:
    if record.details["digest"] not in standing.approvals:
        standing.pending.setdefault(record.details["digest"], record)


def _make_latest(standing: NameStanding, record: Record) -> None:
    # What a process has moved on from needs no review. Any other that still runs on it asks again.
    standing.pending.pop(record.details["replaces"], None)
    if standing.latest is not None:
        standing.earlier[standing.latest] = None
    standing.latest = record.details["digest"]
    standing.earlier.pop(record.details["digest"], None)
    # Each start passes through statements on the way to its own, and no list shows those.
    if (replaced := record.details["replaces"]) not in standing.approvals and replaced not in standing.voided:
        standing.earlier.pop(replaced, None)
    _request(standing, record)


def _store(standing: NameStanding, record: Record, view: str, *, kept: bool) -> None:
    by_artifact = standing.views.setdefault(view, {})
    if kept:
        by_artifact[record.details["artifact"]] = record.details["digest"]
    else:
        by_artifact.pop(record.details["artifact"], None)
    if not by_artifact:
        del standing.views[view]
