"""What a command such as `npx -y some-server` asks for: packages or an image, and what to run of them."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Literal

from actum._os.terminal import visible
from actum.gateway._config.options import ConfigError

NPM_NAME = r"(?:@[\w~-][\w.~-]*/)?[\w~][\w.~-]*"
#: A version, a range or a tag. A path or an address has a character that this lacks.
NPM_RANGE = r"(?!\.)(?!.*\.(?:tgz|tar|tar\.gz)\Z)[\w .^~<>=|*+-]*"
PYTHON_NAME = r"[A-Za-z0-9][\w.-]*"
OR_UNLOCKED = 'Or write "lock": false, to run it with no lock.'
#: How an install script or a build runs.
UNCONFINED = "outside any sandbox and with your permissions"

_NPM_SPEC = re.compile(rf"(?!.*\.tgz\Z)({NPM_NAME})(?:@{NPM_RANGE})?", re.A)
_PYTHON_SPEC = re.compile(
    rf"(?!.*\.(?:py|whl|zip|gz)\Z)({PYTHON_NAME}) *(\[[\w ,.-]*\])? *"
    r"(?:@(latest|v?\d[\w.!+]*)|([<>=!~][\w <>=!~,.*+]*))?",
    re.A,
)


class LockError(ConfigError):
    """Code can't be locked or installed. The message names the fix, and is safe to print."""


@dataclass(frozen=True)
class PackageRequest:
    """Packages from a registry, and a program in them."""

    runner: Literal["npx", "uvx", "pipx"]
    #: Each with any version and extras, as npm or uv takes it. The first is the server's own.
    specs: tuple[str, ...]
    #: None if it is the first package's own program, whatever that is called.
    executable: str | None
    args: tuple[str, ...] = field(repr=False)
    #: Options for npm or uv that say where packages come from. They may hold a password.
    sources: tuple[str, ...] = field(default=(), repr=False)
    #: Options that say which versions to choose.
    choices: tuple[str, ...] = ()
    python: str | None = None

    @property
    def names(self) -> list[str]:
        if self.runner == "npx":
            return [found[1] for each in self.specs if (found := _NPM_SPEC.fullmatch(each))]
        return [python_name(found[1]) for each in self.specs if (found := _PYTHON_SPEC.fullmatch(each))]


@dataclass(frozen=True)
class ImageRequest:
    """A `docker run`, cut into the parts around its image."""

    #: The arguments before `run`, such as `--context`.
    engine_options: tuple[str, ...] = field(repr=False)
    run_options: tuple[str, ...] = field(repr=False)
    image: str
    args: tuple[str, ...] = field(repr=False)

    @property
    def repository(self) -> str:
        return re.sub(r":[\w.-]+\Z", "", self.image)


Request = PackageRequest | ImageRequest


def request_in(command: str, args: Sequence[str]) -> Request | None:
    """None for a command that fetches no code in a way that the gateway knows. Raises `LockError`."""
    match program_name(command), *args:
        case "cmd", "/c" | "/C", inner, *rest:
            return request_in(inner, rest)
        case "npx", *rest:
            return _npx(rest)
        case ("uvx", *rest) | ("uv", "tool", "run" | "uvx", *rest):
            return _uvx(rest)
        case "pipx", "run", *rest:
            return _pipx(rest)
        case "docker" | "podman", *rest:
            return _docker(rest)
    return None


def program_name(command: str) -> str:
    return re.sub(r"\.(exe|cmd)\Z", "", PureWindowsPath(command).name.lower())


def python_name(name: str) -> str:
    """The one spelling that Python's indexes know a package by."""
    return re.sub(r"[-_.]+", "-", name).lower()


def key_of(request: Request | None, paths: Sequence[str]) -> str:
    """Tells whether a lock was made for this entry. It is a hash, since an image's name may hold an address."""
    asked: dict[str, object] = {"paths": list(paths)}
    if isinstance(request, ImageRequest):
        asked["image"] = request.image
    elif request is not None:
        asked["npm" if request.runner == "npx" else "python"] = [
            request.specs,
            request.choices,
            request.python,
        ]
    return hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()


def _options(
    runner: str,
    words: Sequence[str],
    switches: Collection[str],
    valued: Collection[str],
    short: Mapping[str, str],
) -> tuple[defaultdict[str, list[str]], list[str]]:
    """The values of each option before the first other word, and the words from there on. A switch has ""."""
    options, rest = defaultdict[str, list[str]](list), list(words)
    while rest and rest[0].startswith("-"):
        written, has_value, value = rest.pop(0).partition("=")
        if written == "--":
            break
        name = short.get(written, written)
        if name not in switches and name not in valued:
            raise LockError(
                f"{runner} with {visible(written[:40])} can't be locked. Remove it. {OR_UNLOCKED}"
            )
        if name in valued and not has_value and rest:
            value = rest.pop(0)
        options[name].append(value)
    if not rest:
        raise LockError(f"{runner} is given nothing to run. Name the server's package in args.")
    return options, rest


def _passed_on(options: Mapping[str, list[str]], names: Collection[str]) -> tuple[str, ...]:
    return tuple(
        f"{name}={value}" if value else name for name in options if name in names for value in options[name]
    )


def _not_from_a_registry(runner: str) -> LockError:
    """The message doesn't quote the package, as an address may hold a password."""
    return LockError(
        f"{runner} is given a path, an address or a repository, and only a registry's packages can be locked. "
        f'Name a published package, or install it yourself and list its folder in "lock". {OR_UNLOCKED}'
    )


_NPX_SHORT = {"-y": "--yes", "-p": "--package", "-q": "--quiet", "-s": "--silent"}
_NPX_SWITCHES = ("--yes", "--quiet", "--silent", "--prefer-offline", "--prefer-online", "--ignore-scripts")
_NPX_SWITCHES_OF_OUTPUT = ("--no-audit", "--no-fund", "--no-update-notifier", "--no-progress")


def _npx(words: Sequence[str]) -> PackageRequest:
    scopes = [found[0] for each in words if (found := re.match(r"--@[\w.-]+:registry", each))]
    sources = ("--registry", *scopes)
    valued = ("--package", "--loglevel", "--before", *sources)
    options, (first, *args) = _options(
        "npx", words, _NPX_SWITCHES + _NPX_SWITCHES_OF_OUTPUT, valued, _NPX_SHORT
    )
    specs = options["--package"] or [first]
    if not all(map(_NPM_SPEC.fullmatch, specs)):
        raise _not_from_a_registry("npx")
    executable = first if options["--package"] else None
    return PackageRequest(
        "npx",
        tuple(specs),
        executable,
        tuple(args),
        _passed_on(options, sources),
        _passed_on(options, ["--before"]),
    )


_UVX_SHORT = {"-w": "--with", "-p": "--python", "-i": "--index-url", "-f": "--find-links", "-n": "--no-cache"}
_UVX_SHORT |= {"-q": "--quiet", "-qq": "--quiet", "-v": "--verbose", "-U": "--upgrade"}
#: These make no difference once the versions are fixed and installed.
_UVX_NEEDLESS = (
    *("--quiet", "--verbose", "--no-progress", "--isolated", "--refresh", "--upgrade", "--reinstall"),
    *("--no-cache", "--no-env-file", "--no-build", "--compile-bytecode"),
)
_UVX_NEEDLESS_VALUED = ("--refresh-package", "--upgrade-package", "--link-mode", "--color")
_UVX_SOURCE_SWITCHES = ("--native-tls", "--system-certs", "--no-index", "--offline", "--no-config")
_UVX_SOURCES = (
    *("--index", "--default-index", "--index-url", "--extra-index-url", "--find-links", "--index-strategy"),
    *("--keyring-provider", "--allow-insecure-host"),
)
_UVX_CHOICES = ("--prerelease", "--resolution", "--exclude-newer")


def _uvx(words: Sequence[str]) -> PackageRequest:
    valued = ("--from", "--with", "--python", *_UVX_NEEDLESS_VALUED, *_UVX_SOURCES, *_UVX_CHOICES)
    options, (first, *args) = _options("uvx", words, _UVX_NEEDLESS + _UVX_SOURCE_SWITCHES, valued, _UVX_SHORT)
    # A comma parts two packages, unless it is among one's extras or its versions.
    more = [each for value in options["--with"] for each in re.split(r",(?![^\[]*\])(?= *\w)", value)]
    sources = _passed_on(options, _UVX_SOURCES + _UVX_SOURCE_SWITCHES)
    specs, executable = _python_specs("uvx", first, options["--from"], more)
    python = options["--python"][-1] if options["--python"] else None
    return PackageRequest(
        "uvx", specs, executable, tuple(args), sources, _passed_on(options, _UVX_CHOICES), python
    )


_PIPX_SHORT = {"-i": "--index-url", "-q": "--quiet", "-v": "--verbose"}


def _pipx(words: Sequence[str]) -> PackageRequest:
    switches, valued = ("--quiet", "--verbose", "--no-cache"), ("--spec", "--with", "--python", "--index-url")
    options, (first, *args) = _options("pipx run", words, switches, valued, _PIPX_SHORT)
    specs, executable = _python_specs("pipx run", first, options["--spec"], options["--with"])
    python = options["--python"][-1] if options["--python"] else None
    return PackageRequest(
        "pipx", specs, executable, tuple(args), _passed_on(options, ["--index-url"]), (), python
    )


def _python_specs(runner: str, first: str, given: list[str], more: list[str]) -> tuple[tuple[str, ...], str]:
    """The requirements, and the program. `first` is the program, and also its package unless one is `given`."""
    specs, names = [], []
    for each in (given[-1] if given else first, *more):
        if (found := _PYTHON_SPEC.fullmatch(each.strip())) is None:
            raise _not_from_a_registry(runner)
        name, extras, exact, versions = found.groups("")
        specs.append(name + extras + (versions if exact in ("", "latest") else f"=={exact}"))
        names.append(name)
    if re.fullmatch(r"python[\d.]*", names[0]):
        raise LockError(
            f"{runner} is given Python itself. Name the server's package with --from. {OR_UNLOCKED}"
        )
    return tuple(specs), first if given else names[0]


#: Every other option of `docker` and of its `run` takes a value.
_DOCKER_SWITCHES = frozenset(
    (
        *("--debug", "--tls", "--tlsverify", "--remote", "--detach", "--disable-content-trust"),
        *("--help", "--init", "--interactive", "--no-healthcheck", "--oom-kill-disable"),
        *("--privileged", "--publish-all", "--quiet"),
        *("--read-only", "--rm", "--sig-proxy", "--tty", "--use-api-socket", "--env-host", "--http-proxy"),
        *("--no-hosts", "--read-only-tmpfs", "--replace", "--rmi", "--tls-verify", "--unsetenv-all"),
    )
)
_DOCKER_SHORT_SWITCHES = "DdiPqt"
_IMAGE = re.compile(r"[A-Za-z0-9][\w.:/-]*(?:@sha256:[0-9a-f]{64})?", re.A)


def _docker(words: Sequence[str]) -> ImageRequest | None:
    start = _after_docker_options(words, 0)
    run = start + 1 if list(words[start : start + 1]) == ["container"] else start
    if list(words[run : run + 1]) != ["run"]:
        return None
    place = _after_docker_options(words, run + 1)
    if place >= len(words) or not _IMAGE.fullmatch(words[place]):
        raise LockError(
            f"No image was found after the options of `run`. Write each option as --name=value. {OR_UNLOCKED}"
        )
    return ImageRequest(
        tuple(words[:start]), tuple(words[run + 1 : place]), words[place], tuple(words[place + 1 :])
    )


def _after_docker_options(words: Sequence[str], place: int) -> int:
    while place < len(words) and (word := words[place]).startswith("-"):
        if word == "--":
            return place + 1
        if word.startswith("--"):
            takes_next = "=" not in word and word not in _DOCKER_SWITCHES
        else:  # Short options can be joined, as in `-ie NAME` and `-p80:80`.
            takes_next = len(word[1:].lstrip(_DOCKER_SHORT_SWITCHES)) == 1
        place += 2 if takes_next else 1
    return place
