"""Mending arguments that failed to decode, guided by the input's schema."""

from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from actum.contracts._schemas import Schema, allows, alternatives


def repair(value: Any, root: Schema, *, from_model: bool = True) -> Any:
    """Read 3.0 as an integer, as JSON Schema does. A model's JSON that came as a string is parsed, where no
    string can stand.
    """

    def mend(value: Any, schemas: list[Any]) -> Any:
        if not isinstance(value, str | float | dict | list):
            return value
        options = [option for schema in schemas for option in alternatives(schema, root)]
        if not options:
            return value
        if from_model and isinstance(value, str) and not any(allows(each, "string") for each in options):
            with suppress(ValueError):
                value = from_json(value, allow_inf_nan=False)
        if (
            isinstance(value, float)
            and value.is_integer()
            and any(o.get("type") == "integer" for o in options)
        ):
            return int(value)
        if isinstance(value, dict):
            objects = [option for option in options if allows(option, "object")]
            return {key: mend(each, _properties(objects, key)) for key, each in value.items()}
        if isinstance(value, list):
            arrays = [option for option in options if allows(option, "array")]
            return [mend(each, [_item(o, index) for o in arrays]) for index, each in enumerate(value)]
        return value

    return mend(value, [root])


def _properties(objects: list[Schema], key: str) -> list[Any]:
    named = [each["properties"][key] for each in objects if key in each.get("properties", ())]
    maps = [each for each in objects if "properties" not in each]
    return named + [each.get("additionalProperties", True) for each in maps]


def _item(array: Schema, index: int) -> Any:
    prefix = array.get("prefixItems", ())
    return prefix[index] if index < len(prefix) else array.get("items", True)
