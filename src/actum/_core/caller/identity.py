"""Who calls, and whether they hold an action's scopes.

An identity is whatever `auth` returned: an `Identity`, a mapping, any object, a string, a number or a UUID.
`caller_of` reads the issuer, the tenant and the subject from any of them. Whatever must keep callers
apart asks it, and reads no identity itself.

An app may keep its tenant in a claim that Actum doesn't know, so that two callers look like one.
`lasting_claims_of` therefore sums up everything else that an identity says and that a new token would say
again. What was stored for a caller goes only to an identity for which that sum is the same.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from actum._core.action.spec import ActionSpec
from actum._core.caller.claims import as_name, claim_at, lasting, public_fields, usual_tenant
from actum._core.errors import Forbidden

#: As a `tenant_claim`, these say that no unknown claim holds a tenant. The caller stays who it was, and keeps its keys.
_NO_OWN_TENANT = ("iss", "sub", "subject")


@dataclass(frozen=True)
class Identity:
    """A ready-made identity. A mapping or any object with `subject` and `scopes` serves as well.

    Args:
        subject: Who calls.
        scopes: What they may do.
        claims: What else is known of them, such as a token's claims. `iss` names the issuer.
        tenant: The organisation that they call for. By default it is read from `claims`.
        tenant_claim: The claim that holds the tenant. By default the usual ones are read, such as `org_id`.
    """

    subject: str
    scopes: Collection[str] = frozenset()
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    tenant: str | None = None
    tenant_claim: str | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.tenant not in (None, "") and as_name(self.tenant) is None:
            raise TypeError(f"tenant is {self.tenant!r}. Give a string, a whole number or a UUID.")
        object.__setattr__(self, "scopes", scopes_of(self))
        if self.claims or self.tenant_claim or self.tenant is not None:
            object.__setattr__(self, "tenant", _tenant_of(self))


@dataclass(frozen=True)
class Caller:
    """Who calls. Two identities are the same caller only if all three fields are equal."""

    issuer: str | None
    tenant: str | None
    subject: str

    @property
    def label(self) -> str:
        """For people to read, as in a journal: "ada", or with a tenant "ada (acme)"."""
        return self.subject if self.tenant is None else f"{self.subject} ({self.tenant})"


def caller_of(identity: object) -> Caller | None:
    """Who an identity is: None for nobody. Raises `Forbidden` if the identity doesn't say."""
    if identity is None:
        return None
    subject = _subject_of(identity)
    if subject is None:
        raise Forbidden(
            "This action must tell its callers apart, and the identity has no subject. "
            "Give it a `subject` that is a string or a number, or use actum.Identity."
        )
    issuer = _field(identity, "issuer") or _field(identity, "iss") or _claims_of(identity).get("iss")
    return Caller(str(issuer) if issuer else None, _tenant_of(identity), subject)


def lasting_claims_of(identity: object) -> str | None:
    """A digest of what an identity says besides who it is, leaving out what changes with each token.

    It is None if the identity has a `tenant_claim`, or says nothing more.
    """
    if _tenant_claim_of(identity):
        return None
    claims = lasting(_all_claims_of(identity))
    if claims.get("tenant") == _tenant_of(identity):
        claims.pop("tenant", None)
    if not claims:
        return None
    return hashlib.sha256(json.dumps(claims, sort_keys=True).encode()).hexdigest()


def scopes_of(identity: object) -> frozenset[str]:
    """The scopes that an identity holds. A string is split at spaces, as OAuth writes scopes."""
    scopes = getattr(identity, "scopes", None)
    if scopes is None and isinstance(identity, Mapping):
        scopes = next((identity[name] for name in ("scopes", "scope", "scp") if name in identity), None)
        # Anything else grants nothing. The keys of {"admin": False} are no scopes.
        if not isinstance(scopes, str | list | tuple | set | frozenset):
            return frozenset()
    return frozenset(scopes.split() if isinstance(scopes, str) else scopes or ())


def check_scopes(action: ActionSpec, identity: object) -> None:
    held = scopes_of(identity)
    if missing := [scope for scope in action.scopes if scope not in held]:
        lack = "there is no identity" if identity is None else "the caller lacks it"
        if identity is not None and not held and _field(identity, "scopes") is None:
            lack += ". The server's identity has no `scopes` attribute, as actum.Identity has"
        raise Forbidden(f"{action.id} needs the scope {' '.join(missing)}, and {lack}.", scopes=action.scopes)


def _subject_of(identity: object) -> str | None:
    for name in ("subject", "sub"):
        if (subject := _field(identity, name)) is not None:
            return as_name(subject)
    return as_name(identity)


def _tenant_of(identity: object) -> str | None:
    claim = _tenant_claim_of(identity)
    if claim is not None and claim not in _NO_OWN_TENANT:
        tenant = as_name(claim_at(_all_claims_of(identity), claim)) or as_name(_field(identity, claim))
        if tenant is None:
            raise Forbidden(f"The identity has no tenant in its claim {claim}.")
        return tenant
    if not isinstance(identity, Mapping) and (stated := as_name(public_fields(identity).get("tenant"))):
        return stated
    # A property is read last, since on a database's row it may run a query.
    return usual_tenant(_all_claims_of(identity)) or usual_tenant(
        {name: getattr(identity, name, None) for name in ("tenant", "tenant_id", "org_id")}
    )


def _tenant_claim_of(identity: object) -> str | None:
    return as_name(_field(identity, "tenant_claim"))


def _all_claims_of(identity: object) -> dict[str, Any]:
    """Its own keys or fields, and its `claims`."""
    fields = public_fields(identity)
    if claims := _claims_of(identity):
        fields.pop("claims", None)
    return fields | public_fields(claims)


def _claims_of(identity: object) -> Mapping[str, Any]:
    claims = _field(identity, "claims")
    return claims if isinstance(claims, Mapping) else {}


def _field(identity: object, name: str) -> Any:
    if isinstance(identity, Mapping) and name in identity:
        return identity[name]
    return getattr(identity, name, None)
