"""One managed name in one process: its live statement, and whether that admits calls."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from time import monotonic
from typing import Any, Literal, cast

from actum import Unapproved
from actum._core.call import gate as governing
from actum._core.call.gate import Facts, Update
from actum._core.call.request import SURFACES, Surface
from actum.governance._gate.reporter import Reporter, store_views
from actum.governance._model.record import Entry, Record, this_process
from actum.governance._model.statement import Statement, canonical, normalized, short
from actum.governance._review import decisions as operations
from actum.governance._store.session import Link, Session
from actum.governance._store.store import Store

Standing = Literal["closed", "waiting", "approved", "revoked"]
#: What the journal says of the live statement: it is "approved", "unapproved" or "revoked".
Event = Literal["open", "approved", "unapproved", "revoked", "close"]

_CUT_OFF = "Approval can't be confirmed: this server has lost touch with its approval store."


def next_standing(standing: Standing, event: Event) -> Standing:
    """Only an approval of its own statement ends a revocation for a process."""
    if event == "open":
        return "waiting"
    if event == "close" or standing == "closed":
        return "closed"
    if event == "unapproved":
        return "revoked" if standing == "revoked" else "waiting"
    return event


class Gate:
    """Implements `actum._core.call.gate.Gate`. All of its state changes on the loop that it serves on."""

    def __init__(
        self,
        authority: "Authority",
        name: str,
        facts: Facts,
        surfaces: frozenset[Surface] | None,
        first_artifact: Callable[[], str | None],
    ) -> None:
        self.authority = authority
        self.name = name
        self.first_artifact = first_artifact
        self._contract = facts
        self._surfaces = surfaces
        self._watchers: dict[object, Callable[[], None]] = {}
        self._session: Session | None = None
        self._reset()

    def _reset(self) -> None:
        self.live: Statement | None = None
        #: Held from writing a change to making it live, so that each is written against the last.
        self.changing = asyncio.Lock()
        #: What each view last published, whether or not it is still offered.
        self.views: dict[str, Facts] = {}
        #: Every view published since this start, and whether it is still offered.
        self.offered: dict[str, bool] = {}
        self._artifact: str | None = None
        self._stand_in: Update | None = None
        #: Each view's facts as they were when last part of an approved live statement.
        self._cleared: dict[str, Facts] = {}
        self._standing: Standing = "closed"
        self._was_approved = False

    def _guards(self, surface: Surface) -> bool:
        """Naming one of Actum's surfaces for models guards every added one too."""
        named = self._surfaces
        if named is None or surface in named:
            return True
        return (
            surface.from_model
            and SURFACES.get(surface.name) != surface
            and any(each.from_model for each in named)
        )

    def refusal(self, surface: Surface) -> str | None:
        if self._session is None or self.live is None:
            return "The service is not open."
        is_guarded = self._guards(surface)
        if self._standing == "approved":
            return None if not is_guarded or monotonic() < self._session.expires else _CUT_OFF
        if is_guarded:
            self._reporter.warn_now()
        if self._standing == "revoked":
            return f"An operator has revoked {self.name}."
        return (
            f"{self.name} is waiting for an operator to approve {short(self.live.digest)}."
            if is_guarded
            else None
        )

    def shows(self, surface: Surface, view: str | None) -> bool:
        if not self._guards(surface):
            return self._standing != "revoked"
        if self._standing != "approved":
            return False
        # After a cutover the approved statement has the view's next text, while its old text is listed.
        return view is None or view not in self.views or self._cleared.get(view) is self.views[view]

    def has_been_approved(self) -> bool:
        self._was_approved = self._was_approved or self._standing == "approved"
        return self._was_approved

    def watch(self, changed: Callable[[], None]) -> Callable[[], None]:
        key = object()
        self._watchers[key] = changed

        def end() -> None:
            self._watchers.pop(key, None)

        return end

    @asynccontextmanager
    async def serving(self, artifact: str | None, on_revoked: Callable[[], None]) -> AsyncIterator[None]:
        def load(store: Store) -> tuple[Mapping[str, Facts], int, list[Record]]:
            views = operations.stored_views(store, self.name, artifact)
            return views, store.ledger.revision, store.ledger[self.name].revocations[-1:]

        async with self.authority.link.held() as session:
            views, self._revision, self._last_revocation = await session.run(load)
            self.authority.enter(self)
            self._session, self._artifact, self.views = session, artifact, dict(views)
            self._on_revoked, self._standing = on_revoked, next_standing(self._standing, "open")
            self._reporter = Reporter(session, self.authority.link.location, self.changing)
            unfollow = session.follow(self._follow)
            try:
                self._restate(starting=True)
                self._follow()
                await self._reporter.first_report()
                yield
            finally:
                unfollow()
                self.authority.leave(self)
                self._session = None
                self._reset()
                self._tell_watchers()
                await self._reporter.close()

    def statement(self, artifact: str | None, views: Mapping[str, Facts]) -> Statement:
        return Statement._of(self.name, artifact, self.authority.policy_version, self._contract, views)

    def offline(self, store: Store, artifact: str | None, views: Mapping[str, Facts]) -> Statement:
        """The statement that a fresh start would reach once it had offered `views`."""
        return self.statement(artifact, {**operations.stored_views(store, self.name, artifact), **views})

    def _under(self, artifact: str | None, update: Update | None) -> Statement:
        return self.statement(artifact, {**self.views, **self._next_facts(update)})

    def _next_facts(self, update: Update | None) -> dict[str, Facts]:
        if update is None or update.ended or self not in update.facts:
            return {}
        return {update.view: update.facts[self]}

    async def propose(self, artifact: str | None, view: str, facts: Facts) -> Statement:
        return (await self._request(artifact, {view: facts}))[0]

    async def vet(self, artifact: str | None, update: Update | None) -> None:
        statement, approved = await self._request(artifact, self._next_facts(update or self._stand_in))
        if not approved:
            raise self._unapproved(statement)

    async def _request(self, artifact: str | None, changed: Mapping[str, Facts]) -> tuple[Statement, bool]:
        live = dict(self.views) if self.live else None

        def record(store: Store) -> tuple[Statement, bool]:
            # A closed service would first open on its own artifact, and carry that one's views over.
            views = operations.stored_views(store, self.name, self.first_artifact()) if live is None else live
            statement = self.statement(artifact, {**views, **changed})
            return statement, operations.propose(store, statement)

        return await self.authority.link.run(record)

    async def prepare(self, artifact: str | None, update: Update | None) -> Callable[[], None]:
        update = update if update is not None and self in update.facts else self._stand_in
        async with self.changing:
            await self.vet(artifact, update)
            statement = self._under(artifact, update)
            if update is not None:
                update.on_end.append(lambda: self._update_ended(update))
            await self.authority.link.run(lambda store: store.write(lambda: store_views(store, statement)))

        def cut_over() -> None:
            result, session = self._under(artifact, update), self._session
            if session is None or result.digest not in session.store.ledger[self.name].approvals:
                raise self._unapproved(result)
            self._artifact, self._stand_in = artifact, update
            self._restate()
            if result != statement:
                self._reporter.store_again()
            self._tell_watchers()

        return cut_over

    def fall_back(self, artifact: str | None) -> None:
        if self._session is not None:
            self._artifact, self._stand_in = artifact, None
            self._restate()
            self._reporter.store_again()
            self._tell_watchers()

    def _update_ended(self, update: Update) -> None:
        if self._stand_in is update:
            self.fall_back(self._artifact)
        elif self._session is not None:
            self._reporter.store_again()

    async def record(self, event: str, by: str | None, details: Mapping[str, Any]) -> None:
        entry = Entry(event, self.name, by or this_process(), dict(details))
        await self.authority.link.run(lambda store: store.write(lambda: [entry]))

    def publication(self, view: str, facts: Facts) -> Entry | None:
        """What to write before `view` publishes these facts, if they are new."""
        if self.live is None:
            raise RuntimeError(f"The view {view!r} can't publish while {self.name!r} is not open.")
        if canonical(normalized(facts)) == canonical(normalized(self.views.get(view, ()))):
            return None
        statement = self.statement(
            self._artifact, {**self.views, **self._next_facts(self._stand_in), view: facts}
        )
        tools = sorted(fact["name"] for fact in facts)
        return Entry.about(statement, "publication", view=view, tools=tools, replaces=self._reporter.reported)

    def published(self, view: str, facts: Facts, written: Entry | None) -> None:
        if self._session is None:
            return
        starting = view not in self.offered
        self.offered[view] = bool(facts)
        if self._stand_in is not None and self._stand_in.view == view:
            self._stand_in = None
        if facts:
            self.views[view] = facts
        else:
            self.views.pop(view, None)
        if written is not None:
            self._reporter.reported = written.details["digest"]
        self._restate(starting=starting)
        # The view changes its tools in this same step, and nobody should look before it has.
        asyncio.get_running_loop().call_soon(self._tell_watchers)

    def _follow(self) -> None:
        """Take up what any process has written: approvals, revocations and forgotten views."""
        if self._session is None:
            return
        ledger = self._session.store.ledger
        seen, self._revision = self._revision, ledger.revision
        standing = ledger[self.name]
        before = self._standing
        if self._standing == "approved" and self.live and self.live.digest not in standing.approvals:
            self._was_approved = True
        last, self._last_revocation = self._last_revocation, standing.revocations[-1:]
        if revoked := bool(self._last_revocation) and self._last_revocation != last:
            self._cleared.clear()

        forgotten = [view for view in self.views if standing.forgotten.get(view, 0) > seen]
        dropped = [view for view in forgotten if not self.offered.get(view)]
        for view in dropped:
            del self.views[view]
        if dropped:
            self._restate()
        if forgotten != dropped:
            self._reporter.store_again()

        self._judge(revoked=revoked)
        if revoked:
            self._on_revoked()
        if dropped or revoked or before != self._standing:
            self._tell_watchers()

    def _restate(self, *, starting: bool = False) -> None:
        # A start passes through other statements on the way to its own. An approval of one of those
        # must not make an unapproved replica healthy.
        if not starting:
            self.has_been_approved()
        self.live = self._under(self._artifact, self._stand_in)
        self._judge(starting=starting)

    def _judge(self, *, revoked: bool = False, starting: bool = False) -> None:
        assert self._session is not None and self.live is not None
        standing, digest = self._session.store.ledger[self.name], self.live.digest
        event: Event = "revoked" if revoked or standing.needs_override(digest) else "unapproved"
        self._standing = next_standing(self._standing, "approved" if digest in standing.approvals else event)
        if self._standing == "approved":
            unsettled = self._stand_in.view if self._stand_in else None
            self._cleared = {
                view: self._cleared.get(view, ()) if view == unsettled else facts
                for view, facts in self.views.items()
            }
        self._reporter.note(self.live, starting=starting)

    def _tell_watchers(self) -> None:
        for changed in list(self._watchers.values()):
            changed()

    def _unapproved(self, statement: Statement) -> Unapproved:
        return Unapproved(
            f"The statement {statement.digest} of {self.name} is not approved. "
            f"Review it with `actum approvals show {short(statement.digest)}`."
        )


class Authority:
    """A governor's gates in one process. Implements `actum._core.call.gate.Authority`."""

    def __init__(self, link: Link, policy_version: str) -> None:
        self.link = link
        self.policy_version = policy_version
        #: For each name the gate that is serving, else the one made or opened last.
        self.gates: dict[str, Gate] = {}
        self._serving: dict[str, Gate] = {}
        self._claimed: set[str] = set()

    def gate(
        self,
        name: str,
        facts: Facts,
        surfaces: frozenset[Surface] | None,
        artifact: Callable[[], str | None],
    ) -> Gate:
        gate = Gate(self, name, facts, surfaces, artifact)
        self.gates[name] = self._serving.get(name, gate)
        return gate

    def enter(self, gate: Gate) -> None:
        if gate.name in self._serving:
            raise ValueError(
                f"Two managed services called {gate.name!r} are open under one governor. "
                "Give each its own name=, or share one Managed."
            )
        self.gates[gate.name] = self._serving[gate.name] = gate

    def leave(self, gate: Gate) -> None:
        del self._serving[gate.name]

    def claim(self, view: str) -> bool:
        free = view not in self._claimed
        self._claimed.add(view)
        return free

    def release(self, view: str) -> None:
        self._claimed.discard(view)
        for gate in self._serving.values():
            if view in gate.offered:
                gate.offered[view] = False

    async def publish(self, view: str, facts: Mapping[governing.Gate, Facts]) -> Callable[[], None]:
        own = cast("Mapping[Gate, Facts]", facts)
        gates = sorted(own, key=lambda gate: gate.name)
        async with AsyncExitStack() as locks:
            for gate in gates:
                await locks.enter_async_context(gate.changing)
            entries = {gate: gate.publication(view, own[gate]) for gate in gates}
            if new := [entry for entry in entries.values() if entry]:
                await self.link.run(lambda store: store.write(lambda: new))

        def make_live() -> None:
            for gate in gates:
                gate.published(view, own[gate], entries[gate])

        return make_live
