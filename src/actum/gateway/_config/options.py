"""The checks of an entry's options. `server.py` names one in the annotation of each option.

A check takes the option's key and its value. It returns the value to keep, or raises a `ConfigError` that names
the fix. Where a value may be a secret, the message names its place and type, and never shows it.
"""

import os
import re
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

from actum._extras import extra
from actum._os.sandbox.grants import Sandbox

_HEADER = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_OWN_HEADER = re.compile(
    r"content-length|transfer-encoding|accept-encoding|mcp-(session-id|protocol-version|method|name)", re.I
)
_SCOPE = re.compile(r"[!#-\[\]-~]+")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_YEAR = 365 * 24 * 3600


class ConfigError(ValueError):
    """A server's settings, or a file of them, can't be used. The message names the fix."""


def as_text(key: str, value: object) -> str:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, str):
        raise ConfigError(f"{key} must be text, not {_kind(value)}. Give one string, in quotes.")
    if _NOT_TEXT.search(value):
        raise ConfigError(f"{key} holds a null character or half a surrogate pair. Remove it.")
    return value


def as_texts(key: str, values: object) -> tuple[str, ...]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise ConfigError(f'{key} must be a list, not {_kind(values)}. Write it as ["one", "two"].')
    return tuple(as_text(f"{key}[{index}]", each) for index, each in enumerate(values))


def as_names(key: str, values: object) -> tuple[str, ...]:
    return tuple(sorted(set(as_texts(key, values))))


def as_scopes(key: str, values: object) -> tuple[str, ...]:
    scopes = as_names(key, values)
    for scope in scopes:
        if not _SCOPE.fullmatch(scope):
            raise ConfigError(f"{key} holds {scope!r}. Give each scope as one word, without quotes in it.")
    return scopes


def _table(key: str, value: object, example: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ConfigError(f"{key} must be an object, not {_kind(value)}. Write it as {example}.")
    return {as_text(f"A name in {key}", name): each for name, each in value.items()}


def as_values(key: str, value: object) -> Mapping[str, str]:
    table = _table(key, value, '{"NAME": "value"}')
    return MappingProxyType({name: as_text(f"{key}[{name!r}]", each) for name, each in table.items()})


def _kind(value: object) -> str:
    kinds = {
        str: "text",
        bool: "true or false",
        int | float: "a number",
        list: "a list",
        Mapping: "an object",
    }
    return next((word for kind, word in kinds.items() if isinstance(value, kind)), type(value).__name__)


def as_flag(key: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{key} is {value!r}. Give true or false, without quotes.")
    return value


def as_seconds(key: str, value: Any) -> object:
    if type(value) not in (int, float) or not 0 < value <= _YEAR:
        raise ConfigError(f"{key} is {value!r}. Give a number of seconds above 0, up to a year.")
    return value


def as_count(key: str, value: object) -> int:
    count = int(value) if type(value) is float and value.is_integer() else value
    if type(count) is not int or count < 1:
        raise ConfigError(f"{key} is {value!r}. Give a whole number from 1.")
    return count


def as_rate(key: str, value: object) -> object:
    if not _is_rate(value):
        raise ConfigError(f"{key} is {value!r}. Give a count from 1 and a period, as in '100/minute'.")
    return value


def as_prefix(key: str, value: object) -> str:
    if not re.fullmatch(r"[\w.-]{0,48}", prefix := as_text(key, value), re.A):
        raise ConfigError(f"{key} is {value!r}. Use up to 48 letters, digits, '_', '-' and '.'.")
    return prefix


def as_scopes_by_tool(key: str, value: object) -> Mapping[str, tuple[str, ...]]:
    by_tool = _table(key, value, '{"delete": ["admin"]}')
    return MappingProxyType({tool: as_scopes(f"{key}[{tool!r}]", each) for tool, each in by_tool.items()})


def as_command(key: str, value: object) -> str:
    if not (command := as_text(key, value)).strip():
        raise ConfigError(f'{key} is empty. Name the program that starts the server, such as "npx".')
    return command


def as_variables(key: str, value: object) -> Mapping[str, str]:
    variables = as_values(key, value)
    as_variable_names(key, list(variables))
    return variables


def as_variable_names(key: str, value: object) -> tuple[str, ...]:
    names = as_names(key, value)
    if any(not name or "=" in name for name in names):
        raise ConfigError("A variable's name is empty or holds '='. Give the name alone.")
    return names


def as_lock(key: str, value: object) -> bool | tuple[str, ...]:
    if isinstance(value, bool):
        return value
    if not isinstance(value, list | tuple):
        raise ConfigError(
            f'{key} must be false, or a list of paths such as ["./server"], not {_kind(value)}.'
        )
    if not (paths := as_names(key, value)) or not all(paths):
        raise ConfigError(f'{key} has an empty list or path. Name the files of its code, as in ["./server"].')
    return paths


def as_sandbox(key: str, value: object) -> Sandbox:
    try:
        return value if isinstance(value, Sandbox) else Sandbox.from_json(value)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def as_url(key: str, value: object) -> str:
    if not (url := as_text(key, value)).lower().startswith(("http://", "https://", "${")):
        raise ConfigError(f"{key} must start with http:// or https://. Give a Streamable HTTP endpoint.")
    return url


def as_headers(key: str, value: object) -> Mapping[str, str]:
    headers = as_values(key, value)
    for name in headers:
        if not _HEADER.fullmatch(name):
            raise ConfigError('A header has a bad name. Give name and value apart: {"X-Team": "blue"}.')
        if _OWN_HEADER.fullmatch(name):
            raise ConfigError(f"The gateway sets the header {name} itself. Remove it from {key}.")
    if len({name.lower() for name in headers}) < len(headers):
        raise ConfigError(f"{key} has one name twice, in different case. Keep one.")
    return headers


def as_auth(key: str, value: object) -> object:
    import httpx2

    if not isinstance(value, httpx2.Auth):
        raise ConfigError(f"{key} must be an httpx2.Auth. A fixed token goes in headers.")
    return value


def _is_rate(rate: object) -> bool:
    with extra("gateway", "A server's rate"):
        from limits import parse_many
    try:
        return isinstance(rate, str) and all(each.amount >= 1 for each in parse_many(rate))
    except ValueError:
        return False
