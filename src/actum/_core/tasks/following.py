"""Following a task to its end, for a caller who waits. It works on any `Tasks`."""

import asyncio
import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from actum._core.action.outcome import Failure, Outcome
from actum._core.call.invocation import Invocation
from actum._core.call.request import Peer
from actum._core.call.task_link import note_wait
from actum._core.errors import CallError, Cancelled, InputRequired, InvalidAnswer, NotFound
from actum._core.questions.state import Answers
from actum._core.tasks.task import Started, Task, Tasks, TaskStatus

#: The `state` of a task's questions is this, the task's id, a colon and the round. It needs no signature, since
#: only the task's own caller can find it.
_STATE = "task:"
#: The key of a task's question starts with the number of its round.
QUESTION_KEY = "^[0-9]+:"
NO_SUCH_TASK = (
    "You have no task with this id. It may have expired, or have been started with other scopes or claims."
)


def no_such_task(reason: str = NO_SUCH_TASK) -> NotFound:
    error = NotFound(reason)
    error.message = "There is no such task."
    return error


async def until_needed(task: Task, seen: Callable[[TaskStatus], None] | None = None) -> TaskStatus:
    """Wait until it has ended or has a question. `seen` is given each status on the way."""
    status, wait = await task.status(), object()
    try:
        while True:
            if seen is not None:
                seen(status)
            if status.outcome is not None or status.questions:
                return status
            note_wait(wait, goes_on=True)
            status = await task.status(status)
    finally:
        note_wait(wait, goes_on=False)
        note_wait(status.id, goes_on=False)  # That of `TaskHandle.status`.


def outcome_or_questions(status: TaskStatus) -> Outcome:
    """What a plain call gives for a status from `until_needed`."""
    if status.outcome is not None:
        return status.outcome
    return Failure(InputRequired(status.questions.values(), _state_of(status)))


def _state_of(asking: TaskStatus) -> str:
    key, question = next(iter(asking.questions.items()))
    return f"{_STATE}{asking.id}:{key.removesuffix(question.key)}"


async def answer_round(task: Task, answers: Answers) -> None:
    """Give it the answers to the questions from `outcome_or_questions`."""
    if task_id_in(answers.state) is None:
        raise InvalidAnswer([{"path": ["state"], "message": "Send the state that came with the questions"}])
    prefix = answers.state.removeprefix(_STATE).partition(":")[2]
    given = answers.given if isinstance(answers.given, dict) else {}
    await task.answer({f"{prefix}{key}": each for key, each in given.items()})


async def answer_by_key(task: Task, answers: Mapping[str, Any]) -> None:
    """`task.answer`, for keys that a person has typed. Unless each is that of an open question, none counts."""
    _check_keys(answers, (await task.status()).questions)
    await task.answer(answers)


def _check_keys(given: Iterable[object], asked: Collection[str]) -> None:
    for key in given:
        if key not in asked:
            advice = f"Use {' or '.join(map(repr, asked))}" if asked else "It waits for no answer now"
            message = f"The task has no open question with this key. {advice}"
            raise InvalidAnswer([{"path": ["answers", str(key)], "message": message}])


async def found(tasks: Tasks, task_id: str, identity: object) -> Task:
    """`find`, which raises `NotFound` in place of giving None."""
    if (task := await tasks.find(task_id, identity)) is None:
        raise no_such_task()
    return task


def task_id_in(state: object) -> str | None:
    """The id of the task whose questions had this `state`. None for the questions of a call."""
    return state.split(":")[1] if isinstance(state, str) and state.startswith(_STATE) else None


async def start_or_answer(tasks: Tasks, call: Invocation) -> Outcome:
    """`tasks.start`, unless the call brings answers for a task that it has started. Raises a `CallError`."""
    if call.answers is None or (task_id := task_id_in(call.answers.state)) is None:
        return await tasks.start(call)
    if (task := await found(tasks, task_id, call.identity)).action != call.action:
        raise no_such_task("This state is from a task of another action.")
    status, given = await task.status(), call.answers.given
    asked = [each.key for each in status.questions.values() if call.answers.state == _state_of(status)]
    # MCP says to ignore unknown keys. And where no question is left open, an unknown key is only a repeat.
    if not call.via.from_model and isinstance(given, dict) and asked - given.keys():
        _check_keys(given, asked)
    await answer_round(task, call.answers)
    return Started(b"null", status=status)


async def start_and_wait(tasks: Tasks, call: Invocation, within: float | None = None) -> Outcome:
    """A plain call of a task's action, which takes no slot while it waits. `within` is as for `wait_for`.

    If the caller leaves, a stored task goes on. Any other is an ordinary call underneath, and ends as one does.
    """
    call.unwanted()
    peer = copy.copy(call.peer)  # A task that isn't stored takes the call's own over.
    try:
        if not isinstance(started := await start_or_answer(tasks, call), Started):
            return started
        task, has_left = await found(tasks, started.status.id, call.identity), True
        try:
            outcome = await wait_for(task, call, peer, within)
            has_left = isinstance(outcome, Failure) and isinstance(outcome.error, Cancelled)
        finally:
            must_finish = call.idempotency_key is not None or not call.spec.cancellable
            if has_left and not tasks.is_stored and not must_finish:
                await task.cancel()
        outcome.replayed = started.replayed
        return outcome
    except CallError as error:
        return Failure(error)


async def wait_for(task: Task, call: Invocation, peer: Peer, within: float | None = None) -> Outcome:
    """The task's outcome or its questions, with its progress sent to `peer`. Raises a `CallError`.

    After `within` seconds it gives `Started`, with the newest status.
    """
    newest: TaskStatus | None = None

    def pass_progress_on(status: TaskStatus) -> None:
        nonlocal newest
        before, newest = newest, status
        is_new = before is None or (before.progress, before.message) != (status.progress, status.message)
        if peer.progress and status.progress and is_new and not call.unwanted().is_set():
            peer.progress(*status.progress, status.message)

    waiting = asyncio.create_task(until_needed(task, pass_progress_on))
    ends: list[asyncio.Task[object]] = [waiting, asyncio.create_task(call.unwanted().wait())]
    if peer.gone is not None:
        ends.append(asyncio.create_task(peer.gone()))
    try:
        if not (await asyncio.wait(ends, timeout=within, return_when=asyncio.FIRST_COMPLETED))[0]:
            return Started(b"null", status=newest or replace(await task.status(), outcome=None))
        if waiting.done():
            return outcome_or_questions(waiting.result())
        return Failure(Cancelled("The wait was cancelled. A stored task goes on."))
    finally:
        for each in ends:
            each.cancel()


async def stop(task: Task, within: float) -> TaskStatus:
    """Cancel it. Gives its status once it has ended, or else after `within` seconds."""
    await task.cancel()
    status = await task.status()
    with suppress(TimeoutError):
        async with asyncio.timeout(within):
            while status.outcome is None:
                status = await task.status(status)
    return status
