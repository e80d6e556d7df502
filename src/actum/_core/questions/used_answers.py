"""The record of which answers were used, so that a person's yes counts once.

Each question goes out with a random token, and with the id of the store that will record that token's use.
A process that has another store can't know whether the token was used, so it refuses the answer.
"""

import os
import threading
import time
from collections import OrderedDict
from typing import Protocol

from actum._core.errors import InvalidAnswer, Unavailable
from actum._core.idempotency.store import StoreError
from actum._log import report

#: A token is remembered for this many seconds past its expiry, since another machine's clock may be behind.
_CLOCK_MARGIN = 600


class Tokens(Protocol):
    """What is needed of a key store."""

    async def id(self) -> str: ...
    async def use(self, token: str, seconds: float) -> bool: ...


class UsedAnswers:
    """Both methods raise `Unavailable` while the store is down."""

    def __init__(self, store: Tokens) -> None:
        self._store = store

    async def store_id(self) -> str:
        """What a question carries, to say where the use of its answer is recorded."""
        try:
            return await self._store.id()
        except StoreError as error:
            raise _store_is_down(str(error)) from None

    async def use(self, store_id: str, token: str, expiry: float) -> bool:
        """True the first time for `token`. Raises `InvalidAnswer` if `store_id` is another store's."""
        if store_id != await self.store_id():
            message = (
                "The question came from a process with another key store, so this one can't know whether its "
                "answer was used. Give every process the same keys= (for a gateway, --keys), and call again"
            )
            raise InvalidAnswer([{"path": ["state"], "message": message}])
        try:
            return await self._store.use(token, expiry - time.time() + _CLOCK_MARGIN)
        except StoreError as error:
            raise _store_is_down(str(error)) from None


def _store_is_down(cause: str) -> Unavailable:
    ref = report(f"could not use its key store ({cause})", "questions", "A call")
    return Unavailable(f"An answer could not be recorded now, so the call was not run (ref {ref}).")


class _Memory:
    def __init__(self) -> None:
        self._id = os.urandom(16).hex()
        #: When each token may be forgotten, oldest first.
        self._used: OrderedDict[str, float] = OrderedDict()
        self._lock = threading.Lock()  # Each blocking client has a thread of its own.

    async def id(self) -> str:
        return f"{self._id}-{os.getpid()}"  # A fork has its own memory from then on.

    async def use(self, token: str, seconds: float) -> bool:
        now = time.time()
        with self._lock:
            while self._used and next(iter(self._used.values())) < now:
                self._used.popitem(last=False)
            if token in self._used:
                return False
            self._used[token] = now + seconds
            return True


IN_THIS_PROCESS = UsedAnswers(_Memory())
"""For questions whose answers always come back to the process that asked. These need no database."""
