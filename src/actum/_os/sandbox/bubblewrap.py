"""Finding bubblewrap, and checking that it works on this machine."""

import functools
import os
import shutil
import subprocess
import sys

from actum._os.sandbox.grants import SandboxError

#: New namespaces of every kind, with no privileges in them. In a user namespace of its own making, a
#: program could get around the mounts that keep folders from being renamed.
ISOLATION = ("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--die-with-parent")
_INSTALL = "Install it with `apt install bubblewrap`, `dnf install bubblewrap` or `pacman -S bubblewrap`."
_NOT_ALLOWED = (
    "It needs unprivileged user namespaces. On Ubuntu 24.04 and later, give bwrap an AppArmor profile that allows "
    "them. A container must allow them too, which Docker's default settings don't. The manual's page on the "
    "sandbox has both."
)


def working_bubblewrap() -> str:
    """Its path. Raises `SandboxError`, with the fix, where no sandbox can be made."""
    if sys.platform != "linux":
        raise SandboxError(
            "A sandbox needs Linux. Remove it, and start the program through srt or Docker, as the manual shows."
        )
    if (path := shutil.which("bwrap")) is None:
        raise SandboxError(f"A sandbox needs bubblewrap, and bwrap is not on PATH. {_INSTALL}")
    return _tried(os.path.abspath(path))


@functools.cache  # A failure is not remembered, so a fix needs no restart.
def _tried(path: str) -> str:
    files = ("--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")
    trial = subprocess.run(
        [path, *ISOLATION, *files, "/bin/sh", "-c", ":"],
        env={},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    said = trial.stderr.decode(errors="replace").strip()[:200]
    if trial.returncode == 0:
        return path
    if "Unknown option" in said:
        raise SandboxError(f"A sandbox needs bubblewrap 0.8 or later, and {path} is older. Upgrade it.")
    raise SandboxError(f"bubblewrap can't make a sandbox here ({said}). {_NOT_ALLOWED}")
