"""An entry's sandbox with its paths expanded, and how it compares with an approved one."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from actum._os.sandbox.cautions import settings_in
from actum._os.sandbox.grants import Sandbox
from actum._os.sandbox.paths import real
from actum.gateway._config.launch import Expansion
from actum.gateway._config.options import ConfigError
from actum.gateway._config.server import Remote, Server


def expanded_sandbox(sandbox: Sandbox, server: Server) -> Sandbox:
    """With absolute paths. Raises `ConfigError` if a variable in a granted path has no value."""
    expansion = Expansion(server)

    def expanded(written: str) -> str:
        if not expansion.text(written):  # It would stand for the whole workspace.
            raise ConfigError(f"The sandbox's path {written!r} is empty. Set its variable.")
        return expansion.path(written)

    return _with_each_path(sandbox, expanded)


def with_settings_kept(sandbox: Sandbox, server: Server) -> Sandbox:
    """An expanded sandbox in which the workspace's settings are read-only, however deep in a grant it lies."""
    workspace = real(Expansion(server).workspace)
    if not any(workspace.is_relative_to(real(each)) for each in sandbox.write):
        return sandbox
    return replace(sandbox, read=[*sandbox.read, *settings_in(workspace)])


def fits_sandbox_of(server: Server, guards: Mapping[str, Any]) -> bool:
    """Whether a process of `server` is sure to reach no more than these approved guards allow."""
    if "sandbox" not in guards or isinstance(server, Remote):
        return True
    if server.sandbox is None:
        return False
    if (approved := Sandbox.from_json(guards["sandbox"])) == server.sandbox:
        return True
    try:
        own, other = (
            _with_each_path(expanded_sandbox(each, server), os.path.realpath)
            for each in (server.sandbox, approved)
        )
    except (ConfigError, ValueError):
        return False
    return own.is_within(other)


def _with_each_path(sandbox: Sandbox, change: Callable[[str], str]) -> Sandbox:
    read, write = ([change(os.fspath(each)) for each in paths] for paths in (sandbox.read, sandbox.write))
    return replace(sandbox, read=read, write=write)
