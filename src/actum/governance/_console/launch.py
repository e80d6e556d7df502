"""A gateway server's launch in a review. A statement has only its hash, which tells a reader nothing.

A gateway leaves a description of each launch beside the store, with possible secrets hidden. The console shows
that in place of the hash. If the description doesn't show all that has changed, the console approves nothing.
"""

from collections.abc import Collection, Mapping
from typing import Any

from actum._os.sandbox.cautions import cautions_about
from actum._os.sandbox.grants import Sandbox
from actum.governance._model.report import LaunchDescription
from actum.governance._model.statement import Statement
from actum.governance._review.decisions import last_approved
from actum.governance._review.diff import CODE_LABELS, Review
from actum.governance._review.entries import entry_of
from actum.governance._review.launch_changes import with_launch
from actum.governance._store.store import Store


def why_not_shown(store: Store, statement: Statement) -> str | None:
    """Why the console can't show all that approving the statement would allow. None if it can."""
    approval = last_approved(store, statement.name)
    approved = approval and store.statement(approval.details["digest"])
    if entry_of(statement) is None or (approved and approved.artifact == statement.artifact):
        return None
    new, old = store.reports.launch_of(statement), store.reports.launch_of(approved) if approved else None
    if new is None:
        why = "No gateway has described its launch here"
    elif new.hidden is not None and (old is None or old.hidden != new.hidden):
        why = "Its launch has a new value that may be a secret, and is hidden here"
    elif approved and old is None and _code_of(new):
        why = (
            "Its last approved launch isn't described here, and that leaves open whether its code has changed"
        )
    elif approved and _code_of(old) != _code_of(new):
        why = (
            "Its code has changed. Only a review in a terminal asks about install scripts and warns of data "
            "that the new code won't find"
        )
    elif old is not None and old.lines == new.lines:
        why = "Its launch has changed in a way that its description doesn't show"
    else:
        return None
    return f"{why}, so the console can't approve it. Run `actum gateway review` where the gateway's file is."


def with_its_launch(store: Store, review: Review) -> Review:
    """The review, with the lines of the launch in place of its hash."""
    if entry_of(review.statement) is None:
        return review
    return with_launch(store, review, store.reports.launch_of(review.statement))


def cautions_in(guards: Mapping[str, Any]) -> list[str]:
    """The console may be far from the gateway's files, so any writable folder may be a project's."""
    try:
        sandbox = Sandbox.from_json(guards.get("sandbox", {}))
    except ValueError:
        return ["Its sandbox is not one that this version of Actum understands."]
    return cautions_about(sandbox, may_write_to_project=bool(sandbox.write))


def lacks_sandbox(launch: LaunchDescription | None, guards: Mapping[str, Any]) -> bool:
    """A remote server runs elsewhere, so only a command can lack one."""
    return bool(_labelled(launch, ["command"])) and "sandbox" not in guards


def _code_of(launch: LaunchDescription | None) -> list[str]:
    return _labelled(launch, CODE_LABELS)


def _labelled(launch: LaunchDescription | None, labels: Collection[str]) -> list[str]:
    return [each for each in launch.lines if each.partition(": ")[0] in labels] if launch else []
