import pytest

from actum.governance import Governor


@pytest.fixture(autouse=True)
def no_store_from_the_environment(monkeypatch):
    monkeypatch.delenv("ACTUM_STORE", raising=False)


@pytest.fixture(scope="session")
def postgres_server():
    from tests.support.postgres import Postgres

    # Tests kill clients and stop the server, but never the machine, so they need not wait for the disk.
    with Postgres(synced=False) as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    postgres_server.start()
    return postgres_server


@pytest.fixture
def postgresql_url(postgres):
    return postgres.database()


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/actum.db"


@pytest.fixture
def file_url(tmp_path):
    return f"file:{tmp_path}/approvals.json"


@pytest.fixture(params=["sqlite", "postgresql"])
def journal(request):
    """The URL of each store that has a journal."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["sqlite", "postgresql", "file"])
def store(request):
    """The URL of each kind of store."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
async def governor(sqlite_url):
    async with Governor(sqlite_url) as governor:
        yield governor
