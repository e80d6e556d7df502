"""Running a call at most once for its idempotency key.

The key is claimed inside the interceptors, and settled once the call's outcome is known. What the backend
returned is stored as it is, since the interceptors run again around a replay. What it raised is stored as the
answer that the interceptors and the call path made of it.
"""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from actum._core.action.outcome import Failure, Outcome, Success
from actum._core.call.interceptors import BackendError
from actum._core.call.invocation import Invocation
from actum._core.errors import Cancelled, InProgress, KeyReused, TransportError, Unavailable
from actum._core.idempotency.naming import check_caller, entry_of
from actum._core.idempotency.store import UNSTORED, Entry, KeyStore, StoreError, Taken
from actum._log import report

_VALUE = '{"value":'


@dataclass(eq=False)
class Claim:
    """A call's hold on its key."""

    store: KeyStore
    entry: Entry
    is_busy: bool = False
    #: What the backend returned or raised, once the handler may have run.
    ending: Outcome | BaseException | None = None


async def run_once(
    store: KeyStore, service: str, call: Invocation, proceed: Callable[[Invocation], Awaitable[Outcome]]
) -> Outcome:
    if call._claim is None:
        assert call.idempotency_key is not None
        entry = entry_of(
            service, call.action, call.identity, call.idempotency_key, call.payload, call.spec.idempotent
        )
        call._hold(Claim(store, entry))
    claim: Claim = call._claim
    if claim.store is not store:  # A service in front of this one has it.
        return await proceed(call)
    # An interceptor may proceed twice.
    if claim.is_busy:
        raise _in_progress()
    if isinstance(claim.ending, BaseException):
        raise claim.ending
    if claim.ending is not None:
        return claim.ending
    claim.is_busy = True
    try:
        if not claim.entry.is_held and (taken := await _claim(service, call, claim)) is not None:
            return _replay(call, claim.entry, taken)
        return await _run(call, claim, proceed)
    finally:
        claim.is_busy = False


async def _claim(service: str, call: Invocation, claim: Claim) -> Taken | None:
    try:
        return await claim.store.claim(claim.entry)
    except StoreError as error:
        error.__traceback__ = None  # It would close a cycle with the future, and hold the call.
        ref = report(f"could not use its key store ({error})", service, call.action)
    raise Unavailable(f"The key could not be recorded, so the call was not run (ref {ref}).")


async def _run(
    call: Invocation, claim: Claim, proceed: Callable[[Invocation], Awaitable[Outcome]]
) -> Outcome:
    call.note_run(False)
    try:
        outcome = await proceed(call)
    except BaseException as error:
        claim.ending = error if call.may_have_run(error) else None
        raise
    claim.ending = outcome if isinstance(outcome, Success) or call.may_have_run(outcome.error) else None
    return outcome


def _replay(call: Invocation, entry: Entry, taken: Taken) -> Outcome:
    check_caller(entry, taken)
    if taken.input != entry.input:
        raise KeyReused("This key was used for other input. Send the same input again, or use a new key.")
    if taken.outcome is None and not taken.is_lost:
        raise _in_progress()
    if taken.outcome is None:
        raise BackendError("The process that had this key died during the call, which may have run.")
    if taken.outcome == UNSTORED:
        raise BackendError("This key's call has run, but the key store would not take its outcome.")
    call.note_replayed()
    if taken.outcome.startswith(_VALUE):
        return Success(call.spec.conform(taken.outcome[len(_VALUE) : -1].encode()))
    if (failure := Failure.from_json(call.spec, stored := json.loads(taken.outcome))) is None:
        raise BackendError(
            f"This key's call ended with {stored['failure']['code']}, which can't be replayed."
        )
    return failure


def _in_progress() -> InProgress:
    return InProgress(
        "A call with this key is still running. Send it again later for its outcome.", retry_after=1
    )


async def settle(call: Invocation, answer: Outcome | None) -> None:
    """Store the outcome if the handler may have run, and otherwise free the key."""
    claim: Claim = call._claim
    if not claim.entry.is_held:
        return
    # An interceptor may have left the backend running.
    outcome, claim.ending = claim.ending or (Cancelled() if claim.is_busy else None), None
    is_cut_short = isinstance(outcome, BackendError)
    if isinstance(outcome, BaseException):
        outcome = Failure(call.cause or Cancelled()) if call.cause or answer is None else answer
    if isinstance(outcome, Failure):
        is_cut_short = is_cut_short or isinstance(outcome.error, Cancelled | Unavailable | TransportError)
    if is_cut_short and call.spec.idempotent:  # As when its process dies, a repeat may finish the work.
        outcome = None
    text: str | None
    if isinstance(outcome, Success):
        text = f"{_VALUE}{outcome.data.decode()}}}"
    else:
        text = outcome and json.dumps(outcome.to_json(), default=float)
    with call._protected():
        await claim.store.settle(claim.entry, text)
