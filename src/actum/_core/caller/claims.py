"""What is known of claims: which ones name a tenant, and which ones change with each token."""

import dataclasses
import json
import re
from collections.abc import Mapping
from datetime import datetime
from enum import Enum
from typing import Any
from urllib.parse import quote
from uuid import UUID

from pydantic import BaseModel

#: Claims that name a tenant. They also count under a prefix, as in Cognito's "custom:tenant_id"
#: and Auth0's "https://example.com/tenant_id".
_TENANT_NAMES = (
    *("tid", "tenant_id", "tenantId", "tenant"),
    *("org_id", "orgId", "organization_id", "organizationId", "org_code", "org", "organization"),
)
#: Where single providers keep the tenant. A dot leads into an object.
_TENANT_PLACES = (
    "firebase.tenant",
    "o.id",  # Clerk
    "dct",  # Descope
    "zid",  # SAP
    "urn:zitadel:iam:user:resourceowner:id",
    "https://stytch.com/organization.organization_id",
    "app_metadata.tenant_id",  # Supabase
)
#: These are compared as part of the caller, or are checked on each call.
_COVERED = {"subject", "sub", "issuer", "iss", "tenant_claim", "scopes", "scope", "scp"}
#: These describe one token, login or request, and not its holder.
_PASSING = {
    *("exp", "iat", "nbf", "jti", "sid", "nonce", "auth_time", "acr", "amr", "cnf", "rat", "txn"),
    *("at_hash", "c_hash", "s_hash", "updated_at"),
    *("uti", "rh", "aio", "acrs", "ipaddr", "fwd", "in_corp", "login_hint", "pwd_exp"),  # Entra
    *("signin_state", "xms_ftd", "xms_cc", "xms_ssm"),  # Entra
    *("origin_jti", "event_id", "device_key"),  # Cognito
    *("session_state", "clientHost", "clientAddress"),  # Keycloak
    "gty",  # Auth0
    *("fva", "sts"),  # Clerk
    *("session_id", "aal"),  # Supabase
    "rexp",  # Descope
    "identity_nonce",  # Cloudflare Access
    "https://stytch.com/session",
    *("token", "access_token", "refresh_token", "id_token", "expires_at", "expires_in", "issued_at"),
    *("request_id", "trace_id"),
}
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?")
#: Claims are read this many levels deep. An app's own objects may refer to each other in a circle.
_DEEPEST = 6


def as_name(value: object) -> str | None:
    """A subject or a tenant as text, if the value can be one."""
    if isinstance(value, str | int | UUID) and not isinstance(value, bool):
        return str(value) or None
    return None


def public_fields(value: object) -> dict[str, Any]:
    """A mapping's items, or the fields that an object stores. No property is run."""
    if isinstance(value, Mapping):
        return {str(name): each for name, each in value.items()}
    if value is None or isinstance(value, str | int | UUID):
        return {}
    if isinstance(value, BaseModel):
        fields = dict(value)
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        fields = value._asdict()
    else:
        slots = [name for cls in type(value).__mro__ for name in getattr(cls, "__slots__", ())]
        names = [*getattr(value, "__dict__", ()), *slots]
        fields = {name: getattr(value, name) for name in names if hasattr(value, name)}
    return {name: each for name, each in fields.items() if not name.startswith("_")}


def claim_at(claims: Mapping[str, Any], name: str) -> Any:
    """A claim's value, or None. A dot leads into an object, and a claim's own name may hold dots too."""
    if name in claims:
        return claims[name]
    for key, inner in claims.items():
        if isinstance(inner, Mapping) and name.startswith(f"{key}."):
            found = claim_at(inner, name[len(key) + 1 :])
            if found is not None:
                return found
    return None


def usual_tenant(claims: Mapping[str, Any]) -> str | None:
    """The tenant that the usual claims name.

    If they name several, such as a directory and an organisation in it, each of them may be what keeps
    two callers apart. So all are joined, as in "directory/acme".
    """
    named = [
        (_TENANT_NAMES.index(short), name)
        for name in claims
        if (short := name.rpartition("/")[2].rpartition(":")[2]) in _TENANT_NAMES
    ]
    values = [claims[name] for _, name in sorted(named)]
    values += [claim_at(claims, place) for place in _TENANT_PLACES]
    tenants = list(dict.fromkeys(each for value in values for each in _tenants_in(value)))
    if len(tenants) > 1:
        return "/".join(quote(each, safe="", errors="surrogatepass") for each in tenants)
    return tenants[0] if tenants else None


def _tenants_in(value: object) -> list[str]:
    """A name, an object with an `id`, or Keycloak's list or object of names."""
    if name := as_name(value) or as_name(public_fields(value).get("id")):
        return [name]
    if isinstance(value, list | tuple | Mapping):
        return sorted(name for each in value if (name := as_name(each)))
    return []


def lasting(claims: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """The claims that the holder's next token would have too, as JSON values."""
    kept = {}
    for name, value in claims.items():
        if name in _PASSING or (depth == 0 and name in _COVERED):
            continue
        if (plain := _plain(value, depth)) not in (None, {}, []):
            kept[name] = plain
    return kept


def _plain(value: object, depth: int) -> Any:
    """None for what says nothing of a tenant: a moment in time, or a thing such as a database session."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, datetime) or (isinstance(value, str) and _TIMESTAMP.fullmatch(value)):
        return None
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, UUID):
        return str(value)
    if depth == _DEEPEST:
        return None
    if isinstance(value, list | tuple | set | frozenset):
        # Providers list groups and roles in no fixed order.
        return sorted(json.dumps(_plain(each, depth + 1), sort_keys=True) for each in value)
    if isinstance(value, Mapping | BaseModel) or dataclasses.is_dataclass(value):
        return lasting(public_fields(value), depth + 1)
    return stand_in(value)


def stand_in(value: object) -> dict[str, Any] | None:
    """What counts of an object that has no JSON form, such as a database's row: its `id`, if it has one."""
    key = public_fields(value).get("id")
    return None if as_name(key) is None else {"id": key if isinstance(key, int) else str(key)}
