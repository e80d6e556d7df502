"""Questions about a type annotation, which pydantic doesn't answer."""

import functools
import inspect
import operator
import sys
import types
import typing
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar

from pydantic import BaseModel
from typing_extensions import Doc

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

_UNIONS = (typing.Union, types.UnionType)


def signature(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # Annotations are lazy there, and may name what comes later.
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def is_field(value: object) -> "TypeGuard[FieldInfo]":
    """Whether `pydantic.Field(...)` made it. Its module is slow to import, and nothing can be one before that."""
    field_info = getattr(sys.modules.get("pydantic.fields"), "FieldInfo", None)
    return field_info is not None and isinstance(value, field_info)


def is_lazy(annotation: Any) -> bool:
    """pydantic checks such an argument only as the handler reads it, and takes no list for such a result."""
    origin = typing.get_origin(annotation) or annotation
    return origin is Iterable or origin is Generator or any(map(is_lazy, typing.get_args(annotation)))


def streamed(annotation: Any, *, is_generator: bool) -> Any:
    """The type of a stream's items, or `...` if the result is no stream. A list is an `Iterable` too."""
    origin = typing.get_origin(annotation) or annotation
    is_stream = origin in (AsyncIterator, AsyncIterable, AsyncGenerator, Iterator)
    if is_stream or (is_generator and origin in (Iterable, Generator)):
        item = next(iter(typing.get_args(annotation)), Any)
        return type(None) if item is None else item
    return ...


def members(annotation: Any) -> list[Any]:
    """The types that a value may have: a union's, or the one, without `Annotated`. Literal text is `str`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return members(arguments[0])
    if origin is typing.Literal and all(type(each) is str for each in arguments):
        return [str]
    return [each for one in arguments for each in members(one)] if origin in _UNIONS else [annotation]


def note(annotation: Any) -> str | None:
    """The text of `Annotated[str, "Its title."]`, also with `| None` after it."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        texts = [each.documentation if isinstance(each, Doc) else each for each in arguments[1:]]
        texts = [inspect.cleandoc(each) for each in texts if isinstance(each, str)]
        return texts[-1] if texts else note(arguments[0])
    others = [each for each in arguments if each is not type(None)]
    return note(others[0]) if origin in _UNIONS and len(others) == 1 else None


def items(annotation: Any) -> list[Any]:
    """The types that the items of a list or a `Sequence` may have; none if it is neither."""
    is_list = typing.get_origin(annotation) in (list, Sequence)
    return [each for one in typing.get_args(annotation) for each in members(one)] if is_list else []


def _parts(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """A generic type and its arguments. pydantic's models keep theirs in a place of their own."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation is not BaseModel:
        generic = annotation.__pydantic_generic_metadata__
        return generic["origin"] or annotation, generic["args"] or generic["parameters"]
    return typing.get_origin(annotation), typing.get_args(annotation)


def type_variables(annotation: Any) -> Iterator[TypeVar]:
    if isinstance(annotation, TypeVar):
        yield annotation
    for each in _parts(annotation)[1]:
        yield from type_variables(each)


def substituted(annotation: Any, given: Mapping[Any, Any]) -> Any:
    """The type, with each type variable that `given` has replaced."""
    if given.keys().isdisjoint(type_variables(annotation)):
        return annotation
    if isinstance(annotation, TypeVar):
        return given[annotation]
    origin, arguments = _parts(annotation)
    replaced = tuple(substituted(each, given) for each in arguments)
    return functools.reduce(operator.or_, replaced) if origin in _UNIONS else origin[replaced]


def type_arguments(cls: type, given: Mapping[Any, Any] | None = None) -> dict[type, Mapping[Any, Any]]:
    """For each generic class among its ancestors, the type that each variable was given on the way."""
    found: dict[type, Mapping[Any, Any]] = {}
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if isinstance(origin := typing.get_origin(base) or base, type):
            arguments = (substituted(each, given or {}) for each in typing.get_args(base))
            own = dict(zip(getattr(origin, "__parameters__", ()), arguments, strict=False))
            found = {**type_arguments(origin, own), origin: own, **found}
    return found
