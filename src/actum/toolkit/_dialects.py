"""A tool's definition as each provider's API takes it."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

from actum import ContractError
from actum._core.schema.walk import Schema, portable
from actum._core.service.tools import ServedTool
from actum.toolkit._subsets import flat_root, for_gemini, for_strict_mode

Dialect = Literal["openai", "openai-responses", "anthropic", "gemini", "mcp"]

# Some providers have since allowed more, but not on each of the platforms that resell their models.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_ANTHROPIC_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def _head(served: ServedTool, dialect: str) -> dict[str, Any]:
    name = served.tool.name
    if not _NAME.fullmatch(name):
        rule = "1 to 64 letters, digits, '_' and '-'"
    elif dialect == "gemini" and not (name[0].isalpha() or name[0] == "_"):
        rule = "a letter or '_' first"
    else:
        return {"name": name, "description": served.tool.description}
    raise ContractError(
        f"{served.action.id}: the {dialect} dialect can't take the tool name {name}. "
        f"Give it a tool_name= with {rule}."
    )


def _input(served: ServedTool, *, shows_null: bool = False) -> Schema:
    return flat_root(portable(served.action.input.schema, is_input=True, shows_null=shows_null))


def _openai_function(served: ServedTool) -> dict[str, Any]:
    strict = for_strict_mode(served.action.input.schema)
    return _head(served, "openai") | {"parameters": strict or _input(served), "strict": strict is not None}


def _anthropic(served: ServedTool) -> dict[str, Any]:
    schema = _input(served)
    for key in schema["properties"]:
        if not _ANTHROPIC_KEY.fullmatch(key):
            raise ContractError(
                f"{served.action.id}: the anthropic dialect can't take the parameter name {key!r}. "
                "Rename or alias it, with 1 to 64 ASCII letters, digits, '_', '.' and '-'."
            )
    return _head(served, "anthropic") | {"input_schema": schema}


def _gemini(served: ServedTool) -> dict[str, Any]:
    # Gemini can hold a model to the schema, and then words would not let it send null.
    return _head(served, "gemini") | {"parameters_json_schema": for_gemini(_input(served, shows_null=True))}


DIALECTS: Mapping[str, Callable[[ServedTool], dict[str, Any]]] = {
    "openai": lambda served: {"type": "function", "function": _openai_function(served)},
    "openai-responses": lambda served: {"type": "function", **_openai_function(served)},
    "anthropic": _anthropic,
    "gemini": _gemini,
    "mcp": ServedTool.definition,
}
