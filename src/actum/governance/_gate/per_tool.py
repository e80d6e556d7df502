"""Approval of text that other people's programs give while they run."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from time import monotonic
from typing import Any

from actum.governance._governor import Governor
from actum.governance._locally_accepted import LocallyAcceptedGovernor
from actum.governance._model.record import Entry, Record, this_process
from actum.governance._model.statement import Statement, tagged_statement
from actum.governance._review import decisions as operations
from actum.governance._review.diff import Change, Review, review
from actum.governance._review.entries import entry_of
from actum.governance._store.accepted import Reviewed
from actum.governance._store.session import Session
from actum.governance._store.store import Store

__all__ = ["Change", "Docket", "Review", "Reviewed", "WaryGovernor", "entry_of"]


WaryGovernor = LocallyAcceptedGovernor


class Docket:
    """One name's approvals, with their text, for a backend that decides tool by tool what may serve.

    Args:
        governor: Has the store and the policy version.
        name: What approvals and revocations call the backend.
        tag: The key under which its statements hold their facts, such as "mcp/upstream".
    """

    def __init__(self, governor: Governor, name: str, tag: str) -> None:
        self.name = name
        #: Those in force under this policy version, oldest first. `following` keeps them current.
        self.approvals: list[Statement] = []
        #: Those that were in force during `following`, until another entry was approved. A process that was
        #: started under one may go on. They are dropped as soon as the name has no approval.
        self.replaced: list[Statement] = []
        self.is_revoked = False
        self._tag, self._link, self._policy = tag, governor.authority.link, governor.authority.policy_version
        #: The store's URL, without any password.
        self.store = str(self._link.location)
        self._known: dict[str, Statement] = {}
        self._session: Session | None = None
        self._reported: str | None = None
        self._revocation: list[Record] = []
        self._changed: Callable[[bool], None] | None = None

    @property
    def is_current(self) -> bool:
        """False once the store has been out of reach for longer than the governor's lease."""
        return self._session is not None and monotonic() < self._session.expires

    def statement(self, artifact: str, facts: Mapping[str, Any]) -> Statement:
        """The statement of these facts, which are any JSON. Reviews compare lists of named objects by name."""
        return tagged_statement(self.name, artifact, self._policy, {self._tag: facts})

    @asynccontextmanager
    async def following(self, changed: Callable[[bool], None] | None = None) -> AsyncIterator[None]:
        """Call `changed(revoked)` whenever the approvals change. `revoked` is true once for each revocation."""
        async with self._link.held() as session:
            self._session = session
            unread, unfollow = session.read_ahead(self._read), session.follow(self._follow)
            try:
                await self.refresh()
                self._changed = changed
                yield
            finally:
                unfollow()
                unread()
                self._session = self._changed = None

    async def refresh(self) -> None:
        """Take up what the store says now, without waiting for its next poll."""
        await self._link.run(self._read)
        self._follow()

    async def report(self, live: Statement) -> None:
        """Record what this process runs on. If that is not approved, it is put up for review."""
        if live in self.replaced:
            return
        replaces = None if self._reported == live.digest else self._reported

        def decide(store: Store) -> list[Entry]:
            standing = store.ledger[self.name]
            is_known = standing.latest == live.digest and replaces not in standing.pending
            is_unlisted = standing.needs_request(live.digest) and live.digest not in standing.voided
            return [Entry.about(live, "statement", replaces=replaces)] if is_unlisted or not is_known else []

        await self._link.run(lambda store: store.write(lambda: decide(store)))
        self._reported = live.digest
        if self._link.location.kind == "file" and live not in self.approvals:
            await self.propose(live)

    async def propose(self, statement: Statement) -> None:
        """Put a statement up for review, where `actum approvals` and the console find it."""
        if statement not in self.replaced:  # Nobody has asked to go back to it.
            await self._link.run_as_command(lambda store: operations.propose(store, statement))

    async def review(self, statement: Statement, *, full: bool = False) -> tuple[Review, str]:
        """How it differs from the last approved statement, and the name's token."""
        return await self._link.run_as_command(
            lambda store: (review(store, statement, full=full), operations.token(store, self.name))
        )

    async def approve(self, statement: Statement, *, by: str, override: bool, expected: str) -> None:
        """For a command that has asked its user. The statement need not have been proposed."""

        def decide(store: Store) -> None:
            operations.propose(store, statement)
            operations.approve(store, statement.digest, by=by, override=override, expected=expected)

        await self._link.run_as_command(decide)

    async def record(self, event: str, by: str | None, details: Mapping[str, Any]) -> None:
        """Write a "transition" to the journal. With no `by`, this process is named."""
        entry = Entry(event, self.name, by or this_process(), dict(details))
        await self._link.run(lambda store: store.write(lambda: [entry]))

    def _follow(self) -> None:
        """An approval goes at once. A new one comes when its text has been read."""
        if self._session is None:
            return
        standing = self._session.store.ledger[self.name]
        digests, last = list(standing.approvals), standing.revocations[-1:]
        known = self._known  # The store's thread replaces it.
        approvals = [known[each] for each in digests if each in known]
        approvals = [each for each in approvals if each.policy_version == self._policy]
        revoked, self._revocation = bool(last) and last != self._revocation, last
        replaced = [] if revoked or not digests else self._replaced_by(known.get(digests[-1]), approvals)
        is_same = (approvals, replaced, standing.revoked) == (self.approvals, self.replaced, self.is_revoked)
        self.approvals, self.replaced, self.is_revoked = approvals, replaced, standing.revoked
        if self._changed is not None and (revoked or not is_same):
            self._changed(revoked)

    def _replaced_by(self, newest: Statement | None, approvals: list[Statement]) -> list[Statement]:
        """`newest` is None while its text is being read, and it is then taken to be of another entry."""
        gone = [each for each in (*self.replaced, *self.approvals) if each not in approvals]
        if newest is None or not gone:
            return gone
        # One that has gone while its own entry is in force was withdrawn.
        return [each for each in gone if entry_of(each) != entry_of(newest)]

    def _read(self, store: Store) -> None:
        digests = operations.in_force(store, self.name)
        self._known = {each: self._known.get(each) or store.statement(each) for each in digests}
