"""Commands whose target has tasks, where the `tasks` extra is not installed."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.once

JOBS = """
import sys
from actum import Actions

sys.modules["dbos"] = None
jobs = Actions("jobs")

@jobs.action(task=True)
async def run() -> None:
    "Run."
"""


@pytest.mark.parametrize("command", ["call jobs.py jobs run", "tasks list jobs.py", "serve jobs.py --port 0"])
def test_a_command_says_first_what_to_install(command, tmp_path):
    (tmp_path / "jobs.py").write_text(JOBS)
    words = [sys.executable, "-m", "actum", *command.split()]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "needs Actum's tasks extra" in done.stderr
