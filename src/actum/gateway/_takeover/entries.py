"""A client's entries, rewritten for a file of the gateway's own."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from actum.gateway._clients.reader import ClientServers
from actum.gateway._clients.vs_code import VsCode
from actum.gateway._config.client_file import server_of, workspace_of
from actum.gateway._config.covered_values import REFERENCE, escaped
from actum.gateway._config.launch import texts_of
from actum.gateway._config.literal_secrets import Separated, separate_secrets
from actum.gateway._config.options import ConfigError
from actum.gateway._config.server import GUARDS, LIMITS, Command, Remote, Server

_PLAIN = Command("plain")
_INPUT = re.compile(r"\$\$\{|\$\{input:([\w.-]+)\}", re.A)


def gateway_entries(source: ClientServers, destination: str | os.PathLike[str]) -> dict[str, Separated]:
    """The entries of a file at `destination` whose servers start as those of `source` do, and their secrets.

    Disabled entries come along, still disabled. Refused ones don't: they must stay with the client.
    """
    config, here = source.config, workspace_of(Path(os.path.abspath(destination)))
    entries = {}
    for name, entry in config.entries.items():
        if name in config.servers:
            entries[name] = _entry(_moved(config.servers[name], source, here))
        elif config.skipped.get(name) == "disabled":
            try:
                entries[name] = _entry(_moved(server_of(entry, config), source, here)) | {"enabled": False}
            except ConfigError:
                continue
    inputs = {asked: f"${{env:{variable}}}" for asked, variable in inputs_of(source).items()}
    text = _INPUT.sub(lambda found: inputs.get(found[1], found[0]), json.dumps(entries))
    return {name: separate_secrets(entry) for name, entry in json.loads(text).items()}


def gateway_file(entries: Mapping[str, Separated]) -> str:
    servers = {name: each.entry for name, each in entries.items()}
    text = json.dumps({"mcpServers": servers}, indent=2, ensure_ascii=False) + "\n"
    return text.encode(errors="backslashreplace").decode()


def inputs_of(source: ClientServers) -> dict[str, str]:
    """By the id of each prompt of VS Code's, the variable in which the gateway will get its answer."""
    servers = source.config.servers.values() if isinstance(source.client, VsCode) else ()
    inputs: dict[str, str] = {}
    for asked in (found for server in servers for text in texts_of(server) for found in _INPUT.findall(text)):
        if asked and asked not in inputs:
            variable = "INPUT_" + re.sub(r"\W", "_", asked).upper()
            while variable in inputs.values():
                variable += "_"
            inputs[asked] = variable
    return inputs


def _moved(server: Server, source: ClientServers, here: Path | None) -> Server:
    """The same server, for a file whose workspace is `here`."""
    there = source.config.workspace
    if there == here:
        return server
    folder = "${cwd}" if there is None else escaped(str(there))
    basename = "${cwdBasename}" if there is None else escaped(there.name)
    meanings = {"workspaceFolder": folder, "workspaceFolderBasename": basename}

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
    default = folder if source.client.starts_in_project else None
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


def launch_keys(server: Server) -> dict[str, Any]:
    """The keys of an entry that say how its server is started or reached."""
    if isinstance(server, Remote):
        launch: dict[str, Any] = {"type": "http", "url": server.url, "headers": dict(server.headers)}
        launch["oauth"] = dict(server.oauth)
    else:
        launch = {"command": server.command, "args": server.args, "env": dict(server.env)}
        launch |= {"env_vars": server.env_vars, "envFile": server.env_file, "cwd": server.cwd}
    return {key: value for key, value in launch.items() if value}


def _entry(server: Server) -> dict[str, Any]:
    own = {
        key: value for key in (*GUARDS, *LIMITS) if (value := getattr(server, key)) != getattr(_PLAIN, key)
    }
    if isinstance(server, Command) and server.lock is not None:
        own["lock"] = server.lock
    if isinstance(server, Command) and server.sandbox:
        own["sandbox"] = server.sandbox.to_json()
    if "tool_scopes" in own:
        own["tool_scopes"] = dict(server.tool_scopes)
    return launch_keys(server) | own
