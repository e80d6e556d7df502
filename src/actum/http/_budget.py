"""The memory that large request bodies share.

Each body is limited in size and time, but many of them could still fill the server's memory. So those that are
still arriving share one budget, and those whose requests are being answered share another.

When arriving bodies pass theirs, the one that began first is dropped. Senders that stall thus lose their room to
those that don't. A whole body can't be dropped, since its call may have begun, so there the newest is refused.
"""

import asyncio
from collections.abc import Awaitable
from contextvars import ContextVar
from weakref import WeakKeyDictionary

#: Each budget, in bytes. Where `max_body` is raised, it grows to hold `_LARGEST_BODIES` bodies of that size.
BUDGET = 128 * 1024 * 1024
_LARGEST_BODIES = 32
#: A body up to this size is never counted or dropped. The ASGI server buffers as much for any connection.
SMALL = 64 * 1024


def _room(max_body: int) -> int:
    return max(BUDGET, _LARGEST_BODIES * max_body)


class BodyBudget:
    """The large bodies of one event loop."""

    def __init__(self) -> None:
        #: The bytes of the whole bodies whose requests are being answered.
        self.kept = 0
        self._used = 0
        #: The bytes counted for each body, oldest first.
        self._sizes: dict[Arriving, int] = {}

    def count(self, body: "Arriving", size: int, room: int) -> None:
        self._used += size - self._sizes.get(body, 0)
        self._sizes[body] = size
        while self._used > room:
            next(iter(self._sizes)).drop()

    def forget(self, body: "Arriving") -> None:
        self._used -= self._sizes.pop(body, 0)


_budgets: WeakKeyDictionary[asyncio.AbstractEventLoop, BodyBudget] = WeakKeyDictionary()


def _budget() -> BodyBudget:
    return _budgets.setdefault(asyncio.get_running_loop(), BodyBudget())


class _BodyShare:
    """How much of `BodyBudget.kept` is one request's."""

    size = 0


_share: ContextVar[_BodyShare | None] = ContextVar("actum.body", default=None)


async def with_share(answer: Awaitable[None]) -> None:
    """Answer a request that may have a large body, and then give back what `keep` counted for it."""
    budget, share = _budget(), _BodyShare()
    token = _share.set(share)
    try:
        await answer
    finally:
        budget.kept -= share.size
        _share.reset(token)


def keep(size: int, max_body: int) -> bool:
    """Count a whole body until its request has been answered. False if there is no room for it."""
    share = _share.get()
    if size <= SMALL or share is None or share.size:  # It has a size already if `auth` has read the body.
        return True
    budget = _budget()
    if budget.kept + size > _room(max_body):
        return False
    budget.kept += size
    share.size = size
    return True


class Arriving:
    """One body, as far as it has come. If it is dropped, its `deadline` expires at once."""

    def __init__(self, deadline: asyncio.Timeout, max_body: int) -> None:
        self.data = bytearray()
        self.is_dropped = False
        self._deadline = deadline
        self._budget, self._room = _budget(), _room(max_body)

    def add(self, chunk: bytes) -> None:
        self.data += chunk
        if len(self.data) > SMALL:
            self._budget.count(self, len(self.data), self._room)

    def drop(self) -> None:
        self.is_dropped = True
        self.release()
        if not self._deadline.expired():
            self._deadline.reschedule(0)

    def release(self) -> None:
        self._budget.forget(self)
        self.data = bytearray()
