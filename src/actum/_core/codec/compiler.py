"""A Python type, compiled to pydantic-core's schema and to JSON Schema."""

import json
import re
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import core_schema

from actum._core.codec.input.unions import discriminated
from actum._core.codec.rebuilding import core_schema_of
from actum._core.schema.patterns import Flagged
from actum._core.schema.walk import KEY_PATTERNS, Schema, transform


class SchemaGenerator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # It would only repeat the field's name.

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        return self._zoned(super().datetime_schema(schema), schema.get("tz_constraint"))

    def time_schema(self, schema: core_schema.TimeSchema) -> JsonSchemaValue:
        return self._zoned(super().time_schema(schema), schema.get("tz_constraint"))

    def _zoned(self, result: JsonSchemaValue, zone: object) -> JsonSchemaValue:
        """The formats "date-time" and "time" promise a zone, and clients hold results to that."""
        if zone == "naive" or (zone is None and self.mode == "serialization"):
            result.pop("format", None)
        return result

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        """JSON's keys are strings, so pydantic's schema says nothing of keys that must be numbers."""
        result = super().dict_schema(schema)
        if pattern := KEY_PATTERNS.get(schema.get("keys_schema", {}).get("type", "")):
            result["propertyNames"] = {"pattern": pattern}
        return result

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        result = super().str_schema(schema)
        if isinstance(pattern := schema.get("pattern"), re.Pattern) and pattern.flags != re.UNICODE:
            result["pattern"] = Flagged(pattern.pattern)
        return result

    def ser_schema(self, schema: Any) -> JsonSchemaValue | None:
        """A serializer with no return annotation may write anything. pydantic supposes the field's own type."""
        if schema["type"] in ("function-plain", "function-wrap") and "return_schema" not in schema:
            function = getattr(schema["function"], "func", schema["function"])
            if not str(getattr(function, "__module__", "")).startswith(("pydantic.", "pydantic_")):
                return {}
        return super().ser_schema(schema)

    def encode_default(self, dft: Any) -> Any:
        if dft is None or type(dft) in (int, bool, str):  # pydantic would compile a serializer for each.
            return dft
        encoded = super().encode_default(dft)
        # A set's order differs between processes, and approvals are digests of these schemas.
        return sorted(encoded, key=repr) if isinstance(dft, set | frozenset) else encoded

    def is_subclass_schema(self, schema: core_schema.IsSubclassSchema) -> JsonSchemaValue:
        return self.handle_invalid_for_json_schema(schema, "a class")


def compile_type(annotation: Any, mode: JsonSchemaMode) -> tuple[Any, Schema]:
    """The core schema and the JSON Schema.

    Raises `NameError` while the type names something undefined, and `AmbiguousUnion`.
    """
    core = core_schema_of(annotation)
    schema = json_schema_of(core, mode, SchemaGenerator())
    discriminated(core, must=True)
    return core, schema


def json_schema_of(core: Any, mode: JsonSchemaMode, generator: SchemaGenerator) -> Schema:
    return transform(generator.generate(core, mode), _without_infinite_default)


def _without_infinite_default(node: Schema) -> Schema:
    if "default" in node:
        try:
            json.dumps(node["default"], allow_nan=False)
        except ValueError:
            del node["default"]
    return node
