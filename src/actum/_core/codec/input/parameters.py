"""An action's parameters, as one type that pydantic can compile."""

import inspect
import types
import typing
from collections.abc import Sequence
from typing import Annotated, Any, Literal, cast

from pydantic import ConfigDict, GetCoreSchemaHandler
from pydantic_core import core_schema
from typing_extensions import TypedDict

from actum._core.codec.annotations import is_field

_SCALARS = (str, int, float, bool, type(None))
_CONTAINERS = (list, dict, typing.Union, types.UnionType)


def input_type(parameters: Sequence[inspect.Parameter]) -> Any:
    """A `TypedDict` with a key for each parameter, which allows no other key. Or what compiles as that would."""
    if all(map(_is_plain, parameters)):
        return _PlainInput(parameters)
    model = cast(Any, TypedDict)("Input", {each.name: _with_default(each) for each in parameters})
    model.__pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)
    return model


class _PlainInput:
    """Parameters that need no `Field`. A test holds their schema to be the same as the `TypedDict`'s.

    For any `TypedDict`, pydantic imports all that `Field` needs, which is a tenth of a small server's start.
    """

    def __init__(self, parameters: Sequence[inspect.Parameter]) -> None:
        self._parameters = parameters

    def __get_pydantic_core_schema__(
        self, _: object, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        fields = {}
        for each in self._parameters:
            schema, is_required = handler.generate_schema(each.annotation), each.default is each.empty
            if not is_required:
                schema = core_schema.with_default_schema(schema, default=each.default)
            fields[each.name] = core_schema.typed_dict_field(schema, required=is_required)
        config = core_schema.CoreConfig(title="Input", extra_fields_behavior="forbid", allow_inf_nan=False)
        return core_schema.typed_dict_schema(fields, extra_behavior="forbid", config=config)


def _with_default(parameter: inspect.Parameter) -> Any:
    from pydantic import Field

    default = parameter.default
    if default is parameter.empty:
        return parameter.annotation
    return Annotated[parameter.annotation, default if is_field(default) else Field(default=default)]


def _is_plain(parameter: inspect.Parameter) -> bool:
    default = parameter.default
    return (default is parameter.empty or type(default) in _SCALARS) and _is_plain_type(parameter.annotation)


def _is_plain_type(annotation: Any) -> bool:
    """Whether it is made of JSON's own types alone, so that it has no `Field` and no use for the config."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return all(type(each) in _SCALARS for each in arguments)
    if origin in _CONTAINERS:
        return all(map(_is_plain_type, arguments))
    return any(annotation is each for each in (*_SCALARS, list, dict, Any))
