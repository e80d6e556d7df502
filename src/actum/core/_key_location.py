"""Which store a service keeps its idempotency keys in.

With no `keys=`, each program has a SQLite file of its own in the user's state folder. A program is known by
where its code is, so it finds its keys however it is started, and from whichever working directory.
"""

import hashlib
import inspect
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import overload

from actum._sql.url import is_postgres, sqlite_path
from actum._state import state_folder
from actum.core._contract import Contract

_ACTUM = Path(os.path.realpath(__file__)).parents[1]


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
    implemented = _source_of(implementation)
    if contract.members:
        declared = next(
            filter(None, map(_source_of, (contract.cls, *contract.members.values()))), implemented
        )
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


def _source_of(value: object) -> Path | None:
    """The file that defines a function, a class or an object's class, or else the outermost package around it."""
    if inspect.isroutine(value) and (code := getattr(inspect.unwrap(value), "__code__", None)):
        file = code.co_filename
    else:
        module = (value if isinstance(value, type) else type(value)).__module__
        file = getattr(sys.modules.get(module), "__file__", None)
    if file is None or not os.path.isfile(file):
        return None
    source = Path(os.path.realpath(file))
    for folder in source.parents:
        if not os.path.isfile(folder / "__init__.py"):
            break
        source = folder
    return None if source == _ACTUM else source
