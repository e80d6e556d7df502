"""Interceptors around a backend. They see Python values and exceptions, whatever the backend is."""

import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from actum._core.action.declared_errors import as_declared
from actum._core.action.outcome import Failure, Outcome, Success
from actum._core.call.exception_groups import raise_ungrouped
from actum._core.call.invocation import Invocation, Run
from actum._core.call.request import Call
from actum._core.codec.output.codec import BadResult
from actum._core.errors import CallError

Interceptor = Callable[[Call, Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""`async def (call, proceed)`, which runs around each call. `await proceed()` runs the rest and gives the result."""

_IMMUTABLE = (str, int, float, bool, bytes, type(None))


class BackendError(RuntimeError):
    """A backend itself has failed. Its text is for the log, so `translate` never publishes it."""


class Crashed(Exception):
    """Its cause is `Internal` for the caller, even if that is a declared error. Interceptors see the cause."""


def intercepted(interceptors: Sequence[Interceptor], run: Run) -> Run:
    """The step that puts `interceptors` around `run`, the first one outermost."""
    # An interceptor could change a result in place, so it is encoded again unless each says that it never looks.
    reads = any(getattr(each, "reads_result", True) for each in interceptors)
    return lambda call: _Chain(interceptors, reads, run, call).run()


async def check_early(interceptors: Sequence[Interceptor], call: Invocation) -> None:
    """Let interceptors refuse a call whose input has not been read, if they have a `check_early` method for that.

    It stops at the first that has none, since that one might change what those inside it decide, or catch it.
    """
    for each in interceptors:
        if (check := getattr(each, "check_early", None)) is None:
            return
        await check(call)


class _Chain:
    """One call's way through its service's interceptors."""

    def __init__(self, interceptors: Sequence[Interceptor], reads: bool, rest: Run, call: Invocation) -> None:
        self._interceptors, self._reads, self._rest, self._call = interceptors, reads, rest, call
        #: Each value or exception that the backend gave the interceptors, and the outcome that it stands for.
        self._given: list[tuple[Any, Outcome | None]] = []
        #: How often the interceptors have proceeded, leaving out the times that surely did no work.
        self._runs = 0

    async def run(self) -> Outcome:
        try:
            return await self._outcome()
        except BaseException as error:
            self._call.raising(error, may_have_run=self._runs > 0)
            raise

    async def _outcome(self) -> Outcome:
        try:
            value, replayed = await self._proceed(0), False
            for given, outcome in self._given:
                replayed = outcome is not None and outcome.replayed
                if (
                    given is value
                    and isinstance(outcome, Success)
                    and not self._may_be_altered(value, outcome)
                ):
                    return outcome
            return Success(self._call.spec.output.encode(value), value, replayed=replayed)
        except Exception as error:
            for given, outcome in self._given:
                if given is error:
                    if not isinstance(outcome, Failure):
                        raise Crashed("This exception is no answer that the action may give.") from error
                    return replace(outcome, may_have_run=self._runs > 0)
            raise
        finally:
            given = outcome = None  # This frame is in their tracebacks.
            self._given.clear()

    async def _proceed(self, index: int) -> Any:
        self._call.stop_if_cancelled()
        if index < len(self._interceptors):
            proceed = functools.partial(self._proceed, index + 1)
            try:
                return await self._interceptors[index](self._call, proceed)
            except ExceptionGroup as group:
                raise_ungrouped(group)
        try:
            self._given.append(self._as_python(await self._run_the_rest()))
        except Crashed as crash:
            self._given.append((crash.__cause__, None))
        if isinstance(self._given[-1][1], Success):
            return self._given[-1][0]
        raise self._given[-1][0]

    async def _run_the_rest(self) -> Outcome:
        self._runs += 1
        try:
            outcome = await self._rest(self._call)
        except BaseException as error:
            if not self._call.may_have_run(error):
                self._runs -= 1
            raise
        if not self._call.may_have_run(outcome):
            self._runs -= 1
        return outcome

    def _as_python(self, outcome: Outcome) -> tuple[Any, Outcome]:
        if isinstance(outcome, Failure):
            return outcome.cause if outcome.cause and not outcome.phase else outcome.error, outcome
        if outcome.value is ... and self._reads:
            return self._call.spec.output.decode(outcome.data), outcome
        return outcome.value, outcome

    def _may_be_altered(self, value: Any, outcome: Success) -> bool:
        """Nothing tells that a handler's own object was changed in place, short of encoding it again."""
        if not self._reads or type(value) in _IMMUTABLE:
            return False
        return outcome.value is not ... or bool(value != self._call.spec.output.decode(outcome.data))


def translate(errors: Mapping[type[Exception], Callable[[Any], Exception]]) -> Interceptor:
    """An interceptor that turns a library's exceptions into errors that callers are told of.

    Each value is called with the exception, so `{GitError: Failed}` publishes its text, and
    `{IntegrityError: lambda error: Duplicate()}` doesn't. Declared errors and Actum's own are left alone.
    If several classes match, the most specific one wins.

    ```python
    prices = Actions("prices")

    @prices.action
    async def price(item: str) -> int:
        "Look a price up."
        return {"tea": 3}[item]

    unknown = translate({KeyError: lambda error: Failed("There is no such item.")})
    async with Service(prices, interceptors=[unknown]) as client:
        try:
            await client.price(item="gold")
        except Failed as error:
            assert str(error) == "There is no such item."
    ```

    Args:
        errors: For each exception class, what makes the error to raise in its place.
    """
    errors = dict(errors)
    for cls, make in errors.items():
        if not (isinstance(cls, type) and issubclass(cls, Exception) and callable(make)):
            raise TypeError(
                f"translate has {cls!r}: {make!r}. Map exception classes to errors, as in {{KeyError: Failed}}."
            )

    async def translated(call: Any, proceed: Callable[[], Awaitable[Any]]) -> Any:
        try:
            return await proceed()
        except Exception as error:
            make = next((errors[cls] for cls in type(error).__mro__ if cls in errors), None)
            if (
                make is None
                or isinstance(error, CallError | BadResult | BackendError)
                or as_declared(error, call.spec.errors)
            ):
                raise
            raise make(error) from error

    translated.reads_result = False  # type: ignore[attr-defined]
    return translated
