"""Guessing a sandbox from the paths and URLs that a program is started with. A person then decides."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from actum._os.sandbox.cautions import holds_project
from actum._os.sandbox.grants import Sandbox, SandboxError
from actum._os.sandbox.hosts import Host
from actum._os.sandbox.mounts import check_grant
from actum._os.sandbox.paths import holds_home, real

#: A program makes more files beside one of these, such as a journal, so it needs the whole folder.
_DATABASES = (".db", ".sqlite", ".sqlite3", ".duckdb", ".jsonl")
_PROJECT_FILES = ("package.json", "pyproject.toml")
_USUAL_PORTS = {"postgres": 5432, "postgresql": 5432, "mysql": 3306, "redis": 6379, "mongodb": 27017}
_OPTION = re.compile(r"^--?[\w-]+=")


def proposed(values: Iterable[str], script: Path | None, cwd: Path, workspace: Path) -> Sandbox:
    """`values` are its arguments and the values of its variables. `script` is its code, if that is local."""
    read, write, hosts = set[str](), set[str](), set[str]()

    def offer(path: Path, among: set[str]) -> None:
        with suppress(SandboxError):
            check_grant(real(path))
            if not holds_home(real(path)):  # With that, a program can change what the user's shell runs.
                among.add(_portable(real(path), real(workspace)))

    for value in values:
        value = _OPTION.sub("", value)
        path = cwd / os.path.expanduser(value)
        if "://" in value:
            hosts.update(_host_in(value))
        elif not value or path == script:
            continue
        elif os.path.isdir(path):
            # No mount can keep a program from adding a client's settings to a folder that it may write.
            offer(path, read if holds_project(path, workspace) else write)
        elif path.suffix in _DATABASES:
            offer(path if holds_project(path.parent, workspace) else path.parent, write)
        else:
            offer(path, read)
    if script is not None and "node_modules" not in real(script).parts:
        offer(_project_of(script), read)
    return Sandbox(read=sorted(read - write), write=sorted(write), network=sorted(hosts))


def _host_in(url: str) -> list[str]:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname:
            grant = Host(parts.hostname, parts.port or _USUAL_PORTS.get(parts.scheme)).grant()
            return list(Sandbox(network=[grant]).network)
    return []


def _project_of(script: Path) -> Path:
    """A built script is often in a folder such as `dist`, one below its project's own."""
    above = script.parent.parent
    is_built = not any(os.path.exists(script.with_name(each)) for each in _PROJECT_FILES)
    return (
        above if is_built and any(os.path.exists(above / each) for each in _PROJECT_FILES) else script.parent
    )


def _portable(path: Path, workspace: Path) -> str:
    """As a gateway's file would have it, so that the file also serves on another machine."""
    home = real(os.path.expanduser("~"))
    for folder, start in (workspace, "."), (home, "${userHome}"):
        if path.is_relative_to(folder):
            return "/".join([start, *(each.replace("${", "$${") for each in path.relative_to(folder).parts)])
    return str(path).replace("${", "$${")
