"""Tells operators what a gate runs on: in the journal, and in the log while it is unapproved."""

import asyncio
import os
import shlex
from contextlib import suppress

from actum._log import logger
from actum.governance._model.errors import StoreError
from actum.governance._model.record import Entry
from actum.governance._model.statement import Statement, canonical, short
from actum.governance._review import decisions as operations
from actum.governance._store.session import Session
from actum.governance._store.store import Location, Store

#: How long a starting process has to offer its views before its statement is called unapproved.
_STARTING = 2.0
_RETRY = 1.0


def store_views(store: Store, statement: Statement) -> list[Entry]:
    """What to write so that a restart on the statement's artifact loads the statement's views."""
    views = statement._views
    if canonical(views) == canonical(operations.stored_views(store, statement.name, statement.artifact)):
        return []
    return [Entry.about(statement, "views", views=sorted(views))]


class Reporter:
    """Writes in the background, since these changes have happened whether or not the store can be reached."""

    _live: Statement

    def __init__(self, session: Session, location: Location, changing: asyncio.Lock) -> None:
        #: The digest that the journal last heard this process runs on.
        self.reported: str | None = None
        self._session = session
        self._location = location
        self._changing = changing
        self._unstored = False
        self._tried = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._warned: tuple[str, bool] | None = None

    def note(self, live: Statement, *, starting: bool) -> None:
        """Take note of the live statement, after any change to it or to the ledger."""
        changed = starting or live != self._live
        self._live = live
        self._start()
        if changed and self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if starting:
            self._timer = asyncio.get_running_loop().call_later(_STARTING, self.warn_now)
        elif self._timer is None:
            self.warn_now()

    def store_again(self) -> None:
        """The stored views may differ from the live ones."""
        self._unstored = True
        self._start()

    async def first_report(self) -> None:
        await self._tried.wait()

    def warn_now(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        name, digest = self._live.name, self._live.digest
        standing = self._session.store.ledger[name]
        state = None if digest in standing.approvals else (digest, standing.needs_override(digest))
        if state == self._warned:
            return
        self._warned = state
        if state is None:
            logger.info("%s is approved as %s.", name, short(digest))
            return
        why = f"was {operations.revoked_by(*standing.last_revocations)}" if state[1] else "is not approved"
        command = f"show {short(digest)}"
        if self._location.kind == "file":
            command = "plan TARGET"
            if not os.path.exists(self._location.address):
                why += f" ({self._location.address} does not exist)"
        logger.warning(
            "%s %s, so its calls are refused. Review %s with: actum approvals %s --store %s",
            *(name, why, digest, command, shlex.quote(str(self._location))),
        )

    async def close(self) -> None:
        self.warn_now()
        if self._task is not None:
            try:
                await asyncio.wait([self._task], timeout=_RETRY / 2)
            finally:
                self._task.cancel()
            await asyncio.wait([self._task])

    def _due(self) -> bool:
        return self._unstored or self._live.digest != self.reported or self._unlisted(self._live)

    def _unlisted(self, live: Statement) -> bool:
        standing = self._session.store.ledger[live.name]
        return standing.needs_request(live.digest) and live.digest not in standing.voided

    def _start(self) -> None:
        if (self._task is None or self._task.done()) and self._due():
            self._task = asyncio.create_task(self._report_until_done(), name="actum-report")

    async def _report_until_done(self) -> None:
        while self._due():
            try:
                with suppress(StoreError):
                    async with self._changing:
                        await self._report()
                    continue
            finally:
                self._tried.set()
            await asyncio.sleep(_RETRY)

    async def _report(self) -> None:
        live, previous, unstored = self._live, self.reported, self._unstored
        replaces = None if previous == live.digest else previous

        def decide(store: Store) -> list[Entry]:
            standing = store.ledger[live.name]
            entries = store_views(store, live) if unstored else []
            moved = previous != live.digest and (
                standing.latest != live.digest or replaces in standing.pending
            )
            if moved or self._unlisted(live):
                entries.append(Entry.about(live, "statement", replaces=replaces))
            return entries

        self._unstored = False
        try:
            await self._session.run(lambda store: store.write(lambda: decide(store)))
        except StoreError as error:
            self._unstored = self._unstored or unstored
            if not self._tried.is_set():
                logger.warning(
                    "The statement of %s will be recorded once this is mended: %s", live.name, error
                )
            raise
        self.reported = live.digest
