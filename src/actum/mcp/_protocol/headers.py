"""The HTTP headers that mirror a 2026-07-28 request's body, so that proxies can route on them."""

import base64
import re
from collections.abc import Iterator, Mapping

from pydantic_core import from_json

from actum._core.schema.walk import Schema, walk
from actum.mcp._protocol.messages import HEADER_MISMATCH, ProtocolError

Headers = Mapping[bytes, bytes]
Mirror = tuple[bytes, tuple[str, ...]]
"""An argument that is also sent as a header: the header's name in lower case, and the argument's path."""

_MARK = "x-mcp-header"
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def require(headers: Headers, name: bytes, expected: str) -> None:
    if _text(headers.get(name)) != expected:
        raise _mismatch(name, "differs from the body" if name in headers else "is missing")


def require_mirrors(headers: Headers, mirrors: tuple[Mirror, ...], payload: bytes) -> None:
    try:
        arguments = from_json(payload)
    except ValueError:
        return  # Decoding refuses them.
    for name, path in mirrors:
        value = arguments
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if value is None:
            if name in headers:
                raise _mismatch(name, "was sent, and its argument was not")
        elif isinstance(value, float) and value.is_integer():
            require(headers, name, str(int(value)))
        elif not isinstance(value, dict | list):  # Those have no header form, and decoding refuses them.
            require(headers, name, str(value).lower() if isinstance(value, bool) else str(value))


def encode_value(text: str) -> str:
    """Text as the value of an MCP header: as it is where that is safe, and otherwise in MCP's base64 form."""
    if text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?base64?"):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def _text(value: bytes | None) -> str | None:
    if value is None:
        return None
    value = value.strip(b" \t")
    try:
        if value.startswith(b"=?base64?") and value.endswith(b"?="):
            return base64.b64decode(value[9:-2], validate=True).decode()
        return value.decode("ascii")
    except ValueError:
        return None


def _mismatch(name: bytes, problem: str) -> ProtocolError:
    return ProtocolError(
        HEADER_MISMATCH, f"The header {name.decode().title()} {problem}. Mirror the body's value in it."
    )


def mirrors_of(schema: Schema) -> tuple[Mirror, ...]:
    """The arguments that a portable input schema marks. Raises `ValueError` for a mark that clients refuse."""
    found: dict[bytes, tuple[str, ...]] = {}
    for path, field in _properties(schema, ()):
        if _MARK not in field:
            continue
        token, where = field[_MARK], ".".join(path)
        if not isinstance(token, str) or not _TOKEN.fullmatch(token):
            raise ValueError(f"the {_MARK} of {where} can't name a header. Use letters, digits and '-'")
        if field.get("type") not in ("string", "integer", "boolean"):
            raise ValueError(f"{where} has an {_MARK}, so it must be a string, an integer or a boolean")
        if found.setdefault(b"mcp-param-" + token.lower().encode(), path) != path:
            raise ValueError(f"the {_MARK} {token} is used twice. Give {where} another")
    if sum(_MARK in node for node in walk(schema)) > len(found):
        raise ValueError(f"an {_MARK} is inside a list or a union. Put it on a plain field")
    return tuple(found.items())


def _properties(schema: Schema, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Schema]]:
    for name, field in schema.get("properties", {}).items():
        if isinstance(field, dict):
            yield (*above, name), field
            yield from _properties(field, (*above, name))
