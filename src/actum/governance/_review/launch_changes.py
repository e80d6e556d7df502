"""What differs between two launches of a gateway's server, by their descriptions."""

import re

from actum.governance._model.report import LaunchDescription
from actum.governance._model.statement import canonical
from actum.governance._review.diff import CODE_LABELS, FieldChange, Review
from actum.governance._store.store import Store

#: Several lines may have one of these labels. Each starts with the name of a variable, header or package.
_LISTS = ("env", "env file", "header", "locked")


def with_launch(store: Store, review: Review, new: LaunchDescription | None) -> Review:
    """The review, with what differs in the launch in place of its hash. `new` describes the statement's launch."""
    if new is None:
        return review
    approved = review.baseline and store.statement(review.baseline.details["digest"])
    old = store.reports.launch_of(approved) if approved else None
    changes = launch_changes(old, new)
    if approved and old is None:  # Its code may well be the same, so that isn't shown as a change.
        changes = [each for each in changes if each.field.removeprefix("launch.") not in CODE_LABELS]
    return review.with_artifact_as(changes) if changes else review


def launch_changes(old: LaunchDescription | None, new: LaunchDescription) -> list[FieldChange]:
    before, after = _lines(old), _lines(new)
    changes = [FieldChange(f"launch.{key[0]}", before.get(key), after.get(key)) for key in after | before]
    if old is not None and None not in (old.hidden, new.hidden) and old.hidden != new.hidden:
        changes.append(FieldChange("launch.hidden", None, canonical("A value that is shown as *** differs.")))
    return [each for each in changes if each.before != each.after]


def _lines(launch: LaunchDescription | None) -> dict[tuple[str, str], str]:
    """By label and name, as the sides of a `FieldChange`."""
    values: dict[tuple[str, str], list[str]] = {}
    for line in launch.lines if launch else ():
        label, _, value = line.partition(": ")
        name = re.split("[ =,]", value)[0] if label in _LISTS else ""
        values.setdefault((label, name), []).append(value)
    return {key: canonical("; ".join(each)) for key, each in values.items()}
