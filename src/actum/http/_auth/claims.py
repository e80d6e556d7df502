"""Reading a token's claims, which each provider writes in its own way."""

from collections.abc import Mapping
from typing import Any, Literal

_LOGOUT_EVENT = "http://schemas.openid.net/event/backchannel-logout"
#: A header's `typ`, for what issuers sign besides access and ID tokens.
_OTHER_MEDIA = ("logout+jwt", "secevent+jwt", "token-introspection+jwt", "oauth-id-jag+jwt")
#: Keycloak's `typ` claim, for what it signs besides access and ID tokens.
_KEYCLOAK_OTHERS = ("logout", "refresh", "offline", "serialized-id")
_OF_ID_TOKENS = ("nonce", "at_hash", "c_hash")


def kind_of(header: Mapping[str, Any], claims: Mapping[str, Any]) -> Literal["access", "ID", "other"]:
    """What a token says it is. Most access tokens say nothing, so one that says nothing counts as one."""
    media = str(header.get("typ", "")).lower().removeprefix("application/")
    typ, use, events = str(claims.get("typ", "")).lower(), claims.get("token_use"), claims.get("events")
    if (
        media in _OTHER_MEDIA
        or typ in _KEYCLOAK_OTHERS
        or use == "refresh"
        or (isinstance(events, dict) and _LOGOUT_EVENT in events)
    ):
        return "other"
    if media == "id_token+jwt" or typ == "id" or use == "id":
        return "ID"
    # Some providers copy `nonce` into access tokens, so it counts only where nothing speaks against it.
    says_access = (
        media == "at+jwt" or typ == "bearer" or use == "access" or "scope" in claims or "scp" in claims
    )
    return "ID" if not says_access and any(name in claims for name in _OF_ID_TOKENS) else "access"


def asked_scopes(claims: Mapping[str, Any]) -> list[str]:
    """What the client asked for and got. `scope` is the standard claim; several providers write `scp`."""
    return words_at(claims, "scope" if "scope" in claims else "scp")


def words_at(claims: Mapping[str, Any], name: str) -> list[str]:
    """A claim's list, or its words. A claim's own name may hold dots, as Auth0's URLs do."""
    if name in claims:
        found = claims[name]
        if isinstance(found, str):
            return found.split()
        return [each for each in found if isinstance(each, str)] if isinstance(found, list) else []
    return [
        word
        for key, inner in claims.items()
        if isinstance(inner, dict) and name.startswith(f"{key}.")
        for word in words_at(inner, name[len(key) + 1 :])
    ]
