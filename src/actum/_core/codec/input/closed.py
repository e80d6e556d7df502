"""An input's JSON Schema that also says which of its objects refuse unknown keys.

The codec's own schema says so only where a model itself forbids them, because approvals are digests of it.
"""

from typing import Any

from actum._core.action.spec import ActionSpec
from actum._core.codec.compiler import SchemaGenerator, json_schema_of
from actum._core.codec.input.codec import InputCodec
from actum._core.codec.input.validators import refuses_unknown_keys
from actum._core.schema.walk import Schema


class _ClosingGenerator(SchemaGenerator):
    def model_schema(self, schema: Any) -> Schema:
        return _marked(super().model_schema(schema), schema)

    def dataclass_schema(self, schema: Any) -> Schema:
        return _marked(super().dataclass_schema(schema), schema)

    def typed_dict_schema(self, schema: Any) -> Schema:
        return _marked(super().typed_dict_schema(schema), schema)


def _marked(result: Schema, node: Any) -> Schema:
    if "properties" in result and refuses_unknown_keys(node):
        result.setdefault("additionalProperties", False)
    return result


def closed_schema(action: ActionSpec) -> Schema:
    codec = action.input
    if not isinstance(codec, InputCodec) or not (codec.whole or "$defs" in codec.schema):
        return codec.schema
    closed = json_schema_of(codec._core, "validation", _ClosingGenerator())
    # Only the root has the docstring's text. Every other object is a definition.
    return codec.schema | {key: closed[key] for key in ("$defs", "additionalProperties") if key in closed}
