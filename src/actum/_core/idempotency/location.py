"""Which store a service keeps its idempotency keys in.

With no `keys=`, each program has a SQLite file of its own in the user's state folder. A program is known by
where its code is, so it finds its keys however it is started, and from whichever working directory.
"""

import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import overload

from actum._core.declare.contract import Contract
from actum._os.state import state_folder
from actum._sql.url import is_postgres, sqlite_path

_ACTUM = Path(os.path.realpath(__file__)).parents[2]
_PYTHON = os.path.dirname(inspect.__file__) + os.sep


@dataclass(frozen=True)
class DefaultKeys:
    """A program's own store."""

    name: str
    #: Where Actum 0.2, which used the working directory, may have left this program's keys.
    earlier: tuple[Path, ...]

    def in_front(self) -> "DefaultKeys":
        """For a service that passes calls on to a server of the same program, which claims their keys again."""
        return replace(self, name=f"{self.name}-front")

    def path(self) -> Path:
        """Makes the folder if need be. Raises `OSError`."""
        try:
            (folder := state_folder() / "keys").mkdir(exist_ok=True)
        except (OSError, RuntimeError) as error:
            raise OSError(f"{error}. Give keys=, or set XDG_STATE_HOME to a writable folder.") from None
        return folder / f"{self.name}.db"


@overload
def located(keys: None, contract: Contract, implementation: object = None) -> DefaultKeys: ...
@overload
def located(keys: object, contract: Contract, implementation: object = None) -> str | DefaultKeys: ...
def located(keys: object, contract: Contract, implementation: object = None) -> str | DefaultKeys:
    """The store that `keys=` names, in a form that a later chdir doesn't change. Raises `ValueError`."""
    if keys is None:
        return _default(contract, implementation)
    if isinstance(keys, DefaultKeys) or (isinstance(keys, str) and is_postgres(keys)):
        return keys
    if isinstance(keys, str) and (path := sqlite_path(keys)) is not None:
        return f"sqlite:///{path}"
    raise ValueError(
        "keys names no store. Give sqlite:///relative.db, sqlite:////absolute.db or postgresql://user@host/database."
    )


def _default(contract: Contract, implementation: object) -> DefaultKeys:
    here = Path.cwd()
    implemented = _source_of([implementation])
    if contract.source.members:
        declared = _source_of([contract.source.cls, *contract.source.members.values()]) or implemented
    else:  # Its backend finds the actions.
        declared = implemented or _main_file()
    declared = declared or here / "interactive"  # Code that is typed into a prompt or a notebook has no file.
    # Two programs may share a contract. Only the folder counts, since one program's versions may have a file each.
    folder = (implemented or declared).parent
    digest = hashlib.sha256(os.fsencode(f"{declared}\0{folder}")).hexdigest()
    earlier = dict.fromkeys(each / "actum-keys.db" for each in (here, folder))
    return DefaultKeys(f"{declared.stem[:32]}-{digest[:16]}", tuple(earlier))


def _main_file() -> Path | None:
    file = getattr(sys.modules.get("__main__"), "__file__", None)
    return Path(os.path.realpath(file)) if file else None


def _source_of(values: Iterable[object]) -> Path | None:
    """Where the first of these is defined. One from an installed package, which others may use too, comes last."""
    files = dict.fromkeys(filter(None, map(_file_of, values)))
    for file in sorted(files, key=lambda file: "site-packages" in file or "dist-packages" in file):
        if os.path.isfile(file) and (source := _outermost_package(file)) != _ACTUM:
            return source
    return None


def _file_of(value: object) -> str | None:
    """The file that defines a function, a class or an object's class. None for Python's own."""
    while isinstance(value, functools.partial):
        value = value.func
    if inspect.isroutine(value):
        file: str | None = getattr(getattr(inspect.unwrap(value), "__code__", None), "co_filename", None)
    else:
        module = sys.modules.get((value if isinstance(value, type) else type(value)).__module__)
        file = getattr(module, "__file__", None)
    if file is None or (file.startswith(_PYTHON) and "-packages" not in file):
        return None
    return file


def _outermost_package(file: str) -> Path:
    """The folder of the package that holds the file, or the file itself if it is in none."""
    source = Path(os.path.realpath(file))
    for folder in source.parents:
        if not os.path.isfile(folder / "__init__.py"):
            break
        source = folder
    return source
