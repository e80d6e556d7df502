"""Programs that have no `tasks=`, and whose services have one name."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.once

SHARED = """
from actum import action, contract

@contract("jobs")
class Jobs:
    @action(task=True)
    async def whose(self) -> str:
        "Say whose code this is."
"""
CODE = """
from shared import Jobs

class Own(Jobs):
    async def whose(self) -> str:
        return {project!r}
"""
MAIN = """
import os, sys
from actum.deploy import Worker
from shared import Jobs

root = os.path.join(os.path.dirname(__file__), "v1")
with Worker(Jobs, "own:Own", root=root, max_tasks=int(sys.argv[1])).blocking() as client:
    print(*(client.task(each.id).result() for _, each in client.tasks()))
    if sys.argv[1] == "0":
        client.start(Jobs.whose)
"""


def test_two_projects_whose_workers_share_a_contract_keep_their_tasks_apart(tmp_path):
    (tmp_path / "shared.py").write_text(SHARED)
    for project in "shop", "blog":
        (tmp_path / project / "v1").mkdir(parents=True)
        (tmp_path / project / "v1/own.py").write_text(CODE.format(project=project))
        (tmp_path / project / "main.py").write_text(MAIN)

    def results(project, max_tasks):
        command = [sys.executable, "-B", f"{project}/main.py", str(max_tasks)]
        env = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split()

    assert results("shop", 0) == []
    assert results("blog", 1) == []
    assert results("shop", 1) == ["shop"]
