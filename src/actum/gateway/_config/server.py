"""A server as its owner describes it: how to reach it, and how the gateway guards it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Annotated, Any

from actum._os.sandbox.grants import Sandbox
from actum.gateway._config import options
from actum.gateway._login.settings import as_oauth

if TYPE_CHECKING:
    import httpx2


@dataclass(frozen=True, kw_only=True)
class _Guards:
    """The options that approval covers. A new one joins the statement once an entry sets it."""

    prefix: Annotated[str | None, options.as_prefix] = None
    enabled_tools: Annotated[Sequence[str] | None, options.as_names] = None
    disabled_tools: Annotated[Sequence[str], options.as_names] = ()
    require_scopes: Annotated[Sequence[str], options.as_scopes] = ()
    tool_scopes: Annotated[Mapping[str, Sequence[str]], options.as_scopes_by_tool] = field(
        default_factory=dict, hash=False
    )
    confirm_tools: Annotated[Sequence[str], options.as_names] = ()
    serial: Annotated[bool, options.as_flag] = False
    per_caller: Annotated[bool | None, options.as_flag] = None
    resources: Annotated[bool | None, options.as_flag] = None


@dataclass(frozen=True, kw_only=True)
class _LimitOptions:
    """The options that can change without approval."""

    rate: Annotated[str | None, options.as_rate] = None
    max_in_flight: Annotated[int | None, options.as_count] = None
    startup_timeout_sec: Annotated[float, options.as_seconds] = 60
    tool_timeout_sec: Annotated[float | None, options.as_seconds] = None
    max_callers: Annotated[int, options.as_count] = 64
    idle_timeout_sec: Annotated[float | None, options.as_seconds] = None


GUARDS = tuple(each.name for each in fields(_Guards))
LIMITS = tuple(each.name for each in fields(_LimitOptions))


@dataclass(frozen=True, kw_only=True)
class _SharedOptions(_LimitOptions, _Guards):
    """What both kinds of server have. Each option's annotation names its check."""

    workspace: Annotated[str | os.PathLike[str] | None, options.as_text] = None

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if value is None and option.default is None:
                continue
            for check in getattr(option.type, "__metadata__", ()):
                object.__setattr__(self, option.name, check(option.name, value))


@dataclass(frozen=True)
class Command(_SharedOptions):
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
        lock: A review locks the code of an npx, uvx, pipx or docker command, unless this is False. A list of paths
            locks those files too, as for a local program.
        sandbox: All that it may reach. With none, it has the gateway's own permissions.
        workspace: What `${workspaceFolder}` and relative paths refer to. By default, the current folder.
        prefix: Goes before each tool's name. By default, the server's name and `__`.
        enabled_tools: The only tools that are offered, by the server's own names for them.
        disabled_tools: Tools that are never offered.
        require_scopes: Scopes that a caller needs for anything on this server.
        tool_scopes: More scopes, by tool.
        confirm_tools: Tools whose calls a person must confirm.
        serial: One call at a time, for a server that loses concurrent writes.
        per_caller: Behind `auth`, each caller has a process or session of its own, unless this is False.
        resources: False relays none of its resources. True relays their list even if that is very long.
        rate: How often each caller may call, such as "100/minute".
        max_in_flight: The most calls at once. By default 1,024, or 128 for a `Remote`.
        startup_timeout_sec: How long it may take to start.
        tool_timeout_sec: How long a call may take. By default, until it has given no progress for ten minutes.
        max_callers: The most callers that have a process or session of their own.
        idle_timeout_sec: A caller's own process or session ends after this long without a call. By default, one
            that may hold state stays until its room is needed.
    """

    command: Annotated[str, options.as_command]
    args: Annotated[Sequence[str], options.as_texts] = field(default=(), repr=False)
    _: KW_ONLY
    env: Annotated[Mapping[str, str], options.as_variables] = field(
        default_factory=dict, repr=False, hash=False
    )
    env_vars: Annotated[Sequence[str], options.as_variable_names] = ()
    env_file: Annotated[str | os.PathLike[str] | None, options.as_text] = None
    cwd: Annotated[str | os.PathLike[str] | None, options.as_text] = None
    lock: Annotated[bool | Sequence[str | os.PathLike[str]] | None, options.as_lock] = None
    sandbox: Annotated[Sandbox | None, options.as_sandbox] = None


@dataclass(frozen=True)
class Remote(_SharedOptions):
    """A server that the gateway reaches over Streamable HTTP.

    ```python
    docs = Remote("https://docs.example.com/mcp", headers={"Authorization": "Bearer ${DOCS_TOKEN}"})
    ```

    It takes the same variables as `Command`, and its keywords from `workspace` on.

    Args:
        url: The server's MCP endpoint.
        headers: Sent with each request. One whose value is empty is left out.
        oauth: Settings for its login, where the server needs any: `client_id`, `client_secret`, `issuer`,
            `redirect_uri`, `scopes`, and `grant`, which may be "client_credentials".
        auth: An `httpx2.Auth` that gets tokens in some other way. It, or an Authorization header, turns OAuth off.
    """

    url: Annotated[str, options.as_url] = field(repr=False)
    _: KW_ONLY
    headers: Annotated[Mapping[str, str], options.as_headers] = field(
        default_factory=dict, repr=False, hash=False
    )
    oauth: Annotated[Mapping[str, Any], as_oauth] = field(default_factory=dict, repr=False, hash=False)
    auth: Annotated["httpx2.Auth | None", options.as_auth] = field(default=None, repr=False, hash=False)


Server = Command | Remote


def plain_name(name: str) -> str:
    """A server's name in the few characters that clients take in a tool's."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def prefix_of(name: str, server: Server) -> str:
    """What goes before the names of the server's tools."""
    return f"{plain_name(name)}__" if server.prefix is None else server.prefix


def sandbox_of(server: Server) -> Sandbox | None:
    """It is a guard too, but only a `Command` has one, and a process that runs can't be given another."""
    return server.sandbox if isinstance(server, Command) else None


def oauth_of(server: Server) -> Mapping[str, Any] | None:
    """The settings of its login. None if it can have none, as it is local or is authorized in another way."""
    if isinstance(server, Command) or server.auth is not None:
        return None
    has_header = any(name.lower() == "authorization" for name in server.headers)
    has_password = re.match(r"[^/]*//[^/?#]*@", server.url) is not None
    return None if has_header or has_password else server.oauth


def guards_of(server: Server) -> dict[str, Any]:
    """The keys that approval covers, as JSON. Defaults are left out, so that a new key changes no digest."""
    plain = _Guards()
    given = {key: value for key in GUARDS if (value := getattr(server, key)) != getattr(plain, key)}
    if "tool_scopes" in given:
        given["tool_scopes"] = {tool: list(each) for tool, each in sorted(server.tool_scopes.items())}
    if sandbox := sandbox_of(server):
        given["sandbox"] = sandbox.to_json()
    return {key: list(value) if isinstance(value, tuple) else value for key, value in given.items()}


def tightened(server: Server, by: Server) -> Server:
    """The server, asking of each call all that either of the two asks."""
    enabled = [set(each.enabled_tools) for each in (server, by) if each.enabled_tools is not None]
    return replace(
        server,
        enabled_tools=sorted(set.intersection(*enabled)) if enabled else None,
        disabled_tools=[*server.disabled_tools, *by.disabled_tools],
        resources=max(server.resources, by.resources, key=[True, None, False].index),
        require_scopes=[*server.require_scopes, *by.require_scopes],
        tool_scopes={
            tool: [*server.tool_scopes.get(tool, ()), *by.tool_scopes.get(tool, ())]
            for tool in server.tool_scopes.keys() | by.tool_scopes.keys()
        },
        confirm_tools=[*server.confirm_tools, *by.confirm_tools],
        serial=server.serial or by.serial,
        per_caller=max(server.per_caller, by.per_caller, key=[False, None, True].index),
    )
