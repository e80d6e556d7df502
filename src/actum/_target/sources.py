"""Looking through source code for a guarded app that is built later.

Importing a module doesn't run its factories or its `__main__` block, so only source shows them. A factory may be
in another module, or call a helper there, so the modules that a target imports are read too. Nothing is run.
"""

import ast
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import FunctionType, ModuleType

_BUILDERS = {"create_app", "HttpApi"}
_NEVER_READ = {"actum", "__main__", *sys.stdlib_module_names}


def place_that_may_guard(module: ModuleType) -> str | None:
    """The first place where the module, or one that it uses, may build an app with guards."""
    own_package = module.__name__.partition(".")[0]
    seen, left = {module.__name__}, [module.__spec__]
    while left:
        spec = left.pop()
        if spec is None or not spec.origin or not spec.origin.endswith(".py"):
            continue  # It has no source.
        path, is_target = Path(spec.origin), spec is module.__spec__
        try:
            source = path.read_bytes()
            is_library = "site-packages" in path.parts and spec.name.partition(".")[0] != own_package
            if is_library and b"actum" not in source:
                continue
            tree = ast.parse(source)
        except (OSError, SyntaxError):
            continue
        # Another module's top level has been run, and the apps that it built are known by their actions.
        only_in_functions = not is_target and spec.name in sys.modules
        for line in _lines_that_may_guard(tree, only_in_functions):
            return f"line {line}" if is_target else f"line {line} of {path}"
        for name in sorted({*_imported_by(tree, spec), *_homes_of_names_in(spec)} - seen):
            seen.add(name)
            if name.partition(".")[0] not in _NEVER_READ:
                left.append(_find(name))
    return None


def _imported_by(tree: ast.Module, spec: ModuleSpec) -> Iterator[str]:
    """The names that may be modules, also where the import is inside a function."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # A relative import outside any package.
                base = resolve_name("." * node.level + (node.module or ""), spec.parent)
                yield from (base, *(f"{base}.{each.name}" for each in node.names))


def _homes_of_names_in(spec: ModuleSpec) -> Iterator[str]:
    """Where a loaded module's functions and classes were defined. A library may only pass them on."""
    for value in list(vars(sys.modules[spec.name]).values()) if spec.name in sys.modules else ():
        if issubclass(type(value), FunctionType | type) and isinstance(value.__module__, str):
            yield value.__module__


def _find(name: str) -> ModuleSpec | None:
    """Unlike `importlib.util.find_spec`, this doesn't import the module's packages."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    package = name.rpartition(".")[0]
    if not package:
        return PathFinder.find_spec(name)
    parent = _find(package)
    if parent is None or not parent.submodule_search_locations:
        return None
    finders = filter(None, map(pkgutil.get_importer, parent.submodule_search_locations))
    return next(filter(None, (finder.find_spec(name) for finder in finders)), None)


def _lines_that_may_guard(tree: ast.Module, only_in_functions: bool) -> Iterator[int]:
    nodes = list(ast.walk(tree))
    imports = [each for each in nodes if isinstance(each, ast.ImportFrom) and _is_actums(each)]
    builders = {name.asname or name.name for each in imports for name in each.names if name.name in _BUILDERS}
    functions = [
        each for each in nodes if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    ]
    in_functions = {inner for function in functions for inner in ast.walk(function)}
    for call in (each for each in nodes if isinstance(each, ast.Call)):
        match call.func:
            case ast.Name(id=name) if name in builders:
                may_guard = call in in_functions or _has_guards(call)
            case ast.Attribute(attr=name) if name in _BUILDERS:
                may_guard = call in in_functions or _has_guards(call)
            case ast.Attribute(attr="http"):
                may_guard = _has_guards(call)
            case _:
                may_guard = False
        if may_guard and (call in in_functions or not only_in_functions):
            yield call.lineno


def _is_actums(statement: ast.ImportFrom) -> bool:
    return (statement.module or "").partition(".")[0] == "actum"


def _has_guards(call: ast.Call) -> bool:
    """A keyword with no name is `**settings`."""
    return any(
        each.arg in ("auth", "middleware", None) and ast.unparse(each.value) != "None"
        for each in call.keywords
    )
