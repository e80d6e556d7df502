"""JSON that Actum only passes on, and so must keep as it was written."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json


class JsonObject(dict[str, Any]):
    """A JSON object's members as Python values, with the bytes that they were read from. Don't change one.

    The values may have lost something: a `float` has 17 digits, and a `dict` has each key once. So read the
    members, but send `json`.
    """

    def __init__(self, written: bytes, members: Mapping[str, Any]) -> None:
        dict.__init__(
            self, members
        )  # `super()` is slow before Python 3.12, and each relayed call comes here.
        self.json = written

    def shown(self) -> str:
        """For a person to read: every digit and every repeated key, without needless escapes or spaces."""
        value = json.loads(
            self.json, parse_int=_WrittenJson, parse_float=_WrittenJson, object_pairs_hook=_object_text
        )
        return _text(value)


class _WrittenJson(str):
    """A value that is already written as JSON."""


def _object_text(pairs: list[tuple[str, Any]]) -> _WrittenJson:
    return _WrittenJson("{" + ",".join(f"{_text(key)}:{_text(value)}" for key, value in pairs) + "}")


def _text(value: Any) -> str:
    if isinstance(value, _WrittenJson):
        return str(value)
    if isinstance(value, list):
        return "[" + ",".join(map(_text, value)) + "]"
    return to_json(value).decode()
