import asyncio

import pytest

from tests.support.fuzz import SECONDS


def pytest_collection_modifyitems(items):
    for item in items if SECONDS else ():
        item.add_marker(pytest.mark.timeout(SECONDS + 600))


@pytest.fixture
def run():
    """Runs coroutines on one loop, for all of a test's examples."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        yield runner.run
