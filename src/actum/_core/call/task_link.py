"""What a call holds if it starts a task, or if it is one run of a task. `_core/tasks/step.py` explains the two."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, Protocol

from msgspec import Struct

from actum._core.action.outcome import Success


class Enqueued(Success):
    """What a key remembers of a call that has stored a task. Its `data` is the task's id, as JSON."""


class TaskStart(Struct):
    """Goes with a call that is to store a task, and not to run it.

    Args:
        front: The name of the selection that it came through, if that has a governor of its own. Otherwise empty.
        revocation: The gate's `last_revocation` as the call came in. A later one cancels the task.
    """

    front: str
    revocation: float
    #: Set once the task is stored, or a key has named an earlier one.
    stored: Enqueued | None = None


class TaskRun(Protocol):
    """Goes with a call that runs a task."""

    task_id: str
    #: What was last saved, as JSON.
    checkpoint: str | None
    #: The answers so far, by their questions' fingerprints.
    answers: Mapping[str, dict[str, Any]]

    async def save(self, checkpoint: str) -> None:
        """Returns once it is stored."""


class HeldPlace(Protocol):
    """What a run leaves to others while it waits for another task. `_core/local/places.py` explains it."""

    def note(self, wait: object, goes_on: bool) -> None: ...


#: The places of the run that this code is part of. The calls that it makes see them too.
held_places: ContextVar[tuple[HeldPlace, ...]] = ContextVar("actum.places", default=())


def note_wait(wait: object, *, goes_on: bool) -> None:
    """The running code waits for a task, or no longer does. `wait` tells its waits apart."""
    for place in held_places.get():
        place.note(wait, goes_on)
