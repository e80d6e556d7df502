"""Who calls, and whether they hold an action's scopes.

An identity is whatever `auth` returned: an `Identity`, a mapping, any object, a string, a number or a UUID.
`caller_of` reads the issuer, the tenant and the subject from any of them. Whatever must keep callers
apart asks it, and reads no identity itself.

An app may keep its tenant in a claim that Actum doesn't know, so that two callers look like one.
`lasting_claims_of` therefore sums up everything else that an identity says and that a new token would say
again. What was stored for a caller goes only to an identity for which that sum is the same.
`caller_key_of` gives the caller and that sum as one value.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from actum._core.action.spec import ActionSpec
from actum._core.caller.claims import (
    as_name,
    as_tenant,
    claim_at,
    lasting,
    private_fields,
    public_fields,
    tenant_claims,
    tenant_properties,
    usual_tenant,
    usual_tenants,
)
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


class CallerKey(NamedTuple):
    """Whose a process, a session, a login or a link is."""

    caller: Caller
    #: From `lasting_claims_of`.
    claims: str | None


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


def tenant_source_of(identity: object) -> str | None:
    """Where an identity's tenant is read from. Two tenants can be compared only if that is the same."""
    claim = _tenant_claim_of(identity)
    if claim is not None and claim not in _NO_OWN_TENANT:
        return claim
    claims, tenant = _all_claims_of(identity), _tenant_of(identity)
    if isinstance(identity, Identity):  # It fills in its own `tenant`.
        claims = public_fields(identity.claims)
    if tenant is None:
        return None
    return " ".join(usual_tenants(claims)) if tenant == usual_tenant(claims) else "tenant"


def lasting_claims_of(identity: object) -> str | None:
    """A digest of what an identity says besides who it is, leaving out what changes with each token.

    It is None if the identity names its tenant's claim, or says nothing more. Raises `Forbidden`.
    """
    claim = _tenant_claim_of(identity)
    if claim is not None and claim not in _NO_OWN_TENANT:
        return None
    stated = _all_claims_of(identity)
    # A property that named the tenant is covered by it, and doesn't reach a worker under its own name.
    for name in usual_tenants(stated).keys() - _stored_claims_of(identity).keys():
        stated.pop(name, None)
    if claim is not None:
        claims = lasting(tenant_claims(stated))
    else:
        claims = lasting(private_fields(identity) | stated)
        # A scope may name the tenant, as "org:acme" does.
        if scopes := scopes_of(identity).union(
            *(scopes_of({name: stated.get(name)}) for name in ("scope", "scp"))
        ):
            claims["scopes"] = sorted(map(str, scopes))
    if claims.get("tenant") == _tenant_of(identity):
        claims.pop("tenant", None)
    if not claims:
        return None
    return hashlib.sha256(json.dumps(claims, sort_keys=True).encode()).hexdigest()


def caller_key_of(identity: object) -> CallerKey | None:
    """Equal for two identities only if one may have what was kept for the other. None for nobody.

    Raises `Forbidden` if the identity doesn't say who it is.
    """
    caller = caller_of(identity)
    return None if caller is None else CallerKey(caller, lasting_claims_of(identity))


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
        tenant = as_tenant(claim_at(_stored_claims_of(identity), claim)) or as_tenant(_field(identity, claim))
        if tenant is None:
            raise Forbidden(f"The identity has no tenant in its claim {claim}.")
        return tenant
    if not isinstance(identity, Mapping) and (stated := as_name(public_fields(identity).get("tenant"))):
        return stated
    return usual_tenant(_all_claims_of(identity))


def _tenant_claim_of(identity: object) -> str | None:
    return as_name(_field(identity, "tenant_claim"))


def _all_claims_of(identity: object) -> dict[str, Any]:
    claims = _stored_claims_of(identity)
    if type(identity) in (Identity, dict, str):  # These have no properties.
        return claims
    return claims | tenant_properties(identity, claims)


def _stored_claims_of(identity: object) -> dict[str, Any]:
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
