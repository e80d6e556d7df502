"""Errors that leave a task group, which wraps them in an `ExceptionGroup`."""

from collections.abc import Iterator
from typing import NoReturn

from actum._core.action.declared_errors import ActionError
from actum._core.errors import CallError


def ungrouped(error: BaseException) -> BaseException:
    """The one error that a group stands for, or else `error` as it is.

    Of several errors that are all meant for callers, the first counts. Beside any other exception none does,
    since that would hide a crash.
    """
    if not isinstance(error, ExceptionGroup):
        return error
    first, *others = _members(error)
    if others and not all(isinstance(each, ActionError | CallError) for each in (first, *others)):
        return error
    return first


def raise_ungrouped(group: BaseException) -> NoReturn:
    """Raise the error that `group` stands for, with its own cause."""
    error = ungrouped(group)
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context  # Raising it here would make the group its context.
        del error, group, context  # This frame is in their tracebacks.


def _members(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, ExceptionGroup):
        for each in error.exceptions:
            yield from _members(each)
    else:
        yield error
