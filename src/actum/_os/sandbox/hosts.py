"""The hosts in a sandbox's `network` list, and the rule for which connections they allow."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

#: The ports of a grant that names none.
WEB_PORTS = (80, 443)
_HOST = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>(?:\*\.)?[\w-]{1,63}(?:\.[\w-]{1,63})*)\.?)(?::(?P<port>\d{1,5}))?",
    re.ASCII,
)
_LONGEST_HOST = 260
#: A router passes these on to the IPv4 address in their last four bytes.
_TRANSLATED = ipaddress.IPv6Network("64:ff9b::/96")


@dataclass(frozen=True)
class Host:
    """A name or an address, with or without a port. A name may start with `*.`."""

    name: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises `ValueError`."""
        found = _HOST.fullmatch(text.lower()) if text.isascii() and len(text) <= _LONGEST_HOST else None
        if found is None:
            raise ValueError("It is no host.")
        port = None if found["port"] is None else int(found["port"])
        if port is not None and not 0 < port < 2**16:
            raise ValueError("Its port is out of range.")
        return cls(found["name"] or str(ipaddress.IPv6Address(found["ipv6"])), port)

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return name if self.port is None else f"{name}:{self.port}"

    @property
    def address(self) -> Address | None:
        try:
            return ipaddress.ip_address(self.name)
        except ValueError:
            return None

    @property
    def is_loopback(self) -> bool:
        return self.name == "localhost" or (self.address is not None and self.address.is_loopback)

    def allows(self, other: "Host") -> bool:
        """Whether this grant covers `other`, which is a destination or another grant."""
        if other.port != self.port and not (self.port is None and other.port in WEB_PORTS):
            return False
        if self.name.startswith("*."):
            return other.address is None and other.name.endswith(self.name[1:])
        if self.name == "localhost":
            return other.name in ("localhost", "127.0.0.1", "::1")
        return self.name == other.name

    def grant(self) -> str:
        """What to write in `network` to allow this destination."""
        return str(Host(self.name) if self.port in WEB_PORTS else self)


def is_granted(grants: Sequence[Host], destination: Host) -> bool:
    return any(each.allows(destination) for each in grants)


def may_connect(grants: Sequence[Host], address: str, port: int | None) -> bool:
    """Whether a granted name may lead to `address`. Whoever owns the name chooses where it leads."""
    return _is_public(ipaddress.ip_address(address)) or is_granted(grants, Host(address, port))


def _is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        if address in _TRANSLATED:
            return _is_public(ipaddress.IPv4Address(address.packed[-4:]))
        if inner := address.ipv4_mapped or address.sixtofour:
            return _is_public(inner)
        if address.is_site_local:
            return False
    return address.is_global and not address.is_multicast and not address.is_reserved
