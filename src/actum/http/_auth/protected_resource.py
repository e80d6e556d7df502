"""OAuth protected resource metadata (RFC 9728), and the challenges that point to it."""

import string
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote, urlsplit

from pydantic_core import to_json
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from actum._core.caller.identity import scopes_of
from actum._settings import listed
from actum.http._auth.claims import asked_scopes
from actum.http._origins import preflight
from actum.http._part import Endpoint, Part
from actum.http._wire import headers_of, route_path, send_bytes, send_json

_WELL_KNOWN = "/.well-known/oauth-protected-resource"
_ANY_ORIGIN = (b"access-control-allow-origin", b"*")
#: OpenID Connect's own scopes, which belong to no API and so take no prefix.
_OPENID_SCOPES = ("openid", "profile", "email", "address", "phone", "offline_access")
#: Proxies answer 502 when a response's headers outgrow their buffer, which in nginx is 4 kB.
_MOST_GRANTED_TEXT = 1500


def challenge(
    *, error: str | None = None, scope: str | Iterable[str] | None = None, metadata_url: str | None = None
) -> str:
    """A `WWW-Authenticate` value of the Bearer scheme."""
    scopes = scope if scope is None or isinstance(scope, str) else " ".join(scope)
    values = {"resource_metadata": metadata_url, "error": error, "scope": scopes}
    return f"Bearer {', '.join(f'{name}={_quoted(each)}' for name, each in values.items() if each)}".rstrip()


def with_granted(needed: Iterable[str], identity: object) -> list[str]:
    """The scopes for a caller to ask for. A 2025 client asks for these alone, and loses any that are left out."""
    claims = (
        identity.get("claims", identity)
        if isinstance(identity, Mapping)
        else getattr(identity, "claims", None)
    )
    # Roles may count as scopes here, but a provider refuses a login that asks for one.
    asked = asked_scopes(claims) if isinstance(claims, Mapping) else []
    granted = sorted(
        each for each in asked or scopes_of(identity) if isinstance(each, str) and " " not in each
    )
    fits = len(" ".join(granted)) <= _MOST_GRANTED_TEXT
    return list(dict.fromkeys([*needed, *(granted if fits else ())]))


def _quoted(value: str) -> str:
    """What no header can hold, such as a line break, is percent-encoded."""
    plain = quote(value, safe=f"{string.punctuation} ", errors="backslashreplace")
    return '"' + plain.replace("\\", "\\\\").replace('"', '\\"') + '"'


class ProtectedResource(Part):
    """The public route that tells OAuth clients where to get a token for your server (RFC 9728).

    Give it to `Bearer(resource=...)`. `create_app` then serves it. With `App`, list it among the parts too.

    ```python
    resource = ProtectedResource(
        resource="https://shop.example.com/mcp", authorization_servers=["https://id.example.com"]
    )
    assert resource.metadata_url == "https://shop.example.com/.well-known/oauth-protected-resource/mcp"
    ```

    Args:
        resource: The URL that clients call, exactly as they write it.
        authorization_servers: The issuers of the tokens.
        scopes_supported: The scopes that clients ask for at their first login.
        scope_prefix: What clients must put before a scope when they ask for it, where tokens hold
            it bare. Entra's is "api://<client id>/".
        resource_name: A name for people.
    """

    def __init__(
        self,
        *,
        resource: str,
        authorization_servers: Iterable[str],
        scopes_supported: Iterable[str] | None = None,
        scope_prefix: str = "",
        resource_name: str | None = None,
    ) -> None:
        setting = "authorization_servers"
        servers = [_url(setting, each) for each in listed(setting, authorization_servers)]
        if not servers:
            raise ValueError("authorization_servers is empty. List the issuer of your tokens.")
        if not isinstance(scope_prefix, str) or any(map(str.isspace, scope_prefix)):
            raise ValueError(
                f"scope_prefix is {scope_prefix!r}. Give text with no spaces, such as 'api://shop/'."
            )
        self._prefix = scope_prefix
        self._scopes = self._as_asked(listed("scopes_supported", scopes_supported))
        url = urlsplit(_url("resource", resource))
        path = _WELL_KNOWN + ("" if url.path == "/" else url.path)
        self._metadata_url = f"{url.scheme}://{url.netloc}{path}{'?' if url.query else ''}{url.query}"
        metadata = {
            "resource": str(resource),
            "authorization_servers": servers,
            "scopes_supported": None if scopes_supported is None else self._scopes,
            "resource_name": resource_name,
            "bearer_methods_supported": ["header"],
        }
        body = to_json({name: value for name, value in metadata.items() if value is not None})
        super().__init__(routes=[_MetadataRoute(path, url.query, body)])

    @property
    def metadata_url(self) -> str:
        """The URL at which clients find this resource's metadata."""
        return self._metadata_url

    def challenge(self, *, error: str | None = None, scope: str | Iterable[str] | None = None) -> str:
        """A `WWW-Authenticate` value that points to the metadata, for a refusal that your own `auth` writes.

        Args:
            error: An OAuth error code, such as "invalid_token" or "insufficient_scope".
            scope: The scopes that the request needs.
        """
        scopes = self._as_asked(scope.split(" ") if isinstance(scope, str) else scope or ())
        return challenge(error=error, scope=scopes, metadata_url=self._metadata_url)

    def _as_asked(self, scopes: Iterable[str]) -> list[str]:
        return [
            each if each in _OPENID_SCOPES else self._prefix + each.removeprefix(self._prefix)
            for each in scopes
            if each
        ]


def _url(setting: str, value: object) -> str:
    url = urlsplit(str(value))
    if url.scheme not in ("http", "https") or not url.netloc or "#" in str(value):
        raise ValueError(f"{setting} has {value!r}. Give a whole http(s) URL with no fragment.")
    return str(value)


class _MetadataRoute(Route):
    """Matches its path and query literally, and leaves every other request to the host."""

    def __init__(self, path: str, query: str, body: bytes) -> None:
        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["method"] == "OPTIONS":  # MCP clients send a header of their own, so browsers ask first.
                asked = headers_of(scope).get(b"access-control-request-headers")
                await send_bytes(send, 200, b"", [_ANY_ORIGIN, *preflight(asked, b"GET, HEAD")])
            else:
                await send_json(send, 200, body, [_ANY_ORIGIN])

        # Quoted, so that Starlette takes no braces for parameters.
        shown = quote(path, safe="/%:@!$&'()*+,;=") + (f"?{quote(query, safe='%&=')}" if query else "")
        methods = ["GET", "OPTIONS"]
        super().__init__(shown, Endpoint(answer), methods=methods, name="actum", include_in_schema=False)
        self._path = unquote(path)
        self._slashes = path.count("/")
        self._query = quote(query, safe=string.punctuation).encode()

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        method = scope.get("method")
        if method == "OPTIONS":
            method = headers_of(scope).get(b"access-control-request-method", b"").decode("latin-1")
        if method not in ("GET", "HEAD"):
            return Match.NONE, {}
        # The address is the origin's, so a proxy's prefix may or may not be in front of it.
        if self._path not in (scope["path"], route_path(scope)) or scope["query_string"] != self._query:
            return Match.NONE, {}
        _, found, rest = (scope.get("raw_path") or b"").partition(b"?")[0].partition(_WELL_KNOWN.encode())
        if found and (found + rest).count(b"/") != self._slashes:  # "%2F" is not "/".
            return Match.NONE, {}
        return Match.FULL, {"endpoint": self.endpoint, "path_params": {}}
