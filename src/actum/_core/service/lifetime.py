"""Opening a service once for all who share it, in a task of its own."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager

from actum._backoff import Backoff
from actum._core.errors import Unavailable
from actum._log import logger, report
from actum._os.tasks import detached, outlast


class _Start:
    """One opening. The task enters and leaves the service's context, as task groups and cancel scopes need."""

    def __init__(self, lifetime: "Lifetime") -> None:
        self.loop = asyncio.get_running_loop()
        self.settled = asyncio.Event()
        self.stop = asyncio.Event()
        self.closing: asyncio.Future[None] = self.loop.create_future()
        self.error: Exception | None = None
        self.opened = False
        self.task = detached(self._run(lifetime))
        self.task.add_done_callback(lambda _: self.settled.set())

    async def _run(self, lifetime: "Lifetime") -> None:
        try:
            async with lifetime._running():
                try:
                    self.opened = True
                    lifetime.is_open = not self.stop.is_set()
                    self.settled.set()
                    await self.stop.wait()
                finally:
                    lifetime._stop_admitting()
                    lost = not self.stop.is_set()
                    self.closing.set_result(None)
                    if lifetime._drain is not None:
                        await outlast(asyncio.ensure_future(lifetime._drain(lost)))
        except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            self.error = error if isinstance(error, Exception) else RuntimeError(f"It raised {error!r}.")
            if self.opened:
                logger.error("The service %s failed while open or closing", lifetime.name, exc_info=error)
                lifetime._after_failure()


class Lifetime:
    """Opens something for the first of its holders, and closes it after the last."""

    def __init__(
        self,
        name: str,
        running: Callable[[], AbstractAsyncContextManager[object]],
        drain: Callable[[bool], Awaitable[None]] | None = None,
    ) -> None:
        """`await drain(lost)` waits for the service's calls; `lost` is true if nobody asked it to close."""
        self.name = name
        self._running = running
        self._drain = drain
        self.is_open = False
        self._holders = 0
        self._pinned = False
        self._start: _Start | None = None
        self._dependents: set[Lifetime] = set()
        #: Whether it has work that no call brings, as stored tasks are. If it dies, it then opens again by itself.
        self.comes_back = False
        #: The dependents that have died with the present opening.
        self._fallen: list[Lifetime] = []
        self._reopening: asyncio.Task[None] | None = None
        self._backoff = Backoff(0.05, 30, calm_after=30)

    @property
    def task(self) -> asyncio.Task[None] | None:
        """The task of the present opening. It ends when the service has closed, asked to or not."""
        start = self._start
        return None if start is None or start.task.done() or start.loop.is_closed() else start.task

    @property
    def is_closing(self) -> bool:
        """Whether it has been told to close, and has not finished closing."""
        return self.task is not None and self._start is not None and self._start.stop.is_set()

    @property
    def closing(self) -> asyncio.Future[None]:
        """Done once the present opening has stopped taking calls, asked to or not."""
        assert self._start is not None, "It has never opened."
        return self._start.closing

    async def acquire(self) -> None:
        """Hold the service open until `release`. Raises what its opening raised."""
        self._holders += 1
        try:
            await self._open()
        except BaseException:
            await self.release()
            raise

    async def release(self) -> None:
        """End one `acquire`. If nothing else holds the service open, close it and wait until it has closed."""
        self._holders -= 1
        await self._close_if_unheld()

    async def open_for_call(self) -> None:
        """Open it where no lifespan has. It then stays open until `unpin`."""
        self._pinned = self._pinned or not self._holders
        try:
            await self._open()
        except Exception:
            self._pinned = False
            raise

    async def open_or_refuse(self, asked_for: str) -> None:
        """`open_for_call` for a caller, who gets `Unavailable`. The log gets the cause, and what was `asked_for`."""
        if self.is_closing:
            raise Unavailable(f"{self.name} is closing.")
        try:
            await self.open_for_call()
        except Exception as error:
            ref = report("could not open its service", self.name, asked_for, error)
            raise Unavailable(f"{self.name} could not be opened (ref {ref}).") from error

    async def unpin(self) -> None:
        """End what `open_for_call` began, and close the service unless something else holds it open."""
        self._pinned = False
        await self._close_if_unheld()

    @contextmanager
    def depending_on(self, other: "Lifetime") -> Iterator[None]:
        """Inside the block, this one dies in the same step as `other`, so no call finds only one of them open."""
        other._dependents.add(self)
        try:
            yield
        finally:
            other._dependents.discard(self)

    def _stop_admitting(self) -> None:
        self.is_open = False
        while self._dependents:
            dependent = self._dependents.pop()
            dependent._stop_admitting()
            self._fallen.append(dependent)
            if dependent.task is not None:
                dependent.task.cancel()

    def _after_failure(self) -> None:
        is_reopening = self._reopening is not None and not self._reopening.done()
        if self.comes_back and (self._holders or self._pinned) and not is_reopening:
            self._reopening = detached(self._reopen())
        while self._fallen:
            self._fallen.pop()._after_failure()

    async def _reopen(self) -> None:
        while not self.is_open:
            await asyncio.sleep(self._backoff.pause())
            if not self.comes_back:
                return
            try:
                await self._open()
            except Exception:
                logger.exception("The service %s could not be started afresh", self.name)

    async def _open(self) -> None:
        while not self.is_open:
            if self.task is None or self._start is None:
                self._start, self._fallen = _Start(self), []
            start = self._start
            if start.stop.is_set() or start.settled.is_set():  # An earlier opening is on its way out.
                await asyncio.wait([start.task])
                continue
            await start.settled.wait()
            if not self.is_open and not start.stop.is_set():
                raise start.error or RuntimeError(f"The service {self.name} ended as it opened.")

    async def _close_if_unheld(self) -> None:
        start = self._start
        if self._holders or self._pinned or start is None:
            return
        if (reopening := self._reopening) is not None and not start.loop.is_closed():
            reopening.cancel()
        self._reopening = None
        if self.task is None:
            return
        self.is_open = False
        if not start.opened and not start.stop.is_set():
            start.task.cancel()
        start.stop.set()
        await outlast(asyncio.ensure_future(asyncio.wait([start.task])))
