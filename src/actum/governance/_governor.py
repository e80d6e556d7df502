"""The governor, as a host and an operator use it."""

import math
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Self

from actum.governance._gate.authority import Gates
from actum.governance._model.errors import ApprovalError
from actum.governance._model.record import Record
from actum.governance._model.statement import Statement
from actum.governance._review import decisions as operations
from actum.governance._review.entries import entry_of
from actum.governance._store.session import StoreLink
from actum.governance._store.store import DEFAULT_LEASE, DEFAULT_STORE, Location, Store


class Governor:
    """Lets a service take calls only while an operator has approved the text that a model sees.

    Give it to `Service(governor=...)`, which opens it. Operators use its methods to review and decide.
    In an operator's script, `async with governor:` holds the store open between requests. Without that,
    each request opens the store for itself.

    ```python
    from quickstart import greeter

    governor = Governor("sqlite:///actum.db")

    async with Service(greeter, governor=governor) as client:
        statement = await governor.statement("greeter")  # Until it is approved, calls get Unapproved.
        await governor.approve(statement.digest, by="ops")
        assert await client.greet(name="Ada") == "Hello, Ada!"
    ```

    A method raises `ApprovalError` if it refuses the request, and `StoreError` if it can't use the store.

    Args:
        store: Where decisions are kept: `sqlite:///actum.db`, `postgresql://user@host/database` or
            `file:approvals.json`.
        policy_version: Part of every statement: change it to have everything reviewed again.
        lease: For how many seconds approved services go on taking calls while the store can't be read.
    """

    def __init__(
        self, store: str = DEFAULT_STORE, *, policy_version: str | int = "1", lease: float = DEFAULT_LEASE
    ) -> None:
        if not isinstance(store, str):
            raise TypeError(f"store is {store!r}. Give a URL, such as {DEFAULT_STORE!r}.")
        if not isinstance(lease, int | float) or not 0 < lease < math.inf:
            raise ValueError(f"lease is {lease!r}. Give a number of seconds above 0.")
        self._link = StoreLink(self._locate(store), lease)
        #: What services, views and the console of this process reach the governor through.
        self.authority = Gates(self._link, str(policy_version))
        self._holds: list[AbstractAsyncContextManager[object]] = []

    def _locate(self, store: str) -> Location:
        return Location.parse(store)

    async def _is_gateways_file(self, find: Callable[[Store], Statement | None]) -> bool:
        """Programs only read a `file:` store, except to approve what `Gateway.review` has left beside it."""
        if self._link.location.kind != "file":
            return False
        try:
            statement = await self._link.run_as_command(find)
        except ApprovalError:
            return False
        return statement is not None and entry_of(statement) is not None

    def __repr__(self) -> str:
        return f"Governor({str(self._link.location)!r})"

    async def __aenter__(self) -> Self:
        async with self._link.held() as session:
            await session.run(lambda store: None)
            hold = self._link.held()
            await hold.__aenter__()
            self._holds.append(hold)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._holds.pop().__aexit__(None, None, None)

    async def statement(self, name: str) -> Statement:
        """The statement that a service runs on in this process, or would run on if it opened now.

        For a service that this process doesn't run, it is the one that any process last reported.

        Args:
            name: The service's name.

        Raises:
            ApprovalError: No service of that name is known.
        """
        await self.authority.until_recorded()
        gate = self.authority.by_name.get(name)
        if gate is not None and gate.live is not None:
            return gate.live

        def find(store: Store) -> Statement:
            if gate is not None:
                statement = gate.offline(store, gate.first_artifact(), {})
                operations.propose(store, statement)
                return statement
            standing = store.ledger[name]
            if digest := standing.latest or next(reversed(standing.approvals), None):
                return store.statement(digest)
            raise ApprovalError(f"No service called {name!r} has run on {self._link.location}.")

        return await self._link.run(find)

    async def token(self, name: str) -> str:
        """A short text that changes whenever an operator decides anything about a service.

        Read it before you review, and pass it to your decision as `expected=`. If someone else has decided
        in between, yours raises `StateChanged`, which says who did what.

        ```python
        from quickstart import greeter

        governor = Governor("sqlite:///actum.db")

        async with Service(greeter, governor=governor):
            token = await governor.token("greeter")
            statement = await governor.statement("greeter")
            await governor.approve(statement.digest, by="ops", expected=token)
            assert await governor.token("greeter") != token
        ```

        Args:
            name: The service's name.
        """

        def any_statement(store: Store) -> Statement | None:
            standing = store.ledger[name]
            return next(map(store.statement, [*standing.pending, *standing.approvals]), None)

        run = self._link.run_as_command if await self._is_gateways_file(any_statement) else self._link.run
        return await run(lambda store: store.token(name))

    async def approve(
        self, digest: str, *, by: str, override: bool = False, expected: str | None = None
    ) -> Statement:
        """Approve one statement, and return it. Processes that run on it then take calls.

        Args:
            digest: The statement's digest, or four or more of its first digits if no other starts with them.
            by: Who decides, for the journal. It is a label, and isn't checked.
            override: Needed while the service is revoked, and for a digest that a revocation voided.
            expected: A `token()`. If anyone has decided since it was read, this raises `StateChanged`.
        """

        def decide(store: Store) -> Statement:
            return operations.approve(store, digest, by=by, override=override, expected=expected)

        await self.authority.until_recorded()
        if not await self._is_gateways_file(lambda store: operations.find(store, digest)):
            return await self._link.run(decide)
        statement = await self._link.run_as_command(decide)
        await self._link.run(lambda store: None)  # A gateway in this process takes it up before this returns.
        return statement

    async def withdraw(
        self, digest: str, *, by: str, reason: str = "", expected: str | None = None
    ) -> Statement:
        """Undo the approval of one statement, and return it. The service's other approvals stay.

        Processes that run on it refuse new calls, and let running ones finish.

        Args:
            digest: The statement's digest, which may be shortened.
            by: Who decides, for the journal.
            reason: Why, for the journal.
            expected: A `token()`. If anyone has decided since it was read, this raises `StateChanged`.
        """
        return await self._link.run(
            lambda store: operations.withdraw(
                store, digest, by=by, reason=str(reason or ""), expected=expected
            )
        )

    async def revoke(self, name: str, *, by: str, reason: str = "", expected: str | None = None) -> None:
        """Stop a service in every process: refuse new calls, cancel running ones, and void all its approvals.

        The next approval of the service needs `override=True`.

        Args:
            name: The service's name.
            by: Who decides, for the journal.
            reason: Why, for the journal.
            expected: A `token()`. If anyone has decided since it was read, this raises `StateChanged`.
        """
        # An emergency is no time to refuse a reason for its type, and the journal holds only text.
        known, text = list(self.authority.by_name), str(reason or "")
        await self._link.run(
            lambda store: operations.revoke(
                store, name, by=by, reason=text, also_known=known, expected=expected
            )
        )

    async def forget(self, name: str, view: str, *, by: str, expected: str | None = None) -> None:
        """Drop the tools of a view that is no longer offered from a service's statement.

        What remains is another statement, which needs an approval unless it already has one.

        Args:
            name: The service's name.
            view: The view's name.
            by: Who decides, for the journal.
            expected: A `token()`. If anyone has decided since it was read, this raises `StateChanged`.
        """
        gate = self.authority.by_name.get(name)
        if gate is not None and gate.views.offered.get(view):
            raise ApprovalError(f"The view {view!r} is live. Leave it, or update it, instead.")
        known = list(gate.views.published) if gate else []
        await self._link.run(
            lambda store: operations.forget(store, name, view, by=by, also_known=known, expected=expected)
        )

    async def dismiss(self, digest: str, *, by: str, expected: str | None = None) -> None:
        """Take a statement out of `pending()` without approving it. A process that runs on it will ask again.

        Args:
            digest: The statement's digest, which may be shortened.
            by: Who decides, for the journal.
            expected: A `token()`. If anyone has decided since it was read, this raises `StateChanged`.
        """
        await self._link.run(lambda store: operations.dismiss(store, digest, by=by, expected=expected))

    async def pending(self) -> list[Statement]:
        """The statements that wait for review, by name and then oldest first."""
        return await self._link.run(operations.pending)

    async def audit(
        self,
        name: str | None = None,
        *,
        limit: int | None = None,
        event: str | None = None,
        by: str | None = None,
        before: int | None = None,
        after: int | None = None,
    ) -> list[Record]:
        """Read the journal: what operators decided and what processes reported, oldest first.

        Args:
            name: Only the records about this service.
            limit: At most this many: the last ones, or with `after` the first ones.
            event: Only this kind, such as "approval".
            by: Only those of this operator or process.
            before: Only those whose `seq` is lower.
            after: Only those whose `seq` is higher.
        """
        where = operations.matching(name, event, by)
        return await self._link.run(
            lambda store: list(operations.audit(store, where, before, after, limit, texts=True))
        )
