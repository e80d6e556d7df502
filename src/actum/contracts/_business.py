"""A declared error on the wire."""

import typing
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json, to_json
from typing_extensions import NotRequired, TypedDict  # noqa: UP035

from actum.contracts._errors import ActionError
from actum.contracts._output import OutputCodec


class ErrorSpec:
    def __init__(self, cls: type[ActionError], names: Mapping[str, Any] | None) -> None:
        self.cls = cls
        self.code = cls.__name__
        self.status = cls._status
        self.message = cls._message
        hints = typing.get_type_hints(cls, localns=names, include_extras=True)
        fields = {
            name: NotRequired[hints[name]] if hasattr(cls, name) else hints[name] for name in cls._fields
        }
        self._codec = OutputCodec(TypedDict(self.code, fields))  # type: ignore[operator]
        #: The schema of the failure object's `value`.
        self.schema = self._codec.schema

    def to_json(self, error: ActionError) -> dict[str, Any]:
        """Raises `BadResult` if a field breaks its type."""
        value = self._codec.encode({name: getattr(error, name) for name in self.cls._fields})
        return {"kind": "business", "code": self.code, "message": self.message, "value": from_json(value)}

    def from_value(self, value: Any) -> ActionError:
        """Raises `BadResult` if `value` isn't this error's fields."""
        return self.cls(**self._codec.decode(to_json(value)))


def error_spec(cls: type[ActionError], names: Mapping[str, Any] | None = None) -> ErrorSpec:
    """Compiled once for each class. `names` are the local names that its annotations may use."""
    spec: ErrorSpec | None = vars(cls).get("_spec")
    if spec is None:
        spec = cls._spec = ErrorSpec(cls, names)  # type: ignore[attr-defined]
    return spec
