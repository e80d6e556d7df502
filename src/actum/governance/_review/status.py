"""Each service at a glance, as `actum approvals list` and the console show it."""

from dataclasses import dataclass
from typing import Any, Literal

from actum.governance._model.record import Record
from actum.governance._review.decisions import in_force, usage
from actum.governance._store.store import Store


@dataclass(frozen=True)
class NameStatus:
    """The state is that of the statement that a process last reported."""

    name: str
    state: Literal["approved", "unapproved", "revoked"]
    latest: str | None
    approvals: list[Record]
    pending: list[Record]
    voided: list[str]
    #: While it is revoked: the revocation that did it, and then `revocations` has it and each repetition.
    revocation: Record | None
    views: list[str]
    revocations: list[Record]
    #: For `expected=`.
    token: str
    #: Those of the digests above whose place a newer statement has taken.
    superseded: list[str]

    def to_json(self) -> dict[str, Any]:
        def brief(record: Record) -> dict[str, Any]:
            about = {
                key: record.details[key] for key in ("digest", "artifact", "reason") if key in record.details
            }
            return {**about, "by": record.by, "at": record.at.isoformat()}

        return {
            **vars(self),
            "approvals": [brief(each) for each in self.approvals],
            "pending": [brief(each) for each in self.pending],
            "revocation": self.revocation and brief(self.revocation),
            "revocations": [brief(each) for each in self.revocations],
        }


def statuses(store: Store) -> list[NameStatus]:
    found = []
    for name, each in sorted(store.ledger.names.items()):
        counted = in_force(store, name)
        approved = each.latest in counted if each.latest else bool(counted)
        revocations = each.last_revocations if each.revoked else []
        listed = {**each.approvals, **each.pending, **each.voided}
        found.append(
            NameStatus(
                name,
                "revoked" if each.revoked else "approved" if approved else "unapproved",
                each.latest,
                [each.approvals[digest] for digest in counted],
                list(each.pending.values()),
                [digest for digest in each.voided if digest not in each.approvals],
                revocations[0] if revocations else None,
                sorted(each.views),
                revocations,
                store.token(name),
                [digest for digest in listed if usage(store, name, digest) == "superseded"],
            )
        )
    return found
