"""OAuth protected resource metadata (RFC 9728), and the challenges that point to it."""

import string
from collections.abc import Iterable
from urllib.parse import quote, unquote, urlsplit

from pydantic_core import to_json
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from actum._settings import listed
from actum.http._part import Endpoint, Part
from actum.http._wire import route_path, send_json

_WELL_KNOWN = "/.well-known/oauth-protected-resource"


def challenge(
    *, error: str | None = None, scope: str | Iterable[str] | None = None, metadata_url: str | None = None
) -> str:
    """A `WWW-Authenticate` value of the Bearer scheme."""
    scopes = scope if scope is None or isinstance(scope, str) else " ".join(scope)
    values = {"resource_metadata": metadata_url, "error": error, "scope": scopes}
    return f"Bearer {', '.join(f'{name}={_quoted(each)}' for name, each in values.items() if each)}".rstrip()


def _quoted(value: str) -> str:
    """What no header can hold, such as a line break, is percent-encoded."""
    plain = quote(value, safe=f"{string.punctuation} ", errors="backslashreplace")
    return '"' + plain.replace("\\", "\\\\").replace('"', '\\"') + '"'


class ProtectedResource(Part):
    """The public route that tells OAuth clients where to get a token for `resource`.

    Args:
        resource: The URL that clients call, exactly as they write it: "https://shop.example.com/mcp".
        authorization_servers: The issuers of the tokens.
        scopes_supported: The scopes that clients may ask for.
        resource_name: A name for people.
    """

    def __init__(
        self,
        *,
        resource: str,
        authorization_servers: Iterable[str],
        scopes_supported: Iterable[str] | None = None,
        resource_name: str | None = None,
    ) -> None:
        setting = "authorization_servers"
        servers = [_url(setting, each) for each in listed(setting, authorization_servers)]
        if not servers:
            raise ValueError("authorization_servers is empty. List the issuer of your tokens.")
        url = urlsplit(_url("resource", resource))
        path = _WELL_KNOWN + ("" if url.path == "/" else url.path)
        self._metadata_url = f"{url.scheme}://{url.netloc}{path}{'?' if url.query else ''}{url.query}"
        metadata = {
            "resource": str(resource),
            "authorization_servers": servers,
            "scopes_supported": None
            if scopes_supported is None
            else listed("scopes_supported", scopes_supported),
            "resource_name": resource_name,
            "bearer_methods_supported": ["header"],
        }
        body = to_json({name: value for name, value in metadata.items() if value is not None})
        super().__init__(routes=[_MetadataRoute(path, url.query, body)])

    @property
    def metadata_url(self) -> str:
        """Where clients find the metadata."""
        return self._metadata_url

    def challenge(self, *, error: str | None = None, scope: str | Iterable[str] | None = None) -> str:
        """A `WWW-Authenticate` value that points here. `scope` is what this request needs."""
        return challenge(error=error, scope=scope, metadata_url=self._metadata_url)


def _url(setting: str, value: object) -> str:
    url = urlsplit(str(value))
    if url.scheme not in ("http", "https") or not url.netloc or "#" in str(value):
        raise ValueError(f"{setting} has {value!r}. Give a whole http(s) URL with no fragment.")
    return str(value)


class _MetadataRoute(Route):
    """Matches its path and query literally, and leaves every other request, or method, to the host."""

    def __init__(self, path: str, query: str, body: bytes) -> None:
        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            await send_json(send, 200, body, [(b"access-control-allow-origin", b"*")])

        # Quoted, so that Starlette takes no braces for parameters.
        shown = quote(path, safe="/%:@!$&'()*+,;=") + (f"?{quote(query, safe='%&=')}" if query else "")
        super().__init__(shown, Endpoint(answer), methods=["GET"], name="actum", include_in_schema=False)
        self._path = unquote(path)
        self._slashes = path.count("/")
        self._query = quote(query, safe=string.punctuation).encode()

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if scope["type"] != "http" or scope["method"] not in ("GET", "HEAD"):
            return Match.NONE, {}
        # The address is the origin's, so a proxy's prefix may or may not be in front of it.
        if self._path not in (scope["path"], route_path(scope)) or scope["query_string"] != self._query:
            return Match.NONE, {}
        _, found, rest = (scope.get("raw_path") or b"").partition(b"?")[0].partition(_WELL_KNOWN.encode())
        if found and (found + rest).count(b"/") != self._slashes:  # "%2F" is not "/".
            return Match.NONE, {}
        return Match.FULL, {"endpoint": self.endpoint, "path_params": {}}
