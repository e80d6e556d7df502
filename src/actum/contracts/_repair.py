"""Mending the arguments that models send, guided by the input's schema."""

from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from actum.contracts._schemas import Schema, allows, alternatives


def repair(value: Any, root: Schema) -> Any:
    """Parse JSON that came as a string where no string can stand, and read 3.0 as an integer."""
    return _repair(value, [root], root)


def _repair(value: Any, schemas: list[Any], root: Schema) -> Any:
    options = [option for schema in schemas for option in alternatives(schema, root)]
    if not options:
        return value
    if isinstance(value, str) and not any(allows(option, "string") for option in options):
        with suppress(ValueError):
            value = from_json(value, allow_inf_nan=False)
    if isinstance(value, float) and value.is_integer() and any(o.get("type") == "integer" for o in options):
        return int(value)
    if isinstance(value, dict):
        objects = [option for option in options if allows(option, "object")]
        return {key: _repair(each, _properties(objects, key), root) for key, each in value.items()}
    if isinstance(value, list):
        arrays = [option for option in options if allows(option, "array")]
        return [_repair(each, [_item(o, index) for o in arrays], root) for index, each in enumerate(value)]
    return value


def _properties(objects: list[Schema], key: str) -> list[Any]:
    named = [each["properties"][key] for each in objects if key in each.get("properties", ())]
    maps = [each for each in objects if "properties" not in each]
    return named + [each.get("additionalProperties", True) for each in maps]


def _item(array: Schema, index: int) -> Any:
    prefix = array.get("prefixItems", ())
    return prefix[index] if index < len(prefix) else array.get("items", True)
