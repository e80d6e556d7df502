"""An `auth` that stays open around a request, and may hold its database transaction.

Such an `auth` is a context manager: a FastAPI dependency that yields, or one that its author wrote. Leaving it
without an exception usually commits. So it has to be left at the right time, and in the right way:

- If the call succeeds, it is left before the caller is answered. A commit that fails then fails the call.
- If the call fails or is cancelled, it is left with that error, once the handler's cleanup is over.
- If the request makes no call, such as a request for a list of tools, it is left when the request ends.

A context manager must be entered and left in one task, and the request goes on after it has been left.
So it has a task of its own, and the request has another, which sees the context variables that it set.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

from starlette.types import Scope

from actum import Cancelled, Internal
from actum._core.action.outcome import Failure, Success
from actum._core.call.invocation import Invocation
from actum._log import report
from actum._os.tasks import outlast

T = TypeVar("T")

ENCLOSURE = "actum.enclosure"
"""The key of a request's `Enclosure` in its ASGI scope. It is there only if the request's `auth` stays open."""


class Enclosure:
    """An `auth` that is open around this request. A part makes its call through `run`, to tell it the outcome."""

    def __init__(self, manager: AbstractAsyncContextManager[Any], path: str, may_hold_work: bool) -> None:
        #: False where it is known to keep nothing open. Otherwise only one run of a handler can be made in it,
        #: since the work of one that failed would be committed along with the next.
        self.may_hold_work = may_hold_work
        self._path = path
        self._entered: asyncio.Future[tuple[Any, contextvars.Context]] = asyncio.Future()
        self._may_leave = asyncio.Event()
        #: What to raise in the `auth` as it is left.
        self._failure: BaseException | None = None
        self._is_committing = False
        self._task = asyncio.create_task(self._hold(manager))

    async def run(
        self, call: Invocation, start: Callable[[], Awaitable[Success | Failure]]
    ) -> Success | Failure:
        """Make the request's one call. It succeeds only if the `auth` then closes without an error.

        Args:
            call: The call, before it has started.
            start: Makes the call, and gives its outcome.
        """
        self._failure = Cancelled("The call was ended before it had an outcome.")
        # The call path commits before it stores an idempotency key's outcome.
        call.peer.commit = self._commit
        outcome = await start()
        if isinstance(outcome, Failure):
            self._failure = outcome.error if outcome.phase else outcome.cause or outcome.error
            return outcome
        try:
            await self._commit()
        except RuntimeError as error:
            return Failure(Internal(report("could not be committed", "http", call.action, error)))
        return outcome

    async def _hold(self, manager: AbstractAsyncContextManager[Any]) -> BaseException | None:
        """Returns what went wrong in entering or leaving, if anything did."""
        thrown = None
        try:
            async with manager as value:
                self._entered.set_result((value, contextvars.copy_context()))
                await self._may_leave.wait()
                if not self._is_committing and (thrown := self._failure) is not None:
                    raise thrown
        except BaseException as error:
            return None if error is thrown else error
        return None

    async def _commit(self) -> None:
        self._is_committing = True
        self._may_leave.set()
        if (error := await outlast(self._task)) is not None:
            raise RuntimeError(
                "The request's auth failed as it closed, after the handler had run."
            ) from error

    async def _around(self, answer: Callable[[Any], Coroutine[Any, Any, None]]) -> None:
        either: list[asyncio.Future[Any]] = [self._entered, self._task]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._task.cancel()
            await outlast(self._task)
            raise
        if not self._entered.done():
            raise self._task.result() or RuntimeError("The request's auth ended without an identity.")
        value, context = self._entered.result()
        try:
            await _cancelled_once(asyncio.create_task(answer(value), context=context))
        except Exception as error:
            self._failure = error
            raise
        finally:
            self._may_leave.set()
            problem = await outlast(self._task)
            if problem is not None and not self._is_committing:  # A failed commit has been reported already.
                report("failed as its auth closed", "http", ascii(self._path), problem)


async def enclosed(
    scope: Scope,
    manager: AbstractAsyncContextManager[T],
    answer: Callable[[T], Coroutine[Any, Any, None]],
    *,
    may_hold_work: bool = True,
) -> None:
    """Enter `manager`, and answer the request with what it yields. Raises what entering it raises."""
    enclosure = scope[ENCLOSURE] = Enclosure(manager, scope["path"], may_hold_work)
    try:
        await enclosure._around(answer)
    finally:
        del scope[ENCLOSURE]


async def _cancelled_once(task: asyncio.Task[None]) -> None:
    """A host's anyio repeats its cancellation, which would cut each `await` of the cleanup short."""
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        task.cancel()
        await outlast(task)
        raise
