"""A worker's process, as its host sees it: starting it, calls in flight, and ending it."""

import asyncio
import itertools
import json
import os
import shutil
import socket
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from actum import ContractError, Unavailable
from actum._core.call.interceptors import BackendError
from actum._core.call.invocation import Invocation
from actum._core.call.task_link import HeldPlace, held_places
from actum._core.call.telemetry import trace_headers
from actum._core.caller.packed import pack_identity
from actum._core.questions.state import Answers
from actum._log import logger
from actum._os.process import ProcessGroup
from actum._os.sandbox.command import CERTIFICATE_VARIABLES, CommandLine, Confinement, confined
from actum._os.sandbox.grants import SandboxError
from actum._os.tasks import detached, outlast
from actum.deploy._worker import wire

#: How long after a process's exit what it wrote may still be read, if a descendant holds its socket open.
_LAST_WORDS = 0.2

#: All that a worker in a sandbox gets of the host's environment, which may hold secrets.
_SANDBOX_VARIABLES = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", *CERTIFICATE_VARIABLES)

Answer = tuple[int, bytes]


class WorkerError(BackendError):
    """A worker could not start, or died."""


class WorkerProcess:
    def __init__(self, label: str, child: asyncio.subprocess.Process, group: ProcessGroup) -> None:
        self._label = label
        self._child = child
        self._group = group
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Answer | None]] = {}
        self._listening: dict[int, Invocation] = {}
        self._places: dict[int, tuple[HeldPlace, ...]] = {}
        self._saving: dict[int, asyncio.Task[None]] = {}
        self._streams: dict[int, tuple[deque[bytes], asyncio.Event]] = {}
        self.channel = wire.Channel(self._received, self._closed)
        #: Called when the socket closes, after the calls in flight have been told.
        self.on_lost: Callable[[], object] = lambda: None
        #: Called with the URI of a resource that the worker says has changed.
        self.on_changed: Callable[[str], object] = lambda uri: None
        self._exited = detached(child.wait())
        self._exited.add_done_callback(self._clear_up)
        self._is_ready = False

    async def greet(self, start: dict[str, Any]) -> dict[str, Any]:
        """The result schemas of the actions that the worker offers, once it has opened its implementation.

        Beside the actions' ids, the key "max_in_flight" has the limit of its service.
        """
        greeting = self._waiting[0] = self._loop.create_future()
        self.channel.send(wire.START, 0, to_json({"version": wire.VERSION, **start}))
        answer = None if self.channel.closed.done() else await greeting
        if answer is None:
            raise WorkerError(
                f"{self._label} {await self.fate()} as it started; standard error may say why. "
                "Its interpreter must be Python 3.11 or later, with the host's version of Actum."
            )
        self._is_ready = True
        said: dict[str, Any] = from_json(answer[1])
        if answer[0] == wire.REFUSED:
            kind = ContractError if said["incompatible"] else WorkerError
            raise kind(f"{self._label} could not start: {said['why']}")
        return said

    async def call(
        self,
        call: Invocation,
        answers: Answers | None,
        check: Callable[[bytes], bytes],
        files: wire.CallFiles | None = None,
    ) -> Answer:
        """`check` holds each item of a stream to the host's declaration."""
        if self.channel.closed.done():
            with call.before_work():
                raise Unavailable("The worker has stopped.")
        number, identity = next(self._numbers), pack_identity(call.identity)
        wants_progress = call.peer.progress is not None
        key, client = call.idempotency_key, call.client
        head = wire.CallHead(
            action=call.action,
            surface=call.surface,
            identity=identity,
            wants_progress=wants_progress,
            trace=trace_headers(),
            answers=None if answers is None else (answers.given, answers.state),
            credit=None if call.spec.item is None else wire.WINDOW,
            key=None if key is None else key.encode(errors="replace").decode(),
            files=files,
            task=(call.task_run.task_id, call.task_run.checkpoint) if call.task_run else None,
            client=None if client is None else client.to_json(),
        )
        self.channel.send(wire.CALL, number, b"%b\n%b" % (to_json(head), call.payload))
        future = self._waiting[number] = self._loop.create_future()
        if wants_progress or call.task_run:
            self._listening[number], self._places[number] = call, held_places.get()
        try:
            if call.spec.item is not None:
                await self._pass_items(call, number, future, check)
            answer: Answer | None = await future
        except (asyncio.CancelledError, Exception) as error:
            if number in self._waiting:  # The slot is held until the worker's cleanup has ended.
                self.channel.send(
                    wire.CANCEL, number, to_json(str(call.cause or str(error) or "The host is closing."))
                )
                cleaned_up = self._waiting[number] = self._loop.create_future()
                if (late := await cleaned_up) is not None and late[0] == wire.FAILURE:
                    # It may have ended while it waited for a thread.
                    call.raising(error, may_have_run=json.loads(late[1])["ran"])
            raise
        finally:
            self._listening.pop(number, None)
            for place in self._places.pop(number, ()):
                place.note((self, number), False)
            if (saving := self._saving.pop(number, None)) is not None:
                saving.cancel()
        if answer is None:
            raise WorkerError(f"{self._label} died during the call.")
        return answer

    async def _pass_items(
        self,
        call: Invocation,
        number: int,
        answer: asyncio.Future[Answer | None],
        check: Callable[[bytes], bytes],
    ) -> None:
        """Credit goes back only for what the reader has taken, so a slow one slows the worker."""
        items, changed = self._streams[number] = deque[bytes](), asyncio.Event()
        answer.add_done_callback(lambda _: changed.set())
        owed = 0
        try:
            while items or not answer.done():
                if not items:
                    changed.clear()
                    await changed.wait()
                    continue
                owed += wire.cost(items[0])
                await call.emit(check(items.popleft()))
                if owed >= wire.WINDOW // 4:
                    self.channel.send(wire.CREDIT, number, b"%d" % owed)
                    owed = 0
        finally:
            del self._streams[number]

    async def _save(self, call: Invocation, number: int, checkpoint: bytes) -> None:
        try:
            await call.save(json.loads(checkpoint))
        except Exception:
            logger.exception("%s could not save the checkpoint of %s", self._label, call.action)
            call.cancel("Its checkpoint could not be saved.")
        else:
            self.channel.send(wire.SAVED, number)

    async def fate(self) -> str:
        """How a process that has closed its socket ended."""
        await asyncio.wait([self._exited], timeout=1)
        code = self._child.returncode
        if code is None:
            return "closed its socket"
        return f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"

    def kill(self) -> None:
        """Its descendants too."""
        if not self._exited.done() or self._exited.cancelled():
            self._group.kill()

    async def stop(self, grace: float) -> None:
        """Ask, then kill, then see the exit."""
        self.on_lost = lambda: None
        if self._is_ready and not self.channel.closed.done():
            self.channel.send(wire.STOP)
            await asyncio.wait([self.channel.closed], timeout=grace)
        try:
            async with asyncio.timeout(grace if self._is_ready and self.channel.closed.done() else 0):
                await self._child.wait()
        except TimeoutError:
            if self._is_ready:
                logger.warning("%s did not exit within %g s, and is killed", self._label, grace)
        self.kill()
        await self._child.wait()
        await asyncio.wait([self._exited])

    def _clear_up(self, exited: asyncio.Task[int]) -> None:
        if not exited.cancelled():
            self._group.kill()
            if not self.channel.closed.done():
                timer = self._loop.call_later(_LAST_WORDS, self.channel.abort)
                self.channel.closed.add_done_callback(lambda _: timer.cancel())

    def _received(self, kind: int, number: int, body: bytes) -> None:
        if kind == wire.ITEM:
            if (stream := self._streams.get(number)) is not None:
                stream[0].append(body)
                stream[1].set()
        elif kind == wire.PROGRESS:
            if (call := self._listening.get(number)) is not None:
                call.report(*from_json(body))
        elif kind == wire.SAVE:
            if (call := self._listening.get(number)) is not None:
                self._saving[number] = detached(self._save(call, number, body))
        elif kind == wire.WAITS:
            for place in self._places.get(number, ()):
                place.note((self, number), from_json(body))
        elif kind == wire.CHANGED:
            self.on_changed(body.decode(errors="replace"))
        elif kind == wire.LOG:
            # The worker has written it to standard error, which is all that a host without handlers would do.
            if logger.hasHandlers():
                text, fields = from_json(body)
                logger.error("%s", text, extra=fields)
        elif not (future := self._waiting.pop(number)).done():
            future.set_result((kind, body))

    def _closed(self) -> None:
        while self._waiting:
            if not (future := self._waiting.popitem()[1]).done():
                future.set_result(None)
        self.on_lost()


@asynccontextmanager
async def spawned(
    label: str, python: str, root: Path, grace: float, confinement: Confinement | None
) -> AsyncIterator[WorkerProcess]:
    """A running process, which has exited when the block is left."""
    near, far = socket.socketpair()
    async with AsyncExitStack() as stack:
        stack.enter_context(near)
        group = ProcessGroup()
        stack.push_async_callback(lambda: outlast(detached(group.close())))
        with far:
            try:
                argv = [python, "-P", "-u", "-m", "actum.deploy._worker.child", str(far.fileno())]
                command = await stack.enter_async_context(_command(argv, root, confinement))
                await group.open(grace=0)
                child = await asyncio.create_subprocess_exec(
                    *command.argv,
                    env=command.env,
                    cwd=root,
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=2,
                    pass_fds=(far.fileno(), *command.descriptors),
                    **group.options,
                )
                group.adopt(child.pid)
            except SandboxError as error:
                raise WorkerError(f"{label} can't start. {error}") from None
            except OSError as error:
                raise WorkerError(f"{label} can't run {python}: {error.strerror}. Check python=.") from error
        process, connected = WorkerProcess(label, child, group), False
        try:
            await asyncio.get_running_loop().create_unix_connection(lambda: process.channel, sock=near)
            connected = True
            yield process
        finally:
            await outlast(detached(_end(process, grace, connected)))


def _command(
    argv: list[str], root: Path, confinement: Confinement | None
) -> AbstractAsyncContextManager[CommandLine]:
    if confinement is None:
        return confined(None, argv, dict(os.environ), str(root))
    if (python := shutil.which(argv[0])) is None:
        raise SandboxError(f"{argv[0]} was not found, or is not executable. Check python=.")
    env = {name: os.environ[name] for name in _SANDBOX_VARIABLES if name in os.environ}
    return confined(confinement, [os.path.abspath(python), *argv[1:]], env, str(root))


async def _end(process: WorkerProcess, grace: float, connected: bool) -> None:
    await process.stop(grace)
    if connected:
        process.channel.abort()
        await asyncio.wait([process.channel.closed])
