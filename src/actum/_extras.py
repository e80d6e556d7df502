"""Importing late: names that load when they are used, and optional dependencies that may be missing."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module


class MissingExtra(ImportError):
    """A feature needs a package that is not installed."""


def lazily(package: str, modules: dict[str, str]) -> Callable[[str], object]:
    """A package's `__getattr__`, given each of its modules with the names that it supplies."""

    def attribute(name: str) -> object:
        for module, names in modules.items():
            if name in names.split():
                return getattr(import_module(f"{package}.{module}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return attribute


@contextmanager
def extra(name: str, feature: str) -> Iterator[None]:
    """Wrap the imports that `feature` needs from the extra called `name`."""
    try:
        yield
    except ModuleNotFoundError as error:
        packages = _packages_of(name)
        # Both commands name this interpreter, as a bare `pip` may be another environment's.
        with_pip = shlex.join([sys.executable, "-m", "pip", "install", *packages])
        with_uv = shlex.join(["uv", "pip", "install", "--python", sys.executable, *packages])
        raise MissingExtra(
            f"{feature} needs Actum's {name} extra, and {error.name} is missing.\n"
            f"Install it with pip: {with_pip}\nOr with uv: {with_uv}",
            name=error.name,
        ) from error


def _packages_of(name: str) -> list[str]:
    """The extra's own packages: Actum is not on PyPI, so `actum[...]` could fetch someone else's project."""
    from importlib.metadata import requires

    lines = [line.partition(";") for line in requires("actum") or ()]
    return [need.strip() for need, _, marker in lines if f"'{name}'" in marker.replace('"', "'")]
