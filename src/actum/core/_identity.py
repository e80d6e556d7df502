"""Who calls, and whether they hold an action's scopes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from actum.core._outcomes import Forbidden
from actum.core._spec import ActionSpec

#: The claims in which providers name a tenant. The first that is present counts.
TENANT_CLAIMS = ("tid", "tenant_id", "tenantId", "tenant", "org_id", "orgId", "organization_id", "org")


@dataclass(frozen=True)
class Identity:
    """A ready-made identity. Any object with `scopes` serves as well."""

    subject: str
    scopes: Collection[str] = frozenset()
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    tenant: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "scopes", scopes_of(self))
        object.__setattr__(self, "tenant", _tenant_of(self))


@dataclass(frozen=True)
class Caller:
    """Who calls. Two identities are the same caller only if all three fields are equal."""

    issuer: str | None
    tenant: str | None
    subject: str


def caller_of(identity: object) -> Caller | None:
    """Who an identity is: None for nobody. Raises `Forbidden` if the identity doesn't say."""
    if (subject := subject_of(identity)) is None:
        return None
    issuer = _text(_field(identity, "issuer")) or _text(_claims_of(identity).get("iss"))
    return Caller(issuer, _tenant_of(identity), subject)


def _tenant_of(identity: object) -> str | None:
    claims = _claims_of(identity)
    named = (_text(_field(identity, "tenant")), *(_text(claims.get(name)) for name in TENANT_CLAIMS))
    return next((each for each in named if each is not None), None)


def _claims_of(identity: object) -> Mapping[str, Any]:
    claims = _field(identity, "claims")
    return claims if isinstance(claims, Mapping) else {}


def _field(identity: object, name: str) -> object:
    return identity.get(name) if isinstance(identity, Mapping) else getattr(identity, name, None)


def _text(value: object) -> str | None:
    return str(value) if isinstance(value, str | int | UUID) and not isinstance(value, bool) else None


def scopes_of(identity: object) -> frozenset[str]:
    """The scopes that an identity holds. A string is split at spaces, as OAuth writes scopes."""
    scopes = getattr(identity, "scopes", None) or ()
    return frozenset(scopes.split() if isinstance(scopes, str) else scopes)


def subject_of(identity: object) -> str | None:
    """Whose questions and keys these are: None for nobody's. Raises `Forbidden` if the identity doesn't say."""
    if identity is None:
        return None
    subject = (
        identity.get("subject") if isinstance(identity, Mapping) else getattr(identity, "subject", identity)
    )
    if not isinstance(subject, str | int | UUID) or isinstance(subject, bool):
        raise Forbidden(
            "This action must tell its callers apart, and the identity has no subject. "
            "Give it a `subject` that is a string or a number, or use actum.Identity."
        )
    return str(subject)


def check_scopes(action: ActionSpec, identity: object) -> None:
    held = scopes_of(identity)
    if missing := [scope for scope in action.scopes if scope not in held]:
        lack = "there is no identity" if identity is None else "the caller lacks it"
        if identity is not None and not hasattr(identity, "scopes"):
            lack += ". The server's identity has no `scopes` attribute, as actum.Identity has"
        raise Forbidden(f"{action.id} needs the scope {' '.join(missing)}, and {lack}.", scopes=action.scopes)
