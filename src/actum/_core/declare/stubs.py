"""Telling a method that a Protocol only declares from one that it implements."""

import ast
import inspect
from collections.abc import Callable
from typing import Any


def is_stub(implementation: object, name: str) -> bool:
    """Whether the method is one that a Protocol declared without a body.

    Raises `OSError` if it is a Protocol's, and Python has no source for it.
    """
    owner = next((cls for cls in type(implementation).__mro__ if name in vars(cls)), None)
    if (
        owner is None
        or name in getattr(implementation, "__dict__", ())
        or not vars(owner).get("_is_protocol")
    ):
        return False
    return all(_does_nothing(statement) for statement in _body_of(vars(owner)[name]))


def _body_of(function: Callable[..., Any]) -> list[ast.stmt]:
    source = inspect.getsource(function)
    # A method is indented. Removing the indent would fail on a string that has lines further left.
    tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef)
    return next((each.body for each in ast.walk(tree) if isinstance(each, kinds)), tree.body)


def _does_nothing(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(ast.Constant()):  # A constant is a docstring or `...`.
            return True
        case ast.Raise(ast.Name("NotImplementedError") | ast.Call(ast.Name("NotImplementedError"))):
            return True
    return False
