"""The places that a run of a task holds: its slot among `max_tasks`, and perhaps one of its service's threads.

While it waits for another task, it leaves them to others. Otherwise tasks that wait could take every place, and
those that they wait for would never run. When its wait ends it goes on at once, even if its places are taken.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from actum._core.call.task_link import held_places
from actum._os.tasks import post_to


class RunPlace:
    """`vacate(True)` is called when its holder begins to wait, and `vacate(False)` when it has no wait left."""

    def __init__(self, vacate: Callable[[bool], None]) -> None:
        self._vacate, self._loop = vacate, asyncio.get_running_loop()
        self._waits: set[object] = set()
        self._is_held = True

    def note(self, wait: object, goes_on: bool) -> None:
        """Any thread may call this."""
        post_to(self._loop, self._note, wait, goes_on)

    def release(self) -> None:
        self._is_held = False
        if self._waits:
            self._vacate(False)

    def _note(self, wait: object, goes_on: bool) -> None:
        if not self._is_held:
            return
        was_vacant = bool(self._waits)
        if goes_on:
            self._waits.add(wait)
        else:
            self._waits.discard(wait)
        if bool(self._waits) != was_vacant:
            self._vacate(not was_vacant)


@contextmanager
def holding_place(vacate: Callable[[bool], None]) -> Iterator[None]:
    place = RunPlace(vacate)
    token = held_places.set((*held_places.get(), place))
    try:
        yield
    finally:
        held_places.reset(token)
        place.release()
