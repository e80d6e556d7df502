"""A server as its owner describes it: how to reach it, and how the gateway guards it."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from actum._extras import extra

if TYPE_CHECKING:
    import httpx2

#: Actum's own keys that approval covers.
GUARDS = (
    "prefix",
    "enabled_tools",
    "disabled_tools",
    "require_scopes",
    "tool_scopes",
    "confirm_tools",
    "serial",
    "per_caller",
    "resources",
)
#: Those that can change without approval.
LIMITS = (
    "rate",
    "max_in_flight",
    "startup_timeout_sec",
    "tool_timeout_sec",
    "max_callers",
    "idle_timeout_sec",
)

_HEADER = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_OWN_HEADER = re.compile(
    r"content-length|transfer-encoding|accept-encoding|mcp-(session-id|protocol-version|method|name)", re.I
)
_SCOPE = re.compile(r"[!#-\[\]-~]+")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_YEAR = 365 * 24 * 3600


class ConfigError(ValueError):
    """A server's settings, or a file of them, can't be used. The message names the fix."""


@dataclass(frozen=True, kw_only=True)
class _Guarded:
    prefix: str | None = None
    enabled_tools: Sequence[str] | None = None
    disabled_tools: Sequence[str] = ()
    require_scopes: Sequence[str] = ()
    tool_scopes: Mapping[str, Sequence[str]] = field(default_factory=dict, hash=False)
    confirm_tools: Sequence[str] = ()
    serial: bool = False
    per_caller: bool | None = None
    resources: bool = False
    rate: str | None = None
    max_in_flight: int | None = None
    startup_timeout_sec: float = 60
    tool_timeout_sec: float | None = None
    max_callers: int = 64
    idle_timeout_sec: float = 600
    workspace: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.prefix is not None and not re.fullmatch(r"[\w.-]{0,48}", _text("prefix", self.prefix), re.A):
            raise ConfigError(f"prefix is {self.prefix!r}. Use up to 48 letters, digits, '_', '-' and '.'.")
        if self.enabled_tools is not None:
            self._set("enabled_tools", _names("enabled_tools", self.enabled_tools))
        for key in "disabled_tools", "confirm_tools":
            self._set(key, _names(key, getattr(self, key)))
        self._set("require_scopes", _scopes("require_scopes", self.require_scopes))
        by_tool = _table("tool_scopes", self.tool_scopes, '{"delete": ["admin"]}')
        scopes = {tool: _scopes(f"tool_scopes[{tool!r}]", each) for tool, each in by_tool.items()}
        self._set("tool_scopes", MappingProxyType(scopes))
        for key in "serial", "per_caller", "resources":
            value = getattr(self, key)
            if not isinstance(value, bool) and not (key == "per_caller" and value is None):
                raise ConfigError(f"{key} is {value!r}. Give true or false, without quotes.")
        self._check_limits()
        self._set_path("workspace")

    def _check_limits(self) -> None:
        for key in LIMITS[1:]:
            value = getattr(self, key)
            if value is None and key in ("max_in_flight", "tool_timeout_sec"):
                continue
            if key.endswith("_sec"):
                if type(value) not in (int, float) or not 0 < value <= _YEAR:
                    raise ConfigError(f"{key} is {value!r}. Give a number of seconds above 0, up to a year.")
            elif type(value) is float and value.is_integer() and value >= 1:
                self._set(key, int(value))
            elif type(value) is not int or value < 1:
                raise ConfigError(f"{key} is {value!r}. Give a whole number from 1.")
        if self.rate is not None and not _is_rate(self.rate):
            raise ConfigError(f"rate is {self.rate!r}. Give a count from 1 and a period, as in '100/minute'.")

    def _set(self, key: str, value: object) -> None:
        object.__setattr__(self, key, value)

    def _set_path(self, key: str) -> None:
        if (value := getattr(self, key)) is not None:
            self._set(key, _text(key, value))


@dataclass(frozen=True)
class Command(_Guarded):
    """A server that the gateway starts as a process, and talks to on its standard input and output.

    ```python
    memory = Command("npx", args=["-y", "@modelcontextprotocol/server-memory"], serial=True)
    ```

    `${NAME}`, `${NAME:-default}`, `${env:NAME}`, `${userHome}` and `${workspaceFolder}` are replaced
    when the server starts. Write `$${` for a plain `${`.

    Args:
        command: The program, by name or by path. No shell reads it.
        args: Its arguments.
        env: Its variables. Of the gateway's own it gets only a few: PATH, HOME and the like, and the
            settings for certificates and proxies.
        env_vars: The names of more variables to pass on from the gateway, where they are set.
        env_file: A file of NAME=value lines. `env` wins over it.
        cwd: The folder that it runs in. By default, the workspace.
        workspace: What `${workspaceFolder}` and relative paths refer to. By default, the current folder.
        prefix: Goes before each tool's name. By default, the server's name and `__`.
        enabled_tools: The only tools that are offered, by the server's own names for them.
        disabled_tools: Tools that are never offered.
        require_scopes: Scopes that a caller needs for anything on this server.
        tool_scopes: More scopes, by tool.
        confirm_tools: Tools whose calls a person must confirm.
        serial: One call at a time, for a server that loses concurrent writes.
        per_caller: Behind `auth`, each caller has a process or session of its own, unless this is False.
        resources: Relay its resources too.
        rate: How often each caller may call, such as "100/minute".
        max_in_flight: The most calls at once. By default 1,024, or 128 for a `Remote`.
        startup_timeout_sec: How long it may take to start.
        tool_timeout_sec: How long a call may take. By default, until it has given no progress for ten minutes.
        max_callers: The most callers that have a process or session of their own.
        idle_timeout_sec: A caller's own process or session ends after this long without a call.
    """

    command: str
    args: Sequence[str] = field(default=(), repr=False)
    _: KW_ONLY
    env: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    env_vars: Sequence[str] = ()
    env_file: str | os.PathLike[str] | None = None
    cwd: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("command", _text("command", self.command))
        if not self.command.strip():
            raise ConfigError('command is empty. Name the program that starts the server, such as "npx".')
        self._set("args", _texts("args", self.args))
        self._set("env", _values("env", self.env))
        self._set("env_vars", _names("env_vars", self.env_vars))
        for name in (*self.env, *self.env_vars):
            if not name or "=" in name:
                raise ConfigError("A variable's name is empty or holds '='. Give the name alone.")
        self._set_path("env_file")
        self._set_path("cwd")


@dataclass(frozen=True)
class Remote(_Guarded):
    """A server that the gateway reaches over Streamable HTTP.

    ```python
    docs = Remote("https://docs.example.com/mcp", headers={"Authorization": "Bearer ${DOCS_TOKEN}"})
    ```

    It takes the same variables as `Command`, and its keywords from `workspace` on.

    Args:
        url: The server's MCP endpoint.
        headers: Sent with each request. One whose value is empty is left out.
        auth: An `httpx2.Auth`, for tokens that must be fetched or renewed.
    """

    url: str = field(repr=False)
    _: KW_ONLY
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    auth: "httpx2.Auth | None" = field(default=None, repr=False, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not _text("url", self.url).lower().startswith(("http://", "https://", "${")):
            raise ConfigError("url must start with http:// or https://. Give a Streamable HTTP endpoint.")
        self._set("headers", _values("headers", self.headers))
        for name in self.headers:
            if not _HEADER.fullmatch(name):
                raise ConfigError('A header has a bad name. Give name and value apart: {"X-Team": "blue"}.')
            if _OWN_HEADER.fullmatch(name):
                raise ConfigError(f"The gateway sets the header {name} itself. Remove it from headers.")
        if len({name.lower() for name in self.headers}) < len(self.headers):
            raise ConfigError("headers has one name twice, in different case. Keep one.")
        if self.auth is not None:
            import httpx2

            if not isinstance(self.auth, httpx2.Auth):
                raise ConfigError("auth must be an httpx2.Auth. A fixed token goes in headers.")


Server = Command | Remote


def plain_name(name: str) -> str:
    """A server's name in the few characters that clients take in a tool's."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def prefix_of(name: str, server: Server) -> str:
    """What goes before the names of the server's tools."""
    return f"{plain_name(name)}__" if server.prefix is None else server.prefix


def guards_of(server: Server) -> dict[str, Any]:
    """The keys that approval covers, as JSON. Defaults are left out, so that a new key changes no digest."""
    plain = _Guarded()
    given = {key: value for key in GUARDS if (value := getattr(server, key)) != getattr(plain, key)}
    if "tool_scopes" in given:
        given["tool_scopes"] = {tool: list(each) for tool, each in sorted(server.tool_scopes.items())}
    return {key: list(value) if isinstance(value, tuple) else value for key, value in given.items()}


def tightened(server: Server, by: Server) -> Server:
    """The server, asking of each call all that either of the two asks."""
    enabled = [set(each.enabled_tools) for each in (server, by) if each.enabled_tools is not None]
    return replace(
        server,
        enabled_tools=sorted(set.intersection(*enabled)) if enabled else None,
        disabled_tools=[*server.disabled_tools, *by.disabled_tools],
        resources=server.resources and by.resources,
        require_scopes=[*server.require_scopes, *by.require_scopes],
        tool_scopes={
            tool: [*server.tool_scopes.get(tool, ()), *by.tool_scopes.get(tool, ())]
            for tool in server.tool_scopes.keys() | by.tool_scopes.keys()
        },
        confirm_tools=[*server.confirm_tools, *by.confirm_tools],
        serial=server.serial or by.serial,
        per_caller=max(server.per_caller, by.per_caller, key=[False, None, True].index),
    )


# These messages name a value's place and type and never show it, as it may be a secret.


def _text(key: str, value: object) -> str:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(value, str):
        raise ConfigError(f"{key} must be text, not {_kind(value)}. Give one string, in quotes.")
    if _NOT_TEXT.search(value):
        raise ConfigError(f"{key} holds a null character or half a surrogate pair. Remove it.")
    return value


def _texts(key: str, values: object) -> tuple[str, ...]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise ConfigError(f'{key} must be a list, not {_kind(values)}. Write it as ["one", "two"].')
    return tuple(_text(f"{key}[{index}]", each) for index, each in enumerate(values))


def _names(key: str, values: object) -> tuple[str, ...]:
    return tuple(sorted(set(_texts(key, values))))


def _scopes(key: str, values: object) -> tuple[str, ...]:
    scopes = _names(key, values)
    for scope in scopes:
        if not _SCOPE.fullmatch(scope):
            raise ConfigError(f"{key} holds {scope!r}. Give each scope as one word, without quotes in it.")
    return scopes


def _table(key: str, value: object, example: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ConfigError(f"{key} must be an object, not {_kind(value)}. Write it as {example}.")
    return {_text(f"A name in {key}", name): each for name, each in value.items()}


def _values(key: str, value: object) -> Mapping[str, str]:
    table = _table(key, value, '{"NAME": "value"}')
    return MappingProxyType({name: _text(f"{key}[{name!r}]", each) for name, each in table.items()})


def _kind(value: object) -> str:
    kinds = {
        str: "text",
        bool: "true or false",
        int | float: "a number",
        list: "a list",
        Mapping: "an object",
    }
    return next((word for kind, word in kinds.items() if isinstance(value, kind)), type(value).__name__)


def _is_rate(rate: object) -> bool:
    with extra("gateway", "A server's rate"):
        from limits import parse_many
    try:
        return isinstance(rate, str) and all(each.amount >= 1 for each in parse_many(rate))
    except ValueError:
        return False
