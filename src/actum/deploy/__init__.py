"""Change the code behind a service while it serves: managed services, workers and releases."""

from importlib import import_module
from typing import TYPE_CHECKING

from actum.deploy._managed import Managed
from actum.deploy._outcomes import Aborted, Accepted, Outcome, Recovered, RecoveryFailed, Stuck
from actum.deploy._worker import Worker

if TYPE_CHECKING:
    from actum.deploy._release import Release, ReleaseError, StaleRelease
    from actum.deploy._release_actions import ReleaseActions
    from actum.deploy._releases import Releases

__all__ = [
    "Aborted",
    "Accepted",
    "Managed",
    "Outcome",
    "Recovered",
    "RecoveryFailed",
    "Release",
    "ReleaseActions",
    "ReleaseError",
    "Releases",
    "StaleRelease",
    "Stuck",
    "Worker",
]

# Every worker's process imports this package, and none needs releases.
_LAZY = {
    "Release": "_release",
    "ReleaseActions": "_release_actions",
    "ReleaseError": "_release",
    "Releases": "_releases",
    "StaleRelease": "_release",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
