"""Change the code behind a service while it serves: managed services, workers and releases."""

from typing import TYPE_CHECKING

from actum._extras import lazily
from actum._os.sandbox.grants import Sandbox
from actum.deploy._managed.managed import Managed
from actum.deploy._managed.outcomes import Aborted, Accepted, Outcome, Recovered, RecoveryFailed, Stuck
from actum.deploy._worker.worker import Worker

if TYPE_CHECKING:
    from actum.deploy._releases.actions import Plan, ReleaseActions, Report, Status
    from actum.deploy._releases.file import Release, ReleaseError, StaleRelease
    from actum.deploy._releases.releases import Releases
else:  # Every worker's process imports this package, and none needs releases.
    __getattr__ = lazily(
        __name__,
        {
            "_releases.file": "Release ReleaseError StaleRelease",
            "_releases.actions": "Plan ReleaseActions Report Status",
            "_releases.releases": "Releases",
        },
    )
    __dir__ = lambda: __all__  # noqa: E731

__all__ = [
    "Aborted",
    "Accepted",
    "Managed",
    "Outcome",
    "Plan",
    "Recovered",
    "RecoveryFailed",
    "Release",
    "ReleaseActions",
    "ReleaseError",
    "Releases",
    "Report",
    "Sandbox",
    "StaleRelease",
    "Status",
    "Stuck",
    "Worker",
]
