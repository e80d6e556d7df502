"""`Worker`: a service whose implementation runs in a child process."""

import asyncio
import functools
import json
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, Unpack

from pydantic_core import to_jsonable_python

from actum import Service
from actum._core.action.outcome import Failure, Success
from actum._core.action.spec import ActionSpec, conform
from actum._core.call.invocation import Invocation
from actum._core.call.resource_changes import resource_changed
from actum._core.declare.contract import contract_of
from actum._core.idempotency.location import for_calling_code
from actum._core.questions.rounds import relay
from actum._core.questions.state import Answers
from actum._core.service.backend import Foundation
from actum._core.service.options import LimitedOptions, check_options
from actum._log import logger
from actum._os.sandbox.command import ACTUM_PACKAGE, Confinement, home_for
from actum._os.sandbox.grants import Sandbox
from actum.deploy._managed.switch import keys_of, require_ids
from actum.deploy._worker import wire
from actum.deploy._worker.artifact import artifact_of
from actum.deploy._worker.files import WorkerFolder
from actum.deploy._worker.process import WorkerError, WorkerProcess, spawned

T = TypeVar("T")

TARGET = re.compile(r"(?!.*\.py:)\w+(\.\w+)*:\w+(\.\w+)*")


class Worker(Service[T]):
    """An implementation in a child process, which never outlives its host.

    The two exchange JSON on a private socket pair: no port is opened, and nothing is pickled. The files'
    hash is checked at each start, before and after the import. If the process dies, the next call restarts it.
    One that runs tasks restarts by itself.

    ```python
    import shutil
    from pathlib import Path
    from quickstart import greeter

    Path("v1").mkdir()
    shutil.copy("quickstart.py", "v1")

    async with Worker(greeter, "quickstart:greeter", root="v1") as client:
        assert await client.greet(name="Ann") == "Hello, Ann!"
    ```

    Args:
        contract: The class that `@contract` declared.
        target: `module:name` of an implementation, its class, a function that opens one, or a service.
        root: The directory that it runs and imports from. Its files must not change from now on.
        python: The interpreter, which needs Actum installed. The host's by default.
        artifact: The digest that `root` must have. By default, the one that it has now.
        grace: For how many seconds a stopping worker may clean up before it is killed.
        sandbox: All that it may reach. With none, it has the host's permissions and environment.
        options: `max_in_flight`, `interceptors`, `keys`, `name`, `governor`, `gate` and `on_call`, as for
            `Service`. They apply in the host.
    """

    def __init__(
        self,
        contract: Callable[..., T],
        target: str,
        *,
        root: str | os.PathLike[str],
        python: str | os.PathLike[str] | None = None,
        artifact: str | None = None,
        grace: float = 5,
        sandbox: Sandbox | None = None,
        **options: Unpack[LimitedOptions],
    ) -> None:
        check_options(options, LimitedOptions, "Worker")
        if os.name != "posix":
            raise NotImplementedError("A Worker needs Linux or macOS. Use a Service, or connect().")
        if not isinstance(target, str) or not TARGET.fullmatch(target):
            raise ValueError(f"{target!r} can't be a worker's target. Give module:name, such as 'sky:Sky'.")
        if not isinstance(grace, int | float) or not grace > 0:
            raise ValueError(f"grace is {grace!r}. Give a number of seconds above 0.")
        if not isinstance(sandbox, Sandbox | None):
            raise TypeError(f"sandbox is {sandbox!r}. Give a Sandbox, as in Sandbox(write=['/srv/data']).")
        folder = Path(os.path.realpath(root))
        if artifact is None and not folder.is_dir():
            raise ValueError(f"There is no directory {folder}. Give the worker's directory as root=.")
        program = os.fspath(python or sys.executable)
        # Not resolved: a virtual environment's interpreter is a link, and knows its environment by that name.
        program = os.path.abspath(program) if os.sep in program else program
        artifact = artifact or artifact_of(folder)
        #: Equal for two workers that run the same thing.
        self._code = target, folder, program, artifact
        #: Its paths are absolute, so that they mean the same for a later release.
        self.sandbox = sandbox and replace(
            sandbox, read=_absolute(sandbox.read), write=_absolute(sandbox.write)
        )
        backend = _InChild(self, target, folder, program, grace)
        compiled = contract_of(contract)
        keys = for_calling_code(compiled)  # Not by its root, which is new in each release.
        #: What its sandbox's home goes by: the host program, as the default key store does.
        self.home_name = keys.names[0]
        super().__init__(compiled, Foundation(backend, grace=grace, keys=keys), artifact=artifact, **options)


def keep_sandbox(new: Worker[Any], replaced: Service | None) -> None:
    """Give `new` the sandbox and the home of the worker that `replaced` is, or passes its calls to."""
    while replaced is not None and not isinstance(replaced, Worker):
        replaced = replaced.behind
    if replaced is not None:
        new.sandbox, new.home_name = replaced.sandbox, replaced.home_name


def _absolute(paths: Sequence[str | os.PathLike[str]]) -> list[str]:
    return [os.path.abspath(os.path.expanduser(each)) for each in paths]


class _InChild:
    """A worker's backend."""

    _process: WorkerProcess
    #: Only a contract with files has one.
    _folder: WorkerFolder | None = None

    def __init__(self, front: Worker[Any], target: str, root: Path, python: str, grace: float) -> None:
        self._front, self._target, self._root, self._python, self._grace = front, target, root, python, grace
        #: The actions whose results the worker declares just as the host does.
        self._alike: set[ActionSpec] = set()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Mapping[str, ActionSpec]]:
        front, label = self._front, f"The worker {self._target} in {self._root}"
        actions = front.contract.actions
        await self._check_artifact(label)
        async with self._spawned(label) as process:
            process.on_changed = self._changed
            named = {"target": self._target, "contract": front.contract.name, "key": front.lifetime.name}
            folder = self._folder and str(self._folder.path)
            schemas = await process.greet(
                {**named, "max_in_flight": front.max_in_flight, "keys": keys_of(actions), "folder": folder}
            )
            # A target that is a service has a limit of its own, which stdio must know to have calls wait.
            front.set_limit(min(front.max_in_flight, schemas.pop("max_in_flight")))
            require_ids(front.contract, label, list(schemas))
            await self._check_artifact(label)  # What it imported is what was hashed.
            self._alike = {
                each
                for each in actions.values()
                if to_jsonable_python(each.output.schema) == schemas[each.id]
            }
            task, died = asyncio.current_task(), process.channel.closed.done
            if task is None or died():
                raise WorkerError(f"{label} {await process.fate()} as it started.")
            # One that is not open is closing anyway.
            self._process, process.on_lost = process, lambda: front.lifetime.is_open and task.cancel()
            try:
                yield actions
            except asyncio.CancelledError:
                if died() and not task.uncancel():
                    raise WorkerError(f"{label} {await process.fate()}.") from None
                raise
            finally:
                if front.calls:  # They have ignored their cancellation for longer than `grace`.
                    process.kill()

    @asynccontextmanager
    async def _spawned(self, label: str) -> AsyncIterator[WorkerProcess]:
        folder = None
        if any(each.has_files for each in self._front.contract.actions.values()):
            folder = self._folder = WorkerFolder(is_sandboxed=self._front.sandbox is not None)
        try:
            async with spawned(
                label, self._python, self._root, self._grace, self._confinement(label)
            ) as process:
                yield process
        finally:
            if folder is not None:
                folder.remove()

    def _changed(self, uri: str) -> None:
        """A worker speaks only for its own resources."""
        if any(each.mcp.uri and each.mcp.uri.fits(uri) for each in self._front.contract.actions.values()):
            resource_changed(uri)

    def _confinement(self, label: str) -> Confinement | None:
        if self._front.sandbox is None:
            return None
        home = home_for(self._front.contract.name, self._front.home_name)
        log = functools.partial(logger.warning, "%s: %s", label)
        sandbox = self._front.sandbox
        if self._folder is not None:
            sandbox = replace(sandbox, write=[*sandbox.write, self._folder.path])
        return Confinement(sandbox, home, log, code=[self._root, ACTUM_PACKAGE])

    async def run(self, call: Invocation) -> Success | Failure:
        return await relay(call, functools.partial(self._send, call))

    async def _send(self, call: Invocation, answers: Answers | None) -> Success | Failure:
        item = None if call.spec in self._alike else call.spec.item
        check = functools.partial(conform, item) if item else bytes
        if (folder := self._folder) is None or not call.spec.has_files:
            kind, body = await self._process.call(call, answers, check)
        else:
            async with folder.lending(call, self._front.lifetime.name) as files:
                kind, body = await self._process.call(call, answers, check, files)
                if kind == wire.FILE:
                    file = folder.take_result(files, body)
                    return Success(call.spec.output.encode(file), file)
        if kind == wire.RESULT:
            return Success(body if call.spec in self._alike else call.spec.conform(body))
        if (failure := Failure.from_json(call.spec, sent := json.loads(body))) is None:
            code = sent["failure"]["code"]
            raise WorkerError(f"The worker answered {code}, unlike anything that the host declares.")
        failure.may_have_run = sent["ran"]
        return failure

    async def _check_artifact(self, label: str) -> None:
        try:
            found = await asyncio.to_thread(artifact_of, self._root)
        except ValueError as error:
            raise WorkerError(f"{label} can't start: {error}") from None
        if found != self._front.artifact:
            raise WorkerError(
                f"{label} can't start: its files have changed from {self._front.artifact} to {found}. Restore them, "
                "or make a new Worker for the new code. A worker must keep its data outside its directory."
            )
