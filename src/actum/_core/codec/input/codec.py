"""An action's input: JSON to arguments for the handler, and arguments to JSON for a caller."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from pydantic_core import PydanticSerializationError, SchemaSerializer, ValidationError, from_json, to_json

from actum._core.codec.compiler import compile_type
from actum._core.codec.core_schema import all_nodes
from actum._core.codec.injected import refuse_foreign
from actum._core.codec.input import validators
from actum._core.codec.input.budget import HeldArguments, share_for
from actum._core.codec.input.cost import BulkLimit
from actum._core.codec.input.parameters import input_type
from actum._core.codec.input.patterns import COMPILED, Compiled, is_pattern
from actum._core.codec.issues import issues
from actum._core.codec.numbers import ROUNDED, refuse_overflow, rounded_numbers
from actum._core.errors import InvalidInput
from actum._core.schema.walk import Schema

_CONFIG: Any = {"allow_inf_nan": False}
_LETTER_N, _LETTER_I = ord("N"), ord("I")
_PATH_MARK = to_json(validators.PATH_KEY)[:-1]


class InputCodec:
    def __init__(self, parameters: Sequence[inspect.Parameter], descriptions: Mapping[str, str]) -> None:
        """`parameters` have resolved annotations, and leave out `self`."""
        for parameter in parameters:
            refuse_foreign(parameter)
        self.names = tuple(parameter.name for parameter in parameters)
        #: Whether the one positional-only parameter is the whole input.
        self.whole = bool(parameters) and parameters[0].kind is inspect.Parameter.POSITIONAL_ONLY
        #: Input of up to this size needs no look at its bulk or its numbers. The first call works it out.
        self._plain_up_to = -1
        #: Up to this size, it needs only a quick look at its bulk.
        self._small_up_to = -1
        self.schema: Schema
        if self.whole:
            self._core, self.schema = compile_type(parameters[0].annotation, "validation")
            if self.names[0] in descriptions:
                self.schema["description"] = descriptions[self.names[0]]
            self._validator = validators.decoder(self._core, _CONFIG, None)
            return
        model = input_type(parameters)
        self._core, self.schema = compile_type(model, "validation")
        self._validator = validators.decoder(self._core, _CONFIG, model)
        self.schema.pop("title", None)
        declared = self._core.get("schema", self._core)["fields"]
        for name, text in descriptions.items():
            key = validators.input_key(name, declared.get(name, {}))
            self.schema["properties"].get(key, {}).setdefault("description", text)

    def decode(self, payload: bytes) -> dict[str, Any]:
        """The arguments by name. Raises `InvalidInput`, or `Overloaded` if there is no memory for them now."""
        share = None
        try:
            size = len(payload)
            if size <= self._plain_up_to or (size <= self._small_up_to and self._bulk.is_cheap(payload)):
                value = self._validator.validate_small(payload)
            else:
                share = share_for(payload, self._bulk)
                value = self._validate_with_care(payload)
        except ValidationError as error:
            del share  # The error's traceback would keep it.
            raise InvalidInput(issues(error, payload)) from error
        # pydantic reads these two constants, which JSON doesn't have. Searching for one byte first is quickest.
        if (_LETTER_N in payload and payload.find(b"NaN") >= 0) or (
            _LETTER_I in payload and payload.find(b"Infinity") >= 0
        ):
            try:
                from_json(payload, allow_inf_nan=False)
            except ValueError as error:
                raise InvalidInput([{"path": [], "message": f"Invalid JSON: {error}"}]) from error
        arguments = {self.names[0]: value} if self.whole else value
        return arguments if share is None else HeldArguments(arguments, share)

    def _validate_with_care(self, payload: bytes) -> Any:
        if self._has_untyped_parts:
            try:
                refuse_overflow(payload)
            except ValueError as error:
                raise InvalidInput([{"path": [], "message": f"Invalid JSON: {error}"}]) from error
        if not self._has_decimals and not self._has_patterns:
            if not self._has_untyped_parts:
                self._small_up_to = self._validator.most_small
                self._plain_up_to = min(self._bulk.harmless, self._small_up_to)
            return self._validator.validate_json(payload)
        rounded = ROUNDED.set(rounded_numbers(payload) if self._has_decimals else {})
        compiled = COMPILED.set(Compiled())
        try:
            return self._validator.validate_json(payload)
        finally:
            ROUNDED.reset(rounded)
            COMPILED.reset(compiled)

    def encode(self, named: Mapping[str, Any]) -> bytes:
        """Python arguments by name, in the shape that `decode` expects. `decode` is what judges them."""
        if unknown := [name for name in named if name not in self.names]:
            raise InvalidInput({"path": [name], "message": "Unknown field"} for name in unknown)
        try:
            payload = self._writer.to_json(
                named[self.names[0]] if self.whole else named, by_alias=True, round_trip=True, warnings=False
            )
        except PydanticSerializationError as error:
            raise InvalidInput([{"path": [], "message": "An argument has no JSON form"}]) from error
        return to_json(_nested(from_json(payload))) if payload.find(_PATH_MARK) >= 0 else payload

    @cached_property
    def mend_first(self) -> bool:
        """Whether a model's input is mended before decoding. Otherwise waiting for a failure comes to the same."""
        return validators.depends_on_mending(self._core)

    @cached_property
    def _bulk(self) -> BulkLimit:
        return BulkLimit(self._core)

    @cached_property
    def _has_decimals(self) -> bool:
        return any(node["type"] == "decimal" for node in all_nodes(self._core))

    @cached_property
    def _has_patterns(self) -> bool:
        return any(map(is_pattern, all_nodes(self._core)))

    @cached_property
    def _has_untyped_parts(self) -> bool:
        return validators.has_untyped_parts(self._core)

    @cached_property
    def _writer(self) -> SchemaSerializer:
        return validators.writer(self._core, _CONFIG)


def _nested(value: Any) -> Any:
    """Put the values whose keys stand for an `AliasPath` at that path."""
    if isinstance(value, list):
        return [_nested(each) for each in value]
    if not isinstance(value, dict):
        return value
    result: Any = {}
    for key, each in value.items():
        prefix = validators.PATH_KEY
        result = _placed(
            result, from_json(key[len(prefix) :]) if key.startswith(prefix) else [key], _nested(each)
        )
    return result


def _placed(container: Any, path: list[Any], value: Any) -> Any:
    if not path:
        return value
    step, *rest = path
    if isinstance(step, int):
        container = container or []
        container += [None] * (max(step + 1, -step) - len(container))
    else:
        container = container or {}
        container.setdefault(step, None)
    container[step] = _placed(container[step], rest, value)
    return container
