"""The small schemas that every part of the document is written with."""

from collections.abc import Sequence

from actum._core.schema.walk import Schema

TEXT = {"type": "string"}


def object_with(required: Sequence[str] | None = None, /, **properties: Schema) -> Schema:
    """All of its properties are required, unless `required` names some."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties if required is None else required),
    }
