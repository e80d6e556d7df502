"""All the processes of one server: whose each one is, and when it is stopped."""

import asyncio
import logging
from collections.abc import Callable

from actum import Overloaded
from actum._core.caller.identity import CallerKey
from actum.gateway._config.launch import Launch
from actum.gateway._config.server import Remote, Server
from actum.gateway._log import log
from actum.gateway._login.account import Account
from actum.gateway._server.process import ServerProcess
from actum.gateway._server.timings import Timings
from actum.mcp._client.lost_state import FormerOwners
from actum.mcp._client.roots import Roots
from actum.mcp._protocol.messages import MODERN

#: The most processes of one caller, whose tokens may differ in claims that don't name a tenant at all.
_MOST_OF_ONE_CALLER = 4


class ServerProcesses:
    """Every process of one server. It owns their tasks, which `stop` ends."""

    def __init__(
        self, name: str, listed: Callable[[ServerProcess], None], timings: Timings, login_fix: str
    ) -> None:
        #: The one whose text is offered. It takes the calls of all who have no process of their own.
        self.main: ServerProcess | None = None
        #: The one that was last started to take the place of the main one. It may have ended.
        self.candidate: ServerProcess | None = None
        self._name, self._listed, self._timings, self._login_fix = name, listed, timings, login_fix
        #: A server may keep its client's roots, so clients whose roots differ never share a process.
        self._callers: dict[tuple[CallerKey | None, Roots | None], ServerProcess] = {}
        self._former = FormerOwners()
        self._has_warned = self._keeps_roots = False
        #: All that have not ended: those above, a swap's candidate, and retired ones.
        self._all: set[ServerProcess] = set()

    def start(
        self,
        launch: Launch,
        owner: CallerKey | None = None,
        account: Account | None = None,
        roots: Roots | None = None,
    ) -> ServerProcess:
        process = ServerProcess(
            self._name, launch, self._listed, self._timings, self._login_fix, owner, account, roots
        )
        self._all.add(process)
        if self.main is not None and launch is not self.main.launch:
            self.candidate = process
        process.task.add_done_callback(lambda _: self._all.discard(process))
        return process

    def has(self, owner: CallerKey | None, roots: Roots | None = None) -> bool:
        return (owner, roots) in self._callers

    def of(
        self,
        owner: CallerKey | None,
        launch: Launch,
        account: Account | None = None,
        roots: Roots | None = None,
    ) -> ServerProcess:
        """The owner's process for these roots. If it has none, one is started from `launch`."""
        if (owner, roots) not in self._callers:
            most = launch.server.max_callers
            self._keep_to_share(owner, max(1, min(_MOST_OF_ONE_CALLER, most // 2)))
            while len(self._callers) >= most:
                self._make_room(launch.server)
            process = self._callers[owner, roots] = self.start(launch, owner, account, roots)
            process.follows_loss = (owner, roots) in self._former
        return self._callers[owner, roots]

    def in_2025(self, process: ServerProcess) -> ServerProcess:
        """What takes the place of `process` for a call that prefers 2025. It may still speak 2026."""
        if process.twin is not None:
            return process.twin
        if process.upstream is None or process.upstream.version != MODERN:
            return process
        if isinstance(process.launch.server, Remote):
            process.twin = self.start(process.launch, process.owner, process.account)
            process.twin.try_2025(process.listing)
            process.twin.follows_loss, process.follows_loss = process.follows_loss, False
        elif not process.has_served:
            process.try_2025(process.listing)
        return process.twin or process

    def note_told(self, process: ServerProcess) -> None:
        """Its owner now knows of the loss, and needn't hear of it again from a later process."""
        process.follows_loss = False
        self._former.note_told((process.owner, process.roots))

    def keeps_roots(self, owner: CallerKey | None) -> bool:
        """Whether the server asks for roots with a request of its own. That may show only in the owner's era."""
        for each in self.main, self._callers.get((owner, None)):
            if each is not None and each.upstream is not None:
                self._keeps_roots |= each.upstream.server_requests.keeps_roots.is_set()
        return self._keeps_roots

    def _keep_to_share(self, owner: CallerKey | None, share: int) -> None:
        """Make room for one more process of this caller among its own, so that it can't shut others out."""
        caller = owner and owner.caller
        own = {key: process for key, process in self._callers.items() if (key[0] and key[0].caller) == caller}
        if not own:
            return
        why = "Tokens that differ in a claim get a process each, as that claim may name a tenant."
        fix = "Give the Identity or the Jwt a tenant_claim, and only that claim counts."
        if all(key[0] == owner for key in own):
            why, fix = "Each set of a client's roots gets a process.", "Try again when a call has ended."
        elif not self._has_warned:
            log(self._name, logging.WARNING, f"A caller's claims have changed. {why} {fix}")
            self._has_warned = True
        if len(own) < share:
            return
        idle = [key for key, each in own.items() if not (each.users or (each.twin and each.twin.users))]
        if not idle:
            raise Overloaded(
                f"This caller's processes of {self._name} are all busy. {why} {fix}", retry_after=1
            )
        self._give_way(min(idle, key=lambda key: own[key].used))

    def _make_room(self, server: Server) -> None:
        """At the cost of the process that has gone unused for the longest, if that is long enough."""
        key = max(self._callers, key=lambda key: self._callers[key].idle_for)
        if self._callers[key].idle_for <= (server.idle_timeout_sec or self._timings.kept_for):
            raise Overloaded(
                f"{self._name} already runs for {server.max_callers} callers. Its operator can raise max_callers.",
                retry_after=30,
            )
        self._give_way(key)

    def _give_way(self, key: tuple[CallerKey | None, Roots | None]) -> None:
        process = self._callers.pop(key)
        if process.may_hold_state:
            self._former.add(key)
        process.retire()

    def serving(self) -> list[ServerProcess]:
        first = [*filter(None, [self.main]), *self._callers.values()]
        return [*first, *(each.twin for each in first if each.twin is not None)]

    def retire(self, successor: ServerProcess | None = None) -> list[ServerProcess]:
        """Returns those that served. They stop once their calls have ended."""
        retired, self.main, self._callers = self.serving(), successor, {}
        self._keeps_roots = False
        for process in retired:
            process.retire()
        return retired

    def stop(self) -> list[asyncio.Task[None]]:
        """Returns the tasks that end with the processes."""
        self.main, self._callers = None, {}
        for process in self._all:
            process.stop()
        return [each.task for each in self._all]

    async def stop_idle(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            for key, process in list(self._callers.items()):
                timeout = process.launch.server.idle_timeout_sec
                if timeout is None and process.may_hold_state:
                    continue
                if process.idle_for > (timeout or self._timings.kept_for):
                    self._callers.pop(key).retire()
