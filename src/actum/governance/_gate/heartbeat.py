"""Keeps a process's reports in the store while it lives.

It looks at the services a few times a second, and doesn't rely on being told of each change. It writes a report
when that differs from the last one, or is due for renewal. It looks from the services' own event loop, so the
reports of a process whose loop is stuck expire too.
"""

import asyncio
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from time import monotonic

from actum._log import logger
from actum._os.tasks import detached
from actum.governance._model.errors import StoreError
from actum.governance._model.report import LaunchDescription, ProcessReport
from actum.governance._store.session import StoreLink, StoreSession
from actum.governance._store.store import Store

#: Seconds between looks, and that closing waits for the reports to be removed.
_LOOK, _LAST_WRITE = 0.2, 1.0
#: A report lasts as long as the lease, within these bounds, and is renewed three times as often.
_SHORTEST_LIFE, _LONGEST_LIFE = 2.0, 15.0


@asynccontextmanager
async def reporting(link: StoreLink, look: Callable[[], Sequence[ProcessReport]]) -> AsyncIterator[None]:
    """Keep what `look` gives in the store until the block ends. No fault in reporting reaches the block."""
    async with link.held() as session:
        heartbeat = _Heartbeat(session, min(max(link.lease, _SHORTEST_LIFE), _LONGEST_LIFE))
        task = detached(heartbeat.keep(look))
        try:
            yield
        finally:
            task.cancel()
            with suppress(TimeoutError):  # Then they expire.
                async with asyncio.timeout(_LAST_WRITE):
                    await asyncio.wait([task])
                    await heartbeat.write([])


class _Heartbeat:
    def __init__(self, session: StoreSession, lifetime: float) -> None:
        self._session, self._lifetime = session, lifetime
        #: The faults that have been logged.
        self._logged: set[str] = set()
        # The rest belongs to the store's thread.
        #: By name, the key of each report that may be in the store.
        self._keys: dict[str, str] = {}
        self._launches: list[LaunchDescription] = []

    async def keep(self, look: Callable[[], Sequence[ProcessReport]]) -> None:
        written: dict[str, ProcessReport] = {}
        renews_at = 0.0
        while True:
            with self._logging_faults():
                reports = look()
                if monotonic() >= renews_at:
                    written, renews_at = {}, monotonic() + self._lifetime / 3
                now = {each.name: each for each in reports}
                if now != written or not now.keys() >= self._keys.keys():
                    await self.write(reports, [each for each in reports if each == written.get(each.name)])
                    written = now
            await asyncio.sleep(_LOOK)

    async def write(self, reports: Sequence[ProcessReport], unchanged: Sequence[ProcessReport] = ()) -> None:
        """Make these the process's reports. What fails is tried again at the next renewal."""
        # The session itself logs a store that can't be read at all.
        with suppress(StoreError):
            await self._session.run(lambda store: self._write(store, reports, unchanged))

    def _write(
        self, store: Store, reports: Sequence[ProcessReport], unchanged: Sequence[ProcessReport]
    ) -> None:
        for name in self._keys.keys() - {each.name for each in reports}:
            with self._logging_faults():
                store.reports.remove(self._keys.pop(name))
        # Descriptions go first, so that whoever reads a report finds them. Reports don't depend on them.
        with self._logging_faults():
            self._describe_launches(store, reports)
        with self._logging_faults():
            for report in reports:
                if report not in unchanged:
                    key = self._keys.get(report.name) or uuid.uuid4().hex
                    store.reports.put(key, report, self._lifetime)
                    self._keys[report.name] = key

    def _describe_launches(self, store: Store, reports: Sequence[ProcessReport]) -> None:
        launches = [each.launch for each in reports if each.launch]
        launches += [each.edit.launch for each in reports if each.edit]
        for launch in launches:
            if launch not in self._launches:
                store.reports.describe(launch)
        self._launches = launches

    @contextmanager
    def _logging_faults(self) -> Iterator[None]:
        """A fault ends only the block, and is logged once."""
        try:
            yield
        except Exception as error:
            is_expected = isinstance(error, StoreError)
            fault = str(error) if is_expected else f"Reporting failed with {type(error).__name__}."
            if fault not in self._logged:
                self._logged.add(fault)
                text = "This process serves on, but operators can't see its state. %s"
                logger.warning(text, fault, exc_info=not is_expected)
