"""The backend of an adopted server: it offers what the server lists, and sends each call on."""

import asyncio
import contextvars
import functools
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from actum._core.action.declared_errors import ContractError
from actum._core.action.outcome import Failure, Success
from actum._core.action.spec import ActionSpec
from actum._core.call.invocation import Invocation
from actum._core.declare.contract import NAME, Contract
from actum._core.errors import Unavailable
from actum._core.service.backend import Foundation
from actum._core.service.service import Service
from actum._core.tasks.ongoing import OngoingCalls
from actum._log import logger
from actum._os.tasks import detached, outlast
from actum.mcp._adopted.guards import check_names
from actum.mcp._adopted.other_era import must_be_task, replay_of
from actum.mcp._adopted.sdk_server import SdkServer
from actum.mcp._adopted.sessions import MAIN, CallerSessions, SessionOwner
from actum.mcp._adopted.transport import MemoryTransport
from actum.mcp._client.asker import ServerRequests, current_asker
from actum.mcp._client.backend import outcome_of_error, outcome_of_result, request_for
from actum.mcp._client.inbox import Result, UpstreamError
from actum.mcp._client.log import ServerLog
from actum.mcp._client.lost_state import state_is_lost
from actum.mcp._client.relay import Relay
from actum.mcp._client.session.lists import LISTS, key_of
from actum.mcp._client.session.session import ClientSession
from actum.mcp._client.side_calls import SideCall, send_side_call
from actum.mcp._client.transport import Connect
from actum.mcp._relayed import relayed_action
from actum.mcp._relayed_guards import RelayedGuards
from actum.mcp._relayed_server import offers_tasks, server_action

#: A server may announce changes without end. This many seconds pass between two listings.
_LISTING_PAUSE = 0.05
_OBJECT = {"type": "object"}


class AdoptedBackend:
    """The backend of `service`. While it is open, it owns the server's lifespan, its sessions and their tasks."""

    def __init__(self, server: SdkServer, guards: RelayedGuards, options: Mapping[str, Any]) -> None:
        self._server, self._guards = server, guards
        self._contract = "-".join(NAME.findall(options.get("name") or server.name)) or "server"
        self.service: Service = Service(Contract(self._contract), Foundation(self, grace=1), **options)
        self._log = ServerLog(self.service.name, logger)
        self._relay = Relay(self.service.name, is_own=True)
        #: By an action's id, what the server calls it.
        self._own_names: dict[str, str] = {}
        #: The ids of the actions that are known to need 2026 for each call.
        self._only_in_2026: set[str] = set()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Mapping[str, ActionSpec]]:
        async with self._server.running() as serve:
            connect = functools.partial(MemoryTransport, self._server, serve, contextvars.copy_context())
            self._changed, self._ongoing = asyncio.Event(), OngoingCalls(self.service)
            self._sessions = CallerSessions(
                functools.partial(self._new_session, connect), legacy=not self._server.is_modern
            )
            follower = None
            try:
                await self._list(is_first=True)
                follower = detached(self._follow_changes())
                yield self.service.actions
            finally:
                await outlast(detached(self._close(follower)))

    async def run(self, call: Invocation) -> Success | Failure:
        return await self._relay.run(call, self._attempt)

    def client_left(self, identity: object, session_id: bytes) -> None:
        """Implements `KeepsSessions`."""
        if self.service.lifetime.is_open:
            self._sessions.client_left(identity, session_id)

    def _new_session(self, connect: Connect, legacy: bool) -> ClientSession:
        return ClientSession(
            connect,
            self._log,
            on_change=lambda kind: self._changed.set(),
            drain=0,  # The service has waited for its calls.
            legacy=legacy,
            server_requests=ServerRequests(self.service.name, is_own=True),
        )

    async def _list(self, *, is_first: bool = False) -> None:
        """Offer what the server lists now. Raises `UpstreamError`."""
        held = self._sessions.take(MAIN)
        try:
            main = await held.ready()
            listed = {
                key_of(kind, each): each
                for kind, (method, _) in LISTS.items()
                for each in await main.list_all(method)
            }
        finally:
            self._sessions.release(held)
        tools = {name for kind, name in listed if kind == "tools"}
        if is_first:
            check_names(self._guards, self.service.name, tools)
        link = server_action(self._contract, main.capabilities, tools, **self._guards.options(self._contract))
        actions, self._own_names = {link.id: link}, {link.id: ""}
        for key, definition in listed.items():
            kind = LISTS[key[0]][1]
            guards = self._guards.options(self._contract, key[1] if kind == "tool" else None)
            try:
                action = relayed_action(self._contract, kind, definition, **guards)
            except ContractError as error:
                logger.error("[%s] The %s %r is left out. %s", self._log.name, kind, key[1], error)
            else:
                actions[action.id], self._own_names[action.id] = action, key[1]
                # In 2025, only an object can be a structured result.
                if self._server.is_modern and definition.get("outputSchema", _OBJECT).get("type") != "object":
                    self._only_in_2026.add(action.id)
        has_tasks = "tasks" in main.capabilities or offers_tasks(main.capabilities)
        self.service.tasks = self._ongoing if has_tasks else None
        self.service.offer(actions, main.instructions)

    async def _follow_changes(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            try:
                await self._list()
            except UpstreamError as error:
                logger.error("[%s] Its lists have changed, and can't be read. %s", self._log.name, error)
            await asyncio.sleep(_LISTING_PAUSE)

    async def _attempt(self, call: Invocation, is_first: bool) -> Success | Failure:
        owner = MAIN if call.spec.id in self._only_in_2026 else self._sessions.owner_of(call)
        return await self._attempt_in(owner, call, is_first, {})

    async def _attempt_in(
        self, owner: SessionOwner | None, call: Invocation, is_first: bool, more: Mapping[str, Any]
    ) -> Success | Failure:
        """`more` is added to the request's params."""
        held = self._sessions.take(owner)
        try:
            session = await held.ready()
            if held.follows_loss and not isinstance(call, SideCall):  # Nobody reads why a side call failed.
                held.follows_loss = False
                return state_is_lost(self.service.name)
            if (own_name := self._own_names.get(call.spec.id)) is None:
                gone = Unavailable(
                    f"{self.service.name} has changed since this call began. List its tools again."
                )
                return Failure(gone, may_have_run=not is_first)
            result = await _send(session, call, own_name, more)
            return outcome_of_result(result, self._log, _unmasked)
        except UpstreamError as error:
            replay = replay_of(error)
            if owner == MAIN or not (self._server.is_modern and (replay or must_be_task(error))):
                return outcome_of_error(error, self._log, _unmasked)
        finally:
            self._sessions.release(held)
        if not replay:
            self._only_in_2026.add(call.spec.id)
        return await self._attempt_in(MAIN, call, is_first, replay)

    async def _close(self, follower: "asyncio.Task[None] | None") -> None:
        ending = [*self._ongoing.stop(), *self._relay.withdraw_all()]
        if follower is not None:
            follower.cancel()
            ending.append(follower)
        await asyncio.gather(*ending, return_exceptions=True)
        await self._sessions.close()


async def _send(session: ClientSession, call: Invocation, own_name: str, more: Mapping[str, Any]) -> Result:
    if isinstance(call, SideCall):
        return await send_side_call(session, call, own_name)
    request, asker = request_for(call, own_name), current_asker.get()

    def report(done: float, total: float | None, message: str | None) -> None:
        # After a question, `asker.call` is a later round than `call`.
        if asker is not None and asker.call is not None:
            asker.call.report(done, total, message)

    params = {**request.params, **more}
    return await session.request(request.method, params, arguments=request.arguments, progress=report)


def _unmasked(data: bytes) -> bytes:
    """A server in this process was given no secrets to hide."""
    return data
