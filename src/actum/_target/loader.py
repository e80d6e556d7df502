"""Finding and importing a command's TARGET."""

import importlib
import importlib.util
import inspect
import operator
import os
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import click
from msgspec import Struct

from actum import ContractError
from actum._core.call.gate import Facts, StatementGate
from actum._core.declare.contract import Contract
from actum._core.service.given import services_of
from actum._core.service.service import Service
from actum._os.terminal import visible
from actum._served import Served, recording
from actum._target.discovery import (
    contracts_in,
    discover,
    discover_host,
    is_host,
    is_protocol,
    is_surface,
    is_target,
    outermost,
)


class TargetError(click.ClickException):
    exit_code = 2

    def __init__(self, message: str) -> None:
        super().__init__("\n".join(map(visible, message.splitlines())))


class Target(Struct, frozen=True):
    """What a TARGET names."""

    label: str
    module: ModuleType
    #: Apps, parts or one `McpServer`; or else services, implementations, and classes of implementations and
    #: contracts. With a `host`, they are the apps and parts behind it, if the module has built any.
    objects: tuple[Any, ...]
    #: Every HTTP part that was built while the target was loaded.
    built: tuple[Served, ...] = ()
    #: Another framework's ASGI app, such as FastAPI's, if that is what the target serves over HTTP.
    host: Any = None
    #: False if the TARGET had no `:name`, so that Actum chose.
    is_named: bool = True

    @property
    def name(self) -> str:
        """The module's own name, without its package."""
        return self.module.__name__.rpartition(".")[2]

    @property
    def surfaces(self) -> list[Served]:
        """The apps, parts or MCP server that it names. It is empty if the target is services."""
        return [each for each in self.objects if is_surface(each)]

    @property
    def surface(self) -> Any:
        """The app or server that its author built, if there is one."""
        return self.host if self.host is not None else next(iter(self.surfaces), None)

    def contents(self) -> list[Served]:
        """Its surfaces, and the parts and MCP servers inside them."""
        return list(dict.fromkeys(each for top in self.surfaces for each in (top, *top.contents())))

    def implementations(self) -> list[Any]:
        """The services and implementations, each class made into an instance. Call it once."""
        classes = [each for each in self.objects if isinstance(each, type)]
        found = [each for each in self.objects if not isinstance(each, type)]
        found += [_instance(cls) for cls in classes if not is_protocol(cls)]
        if not self.objects:
            raise self._no_actions()
        if not found:
            raise TargetError(
                f"{self.label} has a contract but no implementation. Name a class that implements it."
            )
        return found

    def services(self) -> list[Service]:
        """Every service behind the target, none of them opened."""
        try:
            behind = [service for each in self.surfaces for service in each.services()]
            return list(dict.fromkeys(behind if self.surfaces else services_of(*self.implementations())))
        except ContractError as error:
            raise TargetError(str(error)) from error

    def declared_views(self) -> list[tuple[str, Mapping[StatementGate, Facts]]]:
        """The facts of each view that a server offers from its start."""
        return [view for each in self.contents() for view in each.declared_views()]

    def contracts(self) -> list[Contract]:
        """The contracts, for which no implementation is needed or made."""
        if not self.objects:
            raise self._no_actions()
        found = [service.contract for service in self.services()] if self.surfaces else []
        for each in self.objects:
            found += contracts_in(each)
        try:
            return [contract for contract in dict.fromkeys(found) if contract.actions]
        except ContractError as error:
            raise TargetError(str(error)) from error

    def _no_actions(self) -> TargetError:
        return TargetError(
            f"{self.label} is an app with no actions in it. Name a service, as in file.py:service."
        )


def load(label: str) -> Target:
    """Import `file.py[:name]` or `module[:name]`, and call `name()` if it is written so. Raises `TargetError`."""
    where, _, written = label.rpartition(":")
    attribute = written.removesuffix("()")
    if not where or not all(part.isidentifier() for part in attribute.split(".")) or label.endswith(".py"):
        where, attribute = label, ""
    with recording() as built:
        module = _import(where)
        found = _named(module, where, attribute) if attribute else discover_host(module)
        if attribute and written != attribute:
            found = _made_by(found, label)
    if is_host(found, is_named=True):
        # Nothing can look inside another framework's app, so every part that was built counts as being in it.
        behind = outermost(built) or discover(module)
        return Target(label, module, tuple(behind), tuple(built), host=found, is_named=bool(attribute))
    if not attribute:
        if not (objects := discover(module)):
            _refuse_unadopted(label, vars(module).values())
            raise TargetError(
                f"{label} has nothing to serve. Define a @contract class, a Service or an `app` there."
            )
        return Target(label, module, objects, tuple(built), is_named=False)
    if not is_target(found):
        _refuse_unadopted(label, [found])
        what = "a class with no contract" if isinstance(found, type) else f"a {type(found).__name__}"
        calling = f" If it makes one, write '{label}()'." if inspect.isfunction(found) else ""
        raise TargetError(
            f"{label} is {what}. Name an ASGI app, an McpServer, a Service or an implementation.{calling}"
        )
    return Target(label, module, (found,), tuple(built))


def _refuse_unadopted(label: str, values: Iterable[object]) -> None:
    """It is not adopted unasked, since its own way to run may add guards that can't be seen from here."""
    kinds = {kind.__name__ for each in values for kind in type(each).__mro__}
    if not kinds.isdisjoint({"FastMCP", "MCPServer"}):
        raise TargetError(
            f"{label} has another framework's MCP server. Name a file that has `service = adopt(server)`, "
            "with adopt from actum.mcp."
        )


def _named(module: ModuleType, where: str, attribute: str) -> Any:
    try:
        return operator.attrgetter(attribute)(module)
    except AttributeError:
        usable = [
            key for key, each in vars(module).items() if is_target(each) or is_host(each, is_named=False)
        ]
        raise TargetError(
            f"{where} has no {attribute}. It has: {', '.join(usable) or 'nothing to serve'}."
        ) from None


def _made_by(factory: Any, label: str) -> Any:
    try:
        return factory()
    except Exception as error:
        raise TargetError(f"{label} failed: {_cause(error)}") from error


def load_object(label: str) -> Any:
    """Whatever `file.py:name` or `module:name` holds. Raises `TargetError`."""
    where, _, attribute = label.rpartition(":")
    if not where or not all(part.isidentifier() for part in attribute.split(".")):
        raise TargetError(f"{label!r} names no object. Give file.py:name or module:name.")
    try:
        return operator.attrgetter(attribute)(_import(where))
    except AttributeError:
        raise TargetError(f"{where} has no {attribute}. Check the name.") from None


def _import(where: str) -> ModuleType:
    is_file = where.endswith(".py") or os.sep in where
    if is_file and Path(where).is_dir():
        raise TargetError(f"{where} is a folder. Give a file in it, or a package by its module name.")
    if is_file and not Path(where).is_file():
        raise TargetError(f"There is no file {where}. Check the path, which starts from {Path.cwd()}.")
    if not is_file and not all(part.isidentifier() for part in where.replace("-", "_").split(".")):
        raise TargetError(f"{where!r} can't be a target. Give file.py[:name] or module[:name].")
    sys.path.insert(0, os.getcwd())
    try:
        return _import_file(Path(where).resolve()) if is_file else importlib.import_module(where)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(f"{error.name}."):
            raise TargetError(f"There is no module {where}. For a file, give its path, with .py.") from error
        raise TargetError(f"{where} could not be imported: {_cause(error)}{_remedy(error)}") from error


def _remedy(error: BaseException) -> str:
    if not isinstance(error, ImportError) or "attempted relative import" not in str(error):
        return ""
    return (
        "\nA relative import needs a package. Put an empty __init__.py in the file's folder, and in each folder "
        "above it that the import reaches. Or import a neighbour by its name: `import helpers`."
    )


def _import_file(path: Path) -> ModuleType:
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file():  # A package's file is imported as part of it.
        root, parts = root.parent, [root.name, *parts]
    if root == path.parent or any("." in part for part in parts[1:]):  # No import can name `a.b.py`.
        sys.path.insert(0, str(path.parent))
        return _execute(path.stem, path)
    sys.path.insert(0, str(root))
    # `python file.py` finds the file's neighbours. They go last, or a package's `types.py` would hide Python's.
    sys.path.append(str(path.parent))
    package = _execute(parts[0].replace(".", "_"), root / parts[0] / "__init__.py")
    return importlib.import_module(".".join([package.__name__, *parts[1:]]))


def _execute(name: str, path: Path) -> ModuleType:
    loaded = sys.modules.get(name)
    if loaded is not None and Path(getattr(loaded, "__file__", None) or "").resolve() == path.resolve():
        return loaded
    if loaded is not None:  # Another module has this name: two versions of one file, or `json.py`.
        name = f"_actum_{len(sys.modules)}.{name}"
        parent = name.partition(".")[0]
        sys.modules[parent] = ModuleType(parent)  # A relative import looks for it.
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file. Give a path that ends in .py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _cause(error: BaseException) -> str:
    """The error in a line, with the last place in the user's own code."""
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg} ({error.filename}, line {error.lineno})"
    ours = str(Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((ours, "<", os.path.dirname(os.__file__)))
        and "site-packages" not in frame.filename
    ]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def _instance(cls: type) -> object:
    try:
        inspect.signature(cls).bind()
    except TypeError as error:
        raise TargetError(
            f"{cls.__name__} needs arguments ({error}). Make an instance or a Service in the module, and name that."
        ) from error
    try:
        return cls()
    except Exception as error:
        raise TargetError(f"{cls.__name__}() failed: {_cause(error)}") from error
