"""Which session with an adopted server a call uses, so that what the server keeps for one caller reaches no other.

The *main* session lists what the server offers. Since 2026 a server keeps nothing for a connection, so if the main
session speaks that revision, the MCP clients of 2026 share it.

Before 2026 a server may keep state for each session. So each caller gets a session of its own, and another for
each of its MCP sessions. A call whose caller can't be known again gets one that ends with the call.

`prefers_2025` says which era a call is sent in.
"""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from actum._core.call.invocation import Invocation
from actum._core.caller.identity import caller_key_of
from actum._core.errors import Forbidden
from actum._os.tasks import detached, keep
from actum.mcp._client.eras import prefers_2025
from actum.mcp._client.session.session import ClientSession
from actum.mcp._relayed_server import SubscriptionCall

#: Past this many, the session that has gone unused for the longest is closed, and its state is lost.
_MOST_SESSIONS = 256
MAIN, _THIS_PROGRAM = "main", "this program"


@dataclass
class HeldSession:
    """A session, which may still be starting."""

    owner: Hashable
    session: ClientSession
    started: "asyncio.Task[object]"
    users: int = 0

    async def ready(self) -> ClientSession:
        """Raises `StartFailed`."""
        if not self.started.done():
            await asyncio.wait([self.started])  # Others may wait too, so a cancellation is not passed on.
        self.started.result()
        return self.session


class CallerSessions:
    """`new_session` is told whether to speak a revision before 2026. `legacy` says that the main one does."""

    def __init__(self, new_session: Callable[[bool], ClientSession], *, legacy: bool) -> None:
        self._new_session, self._legacy = new_session, legacy
        #: By owner. The one that was used last comes last.
        self._held: dict[Hashable, HeldSession] = {}
        self._closing: set[asyncio.Future[Any]] = set()

    def owner_of(self, call: Invocation) -> Hashable:
        """Whose session the call uses. None is one for this call alone."""
        if isinstance(call, SubscriptionCall) or not (self._legacy or prefers_2025(call)):
            return MAIN
        connection = call.peer.respondent.connection if call.peer.respondent else None
        # A session over HTTP is known by its id. Any other connection is stdio, which has only one client.
        is_stdio = connection is not None and not isinstance(connection, bytes)
        if is_stdio or (call.identity is None and call.via.protocol is None):
            return MAIN if self._legacy else _THIS_PROGRAM if connection is None else connection
        with suppress(Forbidden):
            if (key := caller_key_of(call.identity)) is not None:
                return key, connection
            return connection
        return None

    def take(self, owner: Hashable) -> HeldSession:
        """The owner's session, or a new one if that has ended. Hand it to `release` afterwards."""
        held = self._held.pop(owner, None)
        if held is not None and held.started.done() and not held.session.alive:
            self._close(held)
            held = None
        if held is None:
            self._make_room()
            session = self._new_session(self._legacy or owner != MAIN)
            held = HeldSession(owner, session, detached(session.__aenter__()))
        if owner is not None:
            self._held[owner] = held
        held.users += 1
        return held

    def release(self, held: HeldSession) -> None:
        held.users -= 1
        if held.owner is None:
            self._close(held)

    async def close(self) -> None:
        while self._held:
            self._close(self._held.popitem()[1])
        await asyncio.gather(*self._closing)

    def _make_room(self) -> None:
        idle = [each for each in self._held.values() if not each.users and each.owner != MAIN]
        for held in idle[: max(0, len(self._held) - _MOST_SESSIONS)]:
            self._close(self._held.pop(held.owner))

    def _close(self, held: HeldSession) -> None:
        async def close() -> None:
            held.started.cancel()
            [started] = await asyncio.gather(held.started, return_exceptions=True)
            if not isinstance(started, BaseException):  # A start that fails cleans up after itself.
                await held.session.__aexit__(None)

        keep(detached(close()), self._closing)
