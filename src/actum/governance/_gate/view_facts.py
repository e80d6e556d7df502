"""The part of a live statement that comes from views. No I/O.

A view offers some of a service's actions as tools, under text of its own, and may change that text while
the service runs. Its *facts* are that text. They stay in the statement after the view has closed, until an
operator forgets the view, so that a restart comes back to the statement that was approved.

A view's `update_after` changes code and text together. The code changes first. Until the view then
publishes, the update's facts *stand in* for the view's, so that the live statement is the approved one.
"""

from collections.abc import Mapping

from actum._core.call.gate import Facts, StatementGate, Update
from actum.governance._model.statement import canonical, normalized


class ViewFacts:
    """What the views of one gate have published since its service opened, or before a restart."""

    def __init__(self, gate: StatementGate, stored: Mapping[str, Facts], revision: int) -> None:
        self._gate = gate
        #: What each view last published, whether or not it is still offered.
        self.published = dict(stored)
        #: Every view published since this start, and whether it is still offered.
        self.offered: dict[str, bool] = {}
        self.stand_in: Update | None = None
        #: Each view's facts as they were when last part of an approved live statement.
        self._approved: dict[str, Facts] = {}
        #: The ledger's revision when forgotten views were last looked for.
        self._revision = revision

    def changed_by(self, update: Update | None) -> dict[str, Facts]:
        """The facts that `update` is going to publish here."""
        if update is None or update.ended or self._gate not in update.facts:
            return {}
        return {update.view: update.facts[self._gate]}

    def after(self, update: Update | None) -> dict[str, Facts]:
        """Every view's facts, as they will be when `update` has published."""
        return {**self.published, **self.changed_by(update)}

    def is_new(self, view: str, facts: Facts) -> bool:
        return canonical(normalized(facts)) != canonical(normalized(self.published.get(view, ())))

    def publish(self, view: str, facts: Facts) -> None:
        self.offered[view] = bool(facts)
        if self.stand_in is not None and self.stand_in.view == view:
            self.stand_in = None
        if facts:
            self.published[view] = facts
        else:
            self.published.pop(view, None)

    def release(self, view: str) -> None:
        """The view has closed. Its facts stay."""
        if view in self.offered:
            self.offered[view] = False

    def is_approved(self, view: str) -> bool:
        """False while a stand-in is approved, and the text that the view still lists never was."""
        return view not in self.published or self._approved.get(view) is self.published[view]

    def note_approval(self) -> None:
        """The live statement is approved. That says nothing of the text that a stand-in hides."""
        hidden = self.stand_in.view if self.stand_in else None
        self._approved = {
            view: self._approved.get(view, ()) if view == hidden else facts
            for view, facts in self.published.items()
        }

    def note_revocation(self) -> None:
        self._approved.clear()

    def forget(self, forgotten: Mapping[str, int], revision: int) -> tuple[list[str], list[str]]:
        """Take up the views that operators have newly forgotten. One that is still offered can't be dropped.

        `forgotten` has the revision at which each was forgotten. Returns the dropped views and the kept ones.
        """
        seen, self._revision = self._revision, revision
        new = [view for view in self.published if forgotten.get(view, 0) > seen]
        kept = [view for view in new if self.offered.get(view)]
        dropped = [view for view in new if view not in kept]
        for view in dropped:
            del self.published[view]
        return dropped, kept
