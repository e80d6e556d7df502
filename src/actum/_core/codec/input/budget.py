"""The memory that the decoded input of all of a process's calls shares.

One input is limited in `cost.py`, but a thousand calls may be in flight. So a costly input takes a share of one
budget before it is decoded. Its arguments hold the share, which ends when they are freed.
"""

import gc
import threading
import time
from typing import Any
from weakref import WeakValueDictionary

from actum._core.codec.input.cost import MOST_MEMORY, UNCOUNTED, BulkLimit
from actum._core.errors import Overloaded

#: The fewest seconds between two garbage collections that the budget asks for.
_COLLECT_EVERY = 10


class Share:
    def __init__(self, payload: bytes, size: int) -> None:
        #: Kept so that no other input gets its `id`.
        self.payload = payload
        self.size = size


class HeldArguments(dict[str, Any]):
    """A call's arguments by name, with their share of the budget."""

    def __init__(self, arguments: dict[str, Any], share: Share) -> None:
        super().__init__(arguments)
        self.share = share


class Budget:
    def __init__(self) -> None:
        self._shares: WeakValueDictionary[int, Share] = WeakValueDictionary()
        self._lock = threading.RLock()
        self._collect_at = 0.0

    def take(self, payload: bytes, size: int) -> Share:
        """Raises `Overloaded`. A call that is decoded again on its way, as by a `Managed`, keeps its one share."""
        with self._lock:
            if (share := self._shares.get(id(payload))) is not None:
                return share
            if not self._has_room(size) and time.monotonic() >= self._collect_at:
                gc.collect()  # A failed call's traceback may hold its arguments in a cycle.
                self._collect_at = time.monotonic() + _COLLECT_EVERY
            if not self._has_room(size):
                raise Overloaded(
                    "Other calls' large inputs fill the memory that is set aside.", retry_after=1
                )
            share = self._shares[id(payload)] = Share(payload, size)
            return share

    def _has_room(self, size: int) -> bool:
        """An input that is alone always has room, or it could never be sent."""
        held = sum(each.size for each in self._shares.values())
        return not held or held + size <= MOST_MEMORY


_BUDGET = Budget()
#: For input that is decoded to plain dicts and lists.
UNTYPED = BulkLimit({"type": "any"})


def share_for(payload: bytes, limit: BulkLimit) -> Share | None:
    """None if the input is too cheap to count. Raises `InvalidInput` or `Overloaded`."""
    if limit.is_cheap(payload):
        return None
    size = limit.weigh(payload)
    return _BUDGET.take(payload, size) if size > UNCOUNTED else None
