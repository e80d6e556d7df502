"""The first run: a client's entries for a file of the gateway's own, and the entry that replaces them."""

import dataclasses
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from actum._os.sandbox.command import CERTIFICATE_VARIABLES
from actum.gateway._config.client_file import Config, server_of, workspace_of
from actum.gateway._config.covered_values import REFERENCE
from actum.gateway._config.launch import texts_of, variables_in
from actum.gateway._config.literal_secrets import Separated, separate_secrets
from actum.gateway._config.options import ConfigError
from actum.gateway._config.server import GUARDS, LIMITS, Command, Remote, Server

_PLAIN = Command("plain")
_TRUST_SWITCHES = ("NODE_USE_SYSTEM_CA", "DENO_TLS_CA_STORE", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS")
_INPUT = re.compile(r"\$\$\{|\$\{input:([\w.-]+)\}", re.A)


def gateway_entries(config: Config, destination: str | os.PathLike[str]) -> dict[str, Separated]:
    """The entries of a file at `destination` whose servers start as those of `config` do, and their secrets.

    Disabled entries come along, still disabled. Refused ones don't: they must stay with the client.
    """
    here = workspace_of(Path(os.path.abspath(destination)))
    entries = {}
    for name, entry in config.entries.items():
        if name in config.servers:
            entries[name] = _entry(_moved(config.servers[name], config, here))
        elif config.skipped.get(name) == "disabled":
            try:
                entries[name] = _entry(_moved(server_of(entry, config), config, here)) | {"enabled": False}
            except ConfigError:
                continue
    inputs = {asked: f"${{env:{variable}}}" for asked, variable in inputs_of(config).items()}
    text = _INPUT.sub(lambda found: inputs.get(found[1], found[0]), json.dumps(entries))
    return {name: separate_secrets(entry) for name, entry in json.loads(text).items()}


def gateway_file(entries: Mapping[str, Separated]) -> str:
    servers = {name: each.entry for name, each in entries.items()}
    text = json.dumps({"mcpServers": servers}, indent=2, ensure_ascii=False) + "\n"
    return text.encode(errors="backslashreplace").decode()


def inputs_of(config: Config) -> dict[str, str]:
    """By the id of each prompt of VS Code's, the variable in which the gateway will get its answer."""
    servers = config.servers.values() if config.client == "VS Code" else ()
    inputs: dict[str, str] = {}
    for asked in (found for server in servers for text in texts_of(server) for found in _INPUT.findall(text)):
        if asked and asked not in inputs:
            variable = "INPUT_" + re.sub(r"\W", "_", asked).upper()
            while variable in inputs.values():
                variable += "_"
            inputs[asked] = variable
    return inputs


def client_entry(config: Config, destination: str | os.PathLike[str], *, store: str | None = None) -> str:
    """What to put in the client's file in place of its servers, in its own format.

    Some clients start servers with a short PATH, so it has this Python's full path, and the review's PATH.
    """
    name, staying = "actum", config.entries.keys() - config.servers.keys()
    while name in staying:
        name += "-gateway"
    # -P: the client starts it in a project, whose files must not stand in for modules.
    args = ["-P", "-m", "actum", "gateway", "serve", os.path.abspath(destination), "--stdio"]
    args += ["--store", store] if store else []
    entry: dict[str, Any] = {"command": sys.executable, "args": args}
    servers = config.servers.values()
    needed = sorted({variable for server in servers for variable in _variables(server)})
    env = _search_path() if any(isinstance(server, Command) for server in servers) else {}
    env |= _certificates()
    # The gateway must find the secrets and the accepted approvals that this terminal's commands keep.
    if state := os.environ.get("XDG_STATE_HOME"):
        env["XDG_STATE_HOME"] = state
    if config.client == "Codex":  # It passes on only the variables that an entry names.
        entry |= {"env_vars": needed} if needed else {}
        if timeouts := [server.tool_timeout_sec for server in servers if server.tool_timeout_sec]:
            entry["tool_timeout_sec"] = max(timeouts)
        entry |= {f"env.{variable}": value for variable, value in env.items()}
        lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in entry.items())
        return f"[mcp_servers.{name}]\n{''.join(lines)}"
    if config.client == "Cursor":
        env = {variable: f"${{env:{variable}}}" for variable in needed} | env
    env |= {variable: f"${{input:{asked}}}" for asked, variable in inputs_of(config).items()}
    entry |= {"env": env} if env else {}
    if config.client == "VS Code":
        return (
            json.dumps({"servers": {name: {"type": "stdio", **entry}}}, indent=2, ensure_ascii=False) + "\n"
        )
    return json.dumps({"mcpServers": {name: entry}}, indent=2, ensure_ascii=False) + "\n"


def _search_path() -> dict[str, str]:
    """On Windows every program gets the user's whole PATH. A relative folder would mean the open project."""
    folders = [each for each in os.get_exec_path() if os.path.isabs(each) and os.path.isdir(each)]
    return {"PATH": os.pathsep.join(dict.fromkeys(folders))} if folders and os.name != "nt" else {}


def _certificates() -> dict[str, str]:
    """What this terminal trusts. Its proxy is left out, since that address may hold a password."""
    env = {name: value for name in _TRUST_SWITCHES if (value := os.environ.get(name))}
    for name in CERTIFICATE_VARIABLES:
        if paths := os.environ.get(name):
            env[name] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return env


def _variables(server: Server) -> Iterator[str]:
    yield from server.env_vars if isinstance(server, Command) else ()
    for text in texts_of(server):
        yield from variables_in(text)


def _moved(server: Server, config: Config, here: Path | None) -> Server:
    """The same server, for a file whose workspace is `here`."""
    there = config.workspace
    if there == here:
        return server
    folder = "${cwd}" if there is None else str(there).replace("${", "$${")
    meanings = {"workspaceFolder": folder}
    if there is not None:
        meanings["workspaceFolderBasename"] = there.name.replace("${", "$${")
    else:
        meanings["workspaceFolderBasename"] = "${cwdBasename}"

    def text(value: str) -> str:
        return REFERENCE.sub(lambda found: meanings.get(found[1], found[0]), value)

    def texts(values: Mapping[str, str]) -> dict[str, str]:
        return {name: text(value) for name, value in values.items()}

    def path(value: object) -> str:
        written = text(str(value))
        # A path that starts with a variable is taken to be a full one, as with ${userHome} and ${HOME}.
        if not re.match(r"~|\$\{", written):
            return os.path.join(folder, written)
        return re.sub(
            r"^(\$\{[^{}:]+:-)(?![~/]|\w:)(?=[^}])", lambda found: _inside(found[1], there), written
        )

    if isinstance(server, Remote):
        return dataclasses.replace(server, url=text(server.url), headers=texts(server.headers))
    # Claude Desktop starts servers in no folder in particular, so nothing of theirs can depend on it.
    default = None if config.client == "Claude Desktop" else folder
    sandbox = server.sandbox and dataclasses.replace(
        server.sandbox, read=[*map(path, server.sandbox.read)], write=[*map(path, server.sandbox.write)]
    )
    return dataclasses.replace(
        server,
        sandbox=sandbox,
        command=text(server.command),
        args=[text(each) for each in server.args],
        env=texts(server.env),
        env_file=path(server.env_file) if server.env_file else None,
        cwd=path(server.cwd) if server.cwd else default,
        lock=[path(each) for each in server.lock] if isinstance(server.lock, tuple) else server.lock,
    )


def _inside(start: str, folder: Path | None) -> str:
    """The start of a reference, such that its default, a relative path, is within the folder."""
    return start if folder is None else f"{start}{folder}{os.sep}"


def _entry(server: Server) -> dict[str, Any]:
    if isinstance(server, Remote):
        launch: dict[str, Any] = {"type": "http", "url": server.url, "headers": dict(server.headers)}
    else:
        launch = {"command": server.command, "args": server.args, "env": dict(server.env)}
        launch |= {"env_vars": server.env_vars, "envFile": server.env_file, "cwd": server.cwd}
        launch |= {"sandbox": server.sandbox and server.sandbox.to_json()}
    own = {
        key: value for key in (*GUARDS, *LIMITS) if (value := getattr(server, key)) != getattr(_PLAIN, key)
    }
    if isinstance(server, Command) and server.lock is not None:
        own["lock"] = server.lock
    if "tool_scopes" in own:
        own["tool_scopes"] = dict(server.tool_scopes)
    return {key: value for key, value in launch.items() if value} | own
