"""One server behind the gateway, as a service: it acts on what is approved, and takes each call to a process."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actum import CallError, Forbidden, Service, Unapproved, Unavailable
from actum._call_log import CallLog
from actum._core.action.outcome import Failure, Success
from actum._core.action.spec import ActionSpec
from actum._core.call.interceptors import Interceptor
from actum._core.call.invocation import Invocation
from actum._core.call.record import CallRecord
from actum._core.caller.identity import CallerKey, caller_key_of
from actum._core.declare.contract import Contract
from actum._core.questions.respondent import ANY_PERSON
from actum._core.service.backend import Foundation
from actum._core.tasks.ongoing import OngoingCalls
from actum._os.tasks import detached, outlast
from actum.gateway._config.client_file import review_command
from actum.gateway._config.launch import Launch
from actum.gateway._config.server import LIMITS, Command, Remote, Server, plain_name
from actum.gateway._login.account import OPERATOR, how_to_log_in
from actum.gateway._login.links import OwnLoginNeeded, send_or_give_link
from actum.gateway._login.server_login import LoginNeeded
from actum.gateway._server.approved_tools import ApprovedTools
from actum.gateway._server.listing import TAG, approvals_of, same_but_for_resources
from actum.gateway._server.process import ServerProcess
from actum.gateway._server.processes import ServerProcesses
from actum.gateway._server.status import StatusReporter
from actum.gateway._server.timings import Timings
from actum.gateway._server.upstream import folders_of
from actum.gateway._server.work import Work
from actum.governance import Governor
from actum.governance._gate.tool_gate import ToolGate
from actum.mcp._client.backend import outcome_of_error, outcome_of_result, request_for
from actum.mcp._client.eras import prefers_2025
from actum.mcp._client.inbox import UpstreamError
from actum.mcp._client.lost_state import state_is_lost
from actum.mcp._client.relay import Relay
from actum.mcp._client.roots import Roots
from actum.mcp._client.side_calls import SideCall, send_side_call
from actum.mcp._protocol.messages import MODERN

if TYPE_CHECKING:
    from actum.gateway._team.logins import CallerLogins
    from actum.limits import RateLimit

#: The most calls at once, by default. A call to a remote server holds a connection, and all servers share
#: the process's few descriptors.
_MOST_CALLS, _MOST_REMOTE_CALLS = 1024, 128


@dataclass
class Shared:
    """What the servers of one gateway have in common."""

    governor: Governor
    interceptors: Sequence[Interceptor]
    keys: str | None
    timings: Timings
    #: The gateway's file, if it has one.
    path: Path | None = None
    #: Open while the gateway runs, if it has one.
    call_log: CallLog | None = None
    #: Set if callers can log in to remote servers as themselves.
    logins: "CallerLogins | None" = None
    #: Who calls on stdio. That is one person, who needs no process besides the main one.
    stdio_identities: list[object] = field(default_factory=list)
    #: By server and rate. They outlast an entry, or removing it and putting it back would reset its counts.
    rate_limits: "dict[tuple[str, str], RateLimit]" = field(default_factory=dict)


class ServerBackend:
    """The backend of one server's `service`. While it is open, it owns the server's processes and tasks."""

    def __init__(self, name: str, launch: Launch, shared: Shared) -> None:
        self.name, self.is_open = name, False
        #: What serves, or will once it is approved.
        self.launch = launch
        self.gate = ToolGate(shared.governor, name, TAG)
        self.tools = ApprovedTools(self.gate, launch.server)
        #: What an operator is told to do about a missing login.
        self.login_fix = how_to_log_in(shared.path, name)
        if shared.logins is not None:
            self.login_fix = f'Each caller gets a link, unless it has "per_caller": false. {self.login_fix}'
        self.processes = ServerProcesses(name, self._listed, shared.timings, self.login_fix)
        #: Set whenever approvals have changed.
        self.decided = asyncio.Event()
        #: Held during a swap.
        self.swapping = asyncio.Lock()
        #: What the log tells an operator to do about a missing approval.
        self.fix = (
            f"Run: {review_command(shared.path, self.gate.store)}" if shared.path else "See Gateway.review."
        )
        self.service: Service = Service(
            Contract(plain_name(name)),
            Foundation(self, name=name, grace=1, gate=self.gate),
            interceptors=shared.interceptors,
            keys=shared.keys,
            on_call=functools.partial(self._log_call, shared.call_log) if shared.call_log else None,
        )
        self.service.tasks = self._ongoing = OngoingCalls(self.service)
        self._shared = shared
        self._status = StatusReporter(self.gate, self.processes, self.fix)
        self._work = Work(name, shared.timings)
        self._relay = Relay(name, lambda: folders_of(self.launch), shared.timings.answer_within)
        self._rate: RateLimit | None = None
        #: An edit that waits to be swapped in, and the launch that a swap is trying now.
        self._edit: Launch | None = None
        self._candidate: Launch | None = None
        #: Clear while a swap is being tried, or is about to be.
        self._tried = asyncio.Event()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Mapping[str, ActionSpec]]:
        async with self.gate.following(self._approvals_changed):
            tasks = [detached(self.processes.stop_idle()), detached(self._work.watch())]
            try:
                self.is_open = True
                self.adopt(self.launch)
                yield self.service.actions
            finally:
                self.is_open = False
                for task in tasks:
                    task.cancel()
                ending = [*tasks, *self._ongoing.stop(), *self._relay.withdraw_all(), *self.processes.stop()]
                self._tried.set()
                await outlast(detached(asyncio.wait(ending)))

    def withdraw(self, reason: str) -> None:
        """The server is leaving the gateway."""
        self.is_open = False
        self.service.offer({})
        self.service.cancel_calls(reason)
        self._relay.withdraw_all()

    @property
    def edit(self) -> Launch | None:
        """An edited entry that waits to be swapped in."""
        return self._edit

    def needs_only_callers_logins(self, process: ServerProcess) -> bool:
        """Whether a main process lacks the operator's login, and callers can do without it.

        They are shown the approved text meanwhile, and each one's own session is checked against that.
        """
        is_shared = process.launch.server.per_caller is False
        return process.login_needed is not None and self._shared.logins is not None and not is_shared

    # Changes of the entry. `swap.py` decides when they happen.

    def adopt(self, launch: Launch, process: ServerProcess | None = None) -> list[ServerProcess]:
        """Serve `launch` from this step on. Returns the old processes, which finish their calls and then stop."""
        keeps = process is None and same_but_for_limits(launch, self.launch)
        retired = [] if keeps else self.processes.retire(process)
        self._settle_on(launch, None)
        self._tried.set()
        return retired

    def await_approval(self, edit: Launch) -> None:
        """What needs no approval applies at once: its limits, and the tools that it leaves out."""
        self._tried.clear()
        self._settle_on(_with_limits(self.launch, edit.server), edit)

    @contextmanager
    def trying(self, launch: Launch) -> Iterator[None]:
        """Around one attempt to swap `launch` in."""
        self._candidate = launch
        self._tried.clear()
        try:
            yield
        finally:
            self._candidate = None
            self._tried.set()

    def _settle_on(self, launch: Launch, edit: Launch | None) -> None:
        self._rate = self._rate_limit(launch.server.rate)
        self.launch, self._edit = launch, edit
        for each in self.processes.serving():
            each.launch = launch
        most = _MOST_REMOTE_CALLS if isinstance(launch.server, Remote) else _MOST_CALLS
        self.service.set_limit(launch.server.max_in_flight or most)
        self._apply_approvals()

    def _rate_limit(self, rate: str | None) -> "RateLimit | None":
        if rate is None:
            return None
        from actum.limits import RateLimit

        if (self.name, rate) not in self._shared.rate_limits:
            self._shared.rate_limits[self.name, rate] = RateLimit(rate)
        return self._shared.rate_limits[self.name, rate]

    # Changes of the text, and of what is approved.

    def _listed(self, process: ServerProcess) -> None:
        assert process.listing is not None
        new, old = process.listing.statement(self.gate, process.launch), process.statement
        # Resources may come and go all the time. While one list of them waits for review, no other is put up.
        approvals = self.gate.approvals
        if old is None or old in approvals or new in approvals or not same_but_for_resources(old, new):
            process.statement = new
        if process is self.processes.main:
            self._apply_approvals()
        self._status.record()

    def _approvals_changed(self, revoked: bool) -> None:
        if revoked:
            self.service.cancel_calls(f"An operator has revoked {self.name}.")
            self._relay.withdraw_all()
            self.processes.stop()
        for process in self.processes.serving():
            if process.listing is not None:
                process.statement = process.listing.statement(self.gate, process.launch)
        self._apply_approvals()
        if self._edit is not None:
            self._tried.clear()
        self.decided.set()

    def _apply_approvals(self) -> None:
        """Start or retire the main process, and offer what may serve."""
        if not self.is_open:
            return
        if not self.tools.approvals_for(self.launch, is_running=self.processes.main is not None):
            self.processes.retire()
        elif self.processes.main is None:
            self.processes.main = self.processes.start(self.launch)
        verdict = self.tools.judge(self.launch, self.processes.main, self._edit)
        self.gate.may_run = verdict.baseline is not None
        self.gate.withhold(verdict.withheld)
        self.service.offer(verdict.actions, verdict.instructions)
        self._status.judged(verdict)

    # A call.

    def run(self, call: Invocation) -> Coroutine[Any, Any, Success | Failure]:
        return self._relay.run(call, self._attempt)

    def _attempt(self, call: Invocation, is_first: bool) -> Awaitable[Success | Failure]:
        send = self._send if self._shared.logins is None else self._send_or_give_link
        if self._rate is None or not is_first:
            return send(call)
        # Counted here, a call counts once, however many questions it has.
        return self._rate(call, functools.partial(send, call))

    def _send_or_give_link(self, call: Invocation) -> Awaitable[Success | Failure]:
        return send_or_give_link(call, self._send, self._shared.timings)

    def _send(self, call: Invocation) -> Awaitable[Success | Failure]:
        # From the last check until the request counts as running, nothing waits. So no swap comes between.
        process = self._process_for(call)
        if process is None or process.upstream is None or self.tools.guards.serial:
            return self._send_when_ready(call)
        return self._request(call, process, serial=False)

    async def _send_when_ready(self, call: Invocation) -> Success | Failure:
        process = await self._started(call)
        if not self.tools.guards.serial:
            return await self._request(call, process, serial=False)
        async with self._work.turn(functools.partial(self._started, call)) as process:
            return await self._request(call, process, serial=True)

    async def _started(self, call: Invocation) -> ServerProcess:
        """The call's process, once that takes calls."""
        waited_for = None
        while True:
            process = self._process_for(call)
            if process is None:
                if self._tried.is_set():
                    raise Unavailable(
                        f"The new entry of {self.name} is not running. The gateway's log says why."
                    )
                await self._tried.wait()
            elif process.upstream is not None:
                return process
            elif process is waited_for and process.settled.is_set():
                if process.login_needed is not None:
                    raise await self._login_refusal(call, process.login_needed)
                raise Unavailable(f"{self.name} is not running. The gateway's log says why.")
            else:
                waited_for = process
                process.users += 1
                try:
                    await process.look_for_login()
                    # A start has a time limit of its own, but an install before it may take many minutes.
                    async with asyncio.timeout(process.launch.server.startup_timeout_sec):
                        await process.settled.wait()
                except TimeoutError:
                    raise Unavailable(f"{self.name} is still starting. Try again later.") from None
                finally:
                    process.users -= 1

    async def _request(self, call: Invocation, process: ServerProcess, *, serial: bool) -> Success | Failure:
        upstream = process.upstream
        assert upstream is not None
        if not self.is_open:
            raise Unavailable(f"{self.name} has left the gateway.")
        own_name = self.tools.check(call, process)
        if process.follows_loss and not isinstance(call, SideCall):  # Nobody reads why a side call failed.
            self.processes.note_told(process)
            return state_is_lost(self.name)
        process.users += 1
        try:
            if isinstance(call, SideCall):
                result = await send_side_call(upstream, call, own_name)
            else:
                process.has_served = True
                result = await self._work.request(upstream, call, request_for(call, own_name), serial=serial)
        except LoginNeeded as needed:
            process.list_again()  # That tells whether only this call needs a login, or the whole server.
            raise await self._login_refusal(call, needed) from None
        except UpstreamError as error:
            return outcome_of_error(error, upstream.log, upstream.mask.json)
        finally:
            process.users, process.used = process.users - 1, time.monotonic()
        return outcome_of_result(result, upstream.log, upstream.mask.json)

    async def _login_refusal(self, call: Invocation, needed: LoginNeeded) -> CallError:
        """What a call is told when the server has not taken it for want of a login."""
        fix, logins = self.login_fix, self._shared.logins
        if needed.login.account is not OPERATOR:
            if logins is not None and (owner := self._owner_of(call)) is not None:
                link = functools.partial(
                    logins.link_for, self.name, needed.login.server, owner, call.identity
                )
                return OwnLoginNeeded(self.name, needed, link)
            fix = (
                "Its operator can let each caller log in, with --issuer and --client-id, "
                'or share one login with all, by writing "per_caller": false.'
            )
        return Unavailable(f"{self.name} did not take the call. {needed} {fix}")

    def _process_for(self, call: Invocation) -> ServerProcess | None:
        """None if the caller needs a new process, and must wait for a swap to get it."""
        if self.processes.main is None:
            raise Unapproved(self.gate.why_withheld)
        if self.tools.reaches_too_far:
            return None
        owner, main, respondent = self._owner_of(call), self.processes.main, call.peer.respondent
        if respondent is None and call.via.protocol != "mcp":
            respondent = ANY_PERSON
        if respondent is None or not respondent.modes:
            return main if owner is None else self._own_process(owner, None)
        is_older, roots = respondent.revision not in (None, MODERN), None
        # Since 2026, a request for suggestions can't ask its client anything.
        has_roots = "roots" in respondent.modes and (is_older or not isinstance(call, SideCall))
        if has_roots and isinstance(self.launch.server, Command):
            if main.upstream is None:  # Only once it runs is it known whether the server keeps roots.
                return main
            if self.processes.keeps_roots(owner):
                roots = self._relay.roots_of_caller()
        process = main if owner is None and roots is None else self._own_process(owner, roots)
        if process is not None and respondent.modes != {"roots"} and prefers_2025(call):
            return self.processes.in_2025(process)
        return process

    def _own_process(self, owner: CallerKey | None, roots: Roots | None) -> ServerProcess | None:
        if self.processes.has(owner, roots):
            return self.processes.of(owner, self.launch, roots=roots)
        if self._is_being_replaced():
            return None
        logins = self._shared.logins
        return self.processes.of(
            owner, self.launch, logins.account_of(owner) if logins and owner else None, roots
        )

    def _is_being_replaced(self) -> bool:
        """Whether another launch is approved and on its way in. Then the old one is started for nobody new."""
        return any(
            each is not None and each.digest != self.launch.digest and approvals_of(self.gate, each)
            for each in (self._edit, self._candidate)
        )

    def _owner_of(self, call: Invocation) -> CallerKey | None:
        """None if the call goes to the main process, which callers share."""
        per_caller = self.tools.guards.per_caller
        if per_caller is False or (per_caller is None and call.identity is None):
            return None
        if any(call.identity is each for each in self._shared.stdio_identities):
            return None
        try:
            owner = caller_key_of(call.identity)
        except Forbidden:
            raise Forbidden(
                f"{self.name} keeps its callers apart, and the identity has no subject. Have auth give an "
                'actum.Identity, or write "per_caller": false if callers may share what the server keeps.'
            ) from None
        if owner is None:
            raise Forbidden(
                f"{self.name} has per_caller, and this call has no identity. Give auth=, or --auth."
            )
        return owner

    def _log_call(self, call_log: CallLog, record: CallRecord) -> None:
        uri, baseline = record.spec.mcp.uri, self.tools.verdict.baseline
        tool = uri.text if uri else record.spec.name
        digest = baseline.digest if baseline else None
        call_log.write(record, {"server": self.name, "tool": tool, "digest": digest})


def same_but_for_limits(one: Launch, other: Launch) -> bool:
    return one == _with_limits(other, one.server)


def _with_limits(launch: Launch, of: Server) -> Launch:
    return replace(launch, server=replace(launch.server, **{key: getattr(of, key) for key in LIMITS}))
