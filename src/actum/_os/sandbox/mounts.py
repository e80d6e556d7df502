"""The files that a sandboxed program sees, as arguments for bubblewrap.

The sandbox starts as an empty, read-only tree. Each path that is visible is mounted in it under its own name,
so that paths mean the same inside and outside. Where mounts nest, the innermost decides.

Three rules keep a program from widening what it gets at its next start:

- A mount protects a folder, not the folder's name. So each folder between a writable grant and a mount
  inside it is made a mount too, since the system refuses to rename a mount.
- A grant is refused if it goes through a link that a sandboxed program could have made.
- Code that runs later is read-only inside a writable grant: the program's own, Actum's, a repository's `.git`,
  and the settings from which an editor starts commands.
"""

import enum
import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from actum._os.sandbox.cautions import settings_in
from actum._os.sandbox.grants import SandboxError
from actum._os.sandbox.paths import holds_home, links_on, real
from actum._os.state import state_folder, state_path

#: The sandbox's own folders. They are not at /home and /tmp, where a write that was meant for the user's
#: folders would seem to succeed.
OWN = Path("/actum")
HOME, TEMPORARY = OWN / "home", OWN / "tmp"

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/sys/devices/system/cpu")
#: Of /etc, only what programs need to run. The rest holds passwords and keys, which root could read.
_SETTINGS = (
    *("ld.so.*", "ld-musl-*", "alternatives", "passwd", "group", "nsswitch.conf"),
    *("os-release", "debian_version"),
    *("hosts", "host.conf", "resolv.conf", "gai.conf", "services", "protocols", "mime.types"),
    *("localtime", "timezone", "locale.alias", "terminfo", "fonts"),
    *("python3*", "java*", "chromium", "chromium.d"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
)
_NEVER_GRANTED = (Path("/proc"), Path("/dev"), OWN)


class Access(enum.Enum):
    HIDDEN = enum.auto()
    READ = enum.auto()
    WRITE = enum.auto()


class Mounts:
    """Raises `SandboxError` for a grant that can't be given safely.

    Args:
        code: What the program needs in order to start. Of the state folder, only `code` can be shown.
        host_code: What runs outside the sandbox. It isn't shown, but is read-only if a grant shows it.
    """

    def __init__(
        self, read: Sequence[Path], write: Sequence[Path], code: Sequence[Path], host_code: Sequence[Path]
    ) -> None:
        self._mounts: dict[Path, Access] = {}
        self._links: set[Path] = set()
        self._state = real(state := state_folder())
        self._writable = [real(each) for each in write]
        for path in [*read, *write]:
            self._check(path)
        self._check_links_to(state)

        for path in _system_files():
            self._show(path, Access.READ)
        for path in read:
            self._show(path, Access.READ)
        for path in write:
            self._show(path, Access.WRITE)
        if self._access(self._state) is not Access.HIDDEN:
            self._mounts[self._state] = Access.HIDDEN
        for path in sorted(code, key=real):
            self._show_code(path)
        for folder in self._writable:
            inside = [folder, *(each for each in folder.glob("*/") if real(each) == each)]
            for path in [*_run_by_git(folder), *(path for each in inside for path in settings_in(each))]:
                self._protect(path)
        for path in host_code:
            self._protect(real(path))
        self._pin_folders()

    def arguments(self, cwd: Path) -> list[str]:
        """The caller adds its own mounts after these, and then makes the root read-only."""
        words: list[str | Path] = []
        for path, access in sorted(self._mounts.items()):
            if access is Access.HIDDEN:
                words += ["--tmpfs", path]
            else:
                words += ["--bind" if access is Access.WRITE else "--ro-bind", path, path]
        for link in sorted({*self._links, *links_on(cwd)}):
            if self._access(link) is Access.HIDDEN:
                words += ["--symlink", link.readlink(), link]
        if self._access(real(cwd)) is Access.HIDDEN:
            words += ["--dir", real(cwd)]
        if self._state in self._mounts:  # Or a write there would succeed, and vanish.
            words += ["--remount-ro", self._state]
        return [str(each) for each in words]

    def _access(self, path: Path) -> Access:
        """What the mounts so far allow at a real path."""
        return next(
            (self._mounts[each] for each in (path, *path.parents) if each in self._mounts), Access.HIDDEN
        )

    def _show(self, path: Path, access: Access) -> None:
        self._links.update(links_on(path))
        self._mounts[real(path)] = access

    def _show_code(self, path: Path) -> None:
        target = real(path)
        if holds_home(target) or not os.path.exists(target):
            return
        if target.is_relative_to(self._state) and self._state / "code" not in target.parents:
            return
        is_data = os.path.isfile(target) and not os.access(target, os.X_OK)
        if is_data and any(map(self._is_writable, links_on(path))):  # The program may have redirected it.
            return
        self._links.update(links_on(path))
        if self._access(target) is not Access.READ:
            self._mounts.setdefault(target, Access.READ)
            if self._access(self._state) is not Access.HIDDEN:
                self._mounts[self._state] = Access.HIDDEN

    def _protect(self, path: Path) -> None:
        """Make it read-only, unless a grant names this very path."""
        if self._access(path) is Access.WRITE:
            self._mounts.setdefault(path, Access.READ)

    def _pin_folders(self) -> None:
        for path in list(self._mounts):
            for folder in path.parents:
                if self._access(folder) is Access.WRITE:
                    self._mounts.setdefault(folder, Access.WRITE)

    def _check(self, path: Path) -> None:
        check_grant(path)
        for link in links_on(path):
            is_out_of_reach = holds_home(link.parent) or not os.access(link.parent, os.W_OK)
            if self._is_writable(link) or not is_out_of_reach:
                raise SandboxError(
                    f"The sandbox grants {path}, but {link} is a link, which a program could point elsewhere. "
                    f"If you mean {real(path)}, grant that."
                )

    def _check_links_to(self, state: Path) -> None:
        for link in links_on(state):
            if self._is_writable(link):
                raise SandboxError(
                    f"The sandbox would let it replace {link}, a link on the way to Actum's state folder. "
                    f"Grant less, or set XDG_STATE_HOME to {self._state.parent}."
                )

    def _is_writable(self, link: Path) -> bool:
        return any(link.is_relative_to(each) for each in self._writable)


def check_grant(path: Path) -> None:
    """Raises `SandboxError` for a path that no sandbox can grant."""
    target = real(path)
    if not os.path.exists(path):
        raise SandboxError(f"The sandbox grants {path}, which does not exist. Make it, or correct the path.")
    if target == Path("/") or any(target.is_relative_to(each) for each in _NEVER_GRANTED):
        raise SandboxError(f"A sandbox can't grant {path}. Name the folders that are needed.")
    if target.is_relative_to(real(state_path())):
        raise SandboxError(
            f"{path} is in Actum's state folder, which no sandbox shows. Grant another folder."
        )


def _system_files() -> list[Path]:
    patterns = [*_SYSTEM, *(f"/etc/{each}" for each in _SETTINGS)]
    return [Path(path) for each in patterns for path in glob.glob(each) if os.path.exists(path)]


def _run_by_git(folder: Path) -> Iterator[Path]:
    """Where git finds commands to run, for a repository at `folder` or directly inside it."""
    if folder.name == ".git" and folder.is_dir():
        (folder / "hooks").mkdir(exist_ok=True)
        paths = [folder / "hooks", folder / "config"]
    else:
        paths = [folder / ".git", *folder.glob("*/.git")]
    # A link here may be the program's own work, and mounting it would show what it points to.
    return (each for each in paths if os.path.exists(each) and real(each) == each)
