"""Whose key it is, and which row of the store it names.

A key belongs to a subject. Four more things are known of the one who sent it:

- Its issuer and its tenant. Another issuer or another tenant is another caller, whose call runs.
- Where the tenant was read from. Two tenants can be compared only if they were read from the same claims.
  If they weren't, the same caller may look like a new one, so the repeat is refused.
- Its other lasting claims. If these differ, it may be another tenant or the same one, so the repeat is refused.

A server sees all the callers of a proxy as one. So the proxy writes those four things into the key that it sends,
and the server applies the same rule to them.
"""

import hashlib
import json
import re
from typing import NamedTuple

from actum._core.caller.identity import caller_of, lasting_claims_of, tenant_source_of
from actum._core.errors import KeyReused
from actum._core.idempotency.digest import digest_of
from actum._core.idempotency.store import Entry, Taken

_PASSED_ON = re.compile(r"actum:([0-9a-f]{64})" + r":([0-9a-f]{32}|)" * 4)


class _KeySender(NamedTuple):
    """Each field is a digest, or empty if the identity says nothing of it."""

    issuer: str = ""
    tenant: str = ""
    tenant_source: str = ""
    claims: str = ""


def entry_of(
    service: str, action: str, identity: object, key: str, payload: bytes, may_repeat: bool
) -> Entry:
    """A call's attempt at its key. Raises `Forbidden` if the identity doesn't say who calls."""
    subject, key, sender = _read(identity, key)
    group = _hash(service, action, sender.issuer, subject, key)
    return Entry(
        id=group + _hash(sender.tenant_source, sender.tenant)[:32],
        group=group,
        tenant_source=sender.tenant_source,
        earlier_id=_hash(service, action, subject, key),
        is_bare_subject=not any(sender),
        input=digest_of(payload),
        claims=sender.claims,
        may_repeat=may_repeat,
    )


def key_to_pass_on(identity: object, key: str) -> str:
    """The key that a proxy sends to its server for one of its own callers."""
    subject, key, sender = _read(identity, key)
    own = _hash(subject, key)  # Servers have stored keys under this, so it must never change.
    return ":".join(["actum", own, *sender]) if any(sender) else own


def check_caller(entry: Entry, taken: Taken) -> None:
    """Refuse a repeat that may come from another tenant. If it doesn't, running it would do the work twice."""
    if taken.id == entry.earlier_id:
        if not entry.is_bare_subject:
            raise KeyReused(
                "This key was used before the server was upgraded, when it didn't record a caller's tenant. "
                "So the call was not run again, and its outcome can't be given. Use a new key only for new work."
            )
    elif taken.id != entry.id:
        raise KeyReused(
            "This key was used by a caller with the same subject, whose tenant was read from other claims. "
            "It may be the same caller, so the call was not run again, and its outcome can't be given. "
            "Use a new key only for new work. With one `tenant_claim`, the server reads every tenant alike."
        )
    elif taken.claims != entry.claims:
        raise KeyReused(
            "This key was used by a caller with the same subject and other claims, who may be of another tenant. "
            "So the call was not run again, and its outcome can't be given. "
            "The server can tell callers apart once its Jwt or Identity has `tenant_claim`."
        )


def _read(identity: object, key: str) -> tuple[str | None, str, _KeySender]:
    """The subject, the key itself, and what is known of its sender: from the identity, and from a proxy."""
    passed_on = _KeySender()
    if found := _PASSED_ON.fullmatch(key):
        key, passed_on = found[1], _KeySender(*found.groups()[1:])
    caller = caller_of(identity)
    if caller is None:
        return None, key, passed_on
    own = caller.issuer, caller.tenant, tenant_source_of(identity), lasting_claims_of(identity)
    digests = [_hash(*pair)[:32] if any(pair) else "" for pair in zip(own, passed_on, strict=True)]
    return caller.subject, key, _KeySender(*digests)


def _hash(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
