"""Reading a streamed result at the reader's own pace, through a buffer of bounded size."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Self

from actum._core.action.outcome import Failure, Outcome
from actum._core.errors import Cancelled
from actum._os.tasks import outlast, wait_at_most

#: A reader that takes nothing for this many seconds, while items wait for it, is cut off.
STALL = 60.0
_MOST_BYTES = 128 * 1024
#: What an item costs beyond its own bytes.
_OVERHEAD = 64


class Reading:
    """A call that runs while its items are read. Leaving the block cancels it, and waits for its cleanup.

    ```py
    async with Reading(lambda sink: service.call(Invocation(spec, payload, via, peer=Peer(item=sink)))) as items:
        while await items.wait():
            await send(items.take_all())
        outcome = items.outcome()
    ```
    """

    _task: asyncio.Task[Outcome] | None = None

    def __init__(
        self,
        run: Callable[[Callable[[bytes], Awaitable[None]]], Coroutine[Any, Any, Outcome]],
        *,
        waits: bool = False,
    ) -> None:
        """
        Args:
            run: Makes the call, with the function that it is given as its `Peer`'s `item`.
            waits: The reader has a deadline of its own. Otherwise it is cut off after a stall of 60 seconds.
        """
        self._run, self._waits = run, waits
        self._items: deque[bytes] = deque()
        self._size = 0
        self._changed, self._room = asyncio.Event(), asyncio.Event()

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._run(self._put))
        self._task.add_done_callback(lambda _: self._changed.set())
        return self

    async def __aexit__(self, *error: object) -> None:
        # A failure's traceback leads back here, so the task that holds it is let go of.
        task, self._task = self._task, None
        if task is not None and task.cancel():
            await outlast(asyncio.ensure_future(asyncio.wait([task])))

    def stop(self) -> None:
        """Cancel the call. Its outcome is then `Cancelled`."""
        if self._task is not None:
            self._task.cancel()

    async def wait(self) -> bool:
        """True once there is an item to take, and False once the call has ended and none is left."""
        while not self._items and self._task is not None and not self._task.done():
            self._changed.clear()
            await self._changed.wait()
        return bool(self._items)

    def take(self) -> bytes:
        """The next item, as one line of JSON. Use it only after `wait` has given True."""
        item = self._items.popleft()
        self._size -= len(item) + _OVERHEAD
        if self._size <= _MOST_BYTES // 2:
            self._room.set()
        return item

    def take_all(self) -> deque[bytes]:
        """Every item that waits, for a reader that sends them in one write."""
        items, self._items, self._size = self._items, deque(), 0
        self._room.set()
        return items

    def outcome(self) -> Outcome:
        """How the call ended, once `wait` has given False."""
        if self._task is None or self._task.cancelled():
            return Failure(Cancelled("The stream's reader was closed."))
        return self._task.result()

    async def _put(self, item: bytes) -> None:
        if not self._items:
            self._changed.set()
        self._items.append(item)
        self._size += len(item) + _OVERHEAD
        while (size := self._size) > _MOST_BYTES:
            self._room.clear()
            await wait_at_most(self._room, None if self._waits else STALL)
            if self._size == size and not self._room.is_set():
                raise Cancelled(f"The stream's reader took nothing for {STALL:g} s.")
