"""What can be asked of a store. The governor, the commands and the console all come here.

Each decision takes `expected`: the name's `Store.token` as the operator saw it. It is checked inside the write
transaction, and `StateChanged` says who decided what since. With None, nothing is checked.
"""

import heapq
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from actum._core.action.spec import Fact
from actum._os.terminal import visible
from actum.governance._model.errors import ApprovalError, StateChanged
from actum.governance._model.record import DECISIONS, EVENTS, Filter, JournalEntry, Record, summary, when
from actum.governance._model.statement import PREFIX, Statement, short, views_of
from actum.governance._review import entries as _entries
from actum.governance._store.store import Store

_SHORTEST = 4
_DECISIONS_QUOTED = 5
#: A journal finds an author only by the exact name. Spellings are gathered from this many recent decisions.
_DECISIONS_SEARCHED = 5000


def find(store: Store, digest: str) -> Statement:
    """The one statement whose digest starts with `digest`, given with or without its `v1:`."""
    if not isinstance(digest, str):
        raise TypeError(f"digest is {digest!r}. Give a string, such as statement.digest.")
    wanted = PREFIX + digest.strip().lower().removeprefix(PREFIX)
    if len(wanted) < len(PREFIX) + _SHORTEST:
        raise ApprovalError(f"{digest!r} is too short for a digest. Give {_SHORTEST} or more of its digits.")
    matches = sorted(store.digests(wanted))
    if not matches:
        raise ApprovalError(
            f"No statement has the digest {digest!r}. `actum approvals list` shows those that wait, "
            "and `actum approvals plan TARGET` records new ones."
        )
    if len(matches) > 1:
        raise ApprovalError(f"{digest!r} could be {' or '.join(map(short, matches))}. Give more digits.")
    return store.statement(matches[0])


def pending(store: Store) -> list[Statement]:
    names = sorted(store.ledger.names)
    return [store.statement(digest) for name in names for digest in store.ledger[name].pending]


def in_force(store: Store, name: str) -> list[str]:
    """The digests of the name's approvals, oldest first, less those of a gateway server's earlier entries."""
    return _entries.in_force(store.ledger[name].approvals, store.statement)


def is_in_force(store: Store, statement: Statement) -> bool:
    name, digest = statement.name, statement.digest
    # The ledger is asked first, since `in_force` may have to read statements.
    return digest in store.ledger[name].approvals and digest in in_force(store, name)


def last_approved(store: Store, name: str) -> Record | None:
    """The approval to compare a new statement with: the newest, even if a revocation has voided it.

    A withdrawn approval was a mistake, and doesn't count. The text is
    `store.statement(record.details["digest"])`, and may be the very statement under review.
    """
    standing = store.ledger[name]
    return next(reversed(standing.approvals.values()), standing.last_voided)


def matching(name: str | None = None, event: str | None = None, by: str | None = None) -> Filter:
    """A filter for `store.records`. Each part must match exactly, and None matches all."""
    if event is not None and event not in EVENTS:
        raise ApprovalError(f"There is no event {event!r}. The events are: {', '.join(EVENTS)}.")
    return Filter(name, () if event is None else (event,), by)


@dataclass(frozen=True)
class Trail:
    """One page of records, newest first."""

    records: list[Record]
    #: The `before` of the page of older records, if there are any.
    older: int | None
    #: The `after` of the page of newer records, if there are any.
    newer: int | None


def trail(
    store: Store,
    *,
    name: str | None = None,
    event: str | None = None,
    by: str | None = None,
    before: int | None = None,
    after: int | None = None,
    limit: int = 50,
) -> Trail:
    """The `limit` matching records just after the number `after`, else just before `before`, else the newest.

    `by` is as a person types it: any part of an operator's name, in any case.
    """
    filters = [matching(name, event, each) for each in ([None] if by is None else _authors_like(store, by))]

    def read(before: int | None, after: int, *, oldest_first: bool) -> Iterator[Record]:
        each = (
            store.records(before, after=after, where=where, oldest_first=oldest_first) for where in filters
        )
        return heapq.merge(*each, key=lambda record: record.seq, reverse=not oldest_first)

    found = read(before, after or 0, oldest_first=after is not None)
    records = sorted(islice(found, limit), key=lambda each: -each.seq)
    low = records[-1].seq if records else before if after is None else after + 1
    high = records[0].seq if records else after if before is None else before - 1
    older = low is not None and any(read(low, 0, oldest_first=False))
    newer = high is not None and any(read(None, high, oldest_first=True))
    return Trail(records, low if older else None, high if newer else None)


def _authors_like(store: Store, typed: str) -> set[str]:
    def folded(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold().strip()

    recent = islice(store.records(where=Filter(events=DECISIONS)), _DECISIONS_SEARCHED)
    known = {record.by for record in recent}
    return {typed, typed.strip(), *(each for each in known if folded(typed) in folded(each))}


def approval_before(store: Store, approval: Record) -> Record | None:
    """What `last_approved` gave just before this approval, as far as the store remembers."""
    withdrawn = set()
    for record in store.records(approval.seq, where=Filter(approval.name, ("approval", "withdrawal"))):
        if record.event == "withdrawal":
            withdrawn.add(record.details["digest"])
        elif record.details["digest"] not in withdrawn:
            return record
    return None


def audit(
    store: Store, where: Filter, before: int | None, after: int | None, limit: int | None, *, texts: bool
) -> Iterator[Record]:
    """Oldest first, read as they are needed. `limit` keeps the last ones, or with `after` the first ones."""
    if after is None and limit is not None:
        after = min((each.seq for each in islice(store.records(before, where=where), limit)), default=1) - 1
    return islice(store.records(before, after=after or 0, where=where, oldest_first=True, texts=texts), limit)


def stored_views(store: Store, name: str, artifact: str | None) -> dict[str, list[Fact]]:
    places = {view: each[artifact] for view, each in store.ledger[name].views.items() if artifact in each}
    views = {digest: views_of(store.statement(digest)) for digest in set(places.values())}
    return {view: views[digest][view] for view, digest in places.items()}


def propose(store: Store, statement: Statement) -> bool:
    """Put a statement up for review, unless it is there already. Returns whether it is approved."""

    def decide() -> list[JournalEntry]:
        wanted = store.ledger[statement.name].needs_request(statement.digest)
        return [JournalEntry.about(statement, "proposal")] if wanted else []

    store.write(decide)
    return statement.digest in store.ledger[statement.name].approvals


def approve(store: Store, digest: str, *, by: str, override: bool, expected: str | None = None) -> Statement:
    """Approve one statement. If it is approved already, nothing is written.

    For a gateway's server, the approvals of its other launches and guards are withdrawn.
    """
    statement = find(store, digest)
    if fault := _entries.fault_of(statement):
        raise ApprovalError(fault)

    def decide() -> list[JournalEntry]:
        standing = store.ledger[statement.name]
        if is_in_force(store, statement):
            return []
        overrides = standing.needs_override(statement.digest)
        if overrides and not override:
            raise ApprovalError(
                f"{visible(statement.name)} was {revoked_by(*standing.last_revocations)}. To approve "
                f"{short(statement.digest)} all the same, pass override=True, or --override to the command."
            )
        replaced = _entries.replaced_by(statement, list(standing.approvals), store.statement)
        # The approval comes first, so that a running gateway never sees its server with none.
        return [
            JournalEntry.about(statement, "approval", by, override=overrides),
            *_withdrawals(store, replaced, by, f"Replaced by {short(statement.digest)}."),
        ]

    _decide(store, statement.name, by, expected, decide)
    return statement


def withdraw(
    store: Store, digest: str, *, by: str, reason: str = "", expected: str | None = None
) -> Statement:
    """Undo one approval. Processes that run on it stop admitting calls, and ask for its review again."""
    statement = find(store, digest)

    def decide() -> list[JournalEntry]:
        if statement.digest not in store.ledger[statement.name].approvals:
            raise ApprovalError(
                f"{short(statement.digest)} is not approved, so there is nothing to withdraw."
            )
        # Entries that were replaced go too, and first, or the newest of them would come into force again.
        kept = {statement.digest, *in_force(store, statement.name)}
        replaced = [each for each in store.ledger[statement.name].approvals if each not in kept]
        return [
            *_withdrawals(store, replaced, by, "A newer entry had replaced it."),
            JournalEntry.about(statement, "withdrawal", by, reason=reason),
        ]

    _decide(store, statement.name, by, expected, decide)
    return statement


def _withdrawals(store: Store, digests: Sequence[str], by: str, reason: str) -> list[JournalEntry]:
    return [JournalEntry.about(store.statement(each), "withdrawal", by, reason=reason) for each in digests]


def revoke(
    store: Store,
    name: str,
    *,
    by: str,
    reason: str,
    also_known: Collection[str] = (),
    expected: str | None = None,
) -> None:
    """Void every approval of `name`. `NameStanding.last_revocations` keeps the reasons of a repeated one."""

    def decide() -> list[JournalEntry]:
        # A mistyped name in an emergency must not look like success.
        _check_known("name", name, {*store.ledger.names, *also_known})
        return [
            JournalEntry(
                "revocation", name, by, {"reason": reason, "voided": [*store.ledger[name].approvals]}
            )
        ]

    _decide(store, name, by, expected, decide)


def forget(
    store: Store,
    name: str,
    view: str,
    *,
    by: str,
    also_known: Collection[str] = (),
    expected: str | None = None,
) -> None:
    """Drop the stored facts of one of `name`'s views."""

    def decide() -> list[JournalEntry]:
        _check_known("name", name, store.ledger.names)
        _check_known(f"view of {visible(name)} called", view, {*store.ledger[name].views, *also_known})
        return [JournalEntry("forget", name, by, {"view": view})]

    _decide(store, name, by, expected, decide)


def dismiss(
    store: Store, digest: str, *, by: str, reason: str = "", expected: str | None = None
) -> Statement:
    """Take a statement off the pending list, unapproved."""
    statement = find(store, digest)

    def decide() -> list[JournalEntry]:
        if statement.digest not in store.ledger[statement.name].pending:
            raise ApprovalError(
                f"{short(statement.digest)} is not waiting for review, so it can't be dismissed."
            )
        details = {"reason": reason} if reason else {}
        return [JournalEntry.about(statement, "dismissal", by, **details)]

    _decide(store, statement.name, by, expected, decide)
    return statement


def revoked_by(*records: Record) -> str:
    """Who revoked and why, safe to print."""
    each = (f"by {r.by}" + (f" ({r.details['reason']})" if r.details["reason"] else "") for r in records)
    return visible("revoked " + ", and again ".join(dict.fromkeys(each)))


def _decide(
    store: Store, name: str, by: str, expected: str | None, decide: Callable[[], Sequence[JournalEntry]]
) -> None:
    _check_signed(by)
    if not isinstance(expected, str | None):
        raise TypeError(f"expected is {expected!r}. Give the string that `token` returned.")

    def checked() -> Sequence[JournalEntry]:
        if expected is not None and expected != store.token(name):
            _check_known("name", name, store.ledger.names)
            raise _changed(store, name, expected)
        return decide()

    store.check_sole()
    store.write(checked)


def _changed(store: Store, name: str, expected: str) -> StateChanged:
    records, now = store.decisions_since(name, expected), store.token(name)
    quoted = [
        f"{each.event} by {visible(each.by)}, {when(each)} {summary(each)}".rstrip()
        for each in records[-_DECISIONS_QUOTED:]
    ]
    if len(records) > len(quoted):
        quoted.insert(0, f"{len(records) - len(quoted)} earlier decisions")
    since = f" Since then: {'; '.join(quoted)}." if quoted else ""
    message = (
        f"{visible(name)} has changed since you read its token {expected!r}, so nothing was done.{since} "
        if records
        else f"{visible(name)} doesn't have the token {expected!r}, so nothing was done. "
    )
    return StateChanged(f"{message}Look at it again. Its token is now {now}.", name, records, now)


def _check_signed(by: str) -> None:
    if not isinstance(by, str) or not by.strip():
        raise ApprovalError("The journal needs to know who acts. Give a name, as a string, in `by`.")


def _check_known(kind: str, wanted: str, known: Collection[str]) -> None:
    if wanted not in known:
        others = visible(", ".join(sorted(known))) or "none"
        raise ApprovalError(f"The store has no {kind} {wanted!r}. It has: {others}.")
