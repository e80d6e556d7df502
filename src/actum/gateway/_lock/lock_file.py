"""actum-gateway.lock, and the locks in it.

Anyone may have edited the file, and its values go to npm and uv. So the types here admit only packages that come
from a registry and have a hash: no address, no path, and no option hidden in a name.
"""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from actum._os.files import parse_json, replace_file
from actum._os.state import state_folder
from actum._os.terminal import visible
from actum.gateway._lock.request import NPM_NAME, NPM_RANGE, PYTHON_NAME, LockError

LOCK_FILE = "actum-gateway.lock"
VERSION = 1
MOST_BYTES = 64 * 2**20


def _whole(pattern: str) -> Meta:
    return Meta(pattern=rf"(?a)\A(?:{pattern})\Z", max_length=4096)


# npm takes a hash that it can't read for no hash, and then installs whatever the registry sends.
_INTEGRITY = (
    r"sha512-[A-Za-z0-9+/]{86}==|sha384-[A-Za-z0-9+/]{64}|sha256-[A-Za-z0-9+/]{43}=|sha1-[A-Za-z0-9+/]{27}="
)
Sha256 = Annotated[str, _whole("sha256:[0-9a-f]{64}")]
NpmName = Annotated[str, _whole(NPM_NAME)]
NpmDependencies = dict[NpmName, Annotated[str, _whole(rf"(?:npm:{NPM_NAME}@?)?{NPM_RANGE}")]]
NpmFolder = Annotated[str, _whole(rf"node_modules/{NPM_NAME}(?:/node_modules/{NPM_NAME})*")]


class NpmPackage(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, rename="camel"):
    """The part of an entry in package-lock.json that decides what is installed."""

    version: Annotated[str, _whole(r"\d+\.\d+\.\d+(?:[-+][\w.+-]+)?")]
    #: Only where it is installed under another name than its own.
    name: NpmName | None = None
    integrity: Annotated[str, _whole(rf"(?:{_INTEGRITY})(?: (?:{_INTEGRITY}))*")] | None = None
    #: It comes inside another package, whose hash covers it.
    in_bundle: bool = False
    has_install_script: bool = False
    optional: bool = False
    peer: bool = False
    os: list[str] | str = []
    cpu: list[str] | str = []
    libc: list[str] | str = []
    bin: dict[Annotated[str, _whole(r"[\w@$+][\w@$+.-]*")], str] = {}
    dependencies: NpmDependencies = {}
    optional_dependencies: NpmDependencies = {}
    peer_dependencies: NpmDependencies = {}
    peer_dependencies_meta: dict[str, dict[str, bool]] = {}
    bundle_dependencies: list[NpmName] = []

    def __post_init__(self) -> None:
        if self.integrity is None and not self.in_bundle:
            raise ValueError("A package has no hash")


class PythonPackage(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    name: Annotated[str, _whole(PYTHON_NAME)]
    version: Annotated[str, _whole(r"\d[\w.!+]*")]
    #: One for each of its files, for every platform.
    hashes: Annotated[list[Sha256], Meta(min_length=1)]
    #: The platforms and Pythons that need it, if not all do.
    marker: Annotated[str, _whole(r"(?!.*--)[\w .,'\"()<>=!~*+-]+")] | None = None


class PythonPackages(Struct, frozen=True, forbid_unknown_fields=True):
    #: The oldest Python that these were resolved for.
    version: Annotated[str, _whole(r"3\.\d+")]
    packages: list[PythonPackage]


class Lock(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """All of one server's code."""

    #: The key of what the entry asked for when this was made.
    request: str
    npm: dict[NpmFolder, NpmPackage] = {}
    python: PythonPackages | None = None
    #: A registry's digest of an image, or else the id of one that was built on this machine.
    image: Sha256 | None = None
    local_image: Sha256 | None = None
    #: By each path in the entry's `lock`.
    files: dict[str, Sha256] = {}
    #: The packages whose install scripts, or builds from source, the operator has accepted.
    scripts: list[NpmName] = []

    @property
    def digest(self) -> str:
        """SHA-256 in hex. Approvals hold it, so what goes into it can never change."""
        text = json.dumps(msgspec.to_builtins(self), sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(text.encode()).hexdigest()


class _Contents(Struct, forbid_unknown_fields=True):
    version: int
    #: By name. A name has several while a program prepares a transition. Each is checked only when it is used,
    #: so that one damaged lock doesn't stop the other servers.
    servers: dict[str, list[dict[str, Any]]]


class LockFile:
    """The file is read once, and only if a server needs it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._contents: _Contents | None = None

    def find(self, name: str, request: str) -> Lock | None:
        """Raises `LockError` if the file can't be read, and `msgspec.ValidationError` if this lock is damaged."""
        self._contents = self._contents or self._read()
        for each in self._contents.servers.get(name, ()):
            if each.get("request") == request:
                return msgspec.convert(each, Lock)
        return None

    def save(self, name: str, lock: Lock, *, keep_others: bool) -> None:
        """`keep_others` keeps this name's locks for other requests."""
        from filelock import FileLock

        try:
            with FileLock(state_folder() / "lock-files.lock"):
                self._contents = contents = self._read()
                before = contents.servers.get(name, [])
                after = [each for each in before if keep_others and each.get("request") != lock.request]
                after.append(msgspec.to_builtins(lock))
                if after != before:  # So that a review which changes nothing needs no right to write.
                    contents.servers = dict(sorted({**contents.servers, name: after}.items()))
                    replace_file(self.path, msgspec.json.format(msgspec.json.encode(contents)) + b"\n")
        except OSError as error:
            raise LockError(
                visible(f"{self.path} can't be written: {error.strerror}. Review where you can write to it.")
            ) from None

    def _read(self) -> _Contents:
        shown, fix = visible(str(self.path)), "Restore it, or delete it and review again."
        try:
            if not self.path.exists():
                return _Contents(VERSION, {})
            if not self.path.is_file() or self.path.stat().st_size > MOST_BYTES:
                raise ValueError(f"is no plain file of up to {MOST_BYTES >> 20} MiB")
            document = parse_json(self.path.read_bytes())[1]
            version = document.get("version") if isinstance(document, dict) else None
            if version == VERSION:
                return msgspec.convert(document, _Contents)
        except OSError as error:
            raise LockError(f"{shown} can't be read: {error.strerror}. {fix}") from None
        except msgspec.ValidationError as error:
            raise LockError(f"{shown} is damaged: {visible(str(error)[:200])}. {fix}") from None
        except ValueError as error:
            raise LockError(f"{shown} {visible(str(error))}. {fix}") from None
        if isinstance(version, int) and version > VERSION:
            raise LockError(f"{shown} was written by a newer Actum. Upgrade Actum.")
        raise LockError(f"{shown} has no version that Actum knows. {fix}")
