"""A process's connection to its store: one thread that does all of the I/O, and keeps the lease."""

import asyncio
import queue
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, closing, suppress
from typing import Any, TypeVar

from actum._log import logger
from actum._os.tasks import post_to
from actum.governance._model.errors import StoreError
from actum.governance._store.store import Location, Store

T = TypeVar("T")
_Job = tuple[Callable[[Store], Any], Future[Any]]


class StoreSession:
    """An open store. Jobs run in the order given, each on an up-to-date ledger."""

    def __init__(self, location: Location, lease: float) -> None:
        self.store = location.store(lease=lease)
        #: Until when, on the monotonic clock, the ledger may be trusted.
        self.expires = 0.0
        self._lease = lease
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._followers: dict[Callable[[], None], asyncio.AbstractEventLoop] = {}
        self._readers: list[Callable[[Store], None]] = []
        self._told = 0
        self._cut_off = False
        self._closing = False
        self._closed: Future[None] = Future()
        self._closed.set_running_or_notify_cancel()
        # A daemon, since a service that no lifespan closes must not keep its process alive.
        threading.Thread(target=self._work, name="actum-store", daemon=True).start()

    async def run(self, job: Callable[[Store], T]) -> T:
        """By the time this returns, followers on the same loop have seen what the job wrote."""
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return await asyncio.wrap_future(future)

    def follow(self, changed: Callable[[], None]) -> Callable[[], object]:
        """Call `changed` on this loop after the ledger changes. Returns what ends that."""
        self._followers[changed] = asyncio.get_running_loop()
        return lambda: self._followers.pop(changed)

    def read_ahead(self, read: Callable[[Store], None]) -> Callable[[], None]:
        """Run `read` on the store's thread before followers are told of a change. Returns what ends that."""
        self._readers.append(read)
        return lambda: self._readers.remove(read)

    async def close(self) -> None:
        self._closing = True
        self._jobs.put(None)
        # A thread stuck on a dead network closes by itself later; shutdown doesn't wait for it.
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(self._closed), 1)

    def _work(self) -> None:
        job, has_rested = self._jobs.get(), False
        while not self._closing or job:
            if job is None:
                with suppress(StoreError):
                    self._do(lambda store: None)
                    # A notification may wake a session that was opened for one read, which must change nothing.
                    self.store.tidy(idle=has_rested or bool(self._followers))
            elif job[1].set_running_or_notify_cancel():
                try:
                    job[1].set_result(self._do(job[0]))
                except Exception as error:
                    job[1].set_exception(error)
                self.store.tidy(idle=False)
            try:
                job = self._jobs.get(timeout=min(self.store.poll, self._lease / 4))
            except queue.Empty:
                job, has_rested = None, True
        self.store.close()
        self._closed.set_result(None)

    def _do(self, job: Callable[[Store], T]) -> T:
        try:
            self._refresh()
            return job(self.store)
        finally:
            if self._told != self.store.ledger.revision:
                with suppress(StoreError):  # Then followers are told again, after the next poll.
                    for read in self._readers.copy():
                        read(self.store)
                    self._told = self.store.ledger.revision
                for changed, loop in self._followers.copy().items():
                    post_to(loop, changed)

    def _refresh(self) -> None:
        started = time.monotonic()
        try:
            self.store.refresh()
        except StoreError as error:
            if self.expires and not self._cut_off:
                self._cut_off = True
                left = max(self.expires - time.monotonic(), 0)
                logger.error("Gated calls will be refused in %.0f s unless this is mended: %s", left, error)
            raise
        if not self.expires:
            self.store.listen(lambda: self._jobs.put(None))
            # Verifying a long journal may take longer than a short lease.
            started = time.monotonic()
        if self._cut_off:
            self._cut_off = False
            logger.warning("The approval store can be read again.")
        self.expires = started + self._lease


class StoreLink:
    """Keeps one session open for as long as anybody, on any loop, holds it."""

    def __init__(self, location: Location, lease: float) -> None:
        self.location = location
        self.lease = lease
        self._lock = threading.Lock()
        self._session: StoreSession | None = None
        self._holders = 0

    @asynccontextmanager
    async def held(self) -> AsyncIterator[StoreSession]:
        with self._lock:
            session = self._session = self._session or StoreSession(self.location, self.lease)
            self._holders += 1
        try:
            yield session
        finally:
            with self._lock:
                self._holders -= 1
                if last := not self._holders:
                    self._session = None
            if last:
                await session.close()

    async def run(self, job: Callable[[Store], T]) -> T:
        async with self.held() as session:
            return await session.run(job)

    async def run_as_command(self, job: Callable[[Store], T]) -> T:
        """What a program proposes to a `file:` store stays in its memory. A command's is in `.actum`."""

        def edit() -> T:
            with closing(self.location.store(command=True)) as store:
                store.refresh()
                return job(store)

        return await (asyncio.to_thread(edit) if self.location.kind == "file" else self.run(job))
