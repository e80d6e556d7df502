"""The policy for other people's servers: each tool serves while its text is as it was approved.

This gate keeps the text of the approvals that are in force. Its backend compares what a server lists with
that text, and names the actions to withhold. `gate.py` says how decisions arrive.
"""

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from actum._core.call.request import Surface
from actum.governance._gate.gate import CUT_OFF, ApprovalFollower
from actum.governance._governor import Governor
from actum.governance._model.errors import StoreError
from actum.governance._model.ledger import Ledger
from actum.governance._model.report import LaunchDescription
from actum.governance._model.statement import Statement, tagged_statement
from actum.governance._review import decisions as operations
from actum.governance._review.diff import Review, review
from actum.governance._review.entries import entry_of
from actum.governance._store.store import Store


class ToolGate(ApprovalFollower):
    """One name's approvals, with their text, for a backend that decides tool by tool what may serve.

    Args:
        governor: Has the store and the policy version.
        name: What approvals and revocations call the backend.
        tag: The key under which its statements hold their facts, such as "mcp/upstream".
    """

    def __init__(self, governor: Governor, name: str, tag: str) -> None:
        super().__init__(governor.authority.link, name, governor.authority.policy_version)
        #: Those in force under this policy version, oldest first. `following` keeps them current.
        self.approvals: list[Statement] = []
        #: Those that were in force during `following`, until another entry was approved. A process that was
        #: started under one may go on. They are dropped as soon as the name has no approval.
        self.replaced: list[Statement] = []
        self.is_revoked = False
        #: Set by the backend: whether an approval covers the server's entry.
        self.may_run = True
        #: The store's URL, without any password.
        self.store = str(self.link.location)
        self._tag = tag
        #: By launch hash, how to describe the launch of each statement made here.
        self._launches: dict[str | None, Callable[[], LaunchDescription]] = {}
        self._texts: dict[str, Statement] = {}
        self._withheld: frozenset[str] = frozenset()
        self._live: Statement | None = None
        self._others: list[Statement] = []
        self._changed: Callable[[bool], None] | None = None

    # What the call path and the surfaces ask.

    def refusal(self, surface: Surface, action: str) -> str | None:
        if action in self._withheld:
            return self.why_withheld
        return None if self.is_current else CUT_OFF

    def shows(self, surface: Surface, view: str | None) -> bool:
        return True

    def withholds(self, action: str) -> bool:
        return action in self._withheld

    def has_been_approved(self) -> bool:
        """One server that waits for approval doesn't make its gateway unhealthy."""
        return True

    @property
    def why_stopped(self) -> str | None:
        return None if self.may_run else self.why_withheld

    @property
    def why_withheld(self) -> str:
        if self.is_revoked:
            return f"An operator has revoked {self.name}."
        return f"{self.name} is waiting for an operator to approve this. See `actum gateway review`."

    # What the backend uses.

    @asynccontextmanager
    async def following(self, changed: Callable[[bool], None] | None = None) -> AsyncIterator[None]:
        """Call `changed(revoked)` whenever the approvals change. `revoked` is true once for each revocation."""
        async with self._following(self._read_ahead, paced=True):
            try:
                self._follow()
                self._changed = changed
                yield
            finally:
                self._changed, self._live, self._others = None, None, []

    async def refresh(self) -> None:
        """Take up what the store says now, without waiting for its next poll."""
        await self.link.run(self._read_ahead)
        self._follow()

    def withhold(self, actions: Collection[str]) -> None:
        """Hide and refuse the actions with these ids. Call it just before the service offers its actions."""
        before, self._withheld = self._withheld, frozenset(actions)
        if self._withheld != before:
            self._tell_watchers()

    def runs_on(self, live: Statement | None, others: Iterable[Statement] = ()) -> None:
        """Report what the main process and any others list. What is not approved is put up for review."""
        if self._session is not None:
            self._live, self._others = live, [each for each in others if each != live]
            self._report()

    def statement(
        self, artifact: str, facts: Mapping[str, Any], describe: Callable[[], LaunchDescription] | None = None
    ) -> Statement:
        """The statement of these facts, which are any JSON. Reviews compare lists of named objects by name.

        If it is proposed or approved here, what `describe` gives is stored too, for the console to show.
        """
        if describe is not None:
            self._launches[artifact] = describe
        return tagged_statement(self.name, artifact, self.policy_version, {self._tag: facts})

    async def propose(self, statement: Statement) -> None:
        """Put a statement up for review, where `actum approvals` and the console find it."""
        if statement not in self.replaced:  # Nobody has asked to go back to it.
            await self.link.run_as_command(lambda store: self._propose(store, statement))

    async def review(self, statement: Statement, *, full: bool = False) -> tuple[Review, str]:
        """How it differs from the last approved statement, and the name's token."""
        return await self.link.run_as_command(
            lambda store: (review(store, statement, full=full), store.token(self.name))
        )

    async def approve(self, statement: Statement, *, by: str, override: bool, expected: str) -> None:
        """For a command that has asked its user. The statement need not have been proposed."""

        def decide(store: Store) -> None:
            self._propose(store, statement)
            operations.approve(store, statement.digest, by=by, override=override, expected=expected)

        await self.link.run_as_command(decide)

    def _propose(self, store: Store, statement: Statement) -> None:
        if describe := self._launches.get(statement.artifact):
            with suppress(StoreError):  # Then the console refuses to approve it, and names `review`.
                store.reports.describe(describe())
        operations.propose(store, statement)

    # Following the store.

    def _read_ahead(self, store: Store) -> None:
        digests = operations.in_force(store, self.name)
        self._texts = {each: self._texts.get(each) or store.statement(each) for each in digests}

    def _take_up(self, ledger: Ledger, *, revoked: bool) -> None:
        """An approval goes at once. A new one comes when its text has been read."""
        standing = ledger[self.name]
        digests = list(standing.approvals)
        texts = self._texts  # The store's thread replaces it.
        approvals = [texts[each] for each in digests if each in texts]
        approvals = [each for each in approvals if each.policy_version == self.policy_version]
        replaced = [] if revoked or not digests else self._replaced_by(texts.get(digests[-1]), approvals)
        is_same = (approvals, replaced, standing.revoked) == (self.approvals, self.replaced, self.is_revoked)
        self.approvals, self.replaced, self.is_revoked = approvals, replaced, standing.revoked
        if self._changed is not None and (revoked or not is_same):
            self._changed(revoked)
        self._report()

    def _replaced_by(self, newest: Statement | None, approvals: list[Statement]) -> list[Statement]:
        """`newest` is None while its text is being read, and it is then taken to be of another entry."""
        gone = [each for each in (*self.replaced, *self.approvals) if each not in approvals]
        if newest is None or not gone:
            return gone
        # One that has gone while its own entry is in force was withdrawn.
        return [each for each in gone if entry_of(each) != entry_of(newest)]

    def _report(self) -> None:
        live = None if self._live in self.replaced else self._live
        proposals = self._others
        # A report to a `file:` store stays in this process, so commands find only what is also proposed.
        if live is not None and self.link.location.kind == "file":
            proposals = [live, *proposals]
        decided = [*self.approvals, *self.replaced]
        self._reporter.note(live, [each for each in proposals if each not in decided])
