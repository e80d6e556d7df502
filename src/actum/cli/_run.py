"""One call from a synchronous command, which Ctrl-C cancels cleanly."""

import asyncio
import concurrent.futures
import os
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, Generic, TypeVar

from actum import Cancelled
from actum._core.action.outcome import Success
from actum._core.call.invocation import Invocation
from actum._core.service.learned import has_running_loop
from actum._core.service.service import Service
from actum._os.signals import run_on, wakeful_loop, wakeful_result
from actum._os.tasks import post_to
from actum.cli._output import ProgressBar

T = TypeVar("T")

INTERRUPTED = "The command was interrupted."
_STILL_WAITING = b"\nWaiting for the call to end and clean up. Interrupt once more to abandon it.\n"


def run(service: Service, call: Invocation) -> Success:
    """Give the result, or raise a declared error or a `CallError`."""

    async def make_call() -> Success:
        return (await service.call(call)).succeeded()

    with closing(ProgressBar()) as bar:
        if bar.is_shown and not (call.spec.item and call.peer.item):  # Items would be printed into the bar.
            call.peer.progress = bar.draw
        return run_work(service, make_call, call)


def run_work(
    service: Service,
    do: Callable[[], Awaitable[T]],
    call: Invocation | None = None,
    *,
    runs: str | None = None,
) -> T:
    """Run `do` with the service, and close that unless the host holds it open. Ctrl-C cancels `call`, or else `do`.

    A command ends soon, so it leaves stored tasks to servers. `runs` is the id of the one action whose tasks it
    does run, if they were started from a command line.
    """
    if service.stored_tasks is not None:
        service.stored_tasks.keeper.check_extra()
    work, opening = _RunningCall(service, do, call, runs), service.lifetime.task
    with _on_signals(work):
        if opening is not None:  # The host holds the service open, and it stays on its own loop.
            return run_on(opening.get_loop(), work.call())
        if not has_running_loop():
            return asyncio.run(work.call_and_close())
        with concurrent.futures.ThreadPoolExecutor(1) as other_thread:
            return wakeful_result(other_thread.submit(asyncio.run, work.call_and_close()))


class _RunningCall(Generic[T]):
    def __init__(
        self, service: Service, do: Callable[[], Awaitable[T]], call: Invocation | None, runs: str | None
    ) -> None:
        self._service, self._do, self._call, self._runs = service, do, call, runs
        self._task: asyncio.Task[object] | None = None
        self.interrupted = False

    async def call(self) -> T:
        self._task = asyncio.current_task()
        try:
            if self.interrupted:
                raise Cancelled(INTERRUPTED)
            return await self._do()
        except asyncio.CancelledError:
            raise Cancelled(INTERRUPTED) from None
        finally:
            self._task = None

    async def call_and_close(self) -> T:
        """The service opens at its call, so input that doesn't decode opens nothing."""
        if (stored := self._service.stored_tasks) is not None:
            call = self._call
            command = call.action if call is not None and not call.spec.task else self._runs
            stored.run_only(lambda action, surface: action == self._runs and surface.name == "cli", command)
        with wakeful_loop():
            try:
                return await self.call()
            finally:
                await self._service.aclose()
                if stored is not None:
                    stored.run_only(lambda action, surface: True)

    def interrupt(self) -> None:
        self.interrupted = True
        if (task := self._task) is not None:
            post_to(task.get_loop(), self._cancel)

    def _cancel(self) -> None:
        call = self._call
        # A call that has only been received may still be waiting for its service to open.
        if self._task is not None and (call is None or call.phase == "received"):
            self._task.cancel()
        elif call is not None and call.spec.cancellable:
            call.cancel(INTERRUPTED)


@contextmanager
def _on_signals(work: _RunningCall[Any]) -> Iterator[None]:
    """The first signal cancels, the second explains the wait, and the third ends the process."""

    def handle(number: int, frame: object) -> None:
        if work.interrupted:
            signal.signal(number, signal.SIG_DFL)
            os.write(2, _STILL_WAITING)  # The interrupted code may be inside `sys.stderr`.
        else:
            work.interrupt()

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if is_main else []
    before = {
        number: signal.signal(number, handle)
        for number in numbers
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)  # A host's own stays.
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
