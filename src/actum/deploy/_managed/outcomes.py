"""How a transition or a release ends. `details` is for people, and no part of equality."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Reason = Literal["busy", "incompatible", "unapproved", "failed", "timeout"]


@dataclass(frozen=True)
class Accepted:
    """The candidate serves and the old attempt has exited."""

    details: str = field(default="", compare=False)


@dataclass(frozen=True)
class Aborted:
    """Nothing changed."""

    reason: Reason
    details: str = field(default="", compare=False)


@dataclass(frozen=True)
class Recovered:
    """The new code served for a while and failed. The old code serves again."""

    details: str = field(default="", compare=False)


@dataclass(frozen=True)
class RecoveryFailed:
    """The new code failed, and the old code could not be brought back."""

    details: str = field(default="", compare=False)


@dataclass(frozen=True)
class Stuck:
    """An attempt would not exit, and no transition runs until it has. If `accepted`, the candidate serves."""

    details: str = field(default="", compare=False)
    accepted: bool = field(default=False, compare=False)


Outcome: TypeAlias = Accepted | Aborted | Recovered | RecoveryFailed | Stuck
"""How a transition or a release ended. It is returned, and never raised."""


def took_effect(outcome: Outcome) -> bool:
    return isinstance(outcome, Accepted) or (isinstance(outcome, Stuck) and outcome.accepted)


def as_json(outcome: Outcome) -> dict[str, str]:
    reason = {"reason": outcome.reason} if isinstance(outcome, Aborted) else {}
    return {"outcome": type(outcome).__name__, **reason, "details": outcome.details}


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
