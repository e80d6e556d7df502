"""The step of an action that takes or gives a file. It is the outermost, so it sees every way that a call ends.

A temporary result takes of the space for files until it has been sent. Its work is done, so it is never refused.
While the space is overdrawn, though, an action that has such results waiting takes no new call.
"""

import asyncio
from weakref import WeakSet

from actum._core.action.outcome import Failure, Outcome, Success
from actum._core.call.interceptors import BackendError
from actum._core.call.invocation import Invocation, Run
from actum._core.files.file import File, beside, closed_with_call, count_if_temporary
from actum._core.files.incoming import configured_space, no_space, space_for
from actum._core.files.references import gathered
from actum._core.files.space import remove_leftovers, taken


def with_files(run: Run) -> Run:
    configured_space()  # A mistake in it shows when the service is made, and not at the first upload.
    remove_leftovers()
    unsent: WeakSet[File] = WeakSet()

    async def keep_files(call: Invocation) -> Outcome:
        spec, owned = call.spec, list(call.files)
        closed_with_call.set(owned)
        beside.set(call.files)
        # What the program keeps for itself waits for no reader, and a task's result goes to its shelf.
        is_sent = not call.via.is_direct and not spec.task
        try:
            if is_sent and unsent and taken() > space_for(spec):
                return Failure(no_space(), may_have_run=False)
            keeps_key = call.is_claimed and not call.is_passed_on
            if call.files and (keeps_key or spec.confirm or spec.asks):
                with call.before_work():
                    hashed, _ = await asyncio.to_thread(gathered, spec, call.payload, call.files, hashed=True)
                    call.set_files(hashed, call.files)
            outcome = await run(call)
            if spec.returns != "file" or not isinstance(outcome, Success):
                return outcome
            if not isinstance(outcome.value, File):
                raise BackendError(f"The backend gave no File as the value of {call.action}.")
            # Only the outcome has this one, so the file goes even if no surface is left to send it.
            result = outcome.value.share()
            if is_sent and count_if_temporary(result):
                unsent.add(result)
            return Success(outcome.data, result)
        finally:
            for file in owned:
                file.close()

    return keep_files
