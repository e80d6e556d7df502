"""Tells the store what this process runs on. Every gate reports through here."""

import asyncio
from collections.abc import Iterable

from actum._backoff import Backoff
from actum._log import logger
from actum._os.tasks import detached, wait_at_most
from actum.governance._model.errors import StoreError
from actum.governance._model.record import JournalEntry
from actum.governance._model.statement import Statement, canonical, views_of
from actum.governance._review import decisions as operations
from actum.governance._store.session import StoreLink, StoreSession
from actum.governance._store.store import Store

#: Seconds between attempts while the store can't be written.
_RETRY = 1.0
#: Seconds that closing waits for the last report.
_LAST_REPORT = 2.0


def store_views(store: Store, statement: Statement) -> list[JournalEntry]:
    """What to write so that a restart on the statement's artifact loads the statement's views."""
    views = views_of(statement)
    if canonical(views) == canonical(operations.stored_views(store, statement.name, statement.artifact)):
        return []
    return [JournalEntry.about(statement, "views", views=sorted(views))]


class Reporter:
    """Writes in the background, since these changes have happened whether or not the store can be reached.

    With `paced`, text that never stops changing is recorded less and less often, or it would fill the store.
    """

    def __init__(
        self, link: StoreLink, session: StoreSession, changing: asyncio.Lock, *, paced: bool
    ) -> None:
        #: The digest that the journal last heard this process runs on.
        self.reported: str | None = None
        self._link = link
        self._session = session
        self._changing = changing
        self._live: Statement | None = None
        #: Each statement to put up for review, and whether that has been done.
        self._proposals: dict[Statement, bool] = {}
        self._has_unstored_views = False
        self._pace = Backoff(0.05, 60, calm_after=120) if paced else None
        self._fault: str | None = None
        self._tried = asyncio.Event()
        self._closing = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def note(self, live: Statement | None, proposals: Iterable[Statement] = ()) -> None:
        """Call this after any change to what runs, or to the ledger. Only what is news gets written."""
        self._live = live
        self._proposals = {each: self._proposals.get(each, False) for each in proposals}
        self._start()

    def store_views_again(self) -> None:
        """The stored views may differ from the live ones."""
        self._has_unstored_views = True
        self._start()

    async def first_report(self) -> None:
        """Wait until the first report has been written, or has failed."""
        await self._tried.wait()

    @property
    def is_writing(self) -> bool:
        """Whether something is on its way to the store, and the store has not been failing."""
        return self._task is not None and not self._task.done() and self._fault is None

    async def close(self) -> None:
        """Try once more to write what is due, since a process may end within moments of a change."""
        self._closing.set()
        if self._task is not None:
            try:
                await asyncio.wait([self._task], timeout=_LAST_REPORT)
            finally:
                self._task.cancel()
            await asyncio.wait([self._task])

    def _is_due(self) -> bool:
        return self._is_live_due() or not all(self._proposals.values())

    def _is_live_due(self) -> bool:
        live = self._live
        if live is None:
            return False
        return self._has_unstored_views or live.digest != self.reported or self._is_unlisted(live)

    def _is_unlisted(self, live: Statement) -> bool:
        """Whether it is neither approved, revoked nor waiting for review, as after a dismissal."""
        standing = self._session.store.ledger[live.name]
        return standing.needs_request(live.digest) and live.digest not in standing.voided

    def _start(self) -> None:
        if (self._task is None or self._task.done()) and self._is_due():
            self._task = detached(self._report_until_done())

    async def _report_until_done(self) -> None:
        while self._is_due():
            is_last = self._closing.is_set()
            try:
                pause = await self._attempt()
            finally:
                self._tried.set()
            if is_last:
                return
            if pause:
                await wait_at_most(self._closing, pause)

    async def _attempt(self) -> float:
        """Write what is due. Returns how long to wait before writing more."""
        async with self._changing:
            live = self._live if self._is_live_due() else None
            proposals = [each for each, is_done in self._proposals.items() if not is_done]
            written = [live, *proposals] if live else proposals
            try:
                if live is not None:
                    await self._report(live)
                for each in proposals:
                    await self._propose(each)
            except StoreError as error:
                if str(error) != self._fault:
                    name = written[0].name
                    logger.warning(
                        "The statement of %s will be recorded once this is mended: %s", name, error
                    )
                self._fault = str(error)
                return _RETRY
        self._fault = None
        ledger = self._session.store.ledger
        if self._pace is not None and any(each.digest not in ledger[each.name].approvals for each in written):
            return self._pace.pause()
        return 0

    async def _propose(self, statement: Statement) -> None:
        await self._link.run_as_command(lambda store: operations.propose(store, statement))
        if statement in self._proposals:
            self._proposals[statement] = True

    async def _report(self, live: Statement) -> None:
        previous, with_views = self.reported, self._has_unstored_views
        replaces = None if previous == live.digest else previous

        def decide(store: Store) -> list[JournalEntry]:
            standing = store.ledger[live.name]
            entries = store_views(store, live) if with_views else []
            is_news = standing.latest != live.digest or replaces in standing.pending
            if (previous != live.digest and is_news) or self._is_unlisted(live):
                entries.append(JournalEntry.about(live, "statement", replaces=replaces))
            return entries

        self._has_unstored_views = False
        try:
            await self._session.run(lambda store: store.write(lambda: decide(store)))
        except StoreError:
            self._has_unstored_views |= with_views
            raise
        self.reported = live.digest
