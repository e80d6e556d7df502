"""Reading the options of `@action`, `@resource` and `@prompt`.

Each function raises `ValueError`, which says what is wrong and how to mend it. `Builder` adds the action's name.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from actum._core.action.declared_errors import ContractError
from actum._core.action.spec import ActionSpec, Kind, Returns, Tool
from actum._core.action.uri import UriTemplate
from actum._core.schema.walk import inline

NAME = re.compile(r"[A-Za-z0-9_-]+")
_SCOPE = re.compile(r"[\x21\x23-\x5b\x5d-\x7e]+")  # RFC 6749's scope-token
_TOOL_OPTIONS = ("title", "tool_name", "read_only", "destructive", "idempotent", "open_world", "output")
_DEFAULTS: dict[str, Any] = {"version": 1, "http": True, "scopes": (), "timeout": None, "cancellable": True}
_OPTIONS = (
    "name",
    "description",
    "title",
    "errors",
    "tags",
    "meta",
    "icons",
    "asks",
    "resources",
    *_DEFAULTS,
)
_OWN_OPTIONS = {
    "tool": ("mcp", *_TOOL_OPTIONS[1:], "confirm", "max_items", "idempotency_key"),
    "prompt": ("complete",),
    "resource": ("uri", "mime_type", "complete"),
}
_MIME_TYPES = {"text": "text/plain", "content": "text/plain", "bytes": "application/octet-stream"}


class Listing(Tool):
    """What MCP lists of a resource or a prompt. Its name is for people, so it may be any text."""

    def __post_init__(self) -> None:
        if not self.name.strip() or not self.name.isprintable():
            raise ContractError(f"{self.name!r} can't name a resource or a prompt. Use printable text.")
        Tool(**{**vars(self), "name": "_".join(NAME.findall(self.name))[:128] or "_"})  # Checks the rest.


def read_options(options: Mapping[str, Any], kind: Kind, name: object) -> dict[str, Any]:
    """The fields of an `ActionSpec` that say how it is called."""
    if unknown := options.keys() - set(known := (*_OPTIONS, *_OWN_OPTIONS[kind])):
        decorator = "action" if kind == "tool" else kind
        raise ValueError(f"@{decorator} has no option {min(unknown)!r}. It takes: {', '.join(known)}")
    read = {option: options.get(option, default) for option, default in _DEFAULTS.items()}
    version, timeout, scopes = read["version"], read["timeout"], read["scopes"]
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise ValueError("this can't name an action. Give name= with letters, digits, '_' and '-'")
    if type(version) is not int or version < 1:
        raise ValueError(f"version is {version!r}. Give a whole number from 1")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise ValueError(f"timeout is {timeout!r}. Give a number of seconds above 0")
    for option in "http", "cancellable":
        if not isinstance(read[option], bool):
            raise ValueError(f"{option} is {read[option]!r}. Give True or False")
    if isinstance(scopes, str):
        raise ValueError(f"scopes is one string. Give a list: scopes=[{scopes!r}]")
    if not isinstance(scopes, Iterable):
        raise ValueError(f"scopes is {scopes!r}. Give a list of strings")
    for scope in (scopes := list(scopes)):
        if not isinstance(scope, str) or not _SCOPE.fullmatch(scope):
            raise ValueError(f"{scope!r} can't be a scope. Use ASCII without spaces, quotes or backslashes")
    return {**read, "scopes": tuple(dict.fromkeys(scopes))}


def read_published(options: Mapping[str, Any], returns: Returns) -> dict[str, Any]:
    """The fields of an `ActionSpec` that label it, and a resource's address."""
    tags, uri, mime_type = (
        options.get("tags", ()),
        options.get("uri"),
        options.get("mime_type"),
    )
    if not isinstance(tags, list | tuple | set) or not all(isinstance(tag, str) for tag in tags):
        raise ValueError(f"tags is {tags!r}. Give a list of strings")
    if not isinstance(mime_type, str | None):
        raise ValueError(f"mime_type is {mime_type!r}. Give a string, such as 'text/markdown'")
    try:
        meta, icons = json.loads(
            json.dumps([options.get("meta") or {}, options.get("icons") or []], allow_nan=False)
        )
    except (TypeError, ValueError):
        meta = icons = None
    if (
        not isinstance(meta, dict)
        or not isinstance(icons, list)
        or not all(isinstance(each, dict) and isinstance(each.get("src"), str) for each in icons)
    ):
        raise ValueError(
            'give meta as a dict of JSON data, and icons as a list like [{"src": "https://..."}]'
        )
    try:
        template = None if uri is None else UriTemplate(uri)
    except ValueError as error:
        raise ValueError(f"{uri!r} {error}") from None
    if template is not None:
        mime_type = mime_type or _MIME_TYPES.get(returns, "application/json")
    return {
        "tags": frozenset(tags),
        "meta": meta,
        "icons": icons,
        "uri": template,
        "mime_type": mime_type,
    }


def check_arguments(options: Mapping[str, Any], spec: ActionSpec) -> None:
    """MCP gives a resource or a prompt its arguments by name, and only those that it knows of."""
    if spec.mcp.kind == "tool":
        return
    schema, completers = inline(spec.input.schema), options.get("complete") or {}
    names = schema.get("properties", {})
    if spec.mcp.uri is not None and (unknown := [each for each in spec.mcp.uri.names if each not in names]):
        raise ValueError(f"its URI has {{{unknown[0]}}}, which is no parameter. Add it, or mend the URI")
    if spec.mcp.uri is not None and (
        missing := [each for each in schema.get("required", ()) if each not in spec.mcp.uri.names]
    ):
        raise ValueError(
            f"its URI lacks the parameter {missing[0]}. Add {{{missing[0]}}}, or give it a default"
        )
    if not isinstance(completers, Mapping) or not all(
        name in names and callable(each) for name, each in completers.items()
    ):
        raise ValueError(
            f"complete must give a function for some of its parameters: {', '.join(names) or 'none'}"
        )


def read_tool(
    options: Mapping[str, Any], kind: Kind, name: str, description: str, returns: Returns, output: str
) -> Tool | None:
    """None for `mcp=False`. `name` and `output` are what it has unless its options give others."""
    options = options if kind == "tool" else {**options, "read_only": True, "idempotent": True}
    mcp = options.get("mcp", True)
    given = {key: options[key] for key in _TOOL_OPTIONS if options.get(key) is not None}
    is_content = kind == "tool" and returns in ("text", "blocks", "content")
    if isinstance(mcp, Tool):
        if given:
            raise ValueError(f"both mcp=Tool(...) and {next(iter(given))}= are given. Keep one of them")
        return mcp
    if not isinstance(mcp, bool):
        raise ValueError(f"mcp is {mcp!r}. Give True, False or a Tool")
    if not mcp:
        return None
    try:
        return (Tool if kind == "tool" else Listing)(
            name=given.get("tool_name", name),
            title=given.get("title", ""),
            description=description,
            output=given.get("output", output if is_content else "json"),
            read_only=given.get("read_only", False),
            destructive=given.get("destructive", not given.get("read_only")),
            idempotent=given.get("idempotent", False),
            open_world=given.get("open_world", True),
        )
    except ContractError as error:
        raise ValueError(str(error).rstrip(".")) from None
