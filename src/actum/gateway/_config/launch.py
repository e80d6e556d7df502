"""A launch is what starts or reaches a server. Here are its hash, its description and its variables."""

import hashlib
import io
import json
import os
import re
import shlex
import stat
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from actum._extras import extra
from actum._os.sandbox.command import CERTIFICATE_VARIABLES
from actum._os.terminal import visible
from actum.gateway._config.covered_values import REFERENCE, Covered, covered, covered_by_0_2, is_plain_setting
from actum.gateway._config.kept_secrets import KeptSecrets, secret_named_by, secrets_named_in
from actum.gateway._config.options import ConfigError
from actum.gateway._config.secrets.found import Secrets
from actum.gateway._config.secrets.hiding import hidden, hidden_arguments, hidden_value
from actum.gateway._config.server import Command, Remote, Server, oauth_of
from actum.gateway._lock.code import Code, Installed
from actum.gateway._login.settings import as_written
from actum.mcp._client.stdio import Program

MOST_FILE_BYTES = 4 * 2**20
#: What a process needs to find programs, its home and its language, on POSIX and on Windows.
BASE_VARIABLES = (
    *("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"),
    *("APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT", "PROCESSOR_ARCHITECTURE"),
    *("PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE"),
    "CLAUDE_PROJECT_DIR",  # Claude Code tells each server so which project is open.
)
#: These have Node, Deno and uv trust the system's certificates.
TRUST_SWITCHES = ("NODE_USE_SYSTEM_CA", "DENO_TLS_CA_STORE", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS")
#: What it needs to reach the network from this machine: the certificates to trust, and the proxy.
NETWORK_VARIABLES = (
    *CERTIFICATE_VARIABLES,
    *TRUST_SWITCHES,
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "NODE_USE_ENV_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
)
_VARIABLE = re.compile(r"(?:env:)?([A-Za-z_][\w()]*)(?::-(.*))?", re.A | re.S)
_PLACES = (
    "workspaceFolder",
    "workspaceFolderBasename",
    "userHome",
    "cwd",
    "cwdBasename",
    "pathSeparator",
    "/",
)


@dataclass(frozen=True, repr=False)
class ExpandedCommand(Program):
    """A `Command`, ready to start."""

    secrets: Secrets

    def running(self, installed: Installed) -> "ExpandedCommand":
        """The same server, started from its installed code."""
        return replace(self, command=installed.command, args=installed.args, env=self.env | installed.env)


@dataclass(frozen=True, repr=False)
class ExpandedRemote:
    """A `Remote`, ready to reach."""

    url: str
    headers: dict[str, str]
    secrets: Secrets
    oauth: dict[str, Any]


@dataclass(frozen=True)
class Launch:
    """A server with its env file as it was read once, so that what starts is what was hashed."""

    server: Server
    from_file: Mapping[str, str] = field(repr=False, hash=False)
    #: A command's code and its lock, which `with_its_lock` adds.
    code: Code | None = None
    #: The value of each `${secret:NAME}`. The hash covers only the names, so that a secret can rotate.
    kept: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)

    @property
    def digest(self) -> str:
        """SHA-256 in hex. Approvals hold it, so what goes into it can never change."""
        return self._digest(covered)

    def newly_covered(self, approved: str | None) -> list[str]:
        """If `approved` is the hash that Actum 0.2 gave this launch, the names whose values it left out."""
        if approved != self._digest(covered_by_0_2):
            return []
        server = self.server
        tables = [server.headers] if isinstance(server, Remote) else [server.env, self.from_file]
        return sorted({name for each in tables for name in _differing(covered(each), covered_by_0_2(each))})

    @property
    def hashed(self) -> dict[str, Any]:
        """All that `digest` covers. It may hold secrets."""
        return self._hashed(covered)

    def _digest(self, cover: Callable[[Mapping[str, str]], dict[str, Covered]]) -> str:
        text = json.dumps(self._hashed(cover), sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(text.encode()).hexdigest()

    def _hashed(self, cover: Callable[[Mapping[str, str]], dict[str, Covered]]) -> dict[str, Any]:
        server = self.server
        parts: dict[str, object]
        if isinstance(server, Remote):
            headers = {name.lower(): value for name, value in cover(server.headers).items()}
            parts = {"url": server.url, "headers": headers, "oauth": cover(_oauth_texts(server))}
        else:
            parts = {
                "command": server.command,
                "args": server.args,
                "cwd": server.cwd,
                "env": cover(server.env),
                "env_vars": server.env_vars,
                "env_file": cover(self.from_file),
                "lock": self.code and self.code.digest,
            }
        return {key: value for key, value in parts.items() if value}

    @property
    def description(self) -> list[str]:
        """Lines for a reviewer, safe to print, without what looks like a secret."""
        server = self.server
        if isinstance(server, Remote):
            lines = [f"url: {hidden(server.url)}"]
            lines += [f"header: {name}: {_shown(name, each)}" for name, each in server.headers.items()]
            lines += [f"oauth: {name}={_shown(name, each)}" for name, each in _oauth_texts(server).items()]
        else:
            words = [hidden(server.command), *hidden_arguments(server.args)]
            lines = [f"command: {shlex.join(words)}"]
            lines += [f"code: {self.code.description}"] if self.code else []
            lines += [f"folder: {server.cwd}"] if server.cwd else []
            lines += [f"env: {name}={_shown(name, each)}" for name, each in server.env.items()]
            lines += [f"env: {name}, from the gateway's own" for name in server.env_vars]
            lines += [f"env file: {name}={_shown(name, each)}" for name, each in self.from_file.items()]
        return [visible(line) for line in lines]

    def path_of(self, written: str) -> str:
        """A path in the entry, made absolute. Raises `ConfigError` for a variable that has no value."""
        return _for_the_system(Expansion(self.server).path(written))

    def expand(self) -> ExpandedCommand | ExpandedRemote:
        """Replace the variables by their values of now. Raises `ConfigError` for one that has none."""
        server = self.server
        return (
            _address(server, self.kept)
            if isinstance(server, Remote)
            else _program(server, self.from_file, self.kept)
        )


def launch_of(server: Server) -> Launch:
    """Raises `ConfigError` if the server's env file can't be read."""
    if isinstance(server, Remote) or not server.env_file:
        return Launch(server, {})
    with extra("gateway", "An env file"):
        from dotenv.parser import parse_stream

    path = Path(_for_the_system(Expansion(server).path(os.fspath(server.env_file))))
    variables = {}
    for line in parse_stream(io.StringIO(read_text(path), newline=None)):
        if line.error:
            text = line.original.string
            number = line.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            raise ConfigError(f"Line {number} of {visible(str(path))} can't be read. Write it as NAME=value.")
        if line.key is not None and line.value is not None:
            variables[line.key] = line.value
    return Launch(server, replace(server, env=variables).env)


def with_its_secrets(launch: Launch, secrets: KeptSecrets) -> Launch:
    """Raises `ConfigError` if one of them is not set."""
    names = secrets_named_in(texts_of(launch.server))
    return replace(launch, kept={name: secrets.require(name) for name in names})


def texts_of(server: Server) -> list[str]:
    """The texts of a launch that may hold references."""
    if isinstance(server, Remote):
        return [server.url, *server.headers.values(), *_oauth_texts(server).values()]
    granted = [*server.sandbox.read, *server.sandbox.write] if server.sandbox else []
    paths = [os.fspath(each) for each in (server.cwd, server.env_file, *granted) if each]
    return [server.command, *server.args, *server.env.values(), *paths]


def read_text(path: Path) -> str:
    name = visible(str(path))
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ConfigError(f"{name} is not a plain file. Give the path of one.")
        with path.open("rb") as file:
            data = file.read(MOST_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{name} can't be read: {error.strerror}. Check the path.") from None
    if len(data) > MOST_FILE_BYTES:
        raise ConfigError(
            f"{name} is over {MOST_FILE_BYTES >> 20} MiB. Move its servers to a file of their own."
        )
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise ConfigError(f"{name} is not Unicode text. Save it as UTF-8.") from None


def variables_in(text: str) -> list[str]:
    """The names of the environment's variables that the text refers to."""
    insides = (inside for inside in REFERENCE.findall(text) if inside not in _PLACES)
    return [found[1] for inside in insides if (found := _VARIABLE.fullmatch(inside))]


def _oauth_texts(server: Remote) -> dict[str, str]:
    return as_written(oauth_of(server) or {})


def _differing(one: Mapping[str, Covered], other: Mapping[str, Covered]) -> list[str]:
    return [name for name in one if one[name] != other[name]]


def _shown(name: str, value: str) -> str:
    if is_plain_setting(name, value):
        return hidden(value)
    shown = hidden_value(name, value)
    # Approval covers which variables a secret comes from, so the reviewer must see them.
    unseen = [each for each in variables_in(value) if each not in shown]
    return f"{shown} (from {', '.join(unseen)})" if unseen else shown


class Expansion:
    """Replaces the references in one server's texts, and notes the secrets that they bring in."""

    def __init__(self, server: Server, kept: Mapping[str, str] | None = None) -> None:
        self.workspace = os.path.abspath(server.workspace or ".")
        self.kept = kept or {}
        self.secrets = Secrets()

    def text(self, text: str, left: Collection[str] = ()) -> str:
        return REFERENCE.sub(lambda found: "${" if found[1] is None else self._value(found[1], left), text)

    def path(self, text: str) -> str:
        return os.path.normpath(os.path.join(self.workspace, os.path.expanduser(self.text(text))))

    def _value(self, inside: str, left: Collection[str]) -> str:
        match inside:
            case "workspaceFolder":
                return self.workspace
            case "workspaceFolderBasename":
                return os.path.basename(self.workspace)
            case "userHome":
                return os.path.expanduser("~")
            case "cwd":
                return os.getcwd()
            case "cwdBasename":
                return os.path.basename(os.getcwd())
            case "pathSeparator" | "/":
                return os.sep
        shown = visible(inside[:80])
        if (secret := secret_named_by(inside)) is not None:
            if secret not in self.kept:
                raise ConfigError(
                    f"${{{shown}}} works only in the args, env, url and headers of a gateway's file. "
                    "Put the value in a variable, and write ${NAME} here."
                )
            self.secrets.add_known(self.kept[secret])
            return self.kept[secret]
        if inside.startswith("input:"):
            raise ConfigError(
                f"${{{shown}}} needs a prompt, which the gateway doesn't have. "
                "Put the value in a variable, and write ${env:NAME} here."
            )
        if (found := _VARIABLE.fullmatch(inside)) is None:
            raise ConfigError(
                f"${{{shown}}} is no variable that the gateway knows. Write ${{NAME}}, or $${{ for a plain ${{."
            )
        name, default = found.groups()
        value = os.environ.get(name)
        if default is not None and not value:
            return str(default)
        if value is None:
            if inside in left:
                return f"${{{inside}}}"
            raise ConfigError(
                f"The variable {name} is not set. Set it where the gateway starts, or write ${{{name}:-default}}."
            )
        self.secrets.add_named({name: value})
        return value


def _program(server: Command, from_file: Mapping[str, str], kept: Mapping[str, str]) -> ExpandedCommand:
    expansion = Expansion(server, kept)
    inherited = (*BASE_VARIABLES, *NETWORK_VARIABLES, *server.env_vars)
    env = {_spelt(name): os.environ[name] for name in inherited if name in os.environ}
    own = {**from_file, **{name: expansion.text(value) for name, value in server.env.items()}}
    for name in own.keys() & NETWORK_VARIABLES:  # Or an inherited https_proxy would win over its HTTPS_PROXY.
        env = {other: value for other, value in env.items() if other.lower() != name.lower()}
    env |= {_spelt(name): value for name, value in own.items()}
    expansion.secrets.add_named(env)
    # Clients leave a reference to the entry's own variable alone, and mcp-remote and shells rely on that.
    args = [expansion.text(each, left=own) for each in server.args]
    command = os.path.expanduser(expansion.text(server.command))
    cwd = expansion.path(os.fspath(server.cwd or "."))
    expansion.secrets.add_within([*args, *env.values()])
    return ExpandedCommand(
        _for_the_system(command),
        [_for_the_system(each) for each in args],
        {_for_the_system(name): _for_the_system(value) for name, value in env.items()},
        _for_the_system(cwd),
        expansion.secrets,
    )


def _spelt(name: str) -> str:
    """Windows has one variable for Path and PATH, and Python spells those of the gateway in upper case."""
    return name.upper() if os.name == "nt" else name


def _for_the_system(text: str) -> str:
    """An ASCII locale can't encode an accent. The system then gets UTF-8, as it would from a client."""
    if sys.getfilesystemencoding() != "ascii":
        return text
    return os.fsdecode(text.encode(errors="surrogateescape"))


def _address(server: Remote, kept: Mapping[str, str]) -> ExpandedRemote:
    expansion = Expansion(server, kept)
    url = expansion.text(server.url).strip()
    try:
        parts = urlsplit(url)
        usable = (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
        )
    except ValueError:
        usable = False
    if not usable:
        raise ConfigError("url is no HTTP address. Write it as https://host/path, and check its variables.")
    headers = {
        name: value for name, each in server.headers.items() if (value := expansion.text(each).strip())
    }
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"The header {name} holds a line break or more than ASCII. Correct its value.")
    expansion.secrets.add_named(headers)
    expansion.secrets.add_within([url, *headers.values()])
    oauth = {
        name: [expansion.text(scope) for scope in each] if name == "scopes" else expansion.text(each).strip()
        for name, each in (oauth_of(server) or {}).items()
    }
    if "client_secret" in oauth:
        expansion.secrets.add_known(str(oauth["client_secret"]))
    return ExpandedRemote(url, headers, expansion.secrets, oauth)
