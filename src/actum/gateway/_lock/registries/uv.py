"""Locking and installing what `uvx` or `pipx run` would run."""

import configparser
import os
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec

from actum._os.terminal import visible
from actum.gateway._lock.lock_file import Lock, PythonPackage, PythonPackages
from actum.gateway._lock.request import (
    OR_UNLOCKED,
    PYTHON_NAME,
    UNCONFINED,
    LockError,
    PackageRequest,
    python_name,
)
from actum.gateway._lock.tools import ToolFailed, Tools

PROGRAMS = "Scripts" if os.name == "nt" else "bin"
_SITE_PACKAGES = "Lib/site-packages" if os.name == "nt" else "lib/*/site-packages"
_PINNED = re.compile(r"(?P<name>[^\s=]+)==(?P<version>[^\s;]+)(?: *; *(?P<marker>.+))?")
_NO_WHEEL = re.compile(
    rf"(?:Wheels are required for|Distribution|Package) `({PYTHON_NAME})[^`]*` (?:because|can't)"
)
#: The settings of pip, which pipx follows and uv doesn't, with uv's variable for each.
_PIP_SETTINGS = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "cert": "SSL_CERT_FILE",
}


class NeedsBuild(LockError):
    """Packages have no wheel. Building one runs its code, even if only to learn what it depends on."""

    def __init__(self, names: list[str]) -> None:
        options = " ".join(f"--allow-scripts {each}" for each in names)
        super().__init__(
            f"{', '.join(names)} has no wheel, and building it runs its code, {UNCONFINED}. "
            f"To accept that, review with {options}."
        )
        self.names = names


async def resolve(
    request: PackageRequest, tools: Tools, scratch: Path, builds: Collection[str]
) -> PythonPackages:
    settings = await _make_environment(request, tools, scratch, None)
    version = ".".join(settings["version_info"].split(".")[:2])
    (scratch / "wanted.in").write_text("\n".join(request.specs))
    printed = await _pip(
        request,
        tools,
        scratch,
        builds,
        *("compile", "wanted.in", "--universal", f"--python-version={version}"),
        *("--generate-hashes", "--refresh"),
        *("--no-header", "--no-annotate", "--no-emit-index-url", "--no-emit-find-links", *request.choices),
    )
    lines = [each.strip() for each in re.sub(r"\\\r?\n", " ", printed).splitlines()]
    return PythonPackages(version, [_checked(each) for each in lines if each and each[0] not in "#-"])


def _checked(line: str) -> PythonPackage:
    requirement, *hashes = map(str.strip, line.split("--hash="))
    name = visible(re.split(r"[ =@]", requirement)[0][:100])
    if (found := _PINNED.fullmatch(requirement)) is None:
        raise LockError(
            f"It depends on {name}, which is not from an index and can't be locked. {OR_UNLOCKED}"
        )
    try:
        strong = sorted(each for each in hashes if each.startswith("sha256:"))
        return msgspec.convert({**found.groupdict(), "hashes": strong}, PythonPackage)
    except msgspec.ValidationError:
        raise LockError(
            f"The index gives no SHA-256 hash for {name}, so it can't be locked. {OR_UNLOCKED}"
        ) from None


async def install(request: PackageRequest, lock: Lock, tools: Tools, folder: Path) -> None:
    assert lock.python is not None
    await _make_environment(request, tools, folder, f">={lock.python.version}")
    lines = []
    for each in lock.python.packages:
        marker = f" ; {each.marker}" if each.marker else ""
        lines.append(f"{each.name}=={each.version}{marker} --hash={' --hash='.join(each.hashes)}\n")
    (folder / "requirements.txt").write_text("".join(lines))
    # Copies, as a link would let an edit of uv's cache change approved code. A sandbox can't write bytecode later.
    options = "--require-hashes", "--link-mode=copy", "--compile-bytecode"
    await _pip(request, tools, folder, lock.scripts, "sync", "requirements.txt", *options)


def executable_in(request: PackageRequest, folder: Path) -> str:
    from importlib.metadata import distributions

    wanted, programs = request.executable or "", str(folder / "venv" / PROGRAMS)
    if re.fullmatch(r"[\w.+-]+", wanted) and (found := shutil.which(wanted, path=programs)):
        return found
    own = distributions(name=request.names[0], path=[str(site_packages(folder))])
    names = [point.name for each in own for point in each.entry_points.select(group="console_scripts")]
    if request.runner == "pipx" and len(names) == 1 and (found := shutil.which(names[0], path=programs)):
        return found
    has, option = visible(", ".join(names)) or "none", "--spec" if request.runner == "pipx" else "--from"
    raise LockError(
        f"{request.names[0]} has no program {visible(wanted[:80])}. It has: {has}. "
        f"Write args as {option} {request.names[0]} PROGRAM."
    )


def site_packages(folder: Path) -> Path:
    return next((folder / "venv").glob(_SITE_PACKAGES))


def interpreter_paths(folder: Path) -> list[Path]:
    """The environment's Python and its libraries. Not the folder above these, which may be the user's home."""
    if os.name == "nt":
        return [Path(_environment_settings(folder)["home"])]
    link = folder / "venv/bin/python"
    programs = dict.fromkeys([link.parent / link.readlink(), link.resolve()])
    libraries = (each.parents[1] / name for each in programs for name in ("lib", "lib64"))
    return [*programs, *(each for each in libraries if any(each.glob("*/os.py")))]


async def _make_environment(
    request: PackageRequest, tools: Tools, folder: Path, default: str | None
) -> dict[str, str]:
    tools = tools.with_settings()
    python = request.python or tools.env.get("UV_PYTHON") or default
    if python and os.path.dirname(python):
        python = os.path.join(tools.cwd, python)
    chosen = [f"--python={python}"] if python else []
    await tools.run("uv", "venv", "--quiet", "--no-project", *chosen, "venv", cwd=folder)
    return _environment_settings(folder)


def _environment_settings(folder: Path) -> dict[str, str]:
    lines = (folder / "venv/pyvenv.cfg").read_text(encoding="utf-8").splitlines()
    return {name: value for name, _, value in (each.partition(" = ") for each in lines)}


async def _pip(
    request: PackageRequest, tools: Tools, folder: Path, builds: Collection[str], *args: str
) -> str:
    """It runs in `folder`, since uvx too ignores the settings of the project that it is started in."""
    tools = tools.with_settings(**(_pip_settings(tools.with_settings()) if request.runner == "pipx" else {}))
    sources = [_from_anywhere(each, tools.cwd) for each in request.sources]
    wheels = "--only-binary=:all:", *(f"--no-binary={each}" for each in builds)
    try:
        return await tools.run(
            "uv", "pip", *args, f"--python={folder / 'venv'}", *wheels, *sources, cwd=folder
        )
    except ToolFailed as error:
        names = {python_name(each) for each in _NO_WHEEL.findall(" ".join(error.printed.split()))}
        if unaccepted := sorted(names - set(builds)):
            raise NeedsBuild(unaccepted) from None
        raise


def _from_anywhere(option: str, cwd: str) -> str:
    """The option, with a relative path in it made absolute."""
    name, _, value = option.partition("=")
    return (
        f"{name}={os.path.join(cwd, value)}" if value and os.path.isdir(os.path.join(cwd, value)) else option
    )


def _pip_settings(tools: Tools) -> dict[str, str]:
    from platformdirs import site_config_path, user_config_path

    name = "pip.ini" if os.name == "nt" else "pip.conf"
    folders = [
        site_config_path("pip", False),
        Path("/etc"),
        Path.home() / ".pip",
        Path.home() / ".config/pip",
    ]
    files = [each / name for each in (*folders, user_config_path("pip", False, roaming=True))]
    parser = configparser.RawConfigParser()
    try:
        parser.read([*files, tools.env.get("PIP_CONFIG_FILE", "")], encoding="utf-8")
    except (configparser.Error, UnicodeDecodeError):
        raise LockError(
            f"A {name} can't be read, and may name your index. `pip config list` says why."
        ) from None
    found: dict[str, str] = {}
    for section in filter(parser.has_section, ("global", "install")):
        found |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    settings = {}
    for key, variable in _PIP_SETTINGS.items():
        if value := tools.env.get(f"PIP_{key.upper().replace('-', '_')}") or found.get(key):
            settings[variable] = value.strip().replace("\n", " ")
    return settings


async def runner_folders(request: PackageRequest, tools: Tools) -> list[Path]:
    """Each site-packages in which uvx or pipx has installed the server's package."""
    from platformdirs import user_cache_path

    tools = tools.with_settings()
    if request.runner == "pipx":
        homes = [
            user_cache_path("pipx"),
            Path(tools.env.get("PIPX_HOME", Path.home() / ".local/pipx"), ".cache"),
        ]
    else:
        homes = [*Path((await tools.run("uv", "cache", "dir")).strip()).glob("archive-*")]
        with suppress(ToolFailed):
            homes.append(Path((await tools.run("uv", "tool", "dir")).strip()))
    pattern = f"*/{_SITE_PACKAGES}/{request.names[0].replace('-', '_')}-*.dist-info"
    return [each.parent for home in homes for each in home.glob(pattern)]
