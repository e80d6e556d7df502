"""What a session needs of a way to its server. `stdio.py` and `http.py` each have one."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from actum.mcp._client.inbox import Inbox, Result


class Transport(Protocol):
    """One connection. It hands all that the server sends to the `Inbox` that it was made with."""

    #: Whether each request travels alone, with headers. Otherwise all share one stream, which a bad one can break.
    is_http: bool

    async def open(self) -> None:
        """Raises `StartFailed`."""

    def exchange(
        self, data: bytes, answer: asyncio.Future[Result], headers: Mapping[str, str] | None
    ) -> Awaitable[Result]:
        """Send a request, and wait until the inbox has settled `answer`."""

    def tell(self, data: bytes) -> None:
        """Send a message that gets no answer. It is dropped if the server isn't reading."""

    async def initialized(self, version: str, data: bytes) -> None:
        """Send the notification that ends `initialize`, which has settled on this revision."""

    async def watch(self) -> None:
        """Receive the notifications of a server before 2026, for as long as it sends them."""

    async def close(self) -> None:
        """Also called after an `open` that failed."""


#: Makes a connection that isn't open yet. A session may need a second, if its first message kills the server.
Connect = Callable[[Inbox], Transport]
