"""Each managed name at a glance, as `actum approvals list` and the console show it."""

from dataclasses import dataclass
from typing import Any, Literal

from actum.governance._record import Record
from actum.governance._store import Store


@dataclass(frozen=True)
class Status:
    """The state is that of the statement that a process last reported."""

    name: str
    state: Literal["approved", "unapproved", "revoked"]
    latest: str | None
    approvals: list[Record]
    pending: list[Record]
    voided: list[str]
    revocation: Record | None
    views: list[str]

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
        }


def statuses(store: Store) -> list[Status]:
    found = []
    for name, each in sorted(store.ledger.names.items()):
        approved = each.latest in each.approvals if each.latest else bool(each.approvals)
        found.append(
            Status(
                name,
                "revoked" if each.revoked else "approved" if approved else "unapproved",
                each.latest,
                list(each.approvals.values()),
                list(each.pending.values()),
                [digest for digest in each.voided if digest not in each.approvals],
                each.revocations[-1] if each.revoked else None,
                sorted(each.views),
            )
        )
    return found
