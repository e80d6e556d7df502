"""Which `Host` and `Origin` a route answers: the defence against DNS rebinding and cross-site calls."""

import functools
import re
from collections.abc import Iterable

from starlette.types import Scope

from actum import Forbidden
from actum._os.loopback import is_loopback
from actum._settings import listed
from actum.http._wire import JSON, Header, Headers, media_type_of

_AUTHORITY = r"(\[[0-9a-f:.]+\]|[a-z0-9_.-]+?)\.?(?::([0-9]{1,5}))?"
_HOST = re.compile(_AUTHORITY)
_ORIGIN = re.compile(rf"([a-z][a-z0-9+.-]*)://{_AUTHORITY}")
_DEFAULT_PORTS = {"http": "80", "https": "443"}
_LONGEST = 300
_MOST_REMEMBERED = 256
#: The schemes of `Authorization` that a browser remembers, and adds to a request by itself.
_REMEMBERED = (b"basic", b"digest", b"negotiate", b"ntlm")
_EXPOSED = (
    b"Mcp-Session-Id, MCP-Protocol-Version, WWW-Authenticate, Retry-After, Idempotent-Replayed, "
    b"ETag, Content-Disposition, Content-Range, Accept-Ranges, Location, Preference-Applied"
)


class Origins:
    def __init__(self, origins: Iterable[str] | None, hosts: Iterable[str] | None) -> None:
        self._origins = {_listed_origin(str(each).lower()) for each in listed("allowed_origins", origins)}
        self._hosts = {_listed_host(str(each).lower()) for each in listed("allowed_hosts", hosts)}
        #: Hosts already found to be loopback or listed, which pass on any socket.
        self.trusted: set[bytes] = set()

    def check_host(self, scope: Scope, host: bytes | None) -> None:
        """Raises `Forbidden`."""
        server = scope.get("server")
        if not self._hosts and (host is None or not (server and is_local(server[0]))):
            return
        if host is None or not self._trusts(_text(host)):
            raise Forbidden(
                f"The Host {_text(host or b'')!r} is not allowed. To serve it, list it in allowed_hosts."
            )
        if len(self.trusted) >= _MOST_REMEMBERED:
            self.trusted.clear()
        self.trusted.add(host)

    def _trusts(self, host: str) -> bool:
        if "*" in self._hosts:
            return True
        if (found := _HOST.fullmatch(host)) is None:
            return False
        name, port = found.groups()
        return (
            is_local(name)
            or name in self._hosts
            or f"{name}:{port}" in self._hosts
            or any(each.startswith("*.") and name.endswith(each[1:]) for each in self._hosts)
        )

    def cors(self, method: str, headers: Headers) -> list[Header]:
        """The CORS headers for a listed origin, and none for the server's own. Raises `Forbidden` for others."""
        origin = headers[b"origin"]
        parts = _origin_parts(_text(origin))
        is_own = parts is not None and _is_own(parts, _text(headers.get(b"host", b"")))
        if parts in self._origins:
            granted = [
                (b"access-control-allow-origin", origin),
                (b"access-control-allow-credentials", b"true"),
            ]
        elif "*" in self._origins:  # Any site may call, but never with the browser's cookies.
            if not is_own and _acts_for_a_visitor(method, headers):
                raise Forbidden(
                    f"The Origin {_text(origin)!r} may not send the browser's cookies or password. "
                    "To allow that, list it in allowed_origins by name."
                )
            granted = [(b"access-control-allow-origin", b"*")]
        elif is_own:
            return []
        else:
            raise Forbidden(
                f"The Origin {_text(origin)!r} is not allowed. To serve it, list it in allowed_origins."
            )
        return [*granted, (b"access-control-expose-headers", _EXPOSED), (b"vary", b"Origin")]


def preflight(asked: bytes | None, methods: bytes = b"GET, HEAD, POST, PUT, PATCH, DELETE") -> list[Header]:
    """Asked-for headers are granted whole: MCP's `Mcp-Param-*` are named by each tool, and can't be listed."""
    return [
        (b"access-control-allow-methods", methods),
        (b"access-control-allow-headers", asked or b"Content-Type"),
        (b"access-control-max-age", b"600"),
        (b"vary", b"Access-Control-Request-Headers"),
    ]


def _acts_for_a_visitor(method: str, headers: Headers) -> bool:
    """Whether a page has sent its visitor's credentials with no preflight, as a form or an empty POST can."""
    is_json = media_type_of(headers.get(b"content-type", b"")) == JSON[1]
    if method != "POST" or is_json or headers.get(b"sec-fetch-site") == b"same-origin":
        return False
    return b"cookie" in headers or headers.get(b"authorization", b"").lower().startswith(_REMEMBERED)


def _text(value: bytes) -> str:
    """Cut where no name can reach, with a mark that no name can hold."""
    return value[:_LONGEST].decode("latin-1").lower() + ("…" if len(value) > _LONGEST else "")


@functools.lru_cache(_MOST_REMEMBERED)
def is_local(name: str) -> bool:
    """Whether a URL with this host is on this machine. Browsers take every name under .localhost for loopback."""
    return name.endswith(".localhost") or is_loopback(name.strip("[]"))


def _origin_parts(origin: str) -> tuple[str, str, str | None] | None:
    found = _ORIGIN.fullmatch(origin)
    return found and (found[1], found[2], found[3] or _DEFAULT_PORTS.get(found[1]))


def _is_own(origin: tuple[str, str, str | None], host: str) -> bool:
    scheme, name, port = origin
    found = _HOST.fullmatch(host)
    return found is not None and (found[1], found[2] or _DEFAULT_PORTS.get(scheme)) == (name, port)


def _listed_origin(origin: str) -> object:
    if origin == "*":
        return origin
    if parts := _origin_parts(origin.removesuffix("/")):
        return parts
    raise ValueError(
        f"allowed_origins has {origin!r}. Give a scheme and a host with no path, as in 'https://app.example.com'."
    )


def _listed_host(host: str) -> str:
    found = _HOST.fullmatch(host.removeprefix("*."))
    if host != "*" and (found is None or (found[2] and host.startswith("*."))):
        raise ValueError(
            f"allowed_hosts has {host!r}. Give a name with no scheme or path, "
            "as in 'tools.example.com', 'tools.example.com:8443' or '*.example.com'."
        )
    return host.removesuffix(".")
