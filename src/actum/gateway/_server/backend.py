"""One server behind the gateway: which of its tools may serve, and taking a call to it."""

import asyncio
import functools
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from actum import ContractError, Forbidden, Service, TransportError, Unapproved, Unavailable
from actum._core.action.outcome import Failure, Success
from actum._core.action.relayed import McpError
from actum._core.action.spec import ActionSpec
from actum._core.call.interceptors import Interceptor
from actum._core.call.invocation import Invocation
from actum._core.call.telemetry import trace_headers
from actum._core.caller.identity import caller_of, lasting_claims_of
from actum._core.codec.raw_json import JsonObject
from actum._os.tasks import detached, outlast
from actum._os.terminal import visible
from actum.gateway._config.client_file import review_command
from actum.gateway._config.launch import Launch
from actum.gateway._config.server import LIMITS, Remote, Server, plain_name
from actum.gateway._server.approved_tools import guards_in_force, replaced_approvals
from actum.gateway._server.listing import LISTS, TAG, Item, Key, Listing, action_of, approvals_of, is_offered
from actum.gateway._server.processes import Owner, Runner, Runners, log
from actum.gateway._server.work import Work
from actum.governance import Governor, Statement, StoreError
from actum.governance._gate.per_tool import Docket
from actum.mcp._client.inbox import MayHaveRun, NeverSent, RpcError, parse
from actum.mcp._client.requests import TRACE_KEYS

if TYPE_CHECKING:
    from actum.limits import RateLimit

#: The most calls at once, by default. A call to a remote server holds a connection, and all servers share
#: the process's few descriptors.
_MOST_CALLS, _MOST_REMOTE_CALLS = 1024, 128
#: No client has been shown a tool that was never approved. Past this many, a call is told that there is none.
_MOST_NEW = 200
_METHODS = {"tool": "tools/call", "prompt": "prompts/get", "resource": "resources/read"}
_CUT_OFF = "Approval can't be confirmed: the gateway has lost touch with its approval store."


def same_but_for_limits(one: Launch, other: Launch) -> bool:
    return one == _with_limits(other, one.server)


def _with_limits(launch: Launch, of: Server) -> Launch:
    return replace(launch, server=replace(launch.server, **{key: getattr(of, key) for key in LIMITS}))


class _Offer(NamedTuple):
    """An item, and its action under one server's settings."""

    item: Item
    server: Server
    action: ActionSpec


class Member:
    """The backend of one server's service. `_judge` alone decides what is offered and whether a process runs."""

    def __init__(
        self,
        name: str,
        launch: Launch,
        governor: Governor,
        interceptors: Iterable[Interceptor],
        config: Path | None,
        keys: str | None = None,
    ) -> None:
        self.name, self.is_open = name, False
        #: What serves, or will once it is approved.
        self.launch = launch
        self.docket = Docket(governor, name, TAG)
        #: The approval that the offered text comes from.
        self.baseline: Statement | None = None
        #: Set whenever approvals have changed.
        self.decided = asyncio.Event()
        #: Held during a swap.
        self.swapping = asyncio.Lock()
        #: What the log tells an operator to do about a missing approval.
        self.fix = f"Run: {review_command(config, self.docket.store)}" if config else "See Gateway.review."
        #: Who calls on stdio. That is one person, who needs no process besides the main one.
        self.stdio_identities: list[object] = []
        self.runners = Runners(name, self._listed)
        self.service: Service = Service.of(
            self, plain_name(name), interceptors=interceptors, grace=1, keys=keys
        )
        self.service.name = name
        #: An edit that waits to be swapped in. What it leaves out goes at once.
        self._next: Launch | None = None
        #: What calls must pass: the guards of `launch`, and those of the newest approved entry.
        self._guards = launch.server
        self._offers: dict[Key, _Offer] = {}
        self._keys: dict[str, Key] = {}
        #: By rate. The roster keeps them, so that counts outlast an edit.
        self.rate_limits: dict[str, RateLimit] = {}
        self._rate: RateLimit | None = None
        self._work, self._unreported = Work(name), asyncio.Event()
        self._said: str | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Mapping[str, ActionSpec]]:
        async with self.docket.following(self._decided):
            tasks = [
                detached(self._report()),
                detached(self.runners.stop_idle()),
                detached(self._work.watch()),
            ]
            try:
                self.is_open = True
                self.adopt(self.launch)
                yield self.service.actions
            finally:
                self.is_open = False
                for task in tasks:
                    task.cancel()
                live = self.runners.main.statement if self.runners.main else None
                tasks += [detached(self._report_last(live)), *self.runners.stop()]
                await outlast(detached(asyncio.wait(tasks)))

    def adopt(self, launch: Launch, runner: Runner | None = None) -> list[Runner]:
        """Serve `launch` from this step on. Returns the old processes, which finish their calls and then stop."""
        keeps = runner is None and same_but_for_limits(launch, self.launch)
        retired = [] if keeps else self.runners.retire(runner)
        self._settle_on(launch, None)
        return retired

    def await_approval(self, edit: Launch) -> None:
        """What needs no approval applies at once: its limits, and the tools that it leaves out."""
        self._settle_on(_with_limits(self.launch, edit.server), edit)

    def _settle_on(self, launch: Launch, waiting: Launch | None) -> None:
        rate = launch.server.rate
        if rate is not None and rate not in self.rate_limits:
            from actum.limits import RateLimit

            self.rate_limits[rate] = RateLimit(rate)
        self._rate = None if rate is None else self.rate_limits[rate]
        self.launch, self._next = launch, waiting
        for each in self.runners.serving():
            each.launch = launch
        most = _MOST_REMOTE_CALLS if isinstance(launch.server, Remote) else _MOST_CALLS
        self.service.max_in_flight = launch.server.max_in_flight or most
        self._judge()

    def withdraw(self, reason: str) -> None:
        """The server is leaving the gateway."""
        self.is_open = False
        self.service.offer({})
        self.service.cancel_calls(reason)

    async def run(self, call: Invocation) -> Success | Failure:
        # Counted here, a call that a person confirms counts once.
        sending: Awaitable[Success | Failure] = (
            self._send(call) if self._rate is None else self._rate(call, functools.partial(self._send, call))
        )
        return await sending

    async def _send(self, call: Invocation) -> Success | Failure:
        # From the last check until the request counts as running, nothing waits. So no swap comes between.
        runner = await self._started(call)
        if not self._guards.serial:
            return await self._request(call, runner, serial=False)
        async with self._work.turn(functools.partial(self._started, call)) as runner:
            return await self._request(call, runner, serial=True)

    async def _started(self, call: Invocation) -> Runner:
        """The call's runner, once that takes calls."""
        runner = self._runner_for(call)
        while runner.upstream is None:
            runner.users += 1
            try:
                await runner.settled.wait()
            finally:
                runner.users -= 1
            waited, runner = runner, self._runner_for(call)
            if runner is waited and runner.upstream is None and runner.settled.is_set():
                raise Unavailable(f"{self.name} is not running. The gateway's log says why.")
        return runner

    async def _request(self, call: Invocation, runner: Runner, *, serial: bool) -> Success | Failure:
        upstream = runner.upstream
        assert upstream is not None
        kind, name, sent = call.spec.kind, self._check(call, runner), call.meta or {}
        meta = trace_headers() or {key: sent[key] for key in TRACE_KEYS if key in sent}
        if kind == "resource":
            params = {"uri": call.arguments.get("uri"), "_meta": meta}
        else:
            params = {"name": name, "_meta": meta}
        runner.users += 1
        try:
            result = await self._work.request(upstream, call, _METHODS[kind], params, serial=serial)
        except RpcError as error:
            written = upstream.mask.json(error.error.json)
            masked = JsonObject(written, parse(written))
            return Failure(McpError(masked["message"], error=masked))
        except NeverSent as error:
            upstream.log.write(str(error).encode(), logging.WARNING, "A call was not taken. ")
            raise Unavailable(f"{self.name} did not take the call. The gateway's log says why.") from None
        except MayHaveRun as error:
            return Failure(TransportError(f"{self.name}: {error} The call may have run."))
        finally:
            runner.users, runner.used = runner.users - 1, time.monotonic()
        if result.value.get("resultType", "complete") != "complete":
            return Failure(TransportError(f"{self.name} asked for input, which the gateway doesn't relay."))
        written = upstream.mask.json(result.json)
        return Success(written, result.value if written is result.json else parse(written))

    def _runner_for(self, call: Invocation) -> Runner:
        if self.runners.main is None:
            raise Unapproved(self._refusal())
        owner = self._owner_of(call)
        return self.runners.main if owner is None else self.runners.of(owner, self.launch)

    def _owner_of(self, call: Invocation) -> Owner | None:
        """None if the call goes to the main process, which callers share."""
        if self._guards.per_caller is False or any(call.identity is each for each in self.stdio_identities):
            return None
        try:
            caller = caller_of(call.identity)
        except Forbidden:
            raise Forbidden(
                f"{self.name} keeps its callers apart, and the identity has no subject. Have auth give an "
                'actum.Identity, or write "per_caller": false if callers may share what the server keeps.'
            ) from None
        if caller is None and self._guards.per_caller:
            raise Forbidden(
                f"{self.name} has per_caller, and this call has no identity. Give auth=, or --auth."
            )
        return None if caller is None else (caller, lasting_claims_of(call.identity))

    def _check(self, call: Invocation, runner: Runner) -> str:
        """The server's own name for what is called. Much may have changed while the call waited."""
        if not self.docket.is_current:
            raise Unapproved(_CUT_OFF)
        asked, now = call.spec, self.service.actions.get(call.spec.id)
        if now is None or (now is not asked and (now.scopes, now.confirm) != (asked.scopes, asked.confirm)):
            raise Unavailable(f"{self.name} has changed since this call began. List its tools again.")
        if now.withheld is not None:
            raise Unapproved(now.withheld)
        key = self._keys[now.id]
        own = runner.listing.items.get(key) if runner.listing else None
        if own is None or own.text != self._offers[key].item.text:
            raise Unapproved(
                f"This caller's process of {self.name} describes it otherwise than was approved."
            )
        return key[1]

    def _listed(self, runner: Runner) -> None:
        assert runner.listing is not None
        runner.statement = runner.listing.statement(self.docket, runner.launch)
        if runner is self.runners.main:
            self._judge()
        self._unreported.set()

    def _decided(self, revoked: bool) -> None:
        if revoked:
            self.service.cancel_calls(f"An operator has revoked {self.name}.")
            self.runners.stop()
        self._judge()
        self.decided.set()

    def _judge(self) -> None:
        """An approved statement serves whole. Of any other, what equals the newest approval serves."""
        if not self.is_open:
            return
        # The newest entry's own process may never start, and until it does the old one takes the calls.
        if (guards := guards_in_force(self.docket, self.launch.server)) != self._guards:
            self._guards = guards
        approvals = approvals_of(self.docket, self.launch)
        if not approvals and self.runners.main is not None:
            approvals = replaced_approvals(self.docket, self.launch)
        if not approvals:
            self.runners.retire()
        elif self.runners.main is None:
            self.runners.main = self.runners.start(self.launch)
        main = self.runners.main
        live = main.statement if main else None
        self.baseline = live if live in approvals else approvals[-1] if approvals else None
        approved = Listing.in_(self.baseline) if self.baseline else Listing(None, {})
        if main is None:  # What clients were shown still answers, and says why it doesn't serve.
            listing = Listing(None, {key: each.item for key, each in self._offers.items()})
        else:
            listing = main.listing or approved
        hidden = self._offer(listing, approved)
        self._say(live, hidden)
        self._unreported.set()

    def _offer(self, listing: Listing, approved: Listing) -> list[str]:
        """Returns the names of what is hidden for want of approval."""
        actions, hidden, before = {}, [], self._offers
        server, refusal = self._guards, self._refusal()
        self._offers, self._keys = {}, {}
        for key, item in listing.items.items():
            if not is_offered(server, key) or (self._next and not is_offered(self._next.server, key)):
                continue
            pinned, offer = approved.items.get(key), before.get(key)
            if not (is_approved := pinned is not None and pinned.text == item.text):
                hidden.append(key[1])
                # A hidden template refuses all that fits it, so a new one could shut out others' resources.
                is_new = pinned is None and offer is None
                if is_new and (LISTS[key[0]][1] == "resource" or len(hidden) > _MOST_NEW):
                    continue
            if offer is None or offer.item is not item or offer.server is not server:
                offer = None
                with suppress(ContractError):  # An edited prefix, not yet approved, may make a name too long.
                    offer = _Offer(item, server, action_of(self.name, server, key, item.definition))
            if offer is not None:
                action = offer.action
                actions[action.id] = action if is_approved else replace(action, withheld=refusal)
                self._offers[key], self._keys[action.id] = offer, key
        instructions = approved.instructions if approved.instructions == listing.instructions else None
        self.service.offer(actions, instructions and f"# {self.name}\n\n{instructions}")
        return hidden + ["its instructions"] * (listing.instructions != instructions)

    def _refusal(self) -> str:
        if self.docket.is_revoked:
            return f"An operator has revoked {self.name}."
        return f"{self.name} is waiting for an operator to approve this. See `actum gateway review`."

    def _say(self, live: Statement | None, hidden: list[str]) -> None:
        level = logging.WARNING
        if self.baseline is None:
            state = "is revoked" if self.docket.is_revoked else "has no approval for its entry as that is now"
            text = f"It {state}, so it is not started. {self.fix}"
        elif live is None:
            return
        elif live == self.baseline:
            level, text = logging.INFO, f"It serves as approved in {live.digest[:15]}."
        else:
            more = f" and {len(hidden) - 10} more" if len(hidden) > 10 else ""
            names = visible(", ".join(each[:80] for each in hidden[:10])) or "nothing"
            text = f"Its text is not as approved. Hidden: {names}{more}. {self.fix}"
        if text != self._said:
            log(self.name, level, text)
        self._said = text

    async def _report(self) -> None:
        """A server whose text never stops changing is recorded less and less often, or it would fill the store."""
        pause, last = 0.05, -float("inf")
        told: set[Statement] = set()
        fault = None
        while True:
            await self._unreported.wait()
            self._unreported.clear()
            live = self.runners.main.statement if self.runners.main else None
            now = {each.statement for each in self.runners.serving() if each.statement}
            new = now - told - {*self.docket.approvals}
            try:
                if live is not None:
                    await self.docket.report(live)
                for other in new - {live}:
                    await self.docket.propose(other)
            except StoreError as error:
                if str(error) != fault:
                    log(self.name, logging.WARNING, f"Its text will be recorded once this is mended: {error}")
                fault = str(error)
                self._unreported.set()
            else:
                told, fault = now, None
                if not new:
                    continue
            pause = 0.05 if time.monotonic() - last > 120 else min(pause * 2, 60)
            last = time.monotonic()
            await asyncio.sleep(pause)

    async def _report_last(self, live: Statement | None) -> None:
        """A client may end its gateway within moments of a change."""
        if live is not None and live not in self.docket.approvals:
            with suppress(StoreError, TimeoutError):
                await asyncio.wait_for(self.docket.report(live), 2)
