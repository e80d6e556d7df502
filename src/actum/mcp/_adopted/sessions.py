"""Which session with an adopted server a call uses, so that what the server keeps for one caller reaches no other.

The *main* session lists what the server offers. Since 2026 a server keeps nothing for a connection, so if the main
session speaks that revision, the MCP clients of 2026 share it.

Before 2026 a server may keep state for each session. So each caller gets a session of its own, and another for
each of its MCP sessions. A call whose caller can't be known again gets one that ends with the call.

There is room for only so many. A caller that has its share makes room among its own sessions. Another caller's
session gives way only if it has long been unused, or its client has left. Its owner is told at its next call.

`prefers_2025` says which era a call is sent in.
"""

import asyncio
import math
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from actum._core.call.invocation import Invocation
from actum._core.caller.identity import caller_key_of
from actum._core.errors import Forbidden, Overloaded
from actum._os.tasks import detached, keep
from actum.mcp._client.eras import prefers_2025
from actum.mcp._client.lost_state import FormerOwners
from actum.mcp._client.session.session import ClientSession
from actum.mcp._relayed_server import SubscriptionCall

#: Besides the main one. Each takes about 50 kB.
_MOST_SESSIONS, _MOST_OF_ONE_CALLER = 4096, 256
#: For this many seconds after its last call, a session gives way to no other caller's. The SDK's own HTTP app
#: keeps an unused session as long.
_KEPT_FOR = 30 * 60


class SessionOwner(NamedTuple):
    #: Whose share the session counts against. With no identity, that is the connection.
    caller: Hashable
    #: What tells this caller's sessions apart.
    which: Hashable = None


MAIN, _THIS_PROGRAM = SessionOwner("main"), SessionOwner("this program")


@dataclass
class HeldSession:
    """A session, which may still be starting."""

    owner: SessionOwner | None
    session: ClientSession
    started: "asyncio.Task[object]"
    #: Whether it takes the place of one that was closed, and its owner has yet to be told.
    follows_loss: bool
    #: How many calls use it, and when the last one ended.
    users: int = 0
    used: float = 0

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
        self._held: dict[SessionOwner, HeldSession] = {}
        self._former = FormerOwners()
        self._closing: set[asyncio.Future[Any]] = set()

    def owner_of(self, call: Invocation) -> SessionOwner | None:
        """Whose session the call uses. None is one for this call alone."""
        if isinstance(call, SubscriptionCall) or not (self._legacy or prefers_2025(call)):
            return MAIN
        connection = call.peer.respondent.connection if call.peer.respondent else None
        # A session over HTTP is known by its id. Any other connection is stdio, which has only one client.
        is_stdio = connection is not None and not isinstance(connection, bytes)
        if is_stdio or (call.identity is None and call.via.protocol is None):
            return MAIN if self._legacy else _THIS_PROGRAM if connection is None else SessionOwner(connection)
        return _owner_of(call.identity, connection)

    def client_left(self, identity: object, session_id: bytes) -> None:
        """Some clients open a session for each call. Theirs give way at once, or they would take all the room."""
        if (owner := _owner_of(identity, session_id)) in self._held:
            self._held[owner].used = -math.inf

    def take(self, owner: SessionOwner | None) -> HeldSession:
        """The owner's session, or a new one if that has ended. Hand it to `release` afterwards.

        Raises `Overloaded` if there is no room for a new one.
        """
        held = self._start(None) if owner is None else self._kept_for(owner)
        held.users += 1
        return held

    def release(self, held: HeldSession) -> None:
        held.users, held.used = held.users - 1, time.monotonic()
        if held.owner is None:
            self._close(held)

    async def close(self) -> None:
        while self._held:
            self._close(self._held.popitem()[1])
        await asyncio.gather(*self._closing)

    def _kept_for(self, owner: SessionOwner) -> HeldSession:
        held = self._held.get(owner)
        if held is not None and held.started.done() and not held.session.alive:
            self._drop(owner)
        if owner not in self._held and owner != MAIN:
            self._make_room(owner.caller)
        self._held[owner] = self._held.pop(owner) if owner in self._held else self._start(owner)
        return self._held[owner]

    def _start(self, owner: SessionOwner | None) -> HeldSession:
        keeps_state = self._legacy or owner != MAIN
        session = self._new_session(keeps_state)
        follows_loss = keeps_state and owner is not None and owner in self._former
        return HeldSession(owner, session, detached(session.__aenter__()), follows_loss)

    def _make_room(self, caller: Hashable) -> None:
        own = [owner for owner in self._held if owner.caller == caller]
        if len(own) >= _MOST_OF_ONE_CALLER:
            may_go = own
        elif len(self._held) - (MAIN in self._held) >= _MOST_SESSIONS:
            long_ago = time.monotonic() - _KEPT_FOR
            may_go = [owner for owner, held in self._held.items() if held.used <= long_ago] + own
        else:
            return
        for owner in may_go:
            if owner != MAIN and not self._held[owner].users:
                return self._drop(owner)
        raise Overloaded("The server has no room for another session. Try again later.", retry_after=30)

    def _drop(self, owner: SessionOwner) -> None:
        held = self._held.pop(owner)
        if held.session.version:  # One that never started has kept nothing.
            self._former.add(owner)
        self._close(held)

    def _close(self, held: HeldSession) -> None:
        async def close() -> None:
            held.started.cancel()
            [started] = await asyncio.gather(held.started, return_exceptions=True)
            if not isinstance(started, BaseException):  # A start that fails cleans up after itself.
                await held.session.__aexit__(None)

        keep(detached(close()), self._closing)


def _owner_of(identity: object, connection: Hashable) -> SessionOwner | None:
    with suppress(Forbidden):
        if (key := caller_key_of(identity)) is not None:
            return SessionOwner(key.caller, (key.claims, connection))
        if connection is not None:
            return SessionOwner(connection)
    return None
