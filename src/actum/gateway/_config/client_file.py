"""The servers in a gateway's file, which may be written in the style of several clients."""

import difflib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from actum._os.terminal import command_line, visible
from actum.gateway._config.covered_values import escaped
from actum.gateway._config.documents import full_path, is_toml, read_document, repeated_in, value_at
from actum.gateway._config.kept_secrets import KeptSecrets
from actum.gateway._config.launch import Launch, launch_of, with_its_secrets
from actum.gateway._config.options import ConfigError
from actum.gateway._config.server import GUARDS, LIMITS, Command, Remote, Server
from actum.gateway._lock.launches import with_its_lock
from actum.gateway._lock.lock_file import LOCK_FILE, LockFile
from actum.governance import Governor
from actum.governance._locally_accepted import LocallyAcceptedGovernor

MOST_SERVERS = 1000
SECTIONS = ("mcpServers", "servers", "mcp_servers")
_PROJECT_FOLDERS = (".vscode", ".cursor", ".codex")
_COMMAND_KEYS = ("command", "args", "env", "env_vars", "envFile", "env_file", "cwd", "lock", "sandbox")
_REMOTE_KEYS = ("url", "headers", "http_headers", "env_http_headers", "bearer_token_env_var")
_KEYS = (*_COMMAND_KEYS, *_REMOTE_KEYS, *GUARDS, *LIMITS, "type", "transport", "enabled", "disabled")
_CLIENTS_OWN = frozenset(
    (
        *("alwaysAllow", "alwaysLoad", "autoApprove", "timeout", "trust"),
        *("comment", "description", "gallery", "icon", "name", "title", "version"),
        *("dev", "sandboxEnabled"),
        *("auth", "oauth", "oauth_resource", "scopes"),
        *("default_tools_approval_mode", "environment_id", "omit_tools_from"),
        *("required", "startup_readiness"),
        *("startup_timeout_ms", "supports_parallel_tool_calls", "tool_input_schema_max_bytes", "tools"),
    )
)
#: Keys of clients' OAuth settings, which only `init` translates. In a gateway's file they have no effect.
_CLIENTS_OAUTH = re.compile(r"[a-z]+[A-Z]\w*|enabled|scope|audiences|callback_port|callback_url")
_RUN_INIT = "Run `actum gateway init` on it, and use the file that this writes."
_NO_HELPER = "The gateway runs no helper for headers. Put a token in headers, or give Remote(auth=)."
#: Keys whose fix is not just the nearest spelling.
_FIXES = {
    "headersHelper": _NO_HELPER,
    "http_headers_helper": _NO_HELPER,
    "bearer_token": "Put the token in a variable, and name that in bearer_token_env_var.",
    "serverUrl": "Write url.",
    "httpUrl": "Write url.",
    "includeTools": "Write enabled_tools.",
    "excludeTools": "Write disabled_tools.",
    "environment": "Write env.",
    "arguments": "Write args.",
}
_TRANSPORTS = {"stdio": "command", "local": "command", "http": "url", "streamablehttp": "url"}
_GATEWAY = re.compile(r"""(?:^|[\s/\\"'])actum(?:\.exe|[\[@=]\S*)?["']?\s+gateway\s+serve\b""", re.I)


@dataclass(frozen=True)
class Config:
    """What a file says. Each entry is in one of `servers`, `refused` and `skipped`, in the file's order."""

    path: Path
    #: The client whose own file this is, if it is one that replaces no `${...}`.
    client: str | None
    #: What `${workspaceFolder}` means. None in a user's own file, where it is whatever project is open.
    workspace: Path | None
    servers: dict[str, Server] = field(default_factory=dict)
    #: What is wrong with the entry, and the fix.
    refused: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, Literal["disabled", "the gateway itself"]] = field(default_factory=dict)
    #: Each entry as it was written, secrets included.
    entries: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def empty(cls, path: Path) -> Self:
        """What a new file at this absolute path would say."""
        return cls(path, _literal_client(path), workspace_of(path))

    @property
    def expands(self) -> bool:
        """Whether the client replaces `${...}` at all."""
        return self.client is None


def read_config(path: str | os.PathLike[str]) -> Config:
    """Raises `ConfigError` only if the file as a whole can't be used. No variable or env file is read."""
    path = full_path(path)
    document = read_document(path)
    if path.parts[-2:] == (".gemini", "settings.json"):
        raise ConfigError(f"{visible(str(path))} is Gemini CLI's own file. {_RUN_INIT}")
    sections = sections_at(path, document, section_keys(document))
    return config_of(Config.empty(path), sections)


def config_of(
    config: Config,
    sections: Sequence[Mapping[str, Any]],
    translated: Callable[[str, dict[str, Any]], dict[str, Any]] = lambda _name, entry: entry,
) -> Config:
    """Fill an empty `config`. `translated` puts a named entry in the gateway's spelling."""
    twice = {name for section in sections for name in repeated_in(section)}
    for section in sections:
        twice |= section.keys() & config.entries.keys()
        config.entries.update(section)
    if len(config.entries) > MOST_SERVERS:
        raise ConfigError(f"{visible(str(config.path))} lists over {MOST_SERVERS} servers. Split it.")
    for name, entry in config.entries.items():
        try:
            if name in twice:
                raise ConfigError("Two entries have this name. Rename one, or remove it.")
            config.entries[name] = translated(name, _checked(entry))
            _add(config, name, config.entries[name])
        except ConfigError as error:
            config.refused[name] = visible(str(error)[:500])
    return config


def check_new_entry(config: Config, name: str, entry: Mapping[str, Any]) -> None:
    """Raises `ConfigError` if the file would refuse or skip this entry."""
    trial = Config(config.path, config.client, config.workspace)
    _add(trial, name, _checked(entry))
    if trial.skipped:
        raise ConfigError("That command starts the gateway itself. Give the command of a server.")
    if len(config.entries) >= MOST_SERVERS:
        raise ConfigError(
            f"{visible(str(config.path))} has {MOST_SERVERS} servers already. Begin another file."
        )


def launches_in(config: Config) -> tuple[dict[str, Launch], dict[str, str]]:
    """Each server's launch, and why each of the others is refused."""
    launches, refused = {}, dict(config.refused)
    locks = LockFile(config.path.with_name(LOCK_FILE))
    for name, server in config.servers.items():
        try:
            launch = with_its_secrets(launch_of(server), KeptSecrets(config.path, name))
            launch.expand()
            launches[name] = with_its_lock(launch, name, locks)
        except ConfigError as error:
            refused[name] = str(error)
    return launches, refused


def default_store(path: Path) -> str:
    """The URL of the approvals beside a gateway's file."""
    return f"file:{path.expanduser().with_name('approvals.json')}"


def governor_of(path: Path, store: str | None = None) -> Governor:
    """A store that is named is trusted. The default one is beside the file, where a model may reach it."""
    return Governor(store) if store else LocallyAcceptedGovernor(default_store(path))


def review_command(path: Path, store: str | None) -> str:
    """What to type, to review the servers of this file."""
    words = [str(path), *(() if store in (None, default_store(path)) else ("--store", str(store)))]
    return command_line(["actum", "gateway", "review", *words])


def workspace_of(path: Path) -> Path | None:
    folder = path.parent
    if folder.name in _PROJECT_FOLDERS:
        return None if folder.parent == Path(os.path.expanduser("~")) else folder.parent
    in_profile = path.name in ("mcp.json", "settings.json") and "User" in path.parts[-4:-1]
    return None if in_profile or path.name == ".claude.json" else folder


def section_keys(document: Any) -> list[tuple[str, ...]]:
    """The keys that lead to each list of servers. VS Code's settings.json has its list inside "mcp"."""
    for outer in (), ("mcp",):
        table = value_at(document, outer)
        if isinstance(table, dict) and (found := [(*outer, key) for key in table if key in SECTIONS]):
            return found
    return []


def sections_at(path: Path, document: Any, places: Sequence[Sequence[str]]) -> list[dict[str, Any]]:
    name = visible(str(path))
    if all(value_at(document, keys) is None for keys in places):
        keys = list(document) if isinstance(document, dict) else []
        if "context_servers" in keys or "projects" in keys or "mcp" in keys:
            raise ConfigError(f"{name} lists no servers under mcpServers. Is it a client's own? {_RUN_INIT}")
        near = difflib.get_close_matches("mcpServers", [key[:40] for key in keys[:100]], 1, 0.7)
        fix = f"Rename {visible(near[0])} to mcpServers" if near else 'Write {"mcpServers": {"NAME": {...}}}'
        raise ConfigError(f"{name} lists no servers. {fix}, or in TOML [mcp_servers.NAME].")
    for *outer, key in places:
        if key in repeated_in(value_at(document, outer)):
            raise ConfigError(f"{name} has {key} twice. Join the two.")
        if not isinstance(value_at(document, [*outer, key]), dict):
            raise ConfigError(
                f'{key} in {name} must be an object. Write it as {{"NAME": {{"command": ...}}}}.'
            )
    return [value_at(document, keys) for keys in places]


def _literal_client(path: Path) -> str | None:
    if is_toml(path):
        return "Codex"
    return "Claude Desktop" if path.name.lower().startswith("claude_desktop_config") else None


def _checked(entry: Any) -> dict[str, Any]:
    """The entry without its nulls."""
    if not isinstance(entry, dict):
        raise ConfigError('The entry must be an object, such as {"command": "npx", "args": [...]}.')
    for value in entry, *entry.values():
        for key in repeated_in(value):
            raise ConfigError(f"{key} is written twice. Keep one.")
    given = {key: value for key, value in entry.items() if value is not None}
    for key in "enabled", "disabled":
        if not isinstance(given.get(key, False), bool):
            raise ConfigError(f"{key} must be true or false, without quotes.")
    return given


def _add(config: Config, name: str, entry: Mapping[str, Any]) -> None:
    if entry.get("disabled") or not entry.get("enabled", True):
        config.skipped[name] = "disabled"
    elif is_gateway(entry):
        config.skipped[name] = "the gateway itself"
    elif not name.strip() or not name.isprintable() or len(name) > 100:
        raise ConfigError("The name is empty, too long or has invisible characters. Rename the entry.")
    else:
        config.servers[name] = server_of(entry, config)


def is_gateway(entry: Mapping[str, Any]) -> bool:
    return _GATEWAY.search(" ".join(words_of(entry))) is not None


def words_of(entry: Mapping[str, Any]) -> list[str]:
    """An entry's command and arguments. Some clients have them all in `command`."""
    parts = [each if isinstance(each, list) else [each] for each in (entry.get("command"), entry.get("args"))]
    return [word for part in parts for word in part if isinstance(word, str)]


def server_of(entry: Mapping[str, Any], config: Config) -> Server:
    entry = {key: value for key, value in entry.items() if value is not None}
    _check_keys(entry)
    own = {key: entry[key] for key in (*GUARDS, *LIMITS) if key in entry}
    own["workspace"] = config.workspace
    if type(milliseconds := entry.get("startup_timeout_ms")) is int and abs(milliseconds) < 2**53:
        own.setdefault("startup_timeout_sec", milliseconds / 1000)

    def written(value: Any) -> Any:
        """People write ports and switches without quotes. Whatever else isn't text is refused later."""
        if isinstance(value, bool | int | float):
            return json.dumps(value)
        return escaped(value) if isinstance(value, str) and not config.expands else value

    def table(key: str) -> dict[str, Any]:
        if not isinstance(values := entry.get(key) or {}, dict):
            raise ConfigError(f'{key} must be an object. Write it as {{"NAME": "value"}}.')
        return {name: written(value) for name, value in values.items() if value is not None}

    if _kind(entry) == "command":
        args, names = entry.get("args", []), entry.get("env_vars", [])
        if isinstance(names, list):  # Codex also takes {name = "X", source = "local"}.
            names = [each.get("name") if isinstance(each, dict) else each for each in names]
        if not isinstance(command := entry["command"], str):
            raise ConfigError('command must be one string, such as "npx". Its arguments go in args.')
        return Command(
            written(command),
            [written(each) for each in args] if isinstance(args, list) else args,
            env=table("env"),
            env_vars=names,
            env_file=written(entry.get("envFile") or entry.get("env_file") or None),
            cwd=written(entry.get("cwd") or None),
            lock=entry.get("lock"),
            sandbox=entry.get("sandbox"),
            **own,
        )
    headers = table("http_headers") | table("headers")
    # Codex leaves out a header whose variable is unset.
    headers |= {name: f"${{{_variable(each)}:-}}" for name, each in table("env_http_headers").items()}
    if "bearer_token_env_var" in entry:
        headers = {name: value for name, value in headers.items() if name.lower() != "authorization"}
        headers["Authorization"] = f"Bearer ${{{_variable(entry['bearer_token_env_var'])}}}"
    oauth = entry.get("oauth")
    if config.expands and isinstance(oauth, dict) and not any(map(_CLIENTS_OAUTH.fullmatch, oauth)):
        own["oauth"] = oauth
    return Remote(written(entry["url"]), headers=headers, **own)


def _variable(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.A):
        raise ConfigError(
            "bearer_token_env_var and env_http_headers take a variable's name, such as DOCS_TOKEN."
        )
    return f"env:{name}"


def _check_keys(entry: Mapping[str, Any]) -> None:
    for key in entry:
        if key in _KEYS or key in _CLIENTS_OWN:
            continue
        near = difflib.get_close_matches(key[:40].lower(), _KEYS, 1, 0.7)
        if not near and key.startswith(("//", "#", "_", "$")):
            continue
        fix = _FIXES.get(key) or (f"Write {near[0]}." if near else "Remove it.")
        raise ConfigError(f"The gateway has no key {key[:40]!r}. {fix}")
    # These restrict the server in its client, so ignoring them would lift the restriction.
    if entry.get("sandboxEnabled"):
        raise ConfigError(
            "The gateway doesn't read VS Code's sandbox. Remove sandboxEnabled, and write its grants as "
            '"sandbox": {"read": [], "write": [], "network": []}.'
        )
    tools = entry["tools"].values() if isinstance(entry.get("tools"), dict) else ()
    modes = [entry.get("default_tools_approval_mode"), *(value_at(each, ["approval_mode"]) for each in tools)]
    if any(mode not in (None, "auto", "approve") for mode in modes):
        raise ConfigError(
            "The gateway confirms tools by name, and has no approval modes. Name each tool in confirm_tools, "
            "or for `init` in Codex's tools.NAME.approval_mode, and remove default_tools_approval_mode."
        )
    if entry.get("environment_id", "local") != "local":
        raise ConfigError("The gateway starts servers on its own machine only. Remove environment_id.")
    if isinstance(listed := entry.get("tools"), list) and listed != ["*"]:
        raise ConfigError("The gateway doesn't read a list of tools from tools. Write enabled_tools.")
    if entry.get("envFile") and entry.get("env_file"):
        raise ConfigError("envFile and env_file are the same key. Keep one.")


def _kind(entry: Mapping[str, Any]) -> str:
    """The key that says how the server is reached."""
    given = [key for key in ("command", "url") if entry.get(key, "") != ""]
    if len(given) != 1:
        raise ConfigError("Give either command, for a server to start, or url, for a remote one.")
    for transport in (entry[key] for key in ("type", "transport") if key in entry):
        word = re.sub("[-_]", "", transport.lower()) if isinstance(transport, str) else ""
        if word == "sse":
            raise ConfigError(
                'The gateway does not speak the old HTTP+SSE transport. Give "type": "http" and the '
                "server's Streamable HTTP url, which often ends in /mcp."
            )
        if word not in _TRANSPORTS:
            raise ConfigError('The transport is not supported. Give "type": "stdio" or "type": "http".')
        if _TRANSPORTS[word] != given[0]:
            raise ConfigError(
                f"The type {transport} needs {_TRANSPORTS[word]}, not {given[0]}. Correct the type."
            )
    for key in _REMOTE_KEYS if given == ["command"] else _COMMAND_KEYS:
        if key == "sandbox" and key in entry:
            raise ConfigError(
                "A server with a url runs elsewhere, so no sandbox can hold it. Remove sandbox."
            )
        if entry.get(key):
            fix = "Move its values to env" if given == ["command"] else "Use headers"
            raise ConfigError(f"{key} has no effect on a server with a {given[0]}. {fix}, or remove it.")
    return given[0]
