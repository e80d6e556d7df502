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

from actum._core.errors import Forbidden

#: Claims that name a tenant. They also count under a prefix, as in Cognito's "custom:tenant_id"
#: and Auth0's "https://example.com/tenant_id".
_TENANT_NAMES = (
    *("tid", "tenant_id", "tenantId", "tenant"),
    *("org_id", "orgId", "organization_id", "organizationId", "org_code", "org", "organization"),
)
#: These may hold a name that people can change, so they name the tenant only where no other claim does.
_DISPLAY_NAMES = ("org", "organization")
#: On a database's row these may run a query, so they are read only where no id is found.
_RELATIONS = ("tenant", *_DISPLAY_NAMES)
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
#: These are compared as part of the caller, or as a set of scopes.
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
    *("request_id", "trace_id", "ip", "ip_address", "last_ip", "last_login", "last_login_at", "logins_count"),
    "hash_key",  # SQLAlchemy's Session
}
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?")
#: Claims are read this many levels deep. An app's own objects may refer to each other in a circle.
_DEEPEST = 6


def as_name(value: object) -> str | None:
    """A subject or a tenant as text, if the value can be one."""
    if isinstance(value, str | int | UUID) and not isinstance(value, bool):
        return str(value) or None
    return None


def as_tenant(value: object) -> str | None:
    """As `as_name`, but also for bytes and for a value that is nothing but its text, such as MongoDB's ObjectId."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, bytes):
        return value.hex() or None
    return as_name(value) or (None if public_fields(value) else _own_text(value))


def _own_text(value: object) -> str | None:
    """None where `str` would only give the `repr`, which may hold the object's address."""
    return None if type(value).__str__ is object.__str__ else str(value) or None


def public_fields(value: object) -> dict[str, Any]:
    """A mapping's items, or the fields that an object stores. No property is run."""
    if isinstance(value, Mapping):
        return {str(name): each for name, each in value.items()}
    return {name: each for name, each in _stored_fields(value).items() if not name.startswith("_")}


def private_fields(value: object) -> dict[str, Any]:
    """What a property may give out: an object's private single values, or all that a mere wrapper holds."""
    fields = {} if isinstance(value, Mapping) else _stored_fields(value)
    private = {name.lstrip("_"): each for name, each in fields.items() if name.startswith("_")}
    return private if len(private) == len(fields) else _single_values(private)


def _single_values(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: text for name, each in fields.items() if (text := as_tenant(each)) is not None}


def _stored_fields(value: object) -> dict[str, Any]:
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
    return fields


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


def tenant_properties(identity: object, claims: Mapping[str, Any]) -> dict[str, Any]:
    """What an object's properties say under the usual names of a tenant, besides its stored `claims`."""
    found: dict[str, Any] = {}
    for name in sorted(_TENANT_NAMES, key=lambda name: name in _RELATIONS):
        if name in _RELATIONS and usual_tenants({**claims, **found}):
            break
        if name not in claims and (value := getattr(identity, name, None)) is not None:
            found[name] = value
    return found


def tenant_claims(claims: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the usual claims of a tenant that are set, in a fixed order."""
    names = [name for name in claims if _short(name) in _TENANT_NAMES]
    names.sort(key=lambda name: (_TENANT_NAMES.index(_short(name)), name))
    return {name: each for name in (*names, *_TENANT_PLACES) if (each := claim_at(claims, name)) is not None}


def _short(name: str) -> str:
    return name.rpartition("/")[2].rpartition(":")[2]


def usual_tenants(claims: Mapping[str, Any]) -> dict[str, str]:
    """The tenants that the usual claims name, each by its claim."""
    found = {name: each for name, value in tenant_claims(claims).items() if (each := _tenant_in(value))}
    return {name: each for name, each in found.items() if _short(name) not in _DISPLAY_NAMES} or found


def usual_tenant(claims: Mapping[str, Any]) -> str | None:
    """The tenant that the usual claims name.

    If they name several, such as a directory and an organisation in it, each of them may be what keeps
    two callers apart. So all are joined, as in "directory/acme".
    """
    tenants = list(dict.fromkeys(usual_tenants(claims).values()))
    if len(tenants) > 1:
        return "/".join(quote(each, safe="", errors="surrogatepass") for each in tenants)
    return tenants[0] if tenants else None


def _tenant_in(value: object) -> str | None:
    """A name, an object with an `id`, or Keycloak's list or object of one name.

    Several names are the holder's memberships, and don't say which of them it calls for.
    """
    if name := as_tenant(value) or as_tenant(public_fields(value).get("id")):
        return name
    if isinstance(value, list | tuple | Mapping) and len(value) == 1:
        return as_tenant(next(iter(value)))
    return None


def lasting(claims: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """The claims that the holder's next token would have too, as JSON values.

    Raises `Forbidden` for a tenant that is set and can't be read.
    """
    kept = {}
    for name, value in claims.items():
        if name in _PASSING or (depth == 0 and name in _COVERED):
            continue
        plain = _plain(value, depth)
        if depth == 0 and plain is None and value is not None and _short(name) in _TENANT_NAMES:
            raise Forbidden(
                f"The identity's {name} is a {type(value).__name__}, which says nothing that tells tenants apart. "
                "Give it an `id`, or name another field with `tenant_claim`."
            )
        # Further in, a name may count though its value is empty, as in Keycloak's {"acme": {}}.
        if plain is not None and (depth > 0 or plain not in ({}, [])):
            kept[name] = plain
    return kept


def _plain(value: object, depth: int) -> Any:
    """None for what says nothing of a tenant: a moment in time, or an object that shows nothing."""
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
    if text := as_tenant(value):
        return text
    # Other objects that it refers to are left alone: from a database session, they lead to the whole program.
    fields = _single_values(private_fields(value) | public_fields(value))
    return stand_in(value) or lasting(fields, depth + 1) or _own_text(value)


def stand_in(value: object) -> dict[str, Any] | None:
    """What counts of an object that has no JSON form, such as a database's row: its `id`, if it has one."""
    key = public_fields(value).get("id")
    return None if as_tenant(key) is None else {"id": key if isinstance(key, int) else as_tenant(key)}
