"""Compiling a schema that Actum has rewritten. This is the only file that uses pydantic-core's private arguments.

Left to itself, pydantic-core takes a model's own validator or serializer wherever it meets the model, and
ignores what the schema says of it. `_use_prebuilt=False` stops that.
"""

from typing import Any

from pydantic_core import SchemaSerializer, SchemaValidator


def validator_of(schema: Any, config: Any = None) -> SchemaValidator:
    return SchemaValidator(schema, config, _use_prebuilt=False)


def serializer_of(schema: Any, config: Any = None) -> SchemaSerializer:
    return SchemaSerializer(schema, config, _use_prebuilt=False)
