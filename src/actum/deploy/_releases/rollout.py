"""Moving several managed services to new code, all or none."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

from actum import Service, Unapproved
from actum._core.call.gate import Update
from actum._log import logger
from actum.deploy._managed.outcomes import (
    Aborted,
    Accepted,
    Outcome,
    Recovered,
    RecoveryFailed,
    Stuck,
    describe,
    took_effect,
)
from actum.deploy._managed.switch import Switch
from actum.deploy._managed.transition import Probe, Timing, Transition


@dataclass(frozen=True)
class Move:
    switch: Switch
    service: Service
    timing: Timing
    probe: Probe | None


@dataclass
class Rollout:
    """Makes the moves in order, and takes them back if one fails. Whoever makes one has reserved the switches."""

    moves: Sequence[Move]
    #: Makes the release the accepted one. If it raises, the moves are taken back. None if it is accepted already.
    commit: Callable[[], Awaitable[None]] | None
    update: Update | None
    by: str | None
    say: Callable[[str], None]
    #: Each move that took effect, with the service that it replaced.
    _made: list[tuple[Move, Service]] = field(default_factory=list)

    async def run(self) -> Outcome:
        if (refused := await self._vet()) is not None:
            return refused
        outcomes: list[Outcome] = []
        for move in self.moves:
            before = move.switch.accepted
            outcome = await self._transition(move, taking_back=False)
            if not took_effect(outcome):
                return await self._take_back(outcome)
            outcomes.append(outcome)
            self._made.append((move, before))
        try:
            if self.commit is not None:
                await self.commit()
        except Exception as error:
            logger.exception("A release could not be recorded")
            return await self._take_back(
                Aborted("failed", f"Recording the release failed: {describe(error)}")
            )
        details = " ".join(each.details for each in outcomes if each.details)
        return Stuck(details, True) if Stuck() in outcomes else Accepted(details)

    async def _vet(self) -> Outcome | None:
        """Every name at once, so that an operator finds all of their statements waiting."""
        unapproved = []
        for move in self.moves:
            try:
                if move.switch.front.own_gate is not None:
                    await move.switch.front.own_gate.vet(move.service.artifact, self.update)
            except Unapproved as error:
                unapproved.append(error.reason)
            except Exception as error:
                logger.exception("The approval of %s could not be checked", move.switch.front.name)
                return Aborted(
                    "failed", f"{move.switch.front.name}: Checking approval failed: {describe(error)}"
                )
        return Aborted("unapproved", " ".join(unapproved)) if unapproved else None

    async def _transition(self, move: Move, *, taking_back: bool) -> Outcome:
        name = move.switch.front.name
        label = f"{name} (going back)" if taking_back else name
        outcome = await Transition(
            move.switch,
            move.service,
            move.timing,
            move.probe,
            None if taking_back else self.update,  # A view that closes must not stop the way back.
            self.by,
            taking_back,
            lambda step: self.say(f"{label}: {step}"),
        ).run()
        self.say(f"{label}: {type(outcome).__name__}")
        return replace(outcome, details=outcome.details and f"{name}: {outcome.details}")

    async def _take_back(self, failure: Outcome) -> Outcome:
        """The outcome is the worst that befell any name."""
        outcomes = [failure]
        for move, before in reversed(self._made):
            switch = move.switch
            outcome: Outcome = Aborted("busy", f"{switch.front.name}: An earlier attempt has not exited yet.")
            if switch.front.lifetime.is_open and not switch.stuck:
                back = Move(switch, before, replace(move.timing, trial=0), None)
                outcome = await self._transition(back, taking_back=True)
            if not switch.front.lifetime.is_open:
                switch.adopt(before)
            elif not took_effect(outcome):
                outcomes.append(RecoveryFailed(f"{outcome.details} It stays on the new code."))
            elif isinstance(outcome, Stuck):
                outcomes.append(outcome)
        if not self._made:
            return failure
        details = " ".join(each.details for each in outcomes)
        if RecoveryFailed() in outcomes:
            return RecoveryFailed(details)
        details += f" Taken back: {', '.join(move.switch.front.name for move, _ in reversed(self._made))}."
        return Stuck(details) if Stuck() in outcomes else Recovered(details)
