"""Keeping one process of a server running, and its listing fresh.

Many servers speak both eras of MCP. A process starts in 2026, as it did for its review. If a call `prefers_2025`,
and its caller can be asked questions, `ServerProcesses.in_2025` gives it that era:

- A remote server gets a second session, its *twin*.
- A local server may keep state or hold a lock, so it doesn't run twice. If that call is the first that
  the process gets, it is started again in 2025. Otherwise it stays as it is.

If the server then fails to start, or lists other text than before, it goes back to 2026. No call was sent meanwhile.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple
from typing import Any

from actum._backoff import Backoff
from actum._core.caller.identity import CallerKey
from actum._os.tasks import detached, wait_at_most
from actum._os.terminal import visible
from actum.gateway._config.launch import Launch
from actum.gateway._config.secrets.hiding import hidden
from actum.gateway._config.server import Remote
from actum.gateway._lock.code import Installed
from actum.gateway._lock.launches import installed_code
from actum.gateway._log import log, logger
from actum.gateway._login.account import Account
from actum.gateway._login.server_login import LoginNeeded
from actum.gateway._server.listing import Listing, read_listing
from actum.gateway._server.timings import Timings
from actum.gateway._server.upstream import Upstream
from actum.governance import Statement
from actum.mcp._client.inbox import CredentialsRefused, RpcError, UpstreamError
from actum.mcp._client.log import ServerLog
from actum.mcp._client.roots import Roots
from actum.mcp._protocol.messages import MODERN

#: A server that says without end that its list has changed is asked only this often. So that a long list
#: leaves the loop to the other servers, the gap is also four times what the last listing took, up to a limit.
_RELIST_GAP, _LONGEST_GAP = 0.2, 10.0
#: For a process that is started for a client's roots: see `_until_roots_apply`.
_ASKS_FOR_ROOTS_WITHIN, _PINGS_AFTER_ROOTS = 1, 10

_INSTALLING = (
    "Its locked code is being installed. If that lasts, the gateway may lack your terminal's proxy or "
    "certificate settings. `actum gateway plan` installs it from a terminal."
)
_OPENING = "The gateway waits for the server's first answer."
_LISTING = "The gateway waits for the server's list of tools."


class ServerProcess:
    """One process of a server, or one session with a remote server, which is started again whenever it ends.

    It starts at once. `listed` is called for each listing that differs from the last.
    `login_fix` is what the log tells an operator to do about a missing login.
    """

    #: What it last listed, and that as a statement, which its owner makes.
    listing: Listing | None = None
    statement: Statement | None = None
    #: Why the last start failed, for an operator.
    failure: str | None = None
    #: Why it last ended, if it has.
    last_end: str | None = None
    #: What its start is waiting for, for an operator.
    step = ""
    #: Whether it has been sent a call, which may have changed its state.
    has_served = False
    #: Whether it takes the place of one that was stopped for room, and its owner has yet to be told.
    follows_loss = False
    #: Its second session, for calls that prefer 2025.
    twin: "ServerProcess | None" = None
    #: Whether a call has preferred 2025, and whether the next start is in that era.
    _is_for_2025 = _wants_2025 = False
    #: Until it has first served in 2025: what the server listed in 2026.
    _must_list: Listing | None = None
    _login_needed: LoginNeeded | None = None

    def __init__(
        self,
        name: str,
        launch: Launch,
        listed: Callable[["ServerProcess"], None],
        timings: Timings,
        login_fix: str,
        owner: CallerKey | None = None,
        account: Account | None = None,
        roots: Roots | None = None,
    ) -> None:
        self.roots, self.owner, self.account = roots, owner, account
        self.name, self.launch = name, launch
        #: As JSON. It names the home folder in a sandbox, so its form can't change.
        self._owner = None if owner is None else [*astuple(owner.caller), owner.claims]
        #: Set while it takes calls, or will not soon.
        self.settled = asyncio.Event()
        #: How many calls wait for it or run on it, and when the last one ended.
        self.users, self.used = 0, time.monotonic()
        self._listed, self._timings, self._login_fix = listed, timings, login_fix
        #: For what is wrong with its lists. It has a share of its own, which the server's output can't use up.
        self._log = ServerLog(name, logger, hidden)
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

    @property
    def login_needed(self) -> LoginNeeded | None:
        """Set while the server can't be listed for want of a login. Nothing is sent to it meanwhile."""
        needed = self._login_needed
        return needed if needed is not None and needed.login.is_waiting else None

    async def look_for_login(self) -> None:
        """A start that waits for a login goes on at once, if there is one by now."""
        if (needed := self._login_needed) is None or not await needed.login.is_ready():
            return
        if self._login_needed is needed and not self._retired.done():
            self._login_needed = self.failure = None
            self._wake.set()
            if self._upstream is None:
                self.settled.clear()

    def list_again(self) -> None:
        self._wake.set()

    def try_2025(self, listing: Listing | None) -> None:
        """Speak 2025 from now on, if the server lists the same there. Calls wait until that is known."""
        self._is_for_2025 = self._wants_2025 = True
        self._must_list, self._upstream = listing, None
        self.has_served = True  # It is tried only once.
        self.settled.clear()
        self._wake.set()

    @property
    def idle_for(self) -> float:
        """For how many seconds nobody has needed it, or its twin."""
        if self.users or (self.upstream and self.upstream.subscriptions):
            return 0
        idle = time.monotonic() - self.used
        return idle if self.twin is None else min(idle, self.twin.idle_for)

    @property
    def may_hold_state(self) -> bool:
        """Whether stopping it could lose what its calls have left. A remote server of 2026 has no sessions."""
        if self.twin is not None:
            return self.twin.may_hold_state
        if not self.has_served or (upstream := self.upstream) is None:
            return False
        return not (isinstance(self.launch.server, Remote) and upstream.version == MODERN)

    def retire(self) -> None:
        """Take no more calls, and stop once those that run have ended, however long they take."""
        if self.twin is not None:
            self.twin.retire()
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
        timings = self._timings
        backoff = Backoff(timings.first_pause, timings.longest_pause)
        refusals = Backoff(timings.first_pause, timings.longest_refused_pause)
        while True:
            began, least_pause = time.monotonic(), 0.0
            self.settled.clear()
            try:
                reason = await self._run()
            except LoginNeeded as needed:
                if self._retired.done():
                    return
                await self._await_login(needed)
                continue
            except UpstreamError as error:
                if self._wants_2025 and error.retry_after is None:
                    self._stay_in_2026(str(error))
                    continue
                self._wants_2025 = self._is_for_2025  # It fails in both eras, so the era is not the cause.
                reason = self.failure = str(error)
                is_refused = isinstance(error, CredentialsRefused)
                least_pause = refusals.pause() if is_refused else error.retry_after or 0
            except Exception as error:
                logger.exception("[%s] could not be served", visible(self.name))
                reason = self.failure = f"The gateway failed with {type(error).__name__}."
            if self._retired.done():
                return
            if reason is None:
                continue
            self.last_end = reason
            if not least_pause:
                refusals.reset()
            if time.monotonic() - began > timings.longest_pause and self.failure is None:
                backoff.reset()
            pause = max(backoff.pause(), least_pause)
            self._upstream = None
            log(self.name, logging.ERROR, f"{reason} It is started again in {pause:g} s.")
            if self.failure is not None or pause > timings.short_pause:
                self.settled.set()
            else:
                self.settled.clear()
            await asyncio.sleep(pause)

    async def _await_login(self, needed: LoginNeeded) -> None:
        self._note_login_needed(needed)
        self._upstream, self.failure = None, str(needed)
        self.settled.set()
        while self._login_needed is not None:
            self._wake.clear()
            await wait_at_most(self._wake, self._timings.login_poll)
            await self.look_for_login()

    def _note_login_needed(self, needed: LoginNeeded) -> None:
        if self.login_needed is None and self._owner is None:
            log(self.name, logging.WARNING, f"{needed} {self._login_fix}")
        self._login_needed = needed
        needed.login.wait_for_login()

    def _stay_in_2026(self, why: str) -> None:
        self._wants_2025 = False
        log(self.name, logging.INFO, f"It is spoken to in {MODERN}, also for older clients. {why}")

    async def _run(self) -> str | None:
        """Returns why it has ended, or None if it is to start again at once, in the other era."""
        name, launch, changed, wants_2025 = self.name, self.launch, self._wake, self._wants_2025
        self.step, self._login_needed = _INSTALLING, None
        async with (
            installed_code(name, launch, serves=True) as installed,
            self._upstream_of(installed) as upstream,
        ):
            self.step = _LISTING
            ended = asyncio.ensure_future(upstream.ended())
            ended.add_done_callback(lambda _: changed.set())
            try:
                if wants_2025 and (before := self._must_list) is not None:
                    if not _same_text(listing := await read_listing(upstream, before), before):
                        self._stay_in_2026("It lists other text in 2025.")
                        return None
                    self._must_list, self.listing = None, listing
                    self._listed(self)
                await self._list(upstream)
                if self.roots is not None:
                    await _until_roots_apply(upstream)
                self._upstream, self.failure = upstream, None
                self.settled.set()
                while True:
                    timings = self._timings
                    await wait_at_most(changed, timings.login_poll if self.login_needed else timings.relist)
                    if self._retired.done() or ended.done():
                        return "" if self._retired.done() else ended.result()
                    if wants_2025 != self._wants_2025:
                        return None
                    began = time.monotonic()
                    try:
                        await self._list(upstream)
                    except LoginNeeded as needed:  # The session stays, so that running calls can end.
                        self._note_login_needed(needed)
                    except UpstreamError as error:
                        self._warn(f"Its last list stays, as no new one came. {error}")
                    gap = min(max(_RELIST_GAP, 4 * (time.monotonic() - began)), _LONGEST_GAP)
                    await asyncio.wait(
                        [ended, self._retired], timeout=gap, return_when=asyncio.FIRST_COMPLETED
                    )
            finally:
                ended.cancel()

    def _upstream_of(self, installed: Installed | None) -> Upstream:
        self.step = _OPENING
        return Upstream(
            self.name,
            self.launch,
            on_change=lambda _: self._wake.set(),
            drain=None,
            timings=self._timings,
            owner=self._owner,
            installed=installed,
            account=self.account,
            roots=self.roots,
            legacy=self._wants_2025,
        )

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


def _same_text(one: Listing, other: Listing) -> bool:
    texts = [{key: item.text for key, item in each.items.items()} for each in (one, other)]
    return texts[0] == texts[1] and one.instructions == other.instructions


async def _until_roots_apply(upstream: Upstream) -> None:
    """Until then, the server would use all of its folders. No message says when it is ready, so it is given time."""
    # It may ask only once it has a call.
    await wait_at_most(upstream.server_requests.keeps_roots, _ASKS_FOR_ROOTS_WITHIN)
    # An answer shows that the server has had the processor meanwhile, however busy the machine is.
    for _ in range(_PINGS_AFTER_ROOTS):
        await asyncio.sleep(0.02)
        with suppress(RpcError):
            async with asyncio.timeout(upstream.launch.server.startup_timeout_sec):
                await upstream.request("ping")
