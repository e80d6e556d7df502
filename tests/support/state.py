"""Keeps tests, benchmarks and the processes that they start out of the real user's state folder."""

import atexit
import os
import shutil
import tempfile


def use_temporary_state():
    """Until this process ends. Gives the folder that takes the place of `~/.local/state`."""
    folder = os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="actum-state-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
