import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.state import use_temporary_state

# For imports, and for fixtures that several tests share.
STATE = use_temporary_state()

# A shell's background job ignores SIGINT, and so would each process that a test starts and then interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

TESTS = Path(__file__).parent
ONCE = [TESTS / folder for folder in ("judges", "package", "stress", "typing")]
# Quick, and what it judges is written by pydantic, so its lowest version must face it too.
EVERYWHERE = TESTS / "judges/test_openapi.py"


def pytest_itemcollected(item):
    if item.path != EVERYWHERE and any(item.path.is_relative_to(folder) for folder in ONCE):
        item.add_marker(pytest.mark.once)


@pytest.fixture(autouse=True)
def own_state_folder(monkeypatch):
    """Each test has its own, so that tests share no idempotency keys and no accepted approvals."""
    monkeypatch.setenv("XDG_STATE_HOME", tempfile.mkdtemp(dir=STATE))
    # The official client gives a server only the variables in this list.
    if stdio := sys.modules.get("mcp.client.stdio"):
        names = [*stdio.DEFAULT_INHERITED_ENV_VARS, "XDG_STATE_HOME"]
        monkeypatch.setattr(stdio, "DEFAULT_INHERITED_ENV_VARS", names)
