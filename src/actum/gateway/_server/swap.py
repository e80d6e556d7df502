"""Replacing a server's launch with no call lost."""

import asyncio
import logging

from actum._backoff import Backoff
from actum._os.tasks import wait_at_most
from actum._os.terminal import visible
from actum.deploy import Aborted, Accepted, Outcome, Stuck
from actum.deploy._managed.outcomes import as_json
from actum.gateway._config.launch import Launch
from actum.gateway._config.server import guards_of
from actum.gateway._log import log
from actum.gateway._server.backend import ServerBackend, same_but_for_limits
from actum.gateway._server.listing import approvals_of, same_but_for_resources
from actum.gateway._server.process import ServerProcess
from actum.governance import StoreError

_FIRST_PAUSE, _LONGEST_PAUSE = 2, 60


async def transition(backend: ServerBackend, launch: Launch, by: str | None, drain: float) -> Outcome:
    if backend.swapping.locked():
        return Aborted("busy", "Another transition of this server is running.")
    async with backend.swapping:
        before = backend.launch
        outcome = await _swap(backend, launch, drain)
        await _record(backend, before, launch, outcome, by)
        return outcome


async def swap_when_approved(backend: ServerBackend, launch: Launch) -> None:
    """For an edited entry. It tries again at each decision, and after a failed start with back-off."""
    backoff, said = Backoff(_FIRST_PAUSE, _LONGEST_PAUSE), None
    while True:
        backend.decided.clear()
        async with backend.swapping:
            if backend.processes.main is None:  # Nothing serves, so the entry waits as it would at a start.
                backend.adopt(launch)
                return
            before = backend.launch
            outcome = await _swap(backend, launch, None)
        if not isinstance(outcome, Aborted):
            log(backend.name, logging.INFO, "Its edited entry serves.")
            return await _record(backend, before, launch, outcome, None)
        if outcome.details != said:
            fix = backend.fix if outcome.reason == "unapproved" else ""
            text = f"Its edited entry waits, and the old one serves. {outcome.details} {fix}"
            log(backend.name, logging.WARNING, text.rstrip())
        said = outcome.details
        await wait_at_most(backend.decided, None if outcome.reason == "unapproved" else backoff.pause())


async def _swap(backend: ServerBackend, launch: Launch, drain: float | None) -> Outcome:
    """With no `drain`, the old processes aren't waited for."""
    with backend.trying(launch):
        retired = await _bring_in(backend, launch)
    if isinstance(retired, Aborted):
        return retired
    if retired and drain is not None:
        _, running = await asyncio.wait([each.task for each in retired], timeout=drain)
        if running:
            return Stuck("The old process still has calls, and stops when they have ended.", accepted=True)
    return Accepted()


async def _bring_in(backend: ServerBackend, launch: Launch) -> list[ServerProcess] | Aborted:
    """The old processes serve until the new one has proved approved. Returns them, once it has."""
    try:
        await backend.gate.refresh()
    except StoreError as error:
        return Aborted("failed", str(error))
    if refusal := _launch_refusal(backend, launch):
        return refusal
    if same_but_for_limits(launch, backend.launch):
        return backend.adopt(launch)
    candidate = backend.processes.start(launch)
    try:
        await candidate.settled.wait()
        if refusal := _launch_refusal(backend, launch) or await _text_refusal(backend, candidate):
            return refusal
        return backend.adopt(launch, candidate)
    finally:
        if candidate is not backend.processes.main:
            candidate.stop()
            await asyncio.wait([candidate.task])


def _launch_refusal(backend: ServerBackend, launch: Launch) -> Aborted | None:
    if not backend.is_open:
        return Aborted("failed", "The server has left the gateway.")
    return None if approvals_of(backend.gate, launch) else _unapproved(backend, "launch or guards")


async def _text_refusal(backend: ServerBackend, candidate: ServerProcess) -> Aborted | None:
    if backend.needs_only_callers_logins(candidate):
        return None
    if candidate.upstream is None or candidate.statement is None:
        return Aborted("failed", candidate.failure or "The server stopped as soon as it had started.")
    new, old = candidate.launch, backend.launch
    # A rotated secret must get through, even while some of the server's text waits for approval.
    is_same = new.digest == old.digest and guards_of(new.server) == guards_of(old.server)
    # A list of resources may have changed again since its review. Those that are new wait, as they always do.
    is_approved = any(same_but_for_resources(candidate.statement, each) for each in backend.gate.approvals)
    if is_same or backend.processes.main is None or is_approved:
        return None
    try:
        await backend.gate.propose(candidate.statement)
    except StoreError as error:
        log(backend.name, logging.WARNING, f"Its new text was not put up for review: {error}")
    return _unapproved(backend, "text")


def _unapproved(backend: ServerBackend, what: str) -> Aborted:
    return Aborted("unapproved", f"No approval covers the new {what} of {visible(backend.name)}.")


async def _record(
    backend: ServerBackend, before: Launch, after: Launch, outcome: Outcome, by: str | None
) -> None:
    # The details stay out of the store, as they may quote what a server printed.
    moved = {"from": before.digest, "to": after.digest, **as_json(outcome), "details": ""}
    try:
        await backend.gate.record("transition", by, moved)
    except StoreError as error:
        log(backend.name, logging.WARNING, f"A transition was not recorded: {error}")
