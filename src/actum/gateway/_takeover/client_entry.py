"""The entry with which a client starts the gateway."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from actum._extras import extra
from actum._os.sandbox.command import CERTIFICATE_VARIABLES
from actum._os.terminal import visible
from actum.gateway._clients.reader import ClientServers, read_client
from actum.gateway._config.client_file import Config, is_gateway, words_of
from actum.gateway._config.documents import is_toml
from actum.gateway._config.launch import TRUST_SWITCHES, texts_of, variables_in
from actum.gateway._config.options import ConfigError
from actum.gateway._config.server import Command, Server
from actum.gateway._server.timings import USUAL_TIMINGS
from actum.gateway._takeover.entries import inputs_of
from actum.gateway._takeover.record import takeovers_of


class ClientEntry(NamedTuple):
    name: str
    entry: dict[str, Any]


def client_entry(
    source: ClientServers, config: Config, *, store: str | None = None, name: str | None = None
) -> ClientEntry:
    """What takes the place of the servers in the client's file, to serve `config`.

    Some clients start servers with a short PATH, so it has this Python's full path, and the review's PATH.
    """
    client, servers = source.client, config.servers.values()
    # -P: the client starts it in a project, whose files must not stand in for modules.
    args = ["-P", "-m", "actum", "gateway", "serve", str(config.path), "--stdio"]
    args += ["--store", store] if store else []
    needed = sorted({variable for server in servers for variable in _variables(server)})
    env = {variable: client.variable_form % variable for variable in needed if client.variable_form}
    env |= _search_path() if any(isinstance(server, Command) for server in servers) else {}
    env |= _certificates()
    # The gateway must find the secrets and the accepted approvals that this terminal's commands keep.
    if state := os.environ.get("XDG_STATE_HOME"):
        env["XDG_STATE_HOME"] = state
    env |= {variable: f"${{input:{asked}}}" for asked, variable in inputs_of(source).items()}
    # The client's timeout binds all servers alike, so it is only ever raised. The gateway applies each one's own.
    longest = max((server.tool_timeout_sec or 0 for server in servers), default=0)
    timeout = max(longest, USUAL_TIMINGS.longest_silence) if longest > client.usual_timeout else None
    entry: dict[str, Any] = {"command": sys.executable, "args": args} | ({"env": env} if env else {})
    entry = client.gateway_entry(entry, needed, timeout)

    if (own := _name_in(source, config.path)) is not None:
        return ClientEntry(own, _updated(source.written(own), entry))
    name = name or client.gateway_name
    while name in source.config.entries:
        name += "-gateway"
    return ClientEntry(name, entry)


def name_in_other_list(source: ClientServers, config: Path) -> str | None:
    """The name under which the client starts this gateway already, from a list that it loads beside this one.

    A client starts one server for each name. Under a second name it would see each tool twice.
    Raises `ConfigError` if that name is a project's and this list is the user's, since then other projects'
    gateways would hide it.
    """
    client = source.client
    if not client.has_project_files or _name_in(source, config) is not None:
        return None
    for each in takeovers_of(config):
        try:
            other = read_client(each.client, Path(each.section[1]) if each.section[0] == "projects" else None)
        except ConfigError:  # That list is gone.
            continue
        if other.client.name != client.name or (name := _name_in(other, config)) is None:
            continue
        if other.client.workspace in (None, client.workspace):
            return name
        if client.workspace is None:
            raise ConfigError(
                visible(
                    f"{config.name} serves {client.name}'s project {other.client.workspace}, which would then "
                    "have each tool twice. For the servers of all projects, give an --output in another folder."
                )
            )
    return None


def _name_in(source: ClientServers, config: Path) -> str | None:
    return next(
        (name for name in source.config.entries if starts_gateway_of(source.written(name), config)), None
    )


def to_paste(source: ClientServers, gateway: ClientEntry) -> str:
    """In the format of the client's file."""
    document: dict[str, Any] = {gateway.name: gateway.entry}
    for key in reversed(source.client.section):
        document = {key: document}
    if not is_toml(source.client.path):
        return json.dumps(document, indent=2, ensure_ascii=False)
    with extra("gateway", "An entry for Codex"):
        import tomlkit
    return tomlkit.dumps(document).strip()


def starts_gateway_of(entry: object, config: Path) -> bool:
    return isinstance(entry, dict) and is_gateway(entry) and str(config) in words_of(entry)


def _updated(written: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """An entry from an earlier run keeps the user's edits, and gains what more servers need."""
    entry = written | wanted
    for key, value in wanted.items():
        if isinstance(value, dict) and isinstance(written.get(key), dict):
            entry[key] = written[key] | value
        elif key in ("command", "args") and key in written:
            entry[key] = written[key]
        elif key == "env_vars" and isinstance(written.get(key), list):
            entry[key] = [*written[key], *(each for each in value if each not in written[key])]
    return entry


def _search_path() -> dict[str, str]:
    """On Windows every program gets the user's whole PATH. A relative folder would mean the open project."""
    folders = [each for each in os.get_exec_path() if os.path.isabs(each) and os.path.isdir(each)]
    return {"PATH": os.pathsep.join(dict.fromkeys(folders))} if folders and os.name != "nt" else {}


def _certificates() -> dict[str, str]:
    """What this terminal trusts. Its proxy is left out, since that address may hold a password."""
    env = {name: value for name in TRUST_SWITCHES if (value := os.environ.get(name))}
    for name in CERTIFICATE_VARIABLES:
        if paths := os.environ.get(name):
            env[name] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return env


def _variables(server: Server) -> Iterator[str]:
    yield from server.env_vars if isinstance(server, Command) else ()
    for text in texts_of(server):
        yield from variables_in(text)
