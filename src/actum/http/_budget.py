"""The memory that request bodies share while they are still arriving.

Each body is limited in size and time, but many of them could still fill the server's memory. When together they
pass the budget, the one that began first is dropped. So senders that stall lose their room to those that don't.
"""

import asyncio
from weakref import WeakKeyDictionary

BUDGET = 128 * 1024 * 1024
#: A body up to this size is never counted or dropped. The ASGI server buffers as much for any connection.
SMALL = 64 * 1024


class Budget:
    """The large bodies that are arriving on one event loop."""

    def __init__(self) -> None:
        self._used = 0
        #: The bytes counted for each body, oldest first.
        self._sizes: dict[Arriving, int] = {}

    def count(self, body: "Arriving", size: int) -> None:
        self._used += size - self._sizes.get(body, 0)
        self._sizes[body] = size
        # A body that is alone may be as large as `max_body` allows.
        while self._used > BUDGET and len(self._sizes) > 1:
            next(iter(self._sizes)).drop()

    def forget(self, body: "Arriving") -> None:
        self._used -= self._sizes.pop(body, 0)


_budgets: WeakKeyDictionary[asyncio.AbstractEventLoop, Budget] = WeakKeyDictionary()


class Arriving:
    """One body, as far as it has come. If it is dropped, its `deadline` expires at once."""

    def __init__(self, deadline: asyncio.Timeout) -> None:
        self.data = bytearray()
        self.is_dropped = False
        self._deadline = deadline
        self._budget = _budgets.setdefault(asyncio.get_running_loop(), Budget())

    def add(self, chunk: bytes) -> None:
        self.data += chunk
        if len(self.data) > SMALL:
            self._budget.count(self, len(self.data))

    def drop(self) -> None:
        self.is_dropped = True
        self.release()
        if not self._deadline.expired():
            self._deadline.reschedule(0)

    def release(self) -> None:
        self._budget.forget(self)
        self.data = bytearray()
