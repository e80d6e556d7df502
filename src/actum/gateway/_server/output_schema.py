"""Whether the official TypeScript client can compile an outputSchema.

That client compiles every tool's as it lists them, with Ajv, and loses the whole list if one fails. Ajv's rules
are not those of any draft of JSON Schema: it lets much pass, such as a fault in a definition that nothing
refers to. These checks follow Ajv, so that a tool which works is not left out. A test compares the two.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from actum._extras import extra

_TYPES = ("string", "number", "integer", "boolean", "null", "object", "array")
_HOLD_ONE = (
    "additionalItems",
    "additionalProperties",
    "contains",
    "propertyNames",
    "not",
    "if",
    "then",
    "else",
)
_HOLD_A_LIST = ("allOf", "anyOf", "oneOf")
_HOLD_BY_NAME = ("properties", "patternProperties", "dependencies")
_HOLD_DATA = ("const", "default", "enum", "examples")
_FORMAT_LIMITS = ("formatMinimum", "formatMaximum", "formatExclusiveMinimum", "formatExclusiveMaximum")
_ORDERED_FORMATS = ("date", "time", "date-time", "iso-time", "iso-date-time")
_NUMBERS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
)
#: What the value of each keyword may be.
_VALUES: Mapping[str, tuple[type, ...]] = {
    **dict.fromkeys(_NUMBERS, (int, float)),
    **dict.fromkeys(["$id", "$ref", "pattern", "format", *_FORMAT_LIMITS], (str,)),
    **dict.fromkeys(["uniqueItems", "nullable"], (bool,)),
    **dict.fromkeys(["required", "enum", *_HOLD_A_LIST], (list,)),
    **dict.fromkeys(_HOLD_BY_NAME, (dict,)),
    **dict.fromkeys(_HOLD_ONE, (dict, bool)),
    "type": (str, list),
    "items": (dict, bool, list),
}
_ANCHOR = re.compile(r"[A-Za-z_][-A-Za-z0-9._]*")
#: Ajv has this one built in.
_DRAFT_7 = "http://json-schema.org/draft-07/schema"
#: The opening of a group with flags or with a name, and what can hold the same characters without being one.
_GROUP = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]|\(\?(?:(?P<flags>[ims-])|<(?P<name>[^=!>][^>]*)>)", re.S)
#: Reading a pattern holds up the other servers' calls.
_LONGEST_PATTERN = 4096


def check_output_schema(root: dict[str, Any]) -> None:
    """Raises `ValueError` if it can't be compiled."""
    try:
        document = _Document(root)
        waiting: list[object] = [root]
        seen = set()
        while waiting:
            schema = waiting.pop()
            if isinstance(schema, dict) and id(schema) not in seen:
                seen.add(id(schema))
                _check_keywords(schema)
                waiting += _subschemas(schema)
                if "$ref" in schema:
                    waiting.append(document.target_of(schema))
        document.check_no_circle()
    except ValueError as error:
        raise ValueError(f"Its outputSchema can't be used: {error}") from None


def _check_keywords(schema: dict[str, Any]) -> None:
    for keyword, value in schema.items():
        if keyword in _VALUES and type(value) not in _VALUES[keyword]:
            raise ValueError(f"{keyword} has the wrong kind of value.")
        if keyword in ("id", "$async"):
            raise ValueError(f"{keyword} is no keyword of JSON Schema.")
        if keyword in _FORMAT_LIMITS and schema.get("format") not in _ORDERED_FORMATS:
            raise ValueError(f"{keyword} needs the format of a date or a time.")
    types = schema.get("type", [])
    if isinstance(types, str):
        types = [types] if types else []
    for each in types:
        if each not in _TYPES:
            raise ValueError(f"the type {each!r} is none of {', '.join(_TYPES)}.")
    if "nullable" in schema and (not types or ("null" in types and not schema["nullable"])):
        raise ValueError("nullable has no type, or contradicts it.")
    if schema.get("enum") == []:
        raise ValueError("an enum is empty.")
    if "pattern" in schema:
        _check_pattern(schema["pattern"])
    for pattern in schema.get("patternProperties", ()):
        _check_pattern(pattern)


def _check_pattern(pattern: str) -> None:
    with extra("gateway", "A server whose outputSchema has a pattern"):
        import regress

    if len(pattern) > _LONGEST_PATTERN:
        raise ValueError(f"a pattern has over {_LONGEST_PATTERN} characters.")
    try:
        regress.Regex(pattern, "u")
    except regress.RegressError:
        raise ValueError(f"JavaScript can't read the pattern {pattern!r}.") from None
    groups = list(_GROUP.finditer(pattern))
    names = [each["name"] for each in groups if each["name"]]
    if any(each["flags"] for each in groups) or len(set(names)) < len(names):
        raise ValueError(f"Node 22 can't read the pattern {pattern!r}.")


def _subschemas(schema: dict[str, Any]) -> Iterator[object]:
    for keyword, value in schema.items():
        if keyword in _HOLD_BY_NAME:
            inner = list(value.values())
        elif keyword in (*_HOLD_ONE, *_HOLD_A_LIST, "items"):
            inner = value if isinstance(value, list) else [value]
        else:
            continue
        if None in inner:
            raise ValueError(f"{keyword} has null in place of a schema.")
        yield from inner


class _Document:
    """Finds what a `$ref` refers to. A client fetches nothing, so that must be in the schema itself."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._named: dict[str, object] = {"": root, _DRAFT_7: {}}
        #: By `id()` of a schema: the address that its `$ref` is relative to, and what that refers to.
        self._bases: dict[int, str] = {}
        self._targets: dict[int, object] = {}
        self._index(root, "")

    def target_of(self, schema: dict[str, Any]) -> object:
        reference = schema["$ref"]
        address = _joined(self._bases.get(id(schema), ""), reference)
        whole, pointer = urldefrag(address)
        target = self._named.get(address)
        if pointer.startswith("/"):
            target = self._named.get(whole)
            for step in pointer.split("/")[1:] if pointer != "/" else ():
                target = _member(target, unquote(step).replace("~1", "/").replace("~0", "~"))
        if target is None:
            raise ValueError(f"$ref {reference!r} refers to nothing in it.")
        self._targets[id(schema)] = target
        return target

    def check_no_circle(self) -> None:
        """Refuses references that only lead to each other."""
        ending: set[int] = set()
        for at in self._targets:
            path = set()
            while at in self._targets and at not in ending:
                if at in path:
                    raise ValueError("a $ref leads only back to itself.")
                path.add(at)
                at = id(self._targets[at])
            ending |= path

    def _index(self, schema: object, base: str) -> None:
        if isinstance(schema, list):
            for each in schema:
                self._index(each, base)
        if not isinstance(schema, dict):
            return
        if isinstance(schema.get("$id"), str):
            base = _joined(base, schema["$id"])
            self._name(base, schema)
        for keyword in "$anchor", "$dynamicAnchor":
            if isinstance(anchor := schema.get(keyword), str):
                if not _ANCHOR.fullmatch(anchor):
                    raise ValueError(f"{keyword} {anchor!r} is no name.")
                self._name(_joined(base, f"#{anchor}"), schema)
        self._bases[id(schema)] = base
        for keyword, value in schema.items():
            if keyword in (*_HOLD_BY_NAME, "$defs", "definitions") and isinstance(value, dict):
                self._index(list(value.values()), base)
            elif keyword not in _HOLD_DATA:
                self._index(value, base)

    def _name(self, address: str, schema: object) -> None:
        if self._named.setdefault(address, schema) != schema:
            raise ValueError(f"two of its parts are called {address!r}.")


def _joined(base: str, reference: str) -> str:
    # urljoin knows no fragments in an address such as urn:example.
    address = urldefrag(base).url + reference if reference.startswith("#") else urljoin(base, reference)
    return address.removesuffix("#")


def _member(value: Any, name: str) -> object:
    with suppress(LookupError, ValueError, TypeError):
        return value[int(name) if isinstance(value, list) else name]
    return None
