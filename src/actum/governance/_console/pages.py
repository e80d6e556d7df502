"""What each page of the console shows. A page is read in one job, so its token is that of what it shows."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from actum.governance._console.launch import cautions_in, lacks_sandbox, why_not_shown, with_its_launch
from actum.governance._model.errors import ApprovalError, StoreError
from actum.governance._model.record import DECISIONS, EVENTS, Filter, Record
from actum.governance._model.report import LaunchDescription, ProcessReport
from actum.governance._model.statement import Statement
from actum.governance._review import decisions as operations
from actum.governance._review.diff import review, review_of_approval
from actum.governance._review.entries import TAG as GATEWAY_TAG
from actum.governance._review.entries import entry_of, fault_of
from actum.governance._review.hints import hints_in, other_tools
from actum.governance._review.status import NameStatus, status_of, statuses
from actum.governance._store.store import Store

#: The parameters that choose a page. Links pass every other one on, since `auth` may read it.
#: Links that are still about may have "signed", which held the name of whoever copied them.
PARAMETERS = frozenset(
    {"show", "service", "statement", "record", "event", "who", "before", "after", "full", "signed"}
)
_WAITING = 50
_STATEMENTS = 10
_RECENT = 8
_NEW_LINES = 5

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


@dataclass(frozen=True)
class UnreadEntry:
    """A gateway's entry that waits, and has no statement yet, since a gateway starts no unapproved launch."""

    name: str
    is_edit: bool
    #: Its command or URL, or for an edit what is new in it.
    lines: list[str]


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


def obstacle_to(store: Store, statement: Statement) -> str | None:
    """Why the console won't approve the statement, if it won't."""
    return fault_of(statement) or why_not_shown(store, statement)


def objection(store: Store, statement: Statement) -> Record | None:
    """The last time that an operator turned this very statement down."""
    records = store.records(where=Filter(statement.name, ("dismissal", "withdrawal")))
    return next((each for each in records if each.details["digest"] == statement.digest), None)


def _overview(store: Store, query: Query) -> Page:
    found = statuses(store)
    values = {
        "services": sorted(found, key=_urgency),
        "serving": sum(map(_is_serving, found)),
        "unreported": sum(not each.reports for each in found),
        "records": list(islice(store.records(where=Filter(events=DECISIONS)), _RECENT)),
    }
    return Page("overview.html", values | _waiting(store, found))


def _is_serving(status: NameStatus) -> bool:
    """In every process that reports it."""
    return {each.state for each in status.reports} == {"serving"}


def _urgency(status: NameStatus) -> int:
    """What needs an operator comes first."""
    if status.state != "approved" or (status.reports and not _is_serving(status)):
        return 0
    return 1 if status.reports else 2


def _service(store: Store, query: Query) -> Page:
    status = status_of(store, query.get("service", ""))
    if status.name not in store.ledger.names and not status.reports:
        return problem(
            "No service of that name has used this store. The overview lists those that have.", 404
        )
    records = [*reversed(status.pending), *reversed(status.approvals)]
    digests = [status.latest, *(each.details["digest"] for each in records), *reversed(status.voided)]
    listed = [each for each in dict.fromkeys(digests) if each]
    listed.sort(key=lambda digest: status.usage(digest) != "running")
    shown = listed if "full" in query else listed[:_STATEMENTS]
    approval = operations.last_approved(store, status.name)
    approved = store.statement(approval.details["digest"]) if approval else None
    is_server = any(entry_of(store.statement(each)) for each in listed[:1])
    values = {
        "service": status,
        "is_server": is_server or any(each.launch for each in status.reports),
        "is_stored": status.name in store.ledger.names,
        "approved_launch": _launch_of(store, approved),
        "descriptions": [_descriptions(store, each, approved) for each in status.reports],
        "rows": [_row(store, status, digest) for digest in shown],
        "more": len(listed) - len(shown),
        "records": operations.trail(store, name=status.name, limit=_RECENT).records,
    }
    return Page("service.html", values)


def _launch_of(store: Store, statement: Statement | None) -> LaunchDescription | None:
    """For a page that only informs. An operator must be able to revoke even if descriptions can't be read."""
    try:
        return store.reports.launch_of(statement) if statement and entry_of(statement) else None
    except StoreError:
        return None


def _descriptions(store: Store, report: ProcessReport, approved: Statement | None) -> dict[str, str]:
    """What a server's tools and prompts say of themselves, by the name that a model sees."""
    statement = (report.digest and find(store, report.digest)) or approved
    facts = statement.facts.get(GATEWAY_TAG, {}) if statement else {}
    listed = [*facts.get("prompts", ()), *facts.get("tools", ())]
    return {report.prefix + each["name"]: str(each.get("description") or "") for each in listed}


def _review(store: Store, query: Query) -> Page:
    if (statement := find(store, query.get("statement", ""))) is None:
        return problem("This store has no such statement. The overview lists those that wait.", 404)
    name, digest = statement.name, statement.digest
    # From the trail, the page shows what an approval changed at that time. Nothing is decided there.
    approval = _record(store, query)
    if approval and (approval.event, approval.details.get("digest")) != ("approval", digest):
        approval = None
    found = (
        review_of_approval(store, approval) if approval else review(store, statement, full="full" in query)
    )
    found, status, standing = with_its_launch(store, found), status_of(store, name), store.ledger[name]
    entry = entry_of(statement)
    guards = entry[1] if entry else {}
    usual_prefixes = (each.prefix for each in status.reports if "prefix" not in each.guards)
    is_open = found.state != "approved" and approval is None
    values = {
        "review": found,
        "approval": approval,
        "hints": hints_in(found, other_tools(store, name) if entry else None),
        "row": _row(store, status, digest, summarize=False),
        "service": status,
        "is_server": entry is not None,
        "has_no_sandbox": lacks_sandbox(_launch_of(store, statement), guards),
        "cautions": cautions_in(guards),
        "prefix": guards.get("prefix", next(usual_prefixes, "")),
        "obstacle": obstacle_to(store, statement) if is_open else None,
        "revocations": standing.last_revocations if is_open and found.needs_override else [],
        "objection": objection(store, statement) if is_open else None,
        "last": operations.last_approved(store, name) if is_open else None,
        # With no approval left, a service that was ever revoked counts as revoked again.
        "lifted": standing.last_revocations if len(status.approvals) == 1 else [],
    }
    return Page("review.html", values)


def _trail(store: Store, query: Query) -> Page:
    chosen = {key: value for key in ("service", "event", "who") if (value := query.get(key, "")).strip()}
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
    record = _record(store, query)
    if record is None or record.event not in ("approval", "withdrawal", "dismissal", "revocation"):
        return problem("The trail has no decision with that number.", 404)
    values = {"record": record, "service": status_of(store, record.name), **_waiting(store, statuses(store))}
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


def _record(store: Store, query: Query) -> Record | None:
    seq = _number(query, "record")
    return next(store.records(seq + 1, after=seq - 1), None) if seq else None


def _waiting(store: Store, found: list[NameStatus]) -> dict[str, Any]:
    """What a process runs on comes first, since its calls are refused. Then the newest."""
    requests = [(status, record) for status in found for record in status.waiting]
    requests.sort(
        key=lambda each: (each[0].usage(each[1].details["digest"]) == "running", each[1].at), reverse=True
    )
    rows = [_row(store, status, record.details["digest"]) for status, record in requests[:_WAITING]]
    unread = [entry for status in found for entry in _unread_entries(store, status)]
    return {"rows": rows, "more": len(requests) - len(rows), "unread": unread}


def _unread_entries(store: Store, status: NameStatus) -> list[UnreadEntry]:
    found = {}
    for report in status.reports if status.state != "revoked" else ():
        entry = report.edit or report
        if entry.needs_approval and entry.digest is None and entry.launch is not None:
            # A review that was declined has read its text, and that statement is listed already.
            # An approval has too, though a report may not know of that yet.
            known = [each.details["digest"] for each in [*status.waiting, *status.approvals[-1:]]]
            if (entry.launch.digest, entry.guards) not in (entry_of(store.statement(each)) for each in known):
                lines = _what_is_new(entry.launch, entry.guards, report) or entry.launch.lines[:1]
                found[entry.launch.digest] = UnreadEntry(status.name, bool(status.approvals), lines)
    return list(found.values())


def _what_is_new(launch: LaunchDescription, guards: Mapping[str, Any], running: ProcessReport) -> list[str]:
    lines = [each for each in launch.lines if running.launch and each not in running.launch.lines]
    changed = [key for key in {**guards, **running.guards} if guards.get(key) != running.guards.get(key)]
    said = [f"{key}: {json.dumps(guards[key]) if key in guards else 'removed'}" for key in changed]
    return [*said, *lines][:_NEW_LINES]


def _row(store: Store, status: NameStatus, digest: str, *, summarize: bool = True) -> StatementRow:
    standing = store.ledger[status.name]
    approval, request = standing.approvals.get(digest), standing.pending.get(digest)
    voided = digest in standing.voided
    state = "approved" if approval else "waiting" if request else "voided" if voided else "unapproved"
    summary = ""
    if request and summarize:
        found = review(store, store.statement(digest))
        summary = (found if status.reports_fault else with_its_launch(store, found)).summary
        if not found.baseline:
            summary += ", the same as before the revocation" if voided else ", all new"
    record = approval or request
    artifact = record.details.get("artifact") if record else store.statement(digest).artifact
    return StatementRow(status.name, digest, state, status.usage(digest), record, artifact, summary)
