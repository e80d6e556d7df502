"""What a call's own task does: it checks the input, runs the steps, and turns whatever they raise into an outcome.

The input is decoded here, just before it is used, and not in the caller's task. A busy server receives many requests
in each turn of its loop. Their arguments would otherwise all be alive at once, which fills the processor's cache
and sets off the garbage collector.
"""

import asyncio

from actum._core.action.declared_errors import ActionError, as_declared
from actum._core.action.outcome import Failure, Outcome, Success, escaped
from actum._core.call.checks import Checks
from actum._core.call.exception_groups import ungrouped
from actum._core.call.gate import Gate
from actum._core.call.invocation import Invocation, Run
from actum._core.call.request import running_call
from actum._core.codec.output.codec import BadResult
from actum._core.errors import CallError, Internal, InvalidInput, TransportError
from actum._log import logger, report

_OUTCOMES = (Success, Failure)


async def execute(call: Invocation, checks: Checks | None, gate: Gate | None, run: Run, service: str) -> None:
    """`checks` is None if the input has been checked already."""
    call.start()
    try:
        try:
            if call.cause is not None:
                raise asyncio.CancelledError
            if checks is not None:
                checks.check_input(call, gate)
        except BaseException as error:
            call.raising(error, may_have_run=False)
            raise
        running_call.set(call)
        outcome: Outcome = await run(call)
        if not isinstance(outcome, _OUTCOMES):
            raise TypeError(f"The backend gave a {type(outcome).__name__}. Give a Success or a Failure.")
        if call.dialogue is not None:  # An interceptor may have swallowed a question.
            call.dialogue.check()
    except BaseException as error:
        if call.task is None or call.task.get_loop().is_closed():  # The task is being collected.
            raise
        if call.cause or (isinstance(error, asyncio.CancelledError) and call.task.cancelling() > 0):
            outcome = call.cut_short(may_have_run=call.may_have_run(error))
            _log_late(call, error, service)
        else:
            outcome = failure_of(call, error, service, may_have_run=call.may_have_run(error))
        if isinstance(error, KeyboardInterrupt):
            call.end(outcome)
            raise
    try:
        if call.last_step is not None:
            await call.last_step(outcome)
    finally:
        call.end(outcome)
        del outcome  # This frame is in its traceback.


def failure_of(call: Invocation, error: BaseException, service: str, *, may_have_run: bool) -> Failure:
    """What the caller is told of an exception. One that the action may not give is logged, and is `Internal`."""
    error = ungrouped(error)
    if isinstance(error, CallError) and not escaped(error):
        if isinstance(error, InvalidInput) and isinstance(error.__cause__, ValueError):
            return Failure(InvalidInput(error.issues), error.__cause__, "input", may_have_run=may_have_run)
        if not isinstance(error, TransportError) or call.via.protocol is None:
            return Failure(error, may_have_run=may_have_run)
    elif isinstance(error, ActionError) and not escaped(error):
        try:
            if (declared := as_declared(error, call.spec.errors)) is not None:
                return Failure(declared, may_have_run=may_have_run)
        except Exception as broken:
            return failure_of(call, broken, service, may_have_run=may_have_run)
    internal = Internal(report("failed", service, call.action, error))
    if isinstance(error, BadResult):
        return Failure(internal, error.cause, "output", may_have_run=may_have_run)
    return Failure(internal, error if isinstance(error, Exception) else None, may_have_run=may_have_run)


def _log_late(call: Invocation, error: BaseException, service: str) -> None:
    """The call's cause is its answer, so a failure of its cleanup can only be logged."""
    failure = error.__cause__ if isinstance(error, asyncio.CancelledError) else error
    if call.cause is not None and failure is not None:
        message = "%s failed after it was ended (service %s): %s"
        logger.error(message, call.action, service, call.cause, exc_info=failure)
