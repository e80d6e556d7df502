"""Turning a program and its `Sandbox` into the command that starts it under bubblewrap."""

import asyncio
import hashlib
import json
import marshal
import os
import re
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from actum._os.sandbox.bubblewrap import ISOLATION, working_bubblewrap
from actum._os.sandbox.code import executable_files, files_of
from actum._os.sandbox.grants import Sandbox, SandboxError
from actum._os.sandbox.mounts import HOME, OWN, TEMPORARY, Mounts
from actum._os.sandbox.paths import real
from actum._os.sandbox.proxy import Proxy
from actum._os.state import state_folder, state_path

ACTUM_PACKAGE = Path(__file__).parents[2]
_FIRST_PROCESS = Path(__file__).with_name("first_process.py")
#: SIGTERM goes to the whole process group. If it ended bubblewrap, the program would be killed at once,
#: with no time to clean up.
_IGNORING_SIGTERM = ("/bin/sh", "-c", 'trap "" TERM; exec "$@"', "sh")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
#: The variables that name files of certificates to trust.
CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "PIP_CERT"),
    *("GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "NIX_SSL_CERT_FILE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"),
    *("NODE_EXTRA_CA_CERTS", "NPM_CONFIG_CAFILE", "npm_config_cafile", "DENO_CERT"),
)


@dataclass(frozen=True)
class Confinement:
    """One program's sandbox, ready to apply."""

    #: Its paths are absolute.
    sandbox: Sandbox
    #: From `home_for`.
    home: Path
    #: Told of each connection that is denied.
    log: Callable[[str], object] = field(repr=False)
    #: Files and folders that it needs in order to start, beside those that `files_of` finds.
    code: Sequence[Path] = ()


@dataclass(frozen=True, repr=False)
class CommandLine:
    """What to start. It must get a session of its own, so that it can't type into the user's terminal."""

    argv: list[str]
    env: Mapping[str, str]
    #: The file descriptors that it must inherit.
    descriptors: tuple[int, ...] = ()


def home_for(name: str, *owner: object) -> Path:
    """Where a sandbox's home folder is kept. `owner` is JSON that tells it from others of that name."""
    digest = hashlib.sha256(json.dumps([name, *owner]).encode()).hexdigest()[:32]
    return state_path() / "homes" / f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:48]}-{digest}"


@asynccontextmanager
async def confined(
    confinement: Confinement | None, argv: Sequence[str], env: Mapping[str, str], cwd: str
) -> AsyncIterator[CommandLine]:
    """The command for `argv`, whose first word is an absolute path. Stay in the block until it has ended.

    Raises `SandboxError`.
    """
    if confinement is None:
        yield CommandLine(list(argv), env)
        return
    try:
        words, argv, env = await asyncio.to_thread(_prepare, confinement, argv, env, cwd)
    except OSError as error:
        raise SandboxError(
            f"The sandbox can't be set up: {error.filename}: {error.strerror}. Check its permissions."
        ) from None
    async with AsyncExitStack() as stack:
        descriptors: list[int] = []

        def inherited_file(data: bytes) -> str:
            """The file has no name, so nobody else can open it."""
            file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            file.write(data)
            file.seek(0)
            descriptors.append(file.fileno())
            return str(file.fileno())

        orders: dict[str, object] = {"listeners": [], "shares_network": confinement.sandbox.network == "any"}
        if hosts := confinement.sandbox.hosts:
            proxy = Proxy(hosts, confinement.log)
            ours, theirs = map(stack.enter_context, socket.socketpair())
            proxy.start(ours)
            stack.push_async_callback(proxy.close)
            descriptors.append(theirs.fileno())
            orders["channel"] = theirs.fileno()
            orders["listeners"] = [(each.address, each.port) for each in proxy.listeners]
            words += ["--ro-bind-data", inherited_file(proxy.hosts_file.encode()), str(real("/etc/hosts"))]
            env = {**env, **_through(proxy.url)}
        # The variables go in a file. In arguments any user could read them, and in bubblewrap's own
        # environment LD_PRELOAD would run code outside the sandbox.
        orders["argv"] = [os.fsencode(each) for each in argv]
        orders["env"] = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        words += ["--remount-ro", "/", "--chdir", cwd, "--"]
        words += [str(_python()), "-I", "-S", str(OWN / "start.py"), inherited_file(marshal.dumps(orders))]
        yield CommandLine([*_IGNORING_SIGTERM, *words], {}, tuple(descriptors))


def _prepare(
    confinement: Confinement, argv: Sequence[str], env: Mapping[str, str], cwd: str
) -> tuple[list[str], list[str], dict[str, str]]:
    """bubblewrap with its arguments for files, and the program's own arguments and variables."""
    sandbox, bubblewrap = confinement.sandbox, working_bubblewrap()
    files = files_of(argv[0], argv[1:], env, cwd)
    code = [*confinement.code, *files.paths, *executable_files(_python())]
    if sandbox.network != "none":
        code += _certificates(env)
    mounts = Mounts(
        [Path(each) for each in sandbox.read],
        [Path(each) for each in sandbox.write],
        code,
        host_code=[ACTUM_PACKAGE, Path(sys.prefix), Path(sys.base_prefix), Path(bubblewrap)],
    )
    state_folder()
    confinement.home.mkdir(mode=0o700, parents=True, exist_ok=True)

    words = [bubblewrap, *ISOLATION, *(["--share-net"] if sandbox.network == "any" else [])]
    words += mounts.arguments(Path(cwd))
    words += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/dev/shm", "--remount-ro", "/dev"]
    words += ["--bind", str(confinement.home), str(HOME), "--tmpfs", str(TEMPORARY)]
    words += ["--ro-bind", str(_FIRST_PROCESS), str(OWN / "start.py")]

    own = {**env, "HOME": str(HOME), "TMPDIR": str(TEMPORARY)}
    own["PATH"] = os.pathsep.join([*files.first_on_path, *os.get_exec_path(env)])
    if sandbox.network != "any":  # The host's proxy is out of reach, and its NO_PROXY would skip ours.
        own = {name: value for name, value in own.items() if name.lower() not in _PROXY_VARIABLES}
    return words, [files.program, *argv[1:]], own


def _python() -> Path:
    """This interpreter, without the packages of its virtual environment."""
    return real(getattr(sys, "_base_executable", sys.executable))


def _certificates(env: Mapping[str, str]) -> list[Path]:
    """Those that the host trusts. A path that only the program's own variables name needs a grant."""
    values = (
        env[name] for name in CERTIFICATE_VARIABLES if name in env and env[name] == os.environ.get(name)
    )
    return [Path(each) for each in values if os.path.isabs(each)]


def _through(proxy: str) -> dict[str, str]:
    names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
    return {**dict.fromkeys(names, proxy), "NODE_USE_ENV_PROXY": "1"}  # Node's fetch ignores them otherwise.
