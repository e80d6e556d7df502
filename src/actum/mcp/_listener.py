"""One client's wait for list changes."""

import asyncio
from collections.abc import Awaitable, Callable

from actum.mcp._protocol import Listen
from actum.mcp._table import ToolTable


class Listener:
    """Changes that come while a message is being sent collapse into one, so a slow client holds up nobody."""

    def __init__(self, table: ToolTable, listen: Listen) -> None:
        self._listen = listen
        self._wake = asyncio.Event()
        self._changed = self._ended = False
        self._last = listen.last
        self._unlisten = table.listen(self._change)

    def _change(self) -> None:
        self._changed = True
        self._wake.set()

    def end(self) -> None:
        """The server ends the stream."""
        self._ended = True
        self._unlisten()
        self._wake.set()

    def drop(self) -> None:
        """The client has given up the stream, and is sent nothing more."""
        self._changed, self._last = False, None
        self.end()

    async def run(self, send: Callable[[bytes], Awaitable[None]]) -> None:
        """Send what follows the first message."""
        try:
            while self._changed or not self._ended:
                if not self._changed:
                    await self._wake.wait()
                self._wake.clear()
                changed, self._changed = self._changed, False
                if changed and self._listen.changed is not None:
                    await send(self._listen.changed)
            if self._last is not None:
                await send(self._last)
        finally:
            self._unlisten()
