"""Change the code behind a service while it serves: managed services, workers and releases."""

from actum.deploy._managed import Managed
from actum.deploy._outcomes import Aborted, Accepted, Outcome, Recovered, RecoveryFailed, Stuck
from actum.deploy._worker import Worker

__all__ = ["Aborted", "Accepted", "Managed", "Outcome", "Recovered", "RecoveryFailed", "Stuck", "Worker"]
