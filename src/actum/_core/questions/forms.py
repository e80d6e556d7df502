"""What a person is shown of a handler's question: its text, and the form that asks for the answer."""

import functools
import inspect

from actum._core.codec.input.codec import InputCodec
from actum._core.schema.walk import Schema, inline, portable

_FORMATS = ("email", "uri", "date", "date-time")


def plain(message: str) -> str:
    """A handler's own text, which may quote arguments. It keeps its lines."""
    from actum._os.terminal import visible  # It brings click, which few services need.

    return "\n".join(map(visible, message.split("\n")))


@functools.lru_cache(256)
def form_of(model: type) -> tuple[Schema, InputCodec]:
    """The schema that MCP's forms allow, and what reads an answer. Raises `TypeError` unless `model` is flat."""
    codec = InputCodec([inspect.Parameter("it", inspect.Parameter.POSITIONAL_ONLY, annotation=model)], {})
    # A client labels a field with its title, so an enum's own name must not become that.
    named = {name: _untitled(each) for name, each in codec.schema.get("$defs", {}).items()}
    schema = portable(inline({**_untitled(codec.schema), "$defs": named}), is_input=True)
    if "properties" not in schema:
        raise TypeError(f"ask() was given {model!r}. Give a pydantic model, a dataclass or a TypedDict.")
    fields = {name: _form_field(model, name, each) for name, each in schema["properties"].items()}
    required = {"required": schema["required"]} if "required" in schema else {}
    return {"type": "object", "properties": fields, **required}, codec


def _untitled(schema: Schema) -> Schema:
    return {key: each for key, each in schema.items() if key != "title"}


def _form_field(model: type, name: str, field: Schema) -> Schema:
    if "type" not in field:  # A Decimal is a number or a string, and an optional value may be null.
        kinds = [each for each in field.pop("anyOf", ()) if each.get("type") != "null"]
        if len(kinds) == 1 or {each.get("type") for each in kinds} == {"number", "string"}:
            field = kinds[0] | field
    if field.get("type") == "number" and isinstance(field.get("default"), str):
        try:
            field["default"] = float(field["default"])
        except ValueError:
            del field["default"]
    if "const" in field:
        field["enum"] = [field.pop("const")]
    if field.get("format") not in _FORMATS:
        field.pop("format", None)
    item = field.get("items", {})
    if "const" in item:
        item["enum"] = [item.pop("const")]
    choices = item.get("enum") or [each.get("const") for each in item.get("anyOf", ())]
    is_choices = field.get("type") == "array" and {type(each) for each in choices} == {str}
    if not is_choices and field.get("type") not in ("string", "number", "integer", "boolean"):
        raise TypeError(
            f"A form can't ask for {model.__name__}.{name}. "
            "Give each field a string, a number, a boolean, a choice, or a list of choices that are strings."
        )
    return field
