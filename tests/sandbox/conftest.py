import pytest

from tests.support.sandbox import need_bubblewrap


@pytest.fixture
def bubblewrap():
    return need_bubblewrap()
