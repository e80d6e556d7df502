import pytest

from tests.support.stores import postgres, sqlite, url  # noqa: F401


@pytest.fixture(autouse=True)
def shared_files(monkeypatch, tmp_path):
    monkeypatch.setenv("YARD_FILES", str(tmp_path / "files"))


class Job:
    """The folder of one task of yard.py."""

    def __init__(self, folder):
        self.path, self.folder = folder, str(folder)
        folder.mkdir()

    def runs(self):
        """The process of each run, and the checkpoint that it found."""
        runs = self.path / "runs"
        return [tuple(line.split()) for line in runs.read_text().splitlines()] if runs.exists() else []

    def go(self, name="go"):
        (self.path / name).touch()


@pytest.fixture
def jobs(tmp_path):
    """Two of them. Whatever still runs at the end is let go."""
    jobs = Job(tmp_path / "first"), Job(tmp_path / "second")
    yield jobs
    for each in jobs:
        each.go()
