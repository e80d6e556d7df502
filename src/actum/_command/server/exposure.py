"""`actum serve` must not serve anything with fewer guards than its author wrote.

When a target is not an app, the command builds one around it, with no `auth`. That is right only if the module
has made no plans of its own for who may call. Each function here gives the reason to think that it has, or None.
"""

import ast
import inspect
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, cast

from actum._target.discovery import hosts_in, is_surface
from actum._target.loader import Target

if TYPE_CHECKING:
    from actum.http.parts import Guard, Part

_BUILDERS = {"create_app", "HttpApi"}


def guarded_elsewhere(target: Target) -> str | None:
    """For services or an `McpServer`: why the module seems to serve them behind guards."""
    for part in _parts_that_serve(target):
        if part.hosts or not all(guard.is_open for guard in _guards(part)):
            return "builds an app that guards these actions"
    if hosts := hosts_in(target.module):
        return f"has an app of its own, in {' and '.join(hosts)}"
    if line := next(_lines_that_may_guard(target.module), None):
        return f"builds an app of its own at line {line}"
    return passed_over(target)


def passed_over(target: Target) -> str | None:
    """For services that Actum chose: why they may not be what the module's own apps or servers offer.

    Those may have a selection of the actions, or interceptors, that the bare services lack.
    """
    if target.is_named or target.surfaces:
        return None
    if names := [name for name, value in vars(target.module).items() if is_surface(value)]:
        return f"has several apps or servers of its own, in {' and '.join(names)}"
    return None


def inside_a_host(target: Target, app: "Part") -> str | None:
    """For an `App` or a part: why it seems to rely on the guards of an app around it."""
    if any(part.hosts for part in app.parts()):
        return "installs it in another app, whose guards would be left out"
    if any(guard.is_public_by_default for guard in _guards(app)) and (hosts := hosts_in(target.module)):
        return f"gives it no auth=, and may rely on the guards of {' and '.join(hosts)}"
    return None


def has_auth(target: Target) -> str | None:
    """For any target: why the module seems to expect each caller to be known."""
    if any(guard.auth is not None for part in _parts_that_serve(target) for guard in _guards(part)):
        return "gives these actions an auth="
    if not target.built and (line := next(_lines_that_may_guard(target.module), None)):
        return f"builds an app of its own at line {line}"
    return None


def _guards(part: "Part") -> "list[Guard]":
    from actum.http.parts import guards_of  # A stdio server that has built no part starts without Starlette.

    return guards_of(part)


def _parts_that_serve(target: Target) -> "list[Part]":
    """By contract, since an app may have its own service or selection of the same actions."""
    names = {contract.name for contract in target.contracts()}
    built = cast("tuple[Part, ...]", target.built)
    return [part for part in built if any(service.contract.name in names for service in part.services())]


def _lines_that_may_guard(module: ModuleType) -> Iterator[int]:
    """Importing a module doesn't run its factories or its `__main__` block, so only its source shows them."""
    try:
        tree = ast.parse(inspect.getsource(module))
    except OSError:  # It was shipped without its source.
        return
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
        if may_guard:
            yield call.lineno


def _is_actums(statement: ast.ImportFrom) -> bool:
    return (statement.module or "").partition(".")[0] == "actum"


def _has_guards(call: ast.Call) -> bool:
    """A keyword with no name is `**settings`."""
    return any(
        each.arg in ("auth", "middleware", None) and ast.unparse(each.value) != "None"
        for each in call.keywords
    )
