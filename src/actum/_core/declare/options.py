"""The options of `@action`, `@resource` and `@prompt`.

The typed dicts list each option once, for editors and for `check_options`. The other functions turn checked
options into parts of an `ActionSpec`. Each raises `ValueError`, which says what is wrong and how to mend it.
`Builder` adds the action's name.
"""

import functools
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict, get_args

from msgspec import Struct
from pydantic import InstanceOf, ValidationError
from pydantic_core import SchemaValidator

from actum._core.action.declared_errors import ActionError, ContractError
from actum._core.action.spec import ActionSpec, Kind, McpSpec, Returns, Tool
from actum._core.action.uri import UriTemplate
from actum._core.codec.rebuilding import core_schema_of, validator_of
from actum._core.declare.contract import NAME
from actum._core.local.per_call import PerCall
from actum._core.schema.walk import inline

_SCOPE = re.compile(r"[\x21\x23-\x5b\x5d-\x7e]+")  # RFC 6749's scope-token
#: The options that `mcp=Tool(...)` replaces. None for one of them is the same as leaving it out.
_TOOL_OPTIONS = ("title", "tool_name", "read_only", "destructive", "idempotent", "open_world", "output")
_MIME_TYPES = {"text": "text/plain", "content": "text/plain", "bytes": "application/octet-stream"}


class _Rule(Struct, eq=False, dict=True):
    """An option's value must fit `model`, or else the user is told `fix`."""

    model: Any
    fix: str
    #: Whether a number must be above 0.
    is_positive: bool = False

    @functools.cached_property
    def _validator(self) -> SchemaValidator:
        """Compiled at first use, since most programs use few of the options."""
        return validator_of(core_schema_of(self.model))

    def allows(self, value: object) -> bool:
        try:
            checked = self._validator.validate_python(value, strict=True)
        except ValidationError:
            return False
        return not self.is_positive or checked is None or checked > 0


_Flag = Annotated[bool, _Rule(bool, "Give True or False")]
_OptionalText = Annotated[str | None, _Rule(str | None, "Give a string")]
_Texts = Annotated[Iterable[str], _Rule(list[str], "Give a list of strings")]
_Output = Literal["json", "content", "void"]


class _Options(TypedDict, total=False):
    """An option with no `_Rule` is checked where it is read, since that needs more than its type."""

    name: str | None
    version: Annotated[int, _Rule(int, "Give a whole number from 1", is_positive=True)]
    description: _OptionalText
    title: _OptionalText
    errors: Iterable[type[ActionError]]
    http: _Flag
    route: Annotated[str | None, _Rule(str | None, "Give a method and a path, as in 'GET /orders/{id}'")]
    cache: Annotated[str | None, _Rule(str | None, "Give a Cache-Control value, as in 'private, max-age=30'")]
    status: Annotated[int | None, _Rule(Literal[200, 201, 202, 204] | None, "Give 200, 201, 202 or 204")]
    body: Annotated[str | None, _Rule(str | None, "Give a parameter's name")]
    scopes: _Texts
    timeout: Annotated[
        float | None, _Rule(float | None, "Give a number of seconds above 0", is_positive=True)
    ]
    cancellable: _Flag
    asks: _Flag
    resources: Annotated[
        Iterable[PerCall[Any]] | None,
        _Rule(list[InstanceOf[PerCall]] | None, "Give a list of PerCall objects, or [] for none"),
    ]
    tags: _Texts
    meta: Mapping[str, Any] | None
    icons: Sequence[Mapping[str, Any]] | None


class ActionOptions(_Options, total=False):
    mcp: Annotated[bool | Tool, _Rule(bool | InstanceOf[Tool], "Give True, False or a Tool")]
    tool_name: _OptionalText
    read_only: _Flag
    destructive: Annotated[bool | None, _Rule(bool, "Give True or False")]
    idempotent: _Flag
    open_world: _Flag
    output: Annotated[_Output | None, _Rule(_Output, "Use 'json', 'content' or 'void'")]
    confirm: str | None
    max_items: Annotated[int | None, _Rule(int | None, "Give a whole number from 1", is_positive=True)]
    idempotency_key: bool | str
    task: _Flag
    max_file: int | str | None


class PromptOptions(_Options, total=False):
    complete: Mapping[str, Callable[..., Any]]


class ResourceOptions(PromptOptions, total=False):
    mime_type: Annotated[str | None, _Rule(str | None, "Give a string, such as 'text/markdown'")]


def _rules_of(options: type) -> dict[str, _Rule | None]:
    return {
        name: next((each for each in get_args(hint) if isinstance(each, _Rule)), None)
        for name, hint in options.__annotations__.items()
    }


_RULES = {
    "tool": _rules_of(ActionOptions),
    "prompt": _rules_of(PromptOptions),
    "resource": {"uri": None, **_rules_of(ResourceOptions)},
}


class _FreelyNamed(Tool):
    """What MCP lists of a resource or a prompt. Its name is for people, so it may be any text."""

    def __post_init__(self) -> None:
        if not self.name.strip() or not self.name.isprintable():
            raise ContractError(f"{self.name!r} can't name a resource or a prompt. Use printable text.")
        Tool(**{**vars(self), "name": "_".join(NAME.findall(self.name))[:128] or "_"})  # Checks the rest.


def copied(options: Mapping[str, Any]) -> dict[str, Any]:
    """With new lists: a generator would be empty when an heir reads it again, and a list may be changed later."""
    copy = dict(options)
    for option in "scopes", "errors", "tags", "icons", "resources":
        if isinstance(given := copy.get(option), Iterable) and not isinstance(given, str | Mapping):
            copy[option] = list(given)
    return copy


def check_options(options: Mapping[str, Any], kind: Kind, name: object) -> None:
    """Refuse an unknown option, a value that breaks its option's rule, and a bad name or scope."""
    rules = _RULES[kind]
    if unknown := options.keys() - rules.keys():
        decorator = "action" if kind == "tool" else kind
        raise ValueError(f"@{decorator} has no option {min(unknown)!r}. It takes: {', '.join(rules)}")
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise ValueError("this can't name an action. Give name= with letters, digits, '_' and '-'")
    if isinstance(scopes := options.get("scopes", ()), str):
        raise ValueError(f"scopes is one string. Give a list: scopes=[{scopes!r}]")
    for option, value in options.items():
        is_left_out = value is None and option in _TOOL_OPTIONS
        if (rule := rules[option]) is not None and not is_left_out and not rule.allows(value):
            raise ValueError(f"{option} is {value!r}. {rule.fix}")
    for scope in scopes:
        if not _SCOPE.fullmatch(scope):
            raise ValueError(f"{scope!r} can't be a scope. Use ASCII without spaces, quotes or backslashes")


def read_mcp(options: Mapping[str, Any], kind: Kind, tool: Tool | None, returns: Returns) -> McpSpec:
    uri, mime_type = options.get("uri"), options.get("mime_type")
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
    is_declared = isinstance(options.get("mcp"), Tool)
    return McpSpec(
        tool=tool,
        tool_is_declared=is_declared,
        kind=kind,
        uri=template,
        mime_type=mime_type,
        meta=meta,
        icons=icons,
    )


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
    if not mcp:
        return None
    try:
        return (Tool if kind == "tool" else _FreelyNamed)(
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
