"""Optional dependencies: a missing one is reported with the command that installs it."""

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
        from importlib.metadata import requires

        # The command names the packages themselves: Actum is installed from a path or a git URL,
        # so `pip install actum[...]` could fetch someone else's project.
        lines = [line.partition(";") for line in requires("actum") or ()]
        wanted = [need.strip() for need, _, marker in lines if f"'{name}'" in marker.replace('"', "'")]
        packages = " ".join(f'"{need}"' for need in wanted)
        raise MissingExtra(
            f"{feature} needs the extra actum[{name}], and {error.name} is missing. "
            f"Install it with: pip install {packages}",
            name=error.name,
        ) from error
