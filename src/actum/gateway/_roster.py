"""Which servers a gateway has while it runs, and following the edits to its file."""

import asyncio
import functools
import logging
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actum import Service
from actum._core.action.outcome import Success
from actum._core.action.spec import ActionSpec
from actum._core.call.interceptors import Interceptor
from actum._core.call.invocation import Invocation
from actum._core.errors import NotFound
from actum._os.tasks import detached, keep, outlast
from actum.gateway._config.client_file import Config, launches_in, read_config
from actum.gateway._config.launch import Launch
from actum.gateway._config.server import ConfigError
from actum.gateway._review.settings import as_reviewed
from actum.gateway._server.backend import Member
from actum.gateway._server.call_log import CallLog
from actum.gateway._server.processes import log
from actum.gateway._server.swap import swap_when_approved
from actum.governance import Governor, StoreError
from actum.mcp import McpServer
from actum.mcp._client.inbox import logger

if TYPE_CHECKING:
    from actum.limits import RateLimit

_POLL = 0.25


class Roster:
    """A backend with no actions of its own. While it is open, each server's service is part of `server`."""

    #: The file that it follows.
    path: Path | None = None

    def __init__(
        self,
        launches: dict[str, Launch],
        governor: Governor,
        interceptors: Sequence[Interceptor],
        call_log: str | os.PathLike[str] | None,
        keys: str | None = None,
    ) -> None:
        #: What was last asked for under each name, which may still wait for approval.
        self.launches = launches
        self.governor, self._interceptors, self._call_log = governor, interceptors, call_log
        self.members: dict[str, Member] = {}
        self._keys = keys
        #: By server and rate. They outlast an entry, or removing it and putting it back would reset its counts.
        self._rate_limits: dict[str, dict[str, RateLimit]] = {}
        #: Who calls on stdio, while the gateway serves there.
        self.stdio_identities: list[object] = []
        self.service = Service.of(self, "gateway", interceptors=interceptors, keys=keys)
        self.server = McpServer(
            self.service, name="actum-gateway", version=version("actum"), hide_forbidden=True
        )
        self._log: CallLog | None = None
        self._holds: dict[str, AsyncExitStack] = {}
        self._waits: dict[str, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Future[Any]] = set()
        #: The file's entries as they were last taken up, and what was last logged of those that can't be.
        self._entries: dict[str, Launch] = {}
        self._faults: dict[str, str] = {}
        #: What was last logged of the entries whose edited rate waits for a review.
        self._notices: dict[str, str] = {}

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Mapping[str, ActionSpec]]:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self.governor)
            if self._call_log is not None:
                self._log = stack.enter_context(closing(CallLog(self._call_log)))
            stack.push_async_callback(lambda: outlast(detached(self._close())))
            if self.path is None:
                for name, launch in self.launches.items():
                    await self._add(name, launch)
            else:
                seen = _signature(self.path)
                config = await asyncio.to_thread(read_config, self.path)
                self._entries, self._faults, self._notices = {}, {}, {}
                self.launches.clear()
                await self._take_up(config)
                stack.push_async_callback(_end, detached(self._watch(config, seen)))
            yield {}

    async def run(self, call: Invocation) -> Success:
        raise NotFound("The gateway has no actions of its own.")

    def end_wait(self, name: str) -> None:
        """Give up an edit that waits for approval."""
        if (waiting := self._waits.pop(name, None)) is not None:
            waiting.cancel()

    async def _add(self, name: str, launch: Launch) -> None:
        member = Member(name, launch, self.governor, self._interceptors, self.path, keys=self._keys)
        member.stdio_identities = self.stdio_identities
        member.rate_limits = self._rate_limits.setdefault(name, {})
        hold = AsyncExitStack()
        if self._log is not None:
            member.service.on_outcome = functools.partial(self._log.write, member)
        await hold.enter_async_context(self.server.including(member.service))
        self.members[name], self._holds[name], self.launches[name] = member, hold, launch

    def _remove(self, name: str, reason: str) -> None:
        self.end_wait(name)
        self.members.pop(name).withdraw(reason)
        keep(detached(self._holds.pop(name).aclose()), self._tasks)

    def _change(self, name: str, launch: Launch) -> None:
        self.end_wait(name)
        member, self.launches[name] = self.members[name], launch
        member.await_approval(launch)
        self._waits[name] = detached(swap_when_approved(member, launch))
        keep(self._waits[name], self._tasks)

    async def _close(self) -> None:
        for name in list(self.members):
            self._remove(name, "The gateway is shutting down.")
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _watch(self, config: Config, seen: object) -> None:
        """A poll sees an editor's rename and a swapped link alike, on every system."""
        said = None
        while True:
            await asyncio.sleep(_POLL)
            before, seen = seen, _signature(config.path)
            has_env_files = any(getattr(each, "env_file", None) for each in config.servers.values())
            try:
                if seen != before:
                    config, said = await asyncio.to_thread(read_config, config.path), None
                if seen != before or has_env_files or self._faults or self._notices:
                    await self._take_up(config)
            except Exception as error:
                if str(error) != said:
                    is_plain = isinstance(error, ConfigError | ImportError | StoreError)
                    logger.error("The gateway goes on as it was. %s", error, exc_info=not is_plain)
                said = str(error)

    async def _take_up(self, config: Config) -> None:
        config, notices = await asyncio.to_thread(as_reviewed, config, self.governor)
        launches, faults = await asyncio.to_thread(launches_in, config)
        for name in self._entries.keys() - launches.keys() - faults.keys():
            del self._entries[name], self.launches[name]
            self._remove(name, f"{name} was removed from the gateway.")
            log(name, logging.INFO, "It was removed.")
        for name, launch in launches.items():
            try:
                if name not in self.members:
                    await self._add(name, launch)
                elif launch != self._entries[name]:
                    self._change(name, launch)
                self._entries[name] = launch
            except StoreError as error:
                faults[name] = str(error)
        for name, fault in faults.items():
            if self._faults.get(name) != fault:
                result = "It goes on as it was." if name in self.members else "It is left out."
                log(name, logging.ERROR, f"{result} {fault}")
        for name, notice in notices.items() - self._notices.items():
            log(name, logging.WARNING, notice)
        self._faults, self._notices = faults, notices


def _signature(path: Path) -> object:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
