"""The ways in which Python code opens a service and gets a client of it."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Generic, TypeVar, cast

from actum._core.questions.rounds import Ask
from actum._core.service.client import Callee, Client, ClientOptions

if TYPE_CHECKING:
    from actum._core.service.blocking_client import BlockingClient

T = TypeVar("T")


class ClientSource(Callee, Generic[T]):
    """The base of `Service`, with all that gives a client or holds the service open."""

    _entered = 0
    _caller: ClientOptions | None = None

    async def __aenter__(self) -> T:
        await self.lifetime.acquire()
        self._entered += 1
        self._caller = self._caller or ClientOptions(is_open=lambda: self._entered > 0)
        return cast(T, Client(self, self._caller))

    async def __aexit__(self, *error: object) -> None:
        self._entered -= 1
        if not self._entered and self._caller is not None:
            self._caller.stop_reading()
            self._caller = None
        await self.lifetime.release()

    def as_(self, identity: object) -> AbstractAsyncContextManager[T]:
        """Like `async with service`, with each call made as `identity`."""
        return self.using(identity=identity)

    @asynccontextmanager
    async def using(
        self, *, identity: object = None, ask: Ask | None = None, idempotency_key: str | None = None
    ) -> AsyncIterator[T]:
        """Like `async with service`, with settings for each call of the client.

        ```py
        async with service.using(ask=answer, idempotency_key="cart-81") as shop:
            await shop.refund(id=7)
        ```

        Args:
            identity: Who calls.
            ask: Takes a `Question`, and gives the answer's fields, True for a yes, or None to decline.
                It may be async. Without it, a question raises `InputRequired`.
            idempotency_key: Sent with each call of an action that has `idempotency_key=True`.
                One key is for one piece of work, so open another client for the next.
        """
        is_open = True
        caller = ClientOptions(identity, ask, idempotency_key, is_open=lambda: is_open)
        async with self.held():
            try:
                yield cast(T, Client(self, caller))
            finally:
                is_open = False
                caller.stop_reading()

    def blocking(
        self, *, identity: object = None, ask: Ask | None = None, idempotency_key: str | None = None
    ) -> "AbstractContextManager[BlockingClient[T]]":
        """A client for synchronous programs. It takes the settings of `using`.

        ```py
        with service.blocking() as client:
            client.call(Weather.forecast, city="Oslo")
        ```
        """
        from actum._core.service.blocking_client import open_blocking

        return open_blocking(self, ClientOptions(identity, ask, idempotency_key))

    async def aclose(self) -> None:
        """Close a service that opened at its first call, once nothing else holds it and its calls have ended."""
        await self.lifetime.unpin()

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Keep the service open, as a surface does while it serves."""
        await self.lifetime.acquire()
        try:
            yield
        finally:
            await self.lifetime.release()
