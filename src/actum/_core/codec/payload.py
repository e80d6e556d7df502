"""Input that a host built in its JSON shape, and in which it may have left Python values."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from actum._core.codec.input.codec import InputCodec
from actum._core.errors import InvalidInput


def encode_payload(value: object) -> bytes:
    """Raises `InvalidInput` only for what can't be written down. Decoding judges the rest."""
    try:
        return to_json(_as_input(value))
    except (ValueError, RecursionError) as error:
        message = "The input has text that is not UTF-8, or a value with no JSON form"
        raise InvalidInput([{"path": [], "message": message}]) from error


def _as_input(value: object) -> object:
    """Left to itself, pydantic would write them as output: a secret as stars, a model by its other aliases."""
    if isinstance(value, Mapping):
        return {key: _as_input(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_as_input(each) for each in value]
    if hasattr(value, "get_secret_value"):
        return _as_input(value.get_secret_value())
    cls: type = type(value)
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(cls):
        return from_json(_codec(cls).encode({"value": value}))
    return value


@functools.lru_cache
def _codec(cls: type) -> InputCodec:
    return InputCodec([inspect.Parameter("value", inspect.Parameter.POSITIONAL_ONLY, annotation=cls)], {})


def as_one_line(item: bytes) -> bytes:
    """In JSON a raw line break is only white space. The other three end a line for Python's `splitlines`."""
    for mark in "\x85\u2028\u2029":
        item = item.replace(mark.encode(), b"\\u%04x" % ord(mark))
    return item.translate(None, b"\r\n")
