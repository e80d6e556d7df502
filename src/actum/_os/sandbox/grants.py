"""`Sandbox`: what a sandboxed program may reach."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Literal, Self

from actum._os.sandbox.hosts import Host, is_granted

_KEYS = ("read", "write", "network")
_NOT_IN_A_PATH = re.compile("[\0\ud800-\udfff]")


class SandboxError(Exception):
    """A sandbox can't be applied, so its program is not started. The message names the fix."""


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """What a gateway's server or a `Worker` may reach. It needs Linux and bubblewrap.

    ```python
    sandbox = Sandbox(read=["/srv/docs"], write=["/srv/out"], network=["api.example.com", "localhost:5432"])
    ```

    Beside these grants, the program sees the system's files, its own code and interpreter, and a home
    folder of its own.

    Args:
        read: Files and folders that it may read.
        write: Files and folders that it may read and change.
        network: "none", "any", or a list of hosts. A host with no port stands for its ports 80 and 443.
    """

    read: Sequence[str | os.PathLike[str]] = ()
    write: Sequence[str | os.PathLike[str]] = ()
    network: Literal["none", "any"] | Sequence[str] = "none"

    def __post_init__(self) -> None:
        # Order and spelling are evened out, so that only a change of meaning needs a new approval.
        object.__setattr__(self, "read", _as_paths("read", self.read))
        object.__setattr__(self, "write", _as_paths("write", self.write))
        object.__setattr__(self, "network", _as_network(self.network))

    @classmethod
    def from_json(cls, value: object) -> Self:
        """Raises `ValueError`."""
        if not isinstance(value, Mapping):
            raise ValueError(
                'sandbox must be an object. Write it as {"write": ["./out"], "network": "none"}.'
            )
        for key in value:
            if key not in _KEYS:
                raise ValueError(
                    f"sandbox has the unknown key {key!r}. Its keys are read, write and network."
                )
        return cls(**value)

    def to_json(self) -> dict[str, Any]:
        """Approvals hold this, so it can never change."""
        paths = {key: list(each) for key, each in (("read", self.read), ("write", self.write)) if each}
        return {**paths, "network": self.network if isinstance(self.network, str) else list(self.network)}

    @property
    def hosts(self) -> list[Host]:
        """The hosts that `network` lists. There are none if it is "none" or "any"."""
        return [] if isinstance(self.network, str) else [Host.parse(each) for each in self.network]

    def is_within(self, other: "Sandbox") -> bool:
        """Whether `other` is sure to grant all that this one does. The paths of both must be real ones."""
        has_its_hosts = self.network != "any" and all(is_granted(other.hosts, each) for each in self.hosts)
        if other.network != "any" and not has_its_hosts:
            return False
        # A path inside a writable folder may be a repository's .git, or be kept read-only by a read grant.
        kept_read_only = [each for each in other.read if _is_under(each, self.write)]
        return (
            all(_is_under(each, [*other.read, *other.write]) for each in self.read)
            and set(self.write) <= set(other.write)
            and set(kept_read_only) <= set(self.read)
        )


def _is_under(path: str | os.PathLike[str], folders: Iterable[str | os.PathLike[str]]) -> bool:
    return any(PurePath(path).is_relative_to(each) for each in folders)


def _as_list(key: str, values: object, example: str) -> list[str]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise ValueError(f"sandbox's {key} must be a list. Write it as {example}.")
    texts = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in values]
    if not all(isinstance(each, str) and each for each in texts):
        raise ValueError(f"sandbox's {key} holds something that is empty or not text. Write it as {example}.")
    return texts


def _as_paths(key: str, values: object) -> tuple[str, ...]:
    paths = _as_list(key, values, '["./folder"]')
    if any(map(_NOT_IN_A_PATH.search, paths)):
        raise ValueError(f"A path in sandbox's {key} holds a null character or is not Unicode. Correct it.")
    return tuple(sorted(set(paths)))


def _as_network(value: object) -> str | tuple[str, ...]:
    if value in ("none", "any"):
        return str(value)
    hosts = set()
    for place, text in enumerate(_as_list("network", value, '["api.example.com"], "none" or "any"')):
        try:
            hosts.add(str(Host.parse(text)))
        except ValueError:
            # The text isn't quoted, since a URL that was pasted here may hold a password.
            raise ValueError(
                f"sandbox's network[{place}] is no host. Write it in ASCII with no scheme or path, as in "
                "api.example.com, *.example.com, localhost:5432 or [::1]:8000."
            ) from None
    if hosts & {"none", "any"}:
        raise ValueError('"none" and "any" are no hosts. Write "network": "any", with no list around it.')
    return tuple(sorted(hosts)) or "none"
