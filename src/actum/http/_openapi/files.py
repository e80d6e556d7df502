"""How an operation takes and gives files: as a form's parts, and as the response's own bytes."""

from actum._core.action.spec import ActionSpec
from actum._core.codec.input.closed import closed_schema
from actum._core.schema.text import text_fields
from actum._core.schema.walk import Schema, without_null
from actum.http._openapi.components import Components

_BYTES = {"type": "string", "format": "binary"}


def input_schema(action: ActionSpec) -> Schema:
    """The action's input, as HTTP takes it. A form can't hold null, so its optional parts are left out instead."""
    schema = closed_schema(action)
    if not action.files:
        return schema
    fields = {key: without_null(each) for key, each in schema["properties"].items()}
    for key, is_list in action.files.items():
        about = {name: each for name, each in fields[key].items() if name in ("title", "description")}
        fields[key] = fields[key] | {"items": _BYTES} if is_list else about | _BYTES
    return schema | {"properties": fields}


def add_files(operation: Schema, action: ActionSpec, components: Components) -> None:
    if action.files:
        fields = text_fields(action.input.schema)
        # A list is repeated by default, but Swagger UI joins its items with commas unless it is told so.
        encoding = {
            key: {"style": "form", "explode": True} if each.is_plain else {"contentType": "application/json"}
            for key, each in fields.items()
            if key not in action.files and (each.is_list or not each.is_plain)
        }
        form = {"schema": components.place(input_schema(action), is_input=True)}
        if encoding:
            form["encoding"] = encoding
        operation["requestBody"]["content"] = {"multipart/form-data": form}
    if action.returns == "file":
        name = {"description": "The file's name.", "schema": {"type": "string"}}
        operation["responses"]["200"] = {
            "description": "The file, with its own media type.",
            "headers": {"Content-Disposition": name},
            "content": {"*/*": {"schema": dict(_BYTES)}},
        }
