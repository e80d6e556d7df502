"""A result: checked and encoded for the wire, and decoded again for a caller."""

import re
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic_core import (
    PydanticSerializationError,
    SchemaSerializer,
    SchemaValidator,
    ValidationError,
    from_json,
    to_json,
)

from actum._core.codec.compiler import compile_type
from actum._core.codec.core_schema import all_nodes
from actum._core.codec.input.large import Decoder
from actum._core.codec.input.unions import discriminated
from actum._core.codec.issues import issues
from actum._core.codec.numbers import from_numpy
from actum._core.codec.output import validators
from actum._core.codec.output.computed import checking_serializer
from actum._core.codec.rebuilding import serializer_of
from actum._core.errors import describe

if TYPE_CHECKING:  # Neither is needed until a result is, so start-up leaves them out.
    from actum._core.codec.output.columns import QuickCheck
    from actum._core.codec.output.conversion import Converter

#: The two ways in which pydantic's serializers quote a value. The second is cut to the message's end.
_QUOTED_VALUE = re.compile(r"input_value=.*?, (?=input_type=)| with value `.*", re.DOTALL)


class BadResult(Exception):
    """A value breaks its declared type. The message leaves the value out, so it can be logged; `cause` has it."""

    def __init__(self, cause: ValueError) -> None:
        found = describe(issues(cause)) if isinstance(cause, ValidationError) else str(cause)
        super().__init__(f"The value breaks its declared type: {_QUOTED_VALUE.sub('', found)}")
        self.cause = cause


class _Writer:
    """Checks and writes the values of a pydantic-core schema."""

    def __init__(self, core: Any, sure: type | None = None) -> None:
        self._declared, self._core = core, discriminated(core)
        self._has_rules, self._has_untyped = validators.survey(core)
        if self._has_untyped and any(each.get("computed_fields") for each in all_nodes(core)):
            self._serializer = checking_serializer(self._core)
        else:
            self._serializer = SchemaSerializer(core) if self._core == core else serializer_of(self._core)
        #: A value of exactly this class can't break the type. Asking for the check costs more than encoding it.
        self._sure = sure

    def encode(self, value: Any) -> bytes:
        """The declared fields as JSON, converted if that loses nothing. Raises `BadResult`."""
        try:
            if type(value) is self._sure:
                return self._serializer.to_json(value)
            quick, sifted = self._quick, None
            if quick and quick.is_plain and (encoded := quick.write(sifted := quick.sift(value))):
                return encoded
            encoded = self._serializer.to_json(value, by_alias=True, warnings="error")
            # The serializer checks plain types but no constraint or class, and writes null for any None or NaN.
            if self._has_rules or encoded.find(b"null") >= 0:
                if (
                    not quick
                    or len(encoded) < quick.worth_from
                    or not quick.passes(sifted or quick.sift(value))
                ):
                    self._check(value)
                if self._has_untyped:
                    _refuse_nan(value, encoded, self._serializer)
            return encoded
        except (PydanticSerializationError, ValueError) as unconverted:
            try:
                return self._checked(self._converter.convert(value), self._converter.serializer)
            except (PydanticSerializationError, ValueError) as error:
                raise BadResult(error) from None
            except Exception:  # A value that holds itself, or a validator that didn't expect it.
                raise BadResult(unconverted) from None

    def _takes(self, value: Any) -> bool:
        """Whether the value has this type just as it is."""
        try:
            self._checked(value, self._serializer)
        except (PydanticSerializationError, ValueError):
            return False
        return True

    def _checked(self, value: Any, serializer: SchemaSerializer) -> bytes:
        """Writes with no shortcut. Raises `ValueError`."""
        encoded = serializer.to_json(value, by_alias=True, warnings="error", fallback=_numpy_only)
        self._check(value)
        if self._has_untyped:
            _refuse_nan(value, encoded, serializer)
        return encoded

    def _check(self, value: Any) -> None:
        """Raises `ValueError`."""
        try:
            self._checker.validate_python(value, strict=False)
        except AttributeError as error:  # A dataclass lacks a field that the serializer didn't read.
            raise ValueError(str(error)) from error

    @cached_property
    def _checker(self) -> SchemaValidator:
        return validators.checker(self._core)

    @cached_property
    def _converter(self) -> "Converter":
        from actum._core.codec.output.conversion import Converter

        return Converter(self._core, lambda member: _Writer(member)._takes)

    @cached_property
    def _quick(self) -> "QuickCheck | None":
        if not self._has_rules:
            return None
        from actum._core.codec.output.columns import QuickCheck

        return QuickCheck(self._core)


def _numpy_only(value: Any) -> Any:
    """What to write for a value that pydantic has no JSON for."""
    if (plain := from_numpy(value)) is value:
        raise PydanticSerializationError(f"Unable to serialize unknown type: {type(value)}")
    return plain


def _refuse_nan(value: Any, encoded: bytes, serializer: SchemaSerializer) -> None:
    """Finds NaN and infinity in the parts that have no type."""
    if encoded.find(b"null") >= 0 or encoded.find(b"NaN") >= 0 or encoded.find(b"Infinity") >= 0:
        plain = serializer.to_python(value, warnings=False)
        written = to_json(plain, bytes_mode="base64", fallback=_numpy_or_nothing)
        from_json(written, allow_inf_nan=False)


def _numpy_or_nothing(value: Any) -> Any:
    return None if (plain := from_numpy(value)) is value else plain


class OutputCodec(_Writer):
    """A result's type: its JSON Schema, and its values to and from JSON."""

    def __init__(self, annotation: Any) -> None:
        core, self.schema = compile_type(annotation, "serialization")
        super().__init__(core, annotation if annotation in (str, int, bool, type(None)) else None)

    def decode(self, encoded: bytes) -> Any:
        """The value that `encode` wrote, less fields that this type doesn't know. Raises `BadResult`."""
        try:
            return self._reader.validate_json(encoded)
        except ValidationError as error:
            raise BadResult(error) from None

    def conform(self, encoded: bytes) -> bytes:
        """A result that was encoded under another declaration, held to this one. Raises `BadResult`."""
        validator, serializer = self._as_sent
        try:
            return serializer.to_json(validator.validate_json(encoded), warnings=False)
        except ValidationError as error:
            raise BadResult(error) from None

    @cached_property
    def _as_sent(self) -> tuple[Decoder, SchemaSerializer]:
        schema = validators.as_sent(self._declared)
        return Decoder(schema), SchemaSerializer(discriminated(schema))

    @cached_property
    def _reader(self) -> Decoder:
        return validators.reader(self._declared)


class OutputCodecs:
    """One contract's codecs. Many of its actions have the same result, which is then compiled once."""

    def __init__(self) -> None:
        self._made: dict[str, tuple[Any, OutputCodec]] = {}

    def of(self, annotation: Any) -> OutputCodec:
        # Types that are equal may still differ in their schemas, as `int | str` and `str | int` do.
        made = self._made.get(written := repr(annotation))
        if made is None or made[0] != annotation:
            made = self._made[written] = annotation, OutputCodec(annotation)
        return made[1]
