"""A task as a Python caller sees it."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, Generic

from typing_extensions import TypeVar

from actum._core.action.outcome import Failure, Outcome, Success
from actum._core.call.task_link import note_wait
from actum._core.errors import CallError
from actum._core.questions.rounds import Ask, answer_of, converse
from actum._core.questions.state import Answers
from actum._core.tasks.following import answer_by_key, answer_round, outcome_or_questions, until_needed
from actum._core.tasks.task import Task, TaskStatus

R = TypeVar("R", default=Any)
T = TypeVar("T")


class TaskHandle(Generic[R]):
    """What `client.start` and `client.task` give. It is used while its client is open.

    Each method raises `NotFound` if the task has expired, or if another caller started it.

    Attributes:
        id: Finds the task again, in any process that has the same store.
    """

    def __init__(
        self,
        task_id: str,
        find: Callable[[], Awaitable[Task]],
        decode: Callable[[str, Success], R],
        ask: Ask | None,
    ) -> None:
        self.id = task_id
        self._find, self._decode, self._ask = find, decode, ask

    def __repr__(self) -> str:
        return f"<Task {self.id}>"

    async def status(self) -> TaskStatus:
        """Its `state`, `progress`, `message` and `questions` now."""
        status = await self._with_task(lambda task: task.status())
        note_wait(self.id, goes_on=status.outcome is None)  # A task may wait for another by asking in a loop.
        return status

    async def result(self) -> R:
        """Wait for its end, and give its result or raise its error. Cancelling this wait leaves the task running.

        The client's `ask=` answers its questions. Without one, a question raises `InputRequired`.
        """

        async def follow(task: Task) -> tuple[str, Outcome]:
            async def next_round(answers: Answers | None) -> Outcome:
                if answers is not None:
                    await answer_round(task, answers)
                return outcome_or_questions(await until_needed(task))

            return task.action, await converse(next_round, self._ask)

        action, outcome = await self._with_task(follow)
        return self._decode(action, outcome.succeeded())

    async def answer(self, answers: Mapping[str, Any]) -> None:
        """Answer questions, by their keys in `status().questions`. Each answer is what `ask=` would give.

        Raises `InvalidInput` for a key that no open question has.
        """
        await self._with_task(
            lambda task: answer_by_key(task, {key: answer_of(each) for key, each in answers.items()})
        )

    async def cancel(self) -> None:
        """Ask it to stop. Its state is "cancelled" once its cleanup has ended. One that has ended stays as it is."""
        await self._with_task(lambda task: task.cancel())

    async def _with_task(self, work: Callable[[Task], Awaitable[T]]) -> T:
        try:
            return await work(await self._find())
        except CallError as error:
            failure = Failure(error)
        failure.unwrap()


class BlockingTaskHandle(Generic[R]):
    """A `TaskHandle` for a blocking client."""

    def __init__(
        self, handle: TaskHandle[R], run: Callable[[Callable[[], Coroutine[Any, Any, Any]]], Any]
    ) -> None:
        self.id = handle.id
        self._handle, self._run = handle, run

    def __repr__(self) -> str:
        return repr(self._handle)

    def status(self) -> TaskStatus:
        """As `TaskHandle.status`."""
        status: TaskStatus = self._run(self._handle.status)
        return status

    def result(self) -> R:
        """As `TaskHandle.result`."""
        result: R = self._run(self._handle.result)
        return result

    def answer(self, answers: Mapping[str, Any]) -> None:
        """As `TaskHandle.answer`."""
        self._run(lambda: self._handle.answer(answers))

    def cancel(self) -> None:
        """As `TaskHandle.cancel`."""
        self._run(self._handle.cancel)
