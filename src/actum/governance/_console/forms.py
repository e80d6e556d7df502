"""A form that was posted to the console: the decision that it asks for, or the page that refuses it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from actum.governance._console.pages import Page, find, obstacle_to
from actum.governance._model.errors import ApprovalError, StateChanged
from actum.governance._model.record import Filter, Record
from actum.governance._review import decisions as operations
from actum.governance._store.store import Store

_EVENTS = {"approve": "approval", "dismiss": "dismissal", "withdraw": "withdrawal", "revoke": "revocation"}
_DECISIONS_SHOWN = 20


@dataclass(frozen=True)
class DecisionForm:
    do: str
    name: str
    digest: str
    #: The name's token when the form was drawn.
    expected: str
    by: str
    reason: str
    override: bool

    @classmethod
    def of(cls, fields: Mapping[str, str], operator: str | None) -> "DecisionForm":
        return cls(
            fields.get("do", ""),
            fields.get("name", ""),
            fields.get("digest", ""),
            fields.get("expected", ""),
            operator or fields.get("by", ""),
            fields.get("reason", "").replace("\r\n", "\n"),
            "override" in fields,
        )

    def refused(self, errors: Mapping[str, str], status: int = 409, *, again: bool = True) -> Page:
        """`errors` are by field. With `again`, the page has this form, and no other, as it was filled in."""
        values = {"form": self, "errors": errors, "again": again and self.do in _EVENTS, "records": []}
        return Page("refused.html", values, status)


def submit(store: Store, form: DecisionForm) -> Record | Page:
    """Make the decision and return its record, or change nothing and return the page that says why."""
    if form.do not in _EVENTS:
        return form.refused({"": "The form asks for nothing. Use one of the page's buttons."})
    statement = None
    if form.do != "revoke":
        if (statement := find(store, form.digest)) is None:
            return form.refused({"": "This store has no such statement."}, again=False)
        form = replace(form, name=statement.name, digest=statement.digest)
    elif form.name not in store.ledger.names:
        return form.refused({"": "No service of that name has used this store."}, again=False)

    if not form.expected:
        return form.refused({"": "This form is out of date. Look again, and decide there."}, again=False)
    if form.expected != store.token(form.name):
        return _overtaken(store, form, store.decisions_since(form.name, form.expected))
    if form.do == "approve" and statement is not None and (fault := obstacle_to(store, statement)):
        return form.refused({"": fault}, again=False)
    if errors := _incomplete(store, form):
        return form.refused(errors)
    try:
        return _decide(store, form)
    except StateChanged as error:
        return _overtaken(store, form, error.records)
    except ApprovalError:
        gone = "is not approved" if form.do == "withdraw" else "no longer waits for review"
        return form.refused({"": f"This statement {gone}."}, again=False)


def _incomplete(store: Store, form: DecisionForm) -> dict[str, str]:
    errors, standing = {}, store.ledger[form.name]
    if not form.by.strip():
        errors["by"] = "Enter your name. The audit trail says who decided."
    if form.do == "approve" and standing.needs_override(form.digest) and not form.override:
        errors["override"] = (
            f"This service was {operations.revoked_by(*standing.last_revocations)}. "
            "To approve all the same, tick “Override the revocation”."
        )
    return errors


def _decide(store: Store, form: DecisionForm) -> Record:
    digest, by, expected = form.digest, form.by, form.expected
    match form.do:
        case "approve":
            operations.approve(store, digest, by=by, override=form.override, expected=expected)
        case "dismiss":
            operations.dismiss(store, digest, by=by, reason=form.reason, expected=expected)
        case "withdraw":
            operations.withdraw(store, digest, by=by, reason=form.reason, expected=expected)
        case _:
            operations.revoke(store, form.name, by=by, reason=form.reason, expected=expected)
    store.refresh()  # A `file:` store numbers its records anew from what it has saved.
    records = store.records(where=Filter(form.name, (_EVENTS[form.do],)))
    return next(each for each in records if form.do == "revoke" or each.details["digest"] == digest)


def _overtaken(store: Store, form: DecisionForm, since: list[Record]) -> Record | Page:
    # A double-click can post twice, and the browser then shows only the second answer.
    # The approval of a gateway's server is followed by the withdrawals of the entries that it replaces.
    replacing = all(
        each.event == "withdrawal" and each.details["digest"] != form.digest for each in since[1:]
    )
    if since and _asks_for(form, since[0]) and (len(since) == 1 or (form.do == "approve" and replacing)):
        return since[0]
    # An approval needs a new look at the text. Stopping a service can't wait for one.
    again = form.do == "revoke" or (
        form.do == "withdraw" and form.digest in store.ledger[form.name].approvals
    )
    form = replace(form, expected=store.token(form.name))
    page = form.refused({"": "This service has changed since you opened the page."}, again=again)
    return replace(page, values={**page.values, "records": since[::-1][:_DECISIONS_SHOWN]})


def _asks_for(form: DecisionForm, record: Record) -> bool:
    asked = (_EVENTS[form.do], form.by, form.digest, form.reason)
    return asked == (record.event, record.by, *(record.details.get(key, "") for key in ("digest", "reason")))
