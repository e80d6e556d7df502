"""Each service at a glance, as `actum approvals list`, `actum gateway status` and the console show it.

What is decided comes from the journal. What runs comes only from the reports of live processes.
"""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from actum.governance._model.errors import StoreError
from actum.governance._model.ledger import NameStanding
from actum.governance._model.record import Record
from actum.governance._model.report import ProcessReport
from actum.governance._review.decisions import in_force
from actum.governance._store.store import Store

NO_REPORT = "no process has reported"


@dataclass(frozen=True)
class NameStatus:
    """One name: what operators have decided, and what its processes say that they do."""

    name: str
    #: "unapproved" if any live process waits for an approval. With no report, it is about what last ran.
    state: Literal["approved", "unapproved", "revoked"]
    #: The statement that the journal last heard a process run on. That process may be gone.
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
    #: Those of the digests above that no process runs on, and whose place a newer statement has taken.
    superseded: list[str]
    #: One for each live process.
    reports: list[ProcessReport]
    #: Why the reports can't be read, if they can't. `reports` is then empty.
    reports_fault: str | None

    @property
    def waiting(self) -> list[Record]:
        """The pending statements that are worth a review: the newest, and any that a process runs on."""
        return [each for each in self.pending if each.details["digest"] not in self.superseded]

    def usage(self, digest: str) -> Literal["running", "superseded"] | None:
        """Whether a live process runs on a statement, or a newer one has taken its place."""
        if any(each.digest == digest for each in self.reports):
            return "running"
        return "superseded" if digest in self.superseded else None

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
            "reports": [asdict(each) for each in self.reports],
        }


def statuses(store: Store) -> list[NameStatus]:
    """Every name that the store knows or that a process reports, in order."""
    reports, fault = _reports(store)
    names = sorted({*store.ledger.names, *reports})
    return [_status(store, name, reports.get(name, []), fault) for name in names]


def status_of(store: Store, name: str) -> NameStatus:
    """A name that is unknown is unapproved, and has nothing else."""
    reports, fault = _reports(store)
    return _status(store, name, reports.get(name, []), fault)


def _reports(store: Store) -> tuple[dict[str, list[ProcessReport]], str | None]:
    """A fault here must not keep an operator from seeing the decisions, or from making one."""
    by_name: dict[str, list[ProcessReport]] = {}
    try:
        for report in store.reports.live():
            by_name.setdefault(report.name, []).append(report)
    except StoreError as error:
        return {}, str(error)
    return by_name, None


def _status(store: Store, name: str, reports: list[ProcessReport], fault: str | None) -> NameStatus:
    standing, counted = store.ledger[name], in_force(store, name)
    if reports:
        is_approved = bool(counted) and not any(_waits(each, counted) for each in reports)
    else:
        is_approved = standing.latest in counted if standing.latest else bool(counted)
    revocations = standing.last_revocations if standing.revoked else []
    return NameStatus(
        name=name,
        state="revoked" if standing.revoked else "approved" if is_approved else "unapproved",
        latest=standing.latest,
        approvals=[standing.approvals[digest] for digest in counted],
        pending=list(standing.pending.values()),
        voided=[digest for digest in standing.voided if digest not in standing.approvals],
        revocation=revocations[0] if revocations else None,
        views=sorted(standing.views),
        revocations=revocations,
        token=store.token(name),
        superseded=_superseded(standing, reports),
        reports=reports,
        reports_fault=fault,
    )


def _waits(report: ProcessReport, approved: list[str]) -> bool:
    """A decision counts here at once, though the process takes a moment to hear of it and report again."""
    if report.launch is None and report.digest is not None:
        return report.digest not in approved
    return report.needs_approval


def _superseded(standing: NameStanding, reports: list[ProcessReport]) -> list[str]:
    live = {each.digest for each in reports} | {each.edit.digest for each in reports if each.edit}
    listed = {**standing.approvals, **standing.pending, **standing.voided}
    return [digest for digest in listed if digest not in live and _is_overtaken(standing, digest)]


def _is_overtaken(standing: NameStanding, digest: str) -> bool:
    if digest not in standing.pending:
        return digest in standing.earlier
    if digest != next(reversed(standing.pending)):
        return True
    if digest not in standing.earlier or standing.latest is None:
        return False
    # The newest change ran, and then something else did. If that was an old replica, the change still waits.
    if (approval := standing.approvals.get(standing.latest)) is not None:
        asked = standing.pending[digest]
        return (approval.seq, approval.at) > (asked.seq, asked.at)
    is_turned_down = standing.latest not in standing.pending and standing.latest not in standing.voided
    return is_turned_down
