"""Releases as a contract, and the values that its actions give."""

from typing import Literal, Protocol

from pydantic import BaseModel

from actum import action, contract
from actum.deploy._releases.file import ReleaseError, StaleRelease

SCOPE = "actum:release"


class Change(BaseModel):
    """What a release means for one managed name. `before` and `after` are artifacts."""

    name: str
    target: str
    root: str
    before: str | None
    after: str
    changed: bool


class Plan(BaseModel):
    """What applying a release would do. Give `current` as `expected`."""

    release: str
    current: str | None
    services: list[Change]


class Summary(BaseModel):
    """An accepted release."""

    id: str
    note: str
    accepted_at: str
    by: str | None


class Standing(BaseModel):
    """A managed name. It is `released` if its code is what the current release gives it."""

    name: str
    state: str
    artifact: str | None
    released: bool


class ProcessStatus(BaseModel):
    """A process that shares the release state, named as host:pid. Its other fields are as in `Status`.

    `problem` says why it could not take up the current release.
    """

    name: str
    services: list[Standing]
    problem: str | None
    applying: bool
    run: int
    steps: list[str]


class Status(BaseModel):
    """The accepted release, and what the answering process does. `processes` has that one first, then the others.

    `steps` are those of the apply or rollback that runs or last ran, and `run` counts those since start-up.
    """

    current: Summary | None
    previous: Summary | None
    services: list[Standing]
    applying: bool
    run: int
    steps: list[str]
    processes: list[ProcessStatus] = []


class Report(BaseModel):
    """How an apply or a rollback ended. `reason` is an `Aborted`'s, and `current` the accepted release now."""

    outcome: Literal["Accepted", "Aborted", "Recovered", "RecoveryFailed", "Stuck"]
    reason: str | None = None
    details: str
    current: str | None
    steps: list[str]


@contract("releases", errors=[ReleaseError])
class ReleaseActions(Protocol):
    """Change the code that a host serves."""

    @action(mcp=False, scopes=[SCOPE])
    async def plan(self, release: str) -> Plan:
        """Check a release, and say what it would change.

        Args:
            release: The text of a release file.
        """
        ...

    @action(mcp=False, scopes=[SCOPE], errors=[StaleRelease])
    async def apply(self, release: str, expected: str | None) -> Report:
        """Move to a release. It goes on to its end if the caller leaves.

        Args:
            release: The text of a release file.
            expected: The id of the current release, or null if none has been accepted.
        """
        ...

    @action(mcp=False, scopes=[SCOPE], errors=[StaleRelease])
    async def rollback(self, expected: str | None) -> Report:
        """Apply the previous release.

        Args:
            expected: The id of the current release.
        """
        ...

    @action(mcp=False, scopes=[SCOPE])
    async def status(self) -> Status:
        """Show the accepted release, and what each managed name is doing."""
        ...
