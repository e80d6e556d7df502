"""A worker's process: `python -m actum.deploy._worker.child SOCKET`."""

import asyncio
import functools
import importlib
import inspect
import json
import logging
import os
import socket
import sys
import traceback
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from importlib import machinery
from pathlib import Path
from types import CodeType
from typing import Any, cast

from pydantic_core import from_json, to_json

from actum import ContractError, Service
from actum._core.action.outcome import Success
from actum._core.call.execution import failure_of
from actum._core.call.invocation import Invocation
from actum._core.call.request import SURFACES, Peer, Surface
from actum._core.call.resource_changes import watch_resource
from actum._core.call.wait import drain
from actum._core.caller.packed import unpack_identity
from actum._core.declare.contract import Contract, contracts_of
from actum._core.files.space import use_folder
from actum._core.local.backend import opened
from actum._core.local.places import holding_place
from actum._core.questions.state import Answers
from actum._log import logger
from actum.deploy._managed.outcomes import describe
from actum.deploy._managed.switch import require_keys
from actum.deploy._worker import wire
from actum.deploy._worker.artifact import holds_module
from actum.deploy._worker.files import given_files, hand_over


class _FromSource(machinery.SourceFileLoader):
    """The artifact leaves `__pycache__` out, so nothing in there may run, and nothing is put there."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def load(target: str, root: Path) -> Any:
    def finder(path: str) -> machinery.FileFinder:
        if not Path(path).absolute().is_relative_to(root) or not Path(path).is_dir():
            raise ImportError
        return machinery.FileFinder(
            path,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_FromSource, machinery.SOURCE_SUFFIXES),
        )

    sys.path_hooks.insert(0, finder)
    sys.path_importer_cache.clear()
    sys.path.insert(0, str(root))
    name, _, attribute = target.partition(":")
    module = importlib.import_module(name)
    if holds_module(root, name) and not Path(getattr(module, "__file__", "") or "/").is_relative_to(root):
        raise ImportError(f"Python has another module called {name}. Rename the worker's.")
    return functools.reduce(getattr, attribute.split("."), module)


@asynccontextmanager
async def serving(target: Any, start: dict[str, Any]) -> AsyncIterator[Service]:
    """The target as an open service of the contract that the host named."""
    async with opened(target() if isinstance(target, type) else target) as service:
        if not isinstance(service, Service):
            contract = _contract(service, inspect.getmodule(target), start["contract"])
            service = Service(cast(Any, contract), service, max_in_flight=start["max_in_flight"])
        service.stand_behind(start["key"])
        async with service.held():
            require_keys(start["keys"], "it", service.actions)
            yield service


def _contract(implementation: object, module: object, name: str) -> Contract:
    """The worker's own copy of the contract: inherited, or else imported by the target's module."""
    classes = [each for each in getattr(module, "__dict__", {}).values() if isinstance(each, type)]
    for cls in (implementation, *classes):
        for contract in contracts_of(cls):
            if contract.name == name:
                return contract
    raise ContractError(
        f"{type(implementation).__name__} doesn't implement a contract called {name}. "
        "Inherit it, or name a Service(Contract, implementation) as the target."
    )


class _Credit:
    """Sends one stream's items, as far ahead of their reader as the host allows."""

    def __init__(self, channel: wire.Channel, number: int, left: int) -> None:
        self._channel, self._number, self._left = channel, number, left
        self._added = asyncio.Event()

    def add(self, more: int) -> None:
        self._left += more
        self._added.set()

    async def send(self, item: bytes) -> None:
        self._channel.send(wire.ITEM, self._number, item)
        self._left -= wire.cost(item)
        while self._left <= 0:
            self._added.clear()
            await self._added.wait()


class _HostsTask:
    """Implements `TaskRun`, for a task that the host keeps. The host has the answers too."""

    def __init__(self, channel: wire.Channel, number: int, task_id: str, checkpoint: str | None) -> None:
        self.task_id, self.checkpoint = task_id, checkpoint
        self.answers: Mapping[str, dict[str, Any]] = {}
        self._channel, self._number = channel, number
        #: Set while the host has stored all that it was sent.
        self.is_saved = asyncio.Event()
        self.is_saved.set()

    async def save(self, checkpoint: str) -> None:
        while not self.is_saved.is_set():
            await self.is_saved.wait()
        self.is_saved.clear()
        self._channel.send(wire.SAVE, self._number, checkpoint.encode())
        await self.is_saved.wait()
        self.checkpoint = checkpoint


class WorkerServer:
    _service: Service

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.start: asyncio.Future[bytes] = self._loop.create_future()
        self._stop: asyncio.Future[None] = self._loop.create_future()
        self._calls: dict[int, tuple[Invocation, asyncio.Task[None]]] = {}
        self._credits: dict[int, _Credit] = {}
        self.channel = wire.Channel(self._received, self._stopped)

    async def serve(self, target: Any, start: dict[str, Any]) -> None:
        async with serving(target, start) as service:
            self._service = service
            logger.addFilter(self._forward)
            watch_resource(None, lambda uri: self.channel.send(wire.CHANGED, 0, _text(uri).encode()))
            schemas = {action_id: action.output.schema for action_id, action in service.actions.items()}
            self.channel.send(
                wire.READY, 0, to_json({**schemas, "max_in_flight": service.limited_by.max_in_flight})
            )
            ends = [self._stop, *filter(None, [service.lifetime.task])]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if not self._stop.done():
                self.channel.close()  # At once, or the next call would open it again unseen by the host.
                raise RuntimeError("The worker's service has died.")

    def refuse(self, error: Exception) -> None:
        if not hasattr(self, "_service"):
            refusal = {"incompatible": isinstance(error, ContractError), "why": _text(describe(error))}
            self.channel.send(wire.REFUSED, 0, to_json(refusal))

    async def hang_up(self) -> None:
        self.channel.close()
        await self.channel.closed

    def _received(self, kind: int, number: int, body: bytes) -> None:
        if kind == wire.CALL:
            head, _, payload = body.partition(b"\n")
            sent = wire.CallHead(*from_json(head))
            call, files = self._call_of(number, sent, payload), sent.files and wire.CallFiles(*sent.files)
            if files:
                call.attach(given_files(files))
            self._calls[number] = call, self._loop.create_task(self._answer(number, call, files))
        elif kind == wire.CANCEL:
            if number in self._calls:
                self._calls[number][0].cancel(from_json(body))
        elif kind == wire.CREDIT:
            if number in self._credits:
                self._credits[number].add(int(body))
        elif kind == wire.SAVED:
            if number in self._calls and isinstance(task := self._calls[number][0].task_run, _HostsTask):
                task.is_saved.set()
        elif kind == wire.START:
            self.start.set_result(body)
        else:
            self._stopped()

    def _call_of(self, number: int, head: wire.CallHead, payload: bytes) -> Invocation:
        # Only a surface's name crosses, so an added one is given every guard.
        surface = SURFACES.get(head.surface) or Surface(head.surface, from_model=True, protocol=head.surface)
        peer = Peer(functools.partial(self._progress, number)) if head.wants_progress else None
        spec, identity = self._service.actions[head.action], unpack_identity(head.identity)
        answers = None if head.answers is None else Answers(*head.answers)
        call = Invocation(spec, payload, surface, identity, head.trace, peer, None, answers)
        call.passed_on(head.key)
        call.peer.client = head.client
        if head.task is not None:
            call.run_task(_HostsTask(self.channel, number, *head.task))
        if head.credit is not None:
            credit = self._credits[number] = _Credit(self.channel, number, head.credit)
            call.peer.item = credit.send
        return call

    async def _answer(self, number: int, call: Invocation, files: wire.CallFiles | None) -> None:
        if call.task_run is None:
            outcome = await self._service.call(call)
        else:
            with holding_place(lambda waits: self.channel.send(wire.WAITS, number, to_json(waits))):
                outcome = await self._service.call(call)
        if call.phase != "ended":  # It timed out, and is cleaning up.
            await drain({call})
        del self._calls[number]
        self._credits.pop(number, None)
        if isinstance(outcome, Success) and (file := outcome.file) is not None:
            try:
                with closing(file):
                    if files is None:
                        raise ContractError(
                            "The worker returns a File, and its host declares another result."
                        )
                    return self.channel.send(
                        wire.FILE, number, await asyncio.to_thread(hand_over, file, files)
                    )
            except Exception as error:
                outcome = failure_of(call, error, self._service.lifetime.name, may_have_run=True)
        if isinstance(outcome, Success):
            self.channel.send(wire.RESULT, number, outcome.data)
        else:
            failure = {**outcome.to_json(), "ran": call.may_have_run(outcome)}
            self.channel.send(wire.FAILURE, number, json.dumps(failure, default=float).encode())

    def _progress(self, number: int, done: float, total: float | None, message: str | None) -> None:
        report = (done, total, message and _text(message))
        self.channel.send(wire.PROGRESS, number, json.dumps(report, default=float).encode())

    def _stopped(self) -> None:
        if not self.start.done():
            self.start.set_exception(ConnectionError("The host has gone."))
        if not self._stop.done():
            self._stop.set_result(None)

    def _forward(self, record: logging.LogRecord) -> bool:
        """The host's `actum` logger gets the cause behind each ref, as it would from a local service."""
        if hasattr(record, "ref"):
            fields = {name: getattr(record, name, None) for name in ("ref", "service", "action")}
            self.channel.send(wire.LOG, 0, to_json((_text(logging.Formatter().format(record)), fields)))
        return True


def _text(text: str) -> str:
    """A message may quote a file name that UTF-8 can't hold."""
    return text.encode(errors="backslashreplace").decode()


def main(descriptor: int) -> int:
    os.set_inheritable(descriptor, False)
    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]

    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        server, start = runner.run(_connect(descriptor))
        try:
            if start["version"] != wire.VERSION:
                raise ContractError(
                    f"its Actum speaks version {wire.VERSION} of the worker protocol, and the host's speaks "
                    f"{start['version']}. Install the host's version of Actum for its interpreter."
                )
            if start["folder"]:
                use_folder(Path(start["folder"]))
            # Imported with no loop running, as in a program of its own.
            runner.run(server.serve(load(start["target"], Path.cwd()), start))
        except Exception as error:
            traceback.print_exception(error)
            server.refuse(error)
            return 1
        finally:
            runner.run(server.hang_up())
    return 0


async def _connect(descriptor: int) -> tuple[WorkerServer, dict[str, Any]]:
    server, connection = WorkerServer(), socket.socket(fileno=descriptor)
    await asyncio.get_running_loop().create_unix_connection(lambda: server.channel, sock=connection)
    return server, from_json(await server.start)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
