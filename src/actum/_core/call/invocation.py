"""The state of one running call. Only this file changes it: other files ask for a change through a method.

A surface makes an `Invocation` for each request, and gives it to `Service.call`. From then on two tasks are
involved. The caller's task checks who calls, and waits for the answer. The call's own task checks the input, and
runs the steps and the handler. They are separate so that a cancelled caller can't cut the handler's cleanup short.

A call moves through five phases:

    received -> admitted -> running <-> protected
        |           |          |            |
        +-----------+----------+------------+--> ended

- *received*: the service is checking its caller. If that is refused, or there is no room, it ends here.
- *admitted*: it has its slots, and its task has yet to start. A slot is a place in a set of calls, such as the
  set that `max_in_flight` limits.
- *running*: its task checks the input, and runs the steps and the handler.
- *protected*: it is committing, rolling back or storing its outcome.
- *ended*: its cleanup is over, and its slots are free.

Three things end a call from outside: the server (`cancel`), a caller who goes away (`leave`) and the action's
timeout. The first of them becomes the call's `cause`, which is then its answer, whatever the handler does next.
Only a *running* call is interrupted, and only once. In the other phases the cause is just remembered, and the
call stops at its next `stop_if_cancelled`.

The caller is usually answered when the call has ended. After a timeout it is answered sooner if the cleanup is
slow, but the call keeps its slots to the end.
"""

import asyncio
import json
import math
import os
import time
from asyncio import get_running_loop
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal

from actum._core.action.outcome import BEFORE_ANY_WORK, Failure, Outcome, Success
from actum._core.action.spec import ActionSpec
from actum._core.call.request import CallRequest, Peer, Surface
from actum._core.call.task_link import TaskRun, TaskStart
from actum._core.caller.client_info import ClientInfo, client_in
from actum._core.caller.identity import caller_of
from actum._core.codec.payload import as_one_line
from actum._core.errors import CallError, Cancelled, Timeout
from actum._core.files.file import File
from actum._core.questions.state import Answers, Dialogue
from actum._log import report
from actum._os.tasks import outlast

Phase = Literal["received", "admitted", "running", "protected", "ended"]

#: A stream that never waits gives other tasks a turn this often.
_TURN = 0.002
#: How long a timed-out call's answer waits for its cleanup.
_TIMEOUT_GRACE = 0.5
#: Watching for a caller's leaving takes a task, which a call that ends sooner than this is spared.
_WATCH_AFTER = 0.02
#: Bytes are searched several times as quickly for a number as for other bytes.
_LINE_FEED, _RETURN = b"\n\r"
_NONE: Mapping[str, Any] = MappingProxyType({})


class Invocation:
    """A `Call`, as surfaces and backends see it. A surface makes one for each request, for `Service.call`.

    Args:
        spec: The action, from the service's `actions`.
        payload: The input, as JSON.
        via: The surface that it came in on.
        identity: Who calls.
        meta: What came beside the input, such as HTTP's headers. Trace context is read from it.
        peer: The way back to the caller.
        tool_name: The name that a model called, where one did.
        answers: What the caller sent in answer to an earlier round's questions.
        idempotency_key: The key that the caller sent. The call is refused if its action can't honour that.
    """

    # What few calls use has its default here, which keeps a call cheap to make.
    #: The call that this one passes on, to a service that declares the action anew.
    parent: "Invocation | None" = None
    #: Whether a service on its way keeps its key, so that no later one should.
    is_claimed = False
    #: Whether its caller is another service, in this process or another, which has dealt with the key.
    is_passed_on = False
    #: How many items of a stream have been emitted.
    emitted = 0
    #: The files that `payload` refers to by number.
    files: tuple[File, ...] = ()
    #: One of these is set if it starts a task, and the other if it runs one.
    task_start: TaskStart | None = None
    task_run: TaskRun | None = None
    #: Whether `move_task` has ended it.
    is_moved = False
    #: The payload and the files that the surface gave, once the checks have put the call's own in their place.
    _as_given: tuple[bytes, tuple[File, ...]] | None = None
    _new_dialogue: "Callable[[Invocation], Dialogue]"
    #: The input as it came, once a confirmation has written defaults into `payload`.
    _unconfirmed: bytes | None = None
    #: An exception that is on its way up, and is known to have come before any work.
    _before_work: BaseException | None = None
    _has_tried = False
    _has_done_no_work = False
    _take_item: Callable[[bytes], Awaitable[None]] | None = None
    _next_turn = 0.0
    _unwanted: asyncio.Event | None = None
    _watcher: "asyncio.Task[object] | None" = None

    def __init__(
        self,
        spec: ActionSpec,
        payload: bytes,
        via: Surface,
        identity: Any = None,
        meta: Mapping[Any, Any] | None = None,
        peer: Peer | None = None,
        tool_name: str | None = None,
        answers: Answers | None = None,
        idempotency_key: Any = None,
    ) -> None:
        self.spec = spec
        self.payload = payload
        self.via = via
        self.identity = identity
        self.meta = meta
        self.peer = peer or Peer()
        self.tool_name = tool_name
        self.answers = answers
        self.idempotency_key: str | None = idempotency_key
        self.phase: Phase = "received"
        self.arguments: Mapping[str, Any] = _NONE
        #: Why the call was ended from outside. The first cause wins.
        self.cause: CallError | None = None
        #: Its questions and answers, once it has any.
        self.dialogue: Dialogue | None = None
        #: Where its blocking code runs.
        self.threads: Any = None
        #: What a step has left to do once the outcome is known, such as storing it.
        self.last_step: Callable[[Outcome], Awaitable[None]] | None = None
        #: Each is given the answer that the caller gets.
        self.listeners: tuple[Callable[[Outcome], None], ...] = ()
        #: Its own task, from its admission to its end.
        self.task: asyncio.Task[None] | None = None
        self._slots: tuple[set[Invocation], ...] = ()
        self._outcome: Outcome | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._clock: asyncio.TimerHandle | None = None

    def __repr__(self) -> str:
        return f"<Call {self.action} on {self.surface}>"

    @property
    def action(self) -> str:
        """The action's id, such as "weather.forecast@1"."""
        return self.spec.id

    @property
    def surface(self) -> str:
        """The name of the surface that it came in on."""
        return self.via.name

    @property
    def client(self) -> ClientInfo | None:
        """The MCP client that it came from, if that has named itself."""
        return client_in(self.peer.client) if self.parent is None else self.parent.client

    @property
    def cancelled(self) -> bool:
        """Whether the call has been cancelled or has timed out."""
        return self.cause is not None

    @cached_property
    def id(self) -> str:
        """Random, and different for each call."""
        return os.urandom(16).hex()

    @property
    def request(self) -> CallRequest:
        """What was asked, as a value that can be stored. Raises `Forbidden` if the identity has no subject."""
        payload, caller = self._unconfirmed or self.payload, caller_of(self.identity)
        return CallRequest(self.id, self.action, payload, caller, self.idempotency_key, self.answers)

    # For handlers and backends.

    async def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Tell the caller how far the work is, as `Call.progress` describes."""
        self.report(done, total, message)
        # Lets the report out, and a cancellation in, in a loop that awaits nothing else.
        await asyncio.sleep(0)

    def progress_from_thread(
        self, done: float, total: float | None = None, message: str | None = None
    ) -> None:
        """`progress`, for a threaded handler."""
        if self.peer.progress is not None and (task := self.task) is not None:
            task.get_loop().call_soon_threadsafe(self.report, done, total, message)

    def report(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """`progress`, for code on the event loop that can't wait."""
        sink = self.peer.progress
        if sink and self.phase != "ended" and self.cause is None and math.isfinite(done):
            known = total is not None and math.isfinite(total)
            sink(done, total if known else None, None if message is None else str(message))

    @property
    def task_id(self) -> str | None:
        """The id of the task that it runs, if it runs one."""
        return None if self.task_run is None else self.task_run.task_id

    @property
    def checkpoint(self) -> Any:
        """What its task last gave to `save`, or None."""
        saved = self.task_run.checkpoint if self.task_run else None
        return None if saved is None else json.loads(saved)

    async def save(self, checkpoint: Any) -> None:
        """Store how far its task has come, as `Call.save` describes."""
        if not self.spec.task:
            raise RuntimeError(f"{self.action} used save(). Declare it with task=True.")
        text = json.dumps(checkpoint, allow_nan=False)
        if self.task_run is not None:  # A transition's probe runs the handler with no task.
            await self.task_run.save(text)

    def save_from_thread(self, checkpoint: Any) -> None:
        """`save`, for a threaded handler."""
        if (task := self.task) is None:
            raise asyncio.CancelledError
        try:
            get_running_loop()
        except RuntimeError:
            return asyncio.run_coroutine_threadsafe(self.save(checkpoint), task.get_loop()).result()
        raise RuntimeError(f"{self.action} used save_from_thread() on the event loop. Use `await save()`.")

    def ask(self, key: str, message: str, model: type | None = None) -> Coroutine[Any, Any, Any]:
        """Ask a person, as `Call.ask` describes."""
        try:
            get_running_loop()
        except RuntimeError:
            raise RuntimeError(f"{self.action} used ask() in a thread. Use ask_from_thread().") from None
        return self._may_ask().ask_for_await(key, message, model)

    def ask_from_thread(self, key: str, message: str, model: type | None = None) -> Any:
        """`ask`, for a plain `def` or a threaded handler."""
        return self._may_ask().ask(key, message, model)

    def _may_ask(self) -> Dialogue:
        if not self.spec.asks:
            raise RuntimeError(f"{self.action} used ask(). Declare it with asks=True.")
        if self.emitted:
            raise RuntimeError(f"{self.action} used ask() after its first item. Ask before the first yield.")
        return self.open_dialogue()

    async def emit(self, item: bytes) -> None:
        """For a backend: pass on a stream's next item, checked and encoded. It waits for a slow reader."""
        if self.cause is not None or self.phase == "ended":
            raise asyncio.CancelledError
        if self._take_item is None:
            raise RuntimeError(f"{self.action} is no stream, so it can't emit items. Give one result.")
        if self.dialogue is not None:
            self.dialogue.check_before_result()
        if not item.isascii() or _LINE_FEED in item or _RETURN in item:
            item = as_one_line(item)
        self.emitted += 1
        await self._take_item(item)
        if (now := time.monotonic()) > self._next_turn:
            self._next_turn = now + _TURN
            await asyncio.sleep(0)

    # For surfaces.

    def attach(self, files: Sequence[File]) -> None:
        """The files that come beside the input, where `{"file": 0}` stands for the first. They stay the surface's."""
        self.files = tuple(files)

    def again(self, answers: Answers) -> "Invocation":
        """The next round of a call that ended with questions."""
        payload, files = self._as_given or (self._unconfirmed or self.payload, self.files)
        call: Invocation = type(self)(
            self.spec, payload, self.via, self.identity, self.meta, self.peer, self.tool_name, answers
        )
        call._slots, call.idempotency_key, call.files = self._slots, self.idempotency_key, files
        return call

    def passed_on(self, key: str | None) -> None:
        """For a surface whose caller is another service's backend. That service has dealt with the key."""
        self.idempotency_key, self.is_passed_on, self.is_claimed = key, True, True

    def cancel(self, reason: str, *, answer_within: float | None = None) -> None:
        """The server ends the call, whether or not the action is cancellable.

        Its caller is answered once the cleanup has ended, or else after `answer_within` seconds.
        """
        self._interrupt(Cancelled(reason))
        if self._unwanted is not None:
            self._unwanted.set()
        if answer_within is not None:
            get_running_loop().call_later(answer_within, self._stop_waiting)

    def move_task(self) -> None:
        """The code that runs it is closing. If it runs a task that can go on elsewhere, it stops now."""
        if self.parent is not None:
            self.parent.move_task()
        elif self.task_run is not None and self.spec.idempotent and self.spec.cancellable:
            self.is_moved = self.is_moved or self.cause is None
            self.cancel("The task goes on elsewhere.")

    def leave(self) -> None:
        """For a surface whose caller has gone away. This cancels the call, unless it has to run to its end."""
        if self._unwanted is not None:
            self._unwanted.set()
        # A caller with a key comes back for the outcome. If a server behind keeps the key, it finishes the call.
        is_unchecked = self.phase in ("received", "admitted")
        must_finish = self.idempotency_key is not None and (self.is_claimed or is_unchecked)
        if (self.spec.cancellable and not must_finish) or self.parent is not None:
            self.cancel("The caller went away.")

    def occupy(self, slot: "set[Invocation]") -> None:
        """Keep the call in the set `slot` from admission until its cleanup has ended. `drain` waits for such a set."""
        self._slots += (slot,)
        if self.task is not None:
            slot.add(self)

    # For the checks and the steps.

    def set_input(
        self,
        spec: ActionSpec,
        payload: bytes,
        arguments: Mapping[str, Any],
        new_dialogue: "Callable[[Invocation], Dialogue]",
    ) -> None:
        """The input has been decoded for `spec`. `new_dialogue` is for the first question or answer, if one comes."""
        self.spec, self.payload, self.arguments = spec, payload, arguments
        self._new_dialogue, self.dialogue = new_dialogue, None

    def set_files(self, payload: bytes, files: tuple[File, ...]) -> None:
        """Go on with these files, which are the call's own to close, and a payload that refers to them."""
        self._as_given = self._as_given or (self.payload, self.files)
        self.payload, self.files = payload, files

    def set_confirmed_input(self, payload: bytes, arguments: Mapping[str, Any]) -> None:
        """Go on with the input that a person saw, which has the defaults that the question showed."""
        self._unconfirmed = self._unconfirmed or self.payload
        self.payload, self.arguments = payload, arguments

    def set_key(self, key: str | None, *, is_kept: bool) -> None:
        """Its checked key, and whether the service that checked it keeps keys."""
        self.idempotency_key, self.is_claimed = key, is_kept and key is not None

    def start_task(self, start: TaskStart) -> None:
        """The call is to store a task."""
        self.task_start = start

    def unwanted(self) -> asyncio.Event:
        """Set by any `cancel` or `leave` from now on. A task's caller still waits when the call itself has ended."""
        self._unwanted = self._unwanted or asyncio.Event()
        return self._unwanted

    def run_task(self, run: TaskRun) -> None:
        """The call is one run of a stored task."""
        self.task_run = run

    def open_dialogue(self) -> Dialogue:
        """Its `dialogue`. Raises `InvalidAnswer`, or `Forbidden` for an identity with no subject."""
        if self.dialogue is None:
            self.dialogue = self._new_dialogue(self)
        return self.dialogue

    def check_answered(self) -> None:
        """Raise the questions that have no answer yet, even if the handler has swallowed them."""
        if self.dialogue is not None:
            self.dialogue.check()

    def send_items_to(self, take_item: Callable[[bytes], Awaitable[None]] | None) -> None:
        """Where `emit` puts a stream's items."""
        self._take_item = take_item

    def use_threads(self, threads: object) -> None:
        """Where `threaded` functions run from now on."""
        self.threads = threads

    def set_last_step(self, step: Callable[[Outcome], Awaitable[None]]) -> None:
        """Await `step(outcome)` before the call ends, however it ends."""
        self.last_step = step

    def add_listener(self, listener: Callable[[Outcome], None]) -> None:
        """Give `listener` the call's answer. It must not raise."""
        self.listeners += (listener,)

    def child(self, spec: ActionSpec, peer: Peer, answers: Answers | None) -> "Invocation":
        """The same request, for a service that declares the action anew as `spec`."""
        child = Invocation(
            spec, self.payload, self.via, self.identity, self.meta, peer, self.tool_name, answers
        )
        child.parent, child.files, child.task_run = self, self.files, self.task_run
        if self.is_claimed:
            child.passed_on(self.idempotency_key)
        elif spec.idempotency_key is True:
            child.idempotency_key = self.idempotency_key
        return child

    def may_have_run(self, ending: Outcome | BaseException) -> bool:
        """Whether the call may have changed something, if this is what a step gave or raised."""
        if not isinstance(ending, (Failure, BaseException)):
            return True
        if isinstance(ending.error if isinstance(ending, Failure) else ending, BEFORE_ANY_WORK):
            return False
        if self._has_tried:
            return True
        return ending.may_have_run if isinstance(ending, Failure) else ending is not self._before_work

    def tried(self, ending: Outcome | BaseException) -> None:
        """A service that the call was forwarded to ended so. A refusal by the next one doesn't undo its work."""
        if isinstance(ending, Success) or self.may_have_run(ending):
            self._has_tried = True

    def raising(self, error: BaseException, *, may_have_run: bool) -> None:
        """Say what `error` means, where it must be raised and so can't be a `Failure` yet.

        Interceptors must see a handler's own exception, and asyncio must see a cancellation.
        """
        if self.phase != "ended":
            self._before_work = None if may_have_run else error

    @contextmanager
    def before_work(self) -> Iterator[None]:
        """Whatever this block raises, the call has not run."""
        try:
            yield
        except BaseException as error:
            self.raising(error, may_have_run=False)
            raise

    def stop_if_cancelled(self) -> None:
        """Stop here if the call has been ended from outside."""
        if self.cause is not None:
            raise asyncio.CancelledError

    @contextmanager
    def protected(self) -> Iterator[None]:
        """No cancellation interrupts this block."""
        # An interceptor may run the backend twice at once, or leave it running.
        if protects := self.phase == "running":
            self.phase = "protected"
        try:
            yield
        finally:
            if protects and self.phase != "ended":
                self.phase = "running"

    # For the service, in the order of a call's life.

    def admit(self, slots: "tuple[set[Invocation], ...]", work: Coroutine[Any, Any, None]) -> None:
        """Take a place in each of `slots`, and run `work` in the call's own task."""
        if self.phase != "received":
            work.close()
            raise self._used_again()
        self.phase = "admitted"
        self._slots += slots
        for each in self._slots:
            each.add(self)
        self.task = asyncio.Task(work, loop=get_running_loop(), name="actum call")

    def start(self) -> None:
        """The task that `admit` made has begun."""
        self.phase = "running"

    async def wait(self, service: str) -> None:
        """Return when the caller is to be answered, and meanwhile watch for its leaving."""
        # A loop that is closing may cancel the task before its first step.
        if self.task is None or self.task.done():
            return
        loop = self.task.get_loop()
        self._waiter = loop.create_future()
        self._start_clock(service)
        gone = self.peer.gone
        delay = loop.call_later(_WATCH_AFTER, self._watch, gone) if gone else None
        try:
            await self._waiter
        finally:
            if delay is not None:
                delay.cancel()
            if self._watcher is not None:
                self._watcher.cancel()

    async def abandon(self, service: str) -> None:
        """The caller's own task was cancelled. The call may go on, so it still needs its timeout."""
        self.leave()
        self._start_clock(service)
        if self.task is not None:
            await outlast(self.task)

    def end(self, outcome: Outcome) -> None:
        """Free its slots, and wake its caller."""
        if self.phase == "ended":
            raise self._used_again()
        self.phase = "ended"
        if type(outcome) is not Success:
            self._has_done_no_work = not self.may_have_run(outcome)
        # The task's context holds the call, and so does an error's traceback. Kept here, either would close a
        # cycle that only a collection frees.
        self._outcome = outcome if self.cause is None else None
        self.task = self._before_work = self.last_step = None
        for slot in self._slots:
            slot.discard(self)
        if self._clock is not None:
            self._clock.cancel()
        if self._waiter is not None:
            self._stop_waiting()

    def answer(self) -> Outcome:
        """What the caller is told. It is given once, since an error's traceback holds the call."""
        outcome, self._outcome = self._outcome, None
        if outcome is None:
            outcome = self.cut_short(may_have_run=not self._has_done_no_work)
        if self.listeners:
            listeners, self.listeners = self.listeners, ()
            for listener in listeners:
                listener(outcome)
        return outcome

    def cut_short(self, *, may_have_run: bool) -> Failure:
        """The outcome of a call that was ended from outside."""
        return Failure(self.cause or Cancelled("The server is shutting down."), may_have_run=may_have_run)

    def _used_again(self) -> RuntimeError:
        return RuntimeError(f"This call is {self.phase} already. Make one for each request.")

    def _interrupt(self, cause: CallError) -> None:
        if self.cause is None and self.phase != "ended":
            self.cause = cause
            if self.phase == "running" and self.task is not None:
                self.task.cancel()

    def _start_clock(self, service: str) -> None:
        if self.spec.timeout is not None and self._clock is None and self.task is not None:
            self._clock = self.task.get_loop().call_later(self.spec.timeout, self._expire, service)

    def _expire(self, service: str) -> None:
        if self.cause is None:
            self._interrupt(Timeout(report(f"timed out after {self.spec.timeout} s", service, self.action)))
            self._clock = get_running_loop().call_later(_TIMEOUT_GRACE, self._stop_waiting)

    def _watch(self, gone: Callable[[], Coroutine[Any, Any, object]]) -> None:
        self._watcher = asyncio.create_task(gone())
        self._watcher.add_done_callback(self._watched)

    def _watched(self, watcher: "asyncio.Task[object]") -> None:
        self._watcher = None
        if not watcher.cancelled() and watcher.exception() is None:
            self.leave()

    def _stop_waiting(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)


Run = Callable[[Invocation], Awaitable[Outcome]]
"""What is left of a call's way to its backend. A step takes one, and gives one that does the step's work too."""
