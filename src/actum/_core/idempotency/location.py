"""Which store a service keeps its idempotency keys in.

With no `keys=`, each program has a SQLite file of its own in the user's state folder. A program is known by
where its code is, so it finds its keys however it is started, and from whichever working directory.

A deployment may put the code in a new folder, though. So a program is also known by what stays the same then: its
path through a link such as `current`, or for an installed package, its name and the working directory. It has
a file name for each of these. One is the store, and the others are links to it.
"""

import functools
import hashlib
import inspect
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import overload

from msgspec import Struct
from msgspec.structs import replace

from actum._core.declare.contract import Contract
from actum._os.state import state_folder
from actum._sql.url import is_postgres, sqlite_path

_ACTUM = Path(os.path.realpath(__file__)).parents[2]
_EARLIER = "actum-keys.db"
_PYTHON = os.path.dirname(inspect.__file__) + os.sep


class DefaultKeys(Struct, frozen=True):
    """A program's own store."""

    #: What the program is known by. Those that outlast a deployment come first.
    names: tuple[str, ...]
    #: Where Actum 0.2, which used the working directory, may have left this program's keys.
    earlier: tuple[Path, ...]
    #: The working directory, unless a deployment replaces it.
    workplace: Path | None

    def in_front(self) -> "DefaultKeys":
        """For a service that passes calls on to a server of the same program, which claims their keys again."""
        return replace(self, names=tuple(f"{name}-front" for name in self.names))

    def path(self) -> Path:
        """Makes the folder and the links if need be. Raises `OSError`."""
        # The folder where 0.2 kept keys is known to last. A container's state folder may not.
        beside = []
        if self.workplace and (self.workplace / _EARLIER).exists() and os.access(self.workplace, os.W_OK):
            beside = [self.workplace / f"actum-keys-{name}.db" for name in self.names]
        own = []
        try:
            (folder := state_folder() / "keys").mkdir(exist_ok=True)
            own = [folder / f"{name}.db" for name in self.names]
        except (OSError, RuntimeError) as error:
            if not beside:
                raise OSError(f"{error}. Give keys=, or set XDG_STATE_HOME to a writable folder.") from None
        # Another process may have made a link, and not yet the store that it leads to.
        known = [each for each in own + beside if os.path.lexists(each) and each.resolve().parent.exists()]
        store = (known or beside or own)[0].resolve()
        for link in own:
            if link not in known and link.resolve() != store:
                if link.is_symlink():  # It leads into a folder that is gone.
                    link.unlink(missing_ok=True)
                with suppress(FileExistsError):
                    link.symlink_to(store)
        return store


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


def for_calling_code(contract: Contract) -> DefaultKeys:
    """The default store of a service whose implementation is in another process.

    Two programs may share a contract. So the code that makes the service says which program this is.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _source_of([frame]) is None:
        frame = frame.f_back
    return _default(contract, frame)


def sqlite_file(location: str | DefaultKeys) -> Path:
    """The file of a store that `located` gave, and that is not in PostgreSQL. Raises `OSError`."""
    return Path(location.removeprefix("sqlite:///")) if isinstance(location, str) else location.path()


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
    links = _links_above(folder)
    places: list[tuple[Path, ...]] = [(_through(link, declared), _through(link, folder)) for link in links]
    if _installed(declared) != declared or _installed(folder) != folder:
        # Only the working directory tells apart two programs whose packages have one name.
        places += [
            (_installed(declared), _installed(folder), _through(link, here))
            for link in [*_links_above(here), here]
        ]
    digests = [
        hashlib.sha256(b"\0".join(map(os.fsencode, each))).hexdigest()
        for each in [*places, (declared, folder)]
    ]
    return DefaultKeys(
        names=tuple(dict.fromkeys(f"{declared.stem[:32]}-{digest[:16]}" for digest in digests)),
        earlier=tuple(dict.fromkeys(each / _EARLIER for each in (here, folder))),
        workplace=None if any(here.is_relative_to(link.resolve()) for link in links) else here,
    )


def _links_above(folder: Path) -> list[Path]:
    """Links that lead to the folder or to one above it: any that the program was started through, and `current`."""
    started = [os.environ.get("PWD", ""), *sys.argv, *sys.path]
    paths = [Path(os.path.abspath(each)) for each in started if isinstance(each, str) and "\0" not in each]
    candidates = {each for path in paths for each in (path, *path.parents)}
    # A service manager that starts a program in `current` tells it only the real folder.
    candidates.update(each / "current" for each in folder.parents)
    links = [
        each for each in candidates if os.path.islink(each) and folder.is_relative_to(os.path.realpath(each))
    ]
    return sorted(links, key=lambda link: (-len(link.resolve().parts), link))


def _through(link: Path, path: Path) -> Path:
    target = link.resolve()
    return link / path.relative_to(target) if path.is_relative_to(target) else path


def _installed(path: Path) -> Path:
    """Its path within the environment that it is installed in, if there is one."""
    for folder in path, *path.parents:
        if folder.name in ("site-packages", "dist-packages"):
            return path.relative_to(folder)
    return path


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
    """The file that defines a function, a class or an object's class, or that a frame runs. None for Python's own."""
    while isinstance(value, functools.partial):
        value = value.func
    file: str | None
    if inspect.isframe(value):
        file = value.f_code.co_filename
    elif inspect.isroutine(value):
        file = getattr(getattr(inspect.unwrap(value), "__code__", None), "co_filename", None)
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
