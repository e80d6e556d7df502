"""Fixtures for a store in SQLite and in PostgreSQL. Each conftest that imports them has a server of its own."""

import pytest

from tests.support.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres(synced=False) as server:
        yield server


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, sqlite):
    return sqlite if request.param == "sqlite" else request.getfixturevalue("postgres").database()
