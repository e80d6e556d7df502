"""What an entry may decide about the npm, uv and node that install its code.

They run outside any sandbox, and some of them before the entry is approved. So they follow the user's own
settings. An entry can name a registry and how to reach it, and can say where the programs are.
"""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from actum._os.terminal import visible
from actum.gateway._config.launch import BASE_VARIABLES, NETWORK_VARIABLES, ExpandedCommand, Launch
from actum.gateway._config.server import Command
from actum.gateway._lock.request import OR_UNLOCKED, LockError, PackageRequest
from actum.gateway._lock.tools import Tools
from actum.gateway._server.mask import Mask

#: An entry's variables that say where packages come from, and for which Python. None of them can load code.
_PASSED_ON = re.compile(
    r"npm_config_(@.+:)?registry|npm_config_//.+|(uv|pip)_(default_|extra_)?index(_\w+)?|(uv|pip)_find_links"
    r"|uv_python|\w+_(token|password|auth|key|pat)",
    re.I,
)
#: To ignore one of these could lock a stranger's package of the same name, or overlook the server's data.
_REFUSED = re.compile(r"npm_config_(userconfig|globalconfig|cache)|(uv|pip)_config_file|uv_cache_dir", re.I)


def tools_of(launch: Launch) -> Tools:
    """Raises `ConfigError`."""
    server, program = launch.server, launch.expand()
    assert isinstance(server, Command) and isinstance(program, ExpandedCommand)
    clean = Mask(program.secrets).for_log
    beside = [os.path.dirname(program.command)] if os.path.dirname(program.command) else []
    folders = [os.path.join(program.cwd, each) for each in [*beside, *os.get_exec_path(program.env)]]
    server_path = os.pathsep.join(folders)
    if launch.code is None or not isinstance(launch.code.request, PackageRequest):
        return Tools(program.command, program.cwd, program.env | {"PATH": server_path}, clean, server_path)

    own = {name.upper(): value for name, value in {**launch.from_file, **server.env}.items()}
    if refused := sorted(filter(_REFUSED.fullmatch, own)):
        raise LockError(
            f"A locked entry can't set {visible(refused[0])}, since npm and uv follow only your own settings. "
            f"Set it where the gateway starts. {OR_UNLOCKED}"
        )
    if "PATH" not in own:  # A relative folder on the user's PATH would be one of the project's.
        folders = [*folders[: len(beside)], *filter(os.path.isabs, os.get_exec_path())]
    writable = (
        [Path(launch.path_of(os.fspath(each))) for each in server.sandbox.write] if server.sandbox else []
    )
    project = [Path(launch.path_of("."))] if server.sandbox else []
    untrusted = (*writable, *project)
    # The user's own PATH may lead into the project, as it does to a virtual environment there.
    folders = [
        each for each in folders if not _is_in(each, writable if each in os.get_exec_path() else untrusted)
    ]
    env = _variables(program.env) | {"PATH": os.pathsep.join(folders)}
    python = launch.code.request.python or env.get("UV_PYTHON", "")
    if os.path.dirname(python) and _is_in(os.path.join(program.cwd, python), untrusted):
        raise LockError(
            visible(f"uv would run {python} outside the sandbox. Name a Python by its version, as in 3.12.")
        )
    # As they are written, since a ${PATH} in them differs between a terminal and a client.
    chooses = [own[name] for name in ("PATH", "UV_PYTHON") if name in own]
    return Tools(
        program.command, program.cwd, env, clean, server_path, tuple(chooses), server.sandbox is not None
    )


def _variables(of_entry: Mapping[str, str]) -> dict[str, str]:
    env = {name: os.environ[name] for name in BASE_VARIABLES if name in os.environ}
    return env | {
        name: value
        for name, value in of_entry.items()
        if name in NETWORK_VARIABLES or _PASSED_ON.fullmatch(name)
    }


def _is_in(path: str, folders: Sequence[Path]) -> bool:
    """Whether it is, as it is written or behind its links."""
    forms = os.path.abspath, os.path.realpath
    return any(
        Path(one(path)).is_relative_to(other(each)) for each in folders for one in forms for other in forms
    )
