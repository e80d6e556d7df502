"""The project as a stranger gets it. uv builds and installs it, with dependencies from the package index."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.package.installing import UV, run
from tests.support.programs import missing, program

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A git repository of the checkout's files as they are now, with what a test run leaves beside them."""
    git, copy = program("git"), tmp_path_factory.mktemp("repository")

    def listed(*options):
        command = [git, "ls-files", "-z", *options]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.split("\0")

    # A new module is needed before it is committed. Any other untracked file is no part of the project.
    names = listed("--cached") + listed("--others", "--exclude-standard", "--", "src/*.py")
    if "pyproject.toml" not in names:
        missing("this is no git checkout")
    for name in filter(lambda name: (ROOT / name).is_file(), names):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    for name in ("tests/judges/node_modules/left/over.js", ".venv/src/leftover.py", "examples/leftover.db"):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).touch()
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.test", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "--message", "Copy"]):
        run(git, *settings, *step, cwd=copy)
    return copy


@pytest.fixture(scope="session")
def built(repository, tmp_path_factory):
    """The folder of the sdist, and of the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--python", UV[0], "--out-dir", folder, repository, cwd=folder)
    return folder
