"""The team's OpenID Connect provider, which says who calls."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import httpx2

from actum.gateway._config.options import ConfigError
from actum.http import Jwt
from actum.http._origins import is_local

_DISCOVERY = "/.well-known/openid-configuration"
_PATIENCE = 10


class Issuer:
    """Reads the provider's metadata at once, which blocks. Raises `ConfigError`.

    Args:
        url: The `iss` of its tokens.
        audience: The `aud` of its tokens for this gateway, which is also the URL that clients call.
    """

    def __init__(
        self, url: str, audience: str, tenant_claim: str | None, scope_claims: Sequence[str]
    ) -> None:
        _check_url("--issuer", url)
        _check_url("--audience", audience)
        self.url, self.audience = url, audience
        self.tenant_claim, self.scope_claims = tenant_claim, scope_claims
        self.metadata = _metadata_of(url)
        self.tokens = Jwt(
            issuer=url,
            audience=audience,
            jwks_url=self.endpoint("jwks_uri"),
            tenant_claim=tenant_claim,
            scope_claims=scope_claims or None,
        )
        parts = urlsplit(audience)
        #: Where browsers reach the gateway. It never comes from a request's `Host`, which the sender chooses.
        self.origin = f"{parts.scheme}://{parts.netloc}"
        self.host = parts.netloc
        self.mcp_path = parts.path.removesuffix("/") or "/mcp"

    def endpoint(self, name: str) -> str:
        url = self.metadata.get(name)
        if not isinstance(url, str):
            raise ConfigError(f"The metadata of {self.url} has no {name}. Give an OpenID Connect provider.")
        if not _is_protected(url):
            raise ConfigError(f"The {name} of {self.url} is {url!r}. Have the provider publish an https URL.")
        return url


def _is_protected(url: str) -> bool:
    """Whether nobody on the network can read or change what goes there."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    if not parts.hostname:
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and is_local(parts.hostname))


def _check_url(option: str, url: str) -> None:
    if not _is_protected(url) or any(each in url for each in "?#@ "):
        raise ConfigError(
            f"{option} must be a whole https URL with no query or password, such as https://example.com/mcp. "
            "Only on loopback will http do."
        )


def _metadata_of(issuer: str) -> dict[str, Any]:
    url = issuer.removesuffix("/") + _DISCOVERY
    try:
        response = httpx2.get(url, timeout=_PATIENCE)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise ConfigError(f"{url} can't be reached: {error}. Check --issuer.") from None
    try:
        metadata = response.raise_for_status().json()
    except (httpx2.HTTPError, ValueError):
        metadata = None
    if not isinstance(metadata, dict) or "issuer" not in metadata:
        raise ConfigError(f"{url} gave no provider's metadata (HTTP {response.status_code}). Check --issuer.")
    if metadata["issuer"] != issuer:
        raise ConfigError(f"The provider calls itself {metadata['issuer']!r}. Give exactly that as --issuer.")
    return metadata
