"""Optional dependencies: a missing one is reported with the command that installs it."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtra(ImportError):
    """A feature needs a package that is not installed."""


@contextmanager
def extra(name: str, feature: str) -> Iterator[None]:
    """Wrap the imports that `feature` needs from the extra called `name`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{feature} needs Actum's {name} extra, and {error.name} is missing. "
            f"Install it with: {_install_command(name)}",
            name=error.name,
        ) from error


def _install_command(name: str) -> str:
    """It names this interpreter, as a bare `pip` may be another environment's.

    It names the extra's own packages: Actum is not on PyPI, so `actum[...]` could fetch someone else's project.
    """
    from importlib.metadata import requires
    from importlib.util import find_spec

    lines = [line.partition(";") for line in requires("actum") or ()]
    wanted = [need.strip() for need, _, marker in lines if f"'{name}'" in marker.replace('"', "'")]
    if find_spec("pip") is None:  # uv makes environments without it.
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *wanted])
    return shlex.join([sys.executable, "-m", "pip", "install", *wanted])
