"""Keeping a process on the accepted release, whichever process accepted it."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from actum._backoff import Backoff
from actum._core.service.lifetime import Lifetime
from actum._log import logger
from actum._os.tasks import detached, outlast, wait_at_most
from actum.deploy._managed.outcomes import describe
from actum.deploy._releases import state as stored
from actum.deploy._releases.actions import ProcessStatus
from actum.deploy._releases.peers import Note, Peers
from actum.deploy._releases.state import AcceptedRelease

_POLL = 0.2
_FIRST_RETRY, _LAST_RETRY = 2.0, 300.0


class NotNow(Exception):
    """A service is busy, opening or closing. That is no failure, and the next look tries again."""


class ReleaseFollower:
    """Looks at the state for as long as one of the services is open.

    Args:
        take_up: Moves this process to a release. It returns None, or why it could not.
        standing: What this process runs, measured against a release.
    """

    def __init__(
        self,
        path: Path,
        take_up: Callable[[AcceptedRelease], Awaitable[str | None]],
        standing: Callable[[AcceptedRelease | None], ProcessStatus],
    ) -> None:
        self._path, self._take_up, self._standing = path, take_up, standing
        self.peers = Peers(path)
        self.lifetime = Lifetime("releases", self._running)
        #: The stamp of the record that this process last took up, or failed to; and then, why it failed.
        self.answered: str | None = None
        self.problem: str | None = None
        self._latest: AcceptedRelease | None = None
        self._backoff, self._retry_at = Backoff(_FIRST_RETRY, _LAST_RETRY), 0.0

    def took_up(self, record: AcceptedRelease) -> None:
        self._latest, self.answered, self.problem = record, record.stamp, None

    async def wait_for_others(self, record: AcceptedRelease, say: Callable[[str], None]) -> list[str]:
        """Returns once each other process has taken `record` up or failed to, with what went wrong."""
        # The longest that its transitions can take: `timeout` is for starting, and again for stopping.
        seconds = sum(2 * each.timeout + each.trial + each.drain for each in record.services.values())
        deadline, said = time.monotonic() + seconds, False
        was_open = self.lifetime.is_open
        while True:
            notes = await asyncio.to_thread(self.peers.others)
            behind = [note.process.name for note in notes if note.answered != record.stamp]
            if not behind or time.monotonic() > deadline or (was_open and not self.lifetime.is_open):
                break
            if (await asyncio.to_thread(stored.load, self._path)).current != record:
                return ["Another release was accepted before every process had taken this one up."]
            if not said:
                said = True
                say(f"waiting for {', '.join(behind)}")
            await asyncio.sleep(_POLL / 2)
        failed = [note.process for note in notes if note.answered == record.stamp and note.process.problem]
        return [
            *(f"{each.name} could not take it up, and will try again: {each.problem}" for each in failed),
            *(f"{name} has not taken it up yet." for name in behind),
        ]

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        stop = asyncio.Event()
        joining = detached(asyncio.to_thread(self.peers.join, self._note()))
        publishing, following = detached(self._publish(joining, stop)), detached(self._follow())
        try:
            await asyncio.shield(joining)
            yield
        finally:
            stop.set()
            following.cancel()
            await outlast(detached(asyncio.wait([publishing, following])))
            self.peers.leave()

    def _note(self) -> Note:
        latest = self._latest
        return Note(
            process=self._standing(latest), answered=self.answered, release=latest.id if latest else None
        )

    async def _publish(self, joining: asyncio.Task[None], stop: asyncio.Event) -> None:
        """Never cancelled: a thread that was left writing would put the note back after it had been removed."""
        await asyncio.wait([joining])
        published = None
        while not stop.is_set():
            await wait_at_most(stop, _POLL)
            if (note := self._note()) != published and not stop.is_set():
                with suppress(OSError):  # It is tried again, and an apply names a process that stays silent.
                    await asyncio.to_thread(self.peers.publish, note)
                    published = note

    async def _follow(self) -> None:
        trouble = None
        while True:
            await asyncio.sleep(_POLL)
            try:
                await self._look()
                trouble = None
            except NotNow:
                pass
            except Exception as error:
                if trouble != (trouble := describe(error)):
                    logger.error("This process can't follow releases, and serves on. %s", trouble)

    async def _look(self) -> None:
        answered = self.answered
        record = (await asyncio.to_thread(stored.load, self._path)).current
        if record is None or answered != self.answered:  # This process has accepted a release meanwhile.
            return
        self._latest = record
        if record.stamp != answered:
            self._backoff.reset()
        elif self.problem is None or time.monotonic() < self._retry_at:
            return
        self.problem = await self._take_up(record)
        self.answered = record.stamp
        if self.problem is not None:
            message = "The release %s could not be taken up, and is tried again in %g s. %s"
            delay = self._backoff.pause()
            logger.error(message, record.id, delay, self.problem)
            self._retry_at = time.monotonic() + delay


@asynccontextmanager
async def followed(
    follower: ReleaseFollower, before_opening: Callable[[], Awaitable[None]]
) -> AsyncIterator[None]:
    """Has this process follow releases for as long as a managed service is open."""
    # It joins first: a release is then either read below, or waits for this process.
    await follower.lifetime.acquire()
    try:
        await before_opening()
        yield
    finally:
        await follower.lifetime.release()
