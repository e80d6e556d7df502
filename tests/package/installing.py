"""Environments of their own, outside the checkout."""

import os
import subprocess
import sys

UV = [sys.executable, "-m", "uv"]
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "GIT_"))}


def run(*command, cwd, status=0):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def install(requirement, folder):
    """Install into a new environment under `folder`, and give the folder of its programs."""
    run(*UV, "venv", "--python", sys.executable, "venv", cwd=folder)
    run(*UV, "pip", "install", "--python", folder / "venv/bin/python", requirement, cwd=folder)
    return folder / "venv/bin"
