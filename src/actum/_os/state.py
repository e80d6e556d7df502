"""The folder where Actum keeps what belongs to one user of one machine."""

import os
from pathlib import Path


def state_path() -> Path:
    """Where the state folder is, whether or not it exists yet. `XDG_STATE_HOME` counts on every system."""
    if os.path.isabs(home := os.environ.get("XDG_STATE_HOME", "")):
        return Path(home, "actum")
    from platformdirs import user_state_path

    return user_state_path("actum", appauthor=False)


def state_folder() -> Path:
    """The state folder, which is made if need be. Only its owner can enter it. Raises `OSError`."""
    folder = state_path()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        folder.chmod(0o700)
    return folder
