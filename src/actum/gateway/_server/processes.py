"""Keeping the processes of a server running, and their listings fresh."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from actum import Overloaded
from actum._core.caller.identity import Caller
from actum._os.tasks import detached
from actum._os.terminal import visible
from actum.gateway._config.launch import Launch
from actum.gateway._server.listing import Listing, read_listing
from actum.governance import Statement
from actum.mcp._client.inbox import Log, UpstreamError, logger
from actum.mcp._client.session import Upstream

_RELIST = 60.0
#: A server that says without end that its list has changed is asked only this often. So that a long list
#: leaves the loop to the other servers, the gap is also four times what the last listing took, up to a limit.
_RELIST_GAP, _LONGEST_GAP = 0.2, 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
#: Calls wait through a pause that is no longer than this. Through a longer one they are refused.
_SHORT_PAUSE = 1.0

#: Whose a process is: a caller, and a digest of its other claims, which may name a tenant too.
Owner = tuple[Caller, str | None]


def log(name: str, level: int, text: str) -> None:
    logger.log(level, "[%s] %s", visible(name), text, extra={"server": name})


class Runner:
    """Starts a launch at once, and again whenever it ends. `listed` is called for each listing that differs."""

    #: What it last listed, and that as a statement, which its owner makes.
    listing: Listing | None = None
    statement: Statement | None = None
    #: Why the last start failed, for an operator.
    failure: str | None = None

    def __init__(self, name: str, launch: Launch, listed: Callable[["Runner"], None]) -> None:
        self.name, self.launch = name, launch
        #: Set while it takes calls, or will not soon.
        self.settled = asyncio.Event()
        #: How many calls wait for it or run on it, and when the last one ended.
        self.users, self.used = 0, time.monotonic()
        self._listed = listed
        #: For what is wrong with its lists. It has a share of its own, which the server's output can't use up.
        self._log = Log(name)
        self._upstream: Upstream | None = None
        self._wake = asyncio.Event()
        self._retired: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.task = detached(self._keep())
        self.task.add_done_callback(lambda _: self.settled.set())

    @property
    def upstream(self) -> Upstream | None:
        """The connection, if it has been listed and takes calls."""
        if self._upstream is not None and not self._upstream.alive:
            self._upstream = None
            self.settled.clear()
        return self._upstream

    def retire(self) -> None:
        """Take no more calls, and stop once those that run have ended, however long they take."""
        if self._upstream is None:
            self.stop()
        self._upstream = None
        self._retired.cancel()
        self._wake.set()
        self.settled.set()

    def stop(self) -> None:
        self._upstream = None
        self.task.cancel()
        self.settled.set()

    async def _keep(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            began = time.monotonic()
            self.settled.clear()
            try:
                reason = await self._run()
            except UpstreamError as error:
                reason = self.failure = str(error)
            except Exception as error:
                logger.exception("[%s] could not be served", visible(self.name))
                reason = self.failure = f"The gateway failed with {type(error).__name__}."
            if self._retired.done():
                return
            if time.monotonic() - began > _LONGEST_PAUSE and self.failure is None:
                pause = _FIRST_PAUSE
            self._upstream = None
            log(self.name, logging.ERROR, f"{reason} It is started again in {pause:g} s.")
            if self.failure is not None or pause > _SHORT_PAUSE:
                self.settled.set()
            else:
                self.settled.clear()
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    async def _run(self) -> str:
        changed = self._wake
        async with Upstream(
            self.name, self.launch, on_change=lambda _: changed.set(), drain=None
        ) as upstream:
            ended = asyncio.ensure_future(upstream.ended())
            ended.add_done_callback(lambda _: changed.set())
            try:
                await self._list(upstream)
                self._upstream, self.failure = upstream, None
                self.settled.set()
                while True:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_RELIST):
                            await changed.wait()
                    if self._retired.done() or ended.done():
                        return "" if self._retired.done() else ended.result()
                    began = time.monotonic()
                    try:
                        await self._list(upstream)
                    except UpstreamError as error:
                        self._warn(f"Its last list stays, as no new one came. {error}")
                    gap = min(max(_RELIST_GAP, 4 * (time.monotonic() - began)), _LONGEST_GAP)
                    await asyncio.wait(
                        [ended, self._retired], timeout=gap, return_when=asyncio.FIRST_COMPLETED
                    )
            finally:
                ended.cancel()

    async def _list(self, upstream: Upstream) -> None:
        self._wake.clear()
        listing = await read_listing(upstream, self.listing)
        before, self.listing = self.listing, listing
        for fault in [*listing.faults[:50], *listing.unguarded]:
            if before is None or fault not in [*before.faults, *before.unguarded]:
                self._warn(fault)
        if before is None or before != listing:
            self._listed(self)

    def _warn(self, text: str) -> None:
        self._log.write(text.encode(errors="replace"), logging.WARNING)


class Runners:
    """Every process of one server."""

    def __init__(self, name: str, listed: Callable[[Runner], None]) -> None:
        #: The one whose text is offered. It takes the calls of all who have no process of their own.
        self.main: Runner | None = None
        self._name, self._listed = name, listed
        self._callers: dict[Owner, Runner] = {}
        #: All that have not ended: those above, a swap's candidate, and retired ones.
        self._all: set[Runner] = set()

    def start(self, launch: Launch) -> Runner:
        runner = Runner(self._name, launch, self._listed)
        self._all.add(runner)
        runner.task.add_done_callback(lambda _: self._all.discard(runner))
        return runner

    def of(self, owner: Owner, launch: Launch) -> Runner:
        if owner not in self._callers:
            if len(self._callers) >= (most := launch.server.max_callers):
                raise Overloaded(
                    f"{self._name} already runs for {most} callers. Its operator can raise max_callers.",
                    retry_after=30,
                )
            self._callers[owner] = self.start(launch)
        return self._callers[owner]

    def serving(self) -> list[Runner]:
        return [*filter(None, [self.main]), *self._callers.values()]

    def retire(self, successor: Runner | None = None) -> list[Runner]:
        """Returns those that served. They stop once their calls have ended."""
        retired, self.main, self._callers = self.serving(), successor, {}
        for runner in retired:
            runner.retire()
        return retired

    def stop(self) -> list[asyncio.Task[None]]:
        """Returns the tasks that end with the processes."""
        self.main, self._callers = None, {}
        for runner in self._all:
            runner.stop()
        return [each.task for each in self._all]

    async def stop_idle(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            for owner, runner in list(self._callers.items()):
                if (
                    not runner.users
                    and time.monotonic() - runner.used > runner.launch.server.idle_timeout_sec
                ):
                    self._callers.pop(owner).retire()
