"""What each page of the console shows. A page is read in one job, so its token is that of what it shows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from actum.governance._model.errors import ApprovalError
from actum.governance._model.record import DECISIONS, EVENTS, Filter, Record
from actum.governance._model.statement import Statement
from actum.governance._review import decisions as operations
from actum.governance._review.diff import review
from actum.governance._review.status import NameStatus, statuses
from actum.governance._store.store import Store

#: The parameters that choose a page. Links pass every other one on, since `auth` may read it.
PARAMETERS = frozenset(
    {"show", "service", "statement", "record", "event", "who", "before", "after", "full", "unfold"}
)
_WAITING = 50
_STATEMENTS = 10
_RECENT = 8

Query = Mapping[str, str]


@dataclass(frozen=True)
class Page:
    """A template, and what it is given."""

    template: str
    values: Mapping[str, Any] = field(default_factory=dict)
    status: int = 200


@dataclass(frozen=True)
class StatementRow:
    """A statement in a list."""

    name: str
    digest: str
    state: str
    usage: str | None
    #: Its approval, or the request for its review.
    record: Record | None
    artifact: str | None
    #: What changed, if it waits.
    summary: str


def problem(message: str, status: int) -> Page:
    return Page("problem.html", {"message": message}, status)


def read_page(store: Store, query: Query) -> Page:
    reader = _READERS.get(query.get("show", "overview"))
    return reader(store, query) if reader else problem("The console has no such page.", 404)


def find(store: Store, digest: str) -> Statement | None:
    try:
        return operations.find(store, digest)
    except ApprovalError:
        return None


def objection(store: Store, statement: Statement) -> Record | None:
    """The last time that an operator turned this very statement down."""
    records = store.records(where=Filter(statement.name, ("dismissal", "withdrawal")))
    return next((each for each in records if each.details["digest"] == statement.digest), None)


def _overview(store: Store, query: Query) -> Page:
    found = statuses(store)
    # Services that refuse calls come first.
    services = sorted(found, key=lambda each: each.state == "approved")
    decisions = list(islice(store.records(where=Filter(events=DECISIONS)), _RECENT))
    return Page("overview.html", {"services": services, "records": decisions, **_waiting(store, found)})


def _service(store: Store, query: Query) -> Page:
    name = query.get("service", "")
    if (status := _status(store, name)) is None:
        return problem(
            "No service of that name has used this store. The overview lists those that have.", 404
        )
    records = [*reversed(status.pending), *reversed(status.approvals)]
    digests = [status.latest, *(each.details["digest"] for each in records), *reversed(status.voided)]
    listed = [each for each in dict.fromkeys(digests) if each]
    shown = listed if "full" in query else listed[:_STATEMENTS]
    values = {
        "service": status,
        "rows": [_row(store, name, digest) for digest in shown],
        "more": len(listed) - len(shown),
        "records": operations.trail(store, name=name, limit=_RECENT).records,
    }
    return Page("service.html", values)


def _review(store: Store, query: Query) -> Page:
    if (statement := find(store, query.get("statement", ""))) is None:
        return problem("This store has no such statement. The overview lists those that wait.", 404)
    name, digest = statement.name, statement.digest
    standing, last = store.ledger[name], operations.last_approved(store, name)
    found = review(store, statement, full="full" in query)
    values = {
        "review": found,
        "row": _row(store, name, digest, summarize=False),
        "service": _status(store, name),
        "revocations": standing.last_revocations if found.needs_override else [],
        "objection": None if found.state == "approved" else objection(store, statement),
        "last": None if found.state == "approved" else last,
        "unfold": "unfold" in query,
    }
    return Page("review.html", values)


def _trail(store: Store, query: Query) -> Page:
    chosen = {key: value for key in ("service", "event", "who") if (value := query.get(key))}
    if "event" in chosen and chosen["event"] not in EVENTS:
        return problem("The trail has no such event. Choose one from its list.", 404)
    trail = operations.trail(
        store,
        name=chosen.get("service"),
        event=chosen.get("event"),
        by=chosen.get("who"),
        before=_number(query, "before"),
        after=_number(query, "after"),
    )
    names = sorted({*store.ledger.names, chosen.get("service", "")} - {""})
    return Page("trail.html", {"trail": trail, "chosen": chosen, "names": names, "events": EVENTS})


def _result(store: Store, query: Query) -> Page:
    """It is drawn from the journal, so no link can make it report what didn't happen."""
    seq = _number(query, "record") or 0
    record = next(store.records(seq + 1, after=max(seq - 1, 0)), None)
    if record is None or record.event not in ("approval", "withdrawal", "dismissal", "revocation"):
        return problem("The trail has no decision with that number.", 404)
    values = {"record": record, "service": _status(store, record.name), **_waiting(store, statuses(store))}
    return Page("result.html", values)


_READERS: dict[str, Callable[[Store, Query], Page]] = {
    "overview": _overview,
    "service": _service,
    "review": _review,
    "trail": _trail,
    "result": _result,
}


def _number(query: Query, key: str) -> int | None:
    text = query.get(key, "")
    return int(text) if text.isdecimal() and len(text) < 19 else None


def _status(store: Store, name: str) -> NameStatus | None:
    return next((each for each in statuses(store) if each.name == name), None)


def _waiting(store: Store, found: list[NameStatus]) -> dict[str, Any]:
    """What runs unapproved comes first, since its calls are refused. Then the newest."""
    running = {each.latest for each in found}
    requests = sorted(
        (record for each in found for record in each.pending),
        key=lambda record: (record.details["digest"] in running, record.at),
        reverse=True,
    )
    rows = [_row(store, each.name, each.details["digest"]) for each in requests[:_WAITING]]
    return {"rows": rows, "more": len(requests) - len(rows)}


def _row(store: Store, name: str, digest: str, *, summarize: bool = True) -> StatementRow:
    standing = store.ledger[name]
    approval, request = standing.approvals.get(digest), standing.pending.get(digest)
    voided = digest in standing.voided
    state = "approved" if approval else "waiting" if request else "voided" if voided else "unapproved"
    summary = ""
    if request and summarize:
        found = review(store, store.statement(digest))
        summary = found.summary
        if not found.baseline:
            summary += ", the same as before the revocation" if voided else ", all new"
    record = approval or request
    artifact = record.details.get("artifact") if record else store.statement(digest).artifact
    return StatementRow(name, digest, state, operations.usage(store, name, digest), record, artifact, summary)
