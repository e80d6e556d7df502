"""Says in the log that a service is not approved, and how to review it."""

import asyncio
import os
import shlex

from actum._log import logger
from actum.governance._model.statement import Statement, short
from actum.governance._review import decisions as operations
from actum.governance._store.store import Location, Store

#: Seconds that a starting process has to offer its views before its statement is called unapproved.
_STARTING = 2.0


class ApprovalLog:
    """Logs each change of the live statement's standing once."""

    def __init__(self, store: Store, location: Location) -> None:
        self._store = store
        self._location = location
        self._live: Statement | None = None
        self._timer: asyncio.TimerHandle | None = None
        #: The unapproved digest that was last logged, and whether it was revoked.
        self._said: tuple[str, bool] | None = None

    def note(self, live: Statement, *, starting: bool) -> None:
        """Take note of the live statement, after any change to it or to the ledger."""
        if starting or live != self._live:
            self._stop_waiting()
        self._live = live
        if starting:
            self._timer = asyncio.get_running_loop().call_later(_STARTING, self.say_now)
        elif self._timer is None:
            self.say_now()

    def say_now(self) -> None:
        self._stop_waiting()
        if self._live is None:
            return
        name, digest = self._live.name, self._live.digest
        standing = self._store.ledger[name]
        is_revoked = standing.needs_override(digest)
        state = None if digest in standing.approvals else (digest, is_revoked)
        if state == self._said:
            return
        self._said = state
        if state is None:
            logger.info("%s is approved as %s.", name, short(digest))
            return
        why = f"was {operations.revoked_by(*standing.last_revocations)}" if is_revoked else "is not approved"
        command = f"show {short(digest)}"
        if self._location.kind == "file":
            command = "plan TARGET"
            if not os.path.exists(self._location.address):
                why += f" ({self._location.address} does not exist)"
        logger.warning(
            "%s %s, so its calls are refused. Review %s with: actum approvals %s --store %s",
            *(name, why, digest, command, shlex.quote(str(self._location))),
        )

    def _stop_waiting(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
