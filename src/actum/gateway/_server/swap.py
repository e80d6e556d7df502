"""Replacing a server's launch with no call lost."""

import asyncio
import logging
from contextlib import suppress

from actum._os.terminal import visible
from actum.deploy import Aborted, Accepted, Outcome, Stuck
from actum.gateway._config.launch import Launch
from actum.gateway._config.server import guards_of
from actum.gateway._server.backend import Member, same_but_for_limits
from actum.gateway._server.listing import approvals_of
from actum.gateway._server.processes import Runner, log
from actum.governance import StoreError

_LONGEST_PAUSE = 60


async def transition(member: Member, launch: Launch, by: str | None, drain: float) -> Outcome:
    if member.swapping.locked():
        return Aborted("busy", "Another transition of this server is running.")
    async with member.swapping:
        before = member.launch
        outcome = await _swap(member, launch, drain)
        await _record(member, before, launch, outcome, by)
        return outcome


async def swap_when_approved(member: Member, launch: Launch) -> None:
    """For an edited entry. It tries again at each decision, and after a failed start with back-off."""
    pause, said = 1, None
    while True:
        member.decided.clear()
        async with member.swapping:
            if member.runners.main is None:  # Nothing serves, so the entry waits as it would at a start.
                member.adopt(launch)
                return
            before = member.launch
            outcome = await _swap(member, launch, None)
        if not isinstance(outcome, Aborted):
            log(member.name, logging.INFO, "Its edited entry serves.")
            return await _record(member, before, launch, outcome, None)
        if outcome.details != said:
            fix = member.fix if outcome.reason == "unapproved" else ""
            text = f"Its edited entry waits, and the old one serves. {outcome.details} {fix}"
            log(member.name, logging.WARNING, text.rstrip())
        said, pause = outcome.details, min(pause * 2, _LONGEST_PAUSE)
        with suppress(TimeoutError):
            async with asyncio.timeout(None if outcome.reason == "unapproved" else pause):
                await member.decided.wait()


async def _swap(member: Member, launch: Launch, drain: float | None) -> Outcome:
    """The old process serves until the new one has proved approved. With no `drain`, it isn't waited for."""
    try:
        await member.docket.refresh()
    except StoreError as error:
        return Aborted("failed", str(error))
    if refusal := _launch_refusal(member, launch):
        return refusal
    if same_but_for_limits(launch, member.launch):
        member.adopt(launch)
        return Accepted()
    candidate = member.runners.start(launch)
    try:
        await candidate.settled.wait()
        if refusal := _launch_refusal(member, launch) or await _text_refusal(member, candidate):
            return refusal
        retired = [each.task for each in member.adopt(launch, candidate)]
    finally:
        if candidate is not member.runners.main:
            candidate.stop()
            await asyncio.wait([candidate.task])
    if retired and drain is not None and (await asyncio.wait(retired, timeout=drain))[1]:
        return Stuck("The old process still has calls, and stops when they have ended.", accepted=True)
    return Accepted()


def _launch_refusal(member: Member, launch: Launch) -> Aborted | None:
    if not member.is_open:
        return Aborted("failed", "The server has left the gateway.")
    return None if approvals_of(member.docket, launch) else _unapproved(member, "launch or guards")


async def _text_refusal(member: Member, candidate: Runner) -> Aborted | None:
    if candidate.upstream is None or candidate.statement is None:
        return Aborted("failed", candidate.failure or "The server stopped as soon as it had started.")
    new, old = candidate.launch, member.launch
    # A rotated secret must get through, even while some of the server's text waits for approval.
    is_same = new.digest == old.digest and guards_of(new.server) == guards_of(old.server)
    if is_same or member.runners.main is None or candidate.statement in member.docket.approvals:
        return None
    try:
        await member.docket.propose(candidate.statement)
    except StoreError as error:
        log(member.name, logging.WARNING, f"Its new text was not put up for review: {error}")
    return _unapproved(member, "text")


def _unapproved(member: Member, what: str) -> Aborted:
    return Aborted("unapproved", f"No approval covers the new {what} of {visible(member.name)}.")


async def _record(member: Member, before: Launch, after: Launch, outcome: Outcome, by: str | None) -> None:
    reason = {"reason": outcome.reason} if isinstance(outcome, Aborted) else {}
    # The details stay out of the store, as they may quote what a server printed.
    moved = {"from": before.digest, "to": after.digest, "outcome": type(outcome).__name__, "details": ""}
    try:
        await member.docket.record("transition", by, moved | reason)
    except StoreError as error:
        log(member.name, logging.WARNING, f"A transition was not recorded: {error}")
