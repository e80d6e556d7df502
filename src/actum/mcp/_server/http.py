"""MCP over Streamable HTTP. Only a 2025 subscription outlasts its request, so any worker can answer the next."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import partial
from types import MethodType
from typing import Any

from starlette.types import Receive, Scope, Send

from actum import CallError, ContractError, Forbidden, MethodNotAllowed
from actum._core.action.outcome import Failure, Success
from actum._core.action.spec import ActionSpec
from actum._core.questions.respondent import Mode
from actum._core.service.lifetime import Lifetime
from actum._core.service.service import Service
from actum._log import logger
from actum._os.signals import on_shutdown_signal
from actum._served import Served
from actum.http._auth.enclosure import ENCLOSURE, Enclosure
from actum.http._guard import Guard, Settings
from actum.http._part import Part, clean_path
from actum.http._wire import (
    JSON,
    PIECE,
    Headers,
    check_json,
    disconnected,
    failure_headers,
    read_body,
    send_body,
    send_bytes,
    send_failure,
    send_json,
)
from actum.mcp._protocol.dispatch import Protocol
from actum.mcp._protocol.messages import (
    INVALID_REQUEST,
    LEGACY,
    MODERN,
    MODERN_HEADER,
    PROGRESS_KEY,
    ProtocolError,
)
from actum.mcp._protocol.request import Sender
from actum.mcp._protocol.results import ToolCall, answer, lacks_capability
from actum.mcp._protocol.steps import Batch, Cancel, Later, Listen, Reply, Response, Step
from actum.mcp._protocol.subscribing import Subscribe
from actum.mcp._relayed_server import KeepsSessions
from actum.mcp._server import calls as _calls
from actum.mcp._server.events import EventStream, Listeners
from actum.mcp._server.file_links import url_of
from actum.mcp._server.questions import introduce, outcome_with_questions
from actum.mcp._server.session_ids import facts_in, new_session_id
from actum.mcp._server.table import ToolTable

_NO_MODES: frozenset[Mode] = frozenset()
_REVISIONS = {each.encode(): each for each in LEGACY}


class McpEndpoint(Part):
    """What `McpServer.http` returns."""

    def __init__(
        self,
        server: Served,
        protocol: Protocol,
        table: ToolTable,
        *,
        actions: list[ActionSpec],
        serving: Callable[[Callable[[], None]], AbstractAsyncContextManager[None]],
        needed: list[Lifetime],
        path: str,
        max_streams: int,
        sticky: bool | None,
        settings: Settings,
    ) -> None:
        """`serving` holds the server open for a lifespan. `needed` is what must be open to list its tools."""
        self._server, self._protocol, self._table = server, protocol, table
        self._serving, self._needed = serving, needed
        self.sticky = sticky
        self._open_calls = _calls.OpenCalls()
        #: The app that this is in, if any. A file that is too large for a model is linked to at its routes.
        self._app: Part = self
        self._guard = Guard(self._handle, needs=self._needs, **settings)
        self._listeners = Listeners(table, max_streams, self._guard.send_timeout)
        self._guard.check_reachable(actions, "mcp")
        super().__init__({path: self._guard}, urls=[("MCP", clean_path(path) or "/")])

    def added_to(self, app: Part) -> None:
        self._app = app

    def services(self) -> list[Service]:
        return self._server.services()

    def contents(self) -> list[Served]:
        return [self._server]

    def expect_one_process(self) -> None:
        if self.sticky is None:
            self.sticky = True

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        async with self._serving(self._listeners.end):
            try:  # Learned actions are known only now. One that is out of reach doesn't stop the others.
                self._guard.check_reachable((each.action for each in self._table.entries.values()), "mcp")
            except ContractError as error:
                logger.error("%s", error)
            with self._listeners.until_shutdown(), on_shutdown_signal(self._open_calls.end_questions):
                yield

    async def open_for_request(self) -> None:
        for lifetime in self._unopened():
            await lifetime.open_for_call()

    def _unopened(self) -> list[Lifetime]:
        """What the tool list depends on, and no lifespan has opened."""
        return [each for each in self._needed if not each.is_open and not each.is_closing]

    async def _open_what_can_be(self) -> None:
        for lifetime in self._unopened():
            try:
                await lifetime.open_for_call()
            except Exception:  # The other tools are still served, and the next request tries again.
                logger.exception("%s could not be opened", lifetime.name)

    def _needs(self, scope: Scope) -> tuple[str, ...]:
        """Only 2026 clients name their tool in a header. A server that hides tools tells strangers nothing."""
        table, name = self._table, dict(scope["headers"]).get(b"mcp-name", b"")
        entry = None if table.hides_forbidden else table.entries.get(name.decode("latin-1"))
        return entry.action.scopes if entry else ()

    async def _handle(
        self, scope: Scope, receive: Receive, send: Send, headers: Headers, identity: Any
    ) -> None:
        for lifetime in self._needed:
            if not lifetime.is_open:
                await self._open_what_can_be()
                break
        if scope["method"] != "POST":
            return await self._not_a_post(scope, receive, send, headers, identity)
        try:
            if headers.get(b"content-type") != JSON[1]:
                check_json(headers)
            body = await read_body(receive, headers, self._guard.max_body, self._guard.body_timeout)
        except CallError as error:
            return await send_failure(send, error)
        sender = Sender(identity, headers, self._guard.auth is not None, bool(self.sticky))
        if (version := headers.get(b"mcp-protocol-version")) != MODERN_HEADER:
            facts = facts_in(headers.get(b"mcp-session-id", b""))
            sender.agreed, sender.client = _REVISIONS.get(version or facts.revision), facts.client
        step = self._protocol.receive(body, sender)
        if type(step) is ToolCall:
            await self._call(step, scope, receive, send, headers)
        else:
            await self._take(step, scope, receive, send, headers, identity)

    async def _take(
        self, step: Step, scope: Scope, receive: Receive, send: Send, headers: Headers, identity: Any
    ) -> None:
        """Any step but a call."""
        if isinstance(step, Reply):
            session = (
                [(b"mcp-session-id", new_session_id(step.opens_session, step.modes, step.client))]
                if step.opens_session
                else ()
            )
            await send_json(send, step.status, step.body, session, self._guard.send_timeout)
        elif isinstance(step, Later):
            body = await step.reply(partial(url_of, self._app, scope))
            await send_json(send, 200, body, (), self._guard.send_timeout)
        elif isinstance(step, Batch):
            await self._batch(step, send, headers, scope.get(ENCLOSURE))
        elif isinstance(step, Listen):
            await self._listeners.serve(step, receive, send)
        elif isinstance(step, Subscribe):
            body = await self._listeners.subscribe(step, headers.get(b"mcp-session-id"))
            await send_json(send, 200, body, (), self._guard.send_timeout)
        else:
            if isinstance(step, Cancel):
                self._open_calls.cancel((headers.get(b"mcp-session-id", b""), step.id), identity)
            elif isinstance(step, Response):
                self._open_calls.respond(headers.get(b"mcp-session-id", b""), step, identity)
            await send_bytes(send, 202, b"")

    async def _not_a_post(
        self, scope: Scope, receive: Receive, send: Send, headers: Headers, identity: Any
    ) -> None:
        listens = scope["method"] == "GET" and b"text/event-stream" in headers.get(b"accept", b"").lower()
        version = headers.get(b"mcp-protocol-version", b"").decode("latin-1")
        takes_get = self._protocol.legacy and self._listeners.most
        if listens and takes_get and version != MODERN:
            return await self._listeners.serve_session(
                headers.get(b"mcp-session-id", b""), identity, receive, send
            )
        # The id stays valid, since no process could tell the others. So the answer is 405 all the same.
        if scope["method"] == "DELETE" and (session := headers.get(b"mcp-session-id")):
            for service in self.services():
                if isinstance(backend := service.limited_by.backend, KeepsSessions):
                    backend.client_left(identity, session)
        error = MethodNotAllowed(
            "This is an MCP endpoint. POST a JSON-RPC message, or connect an MCP client."
        )
        await send_failure(send, error, [(b"allow", b"GET, POST" if takes_get else b"POST")])

    async def _batch(self, batch: Batch, send: Send, headers: Headers, enclosure: Enclosure | None) -> None:
        if enclosure and enclosure.may_hold_work and sum(type(step) is ToolCall for step in batch.steps) > 1:
            reason = "These calls would share one transaction. Send each in a request of its own."
            return await send_json(send, 400, ProtocolError(INVALID_REQUEST, reason).encode(None))
        # With no session, nobody can cancel its calls.
        session = headers.get(b"mcp-session-id") or os.urandom(16)
        introduce(batch, facts_in(session).modes, session)
        answers = await _calls.answer_batch(batch, self._open_calls, session, run=_call_maker(enclosure))
        if answers:
            return await send_json(send, 200, answers, (), self._guard.send_timeout)
        await send_bytes(send, 202, b"")

    async def _call(
        self, request: ToolCall, scope: Scope, receive: Receive, send: Send, headers: Headers
    ) -> None:
        call, stream, enclosure = request.call, None, scope.get(ENCLOSURE)
        run = _calls.outcome_of if enclosure is None else _call_maker(enclosure)
        if PROGRESS_KEY in request.meta and request.progress_token is not None and _accepts_events(headers):
            stream = EventStream(send, self._guard.send_timeout)
            call.peer.progress = _calls.progress_to(stream.push, request.progress_token)
        session, modes, may_ask = None, _NO_MODES, False
        if request.modern:
            call.peer.gone = MethodType(disconnected, receive)  # As `partial`, in half the time.
        # A 2025 client cancels by a notification in its session, and never by disconnecting.
        elif session := headers.get(b"mcp-session-id"):
            modes = facts_in(session).modes
            may_ask = bool(modes) and self._may_ask(request, headers, enclosure)
        if request.entry.action.native:
            # A relayed task lives in this process, and would outlast what `auth` has opened for the request.
            request.may_be_task = bool(self.sticky) and enclosure is None
            # Roots that can't be asked for still count. The call is then refused, and doesn't go on without them.
            introduce(request, modes if may_ask else modes & {"roots"}, session)
        try:
            if session:
                self._open_calls.add((session, request.id), call)
            try:
                if session and may_ask:
                    if stream is None:
                        stream = EventStream(send, self._guard.send_timeout, keeps_alive=False)
                    waiting = partial(self._asking, request, stream, receive)
                    key = (session, request.id)
                    outcome = await outcome_with_questions(
                        request, modes, self._open_calls, key, stream.push, waiting, run
                    )
                else:
                    outcome = await run(request)
            finally:
                is_wanted = not session or self._open_calls.remove((session, request.id), request.call)
            if request.entry.action.returns == "file" and isinstance(outcome, Success):
                request.file_url = url_of(self._app, scope, request, outcome)
            message = answer(request, outcome)
            if not is_wanted or (stream is not None and stream.is_used):
                stream = stream or EventStream(send, self._guard.send_timeout)
                return await stream.finish(message if is_wanted else None)
        finally:
            if stream is not None:
                stream.close()
        status, extra = 200, [JSON, (b"content-length", b"%d" % len(message))]
        if isinstance(outcome, Failure):
            extra += failure_headers(error := outcome.error)
            if isinstance(error, Forbidden) and error.scopes:
                status, extra = 403, extra + self._guard.challenge(error, call.identity)
            elif lacks_capability(request, outcome):
                status = 400
        await send({"type": "http.response.start", "status": status, "headers": extra})
        if len(message) > PIECE:
            return await send_body(send, message, self._guard.send_timeout)
        await send({"type": "http.response.body", "body": message})

    def _may_ask(self, request: ToolCall, headers: Headers, enclosure: Enclosure | None) -> bool:
        """Whether a 2025 client can be asked a question while this request waits."""
        if enclosure and enclosure.may_hold_work and request.call.spec.asks and not request.call.spec.task:
            return False  # The handler would run again in the same transaction, and its first run be committed too.
        return bool(self.sticky) and _accepts_events(headers)

    @contextmanager
    def _asking(self, request: ToolCall, stream: EventStream, receive: Receive) -> Iterator[None]:
        """A stream can't be resumed, so a question whose stream is cut would be answered in vain."""
        call, watcher = request.call, asyncio.create_task(disconnected(receive))

        def end_question(_: object) -> None:
            # The watcher is cancelled once this question is answered, and must not then end the next one.
            if not watcher.cancelled():
                self._open_calls.end_questions(call)

        watcher.add_done_callback(end_question)
        stream.keep_alive()
        try:
            yield
        finally:
            watcher.cancel()


def _call_maker(enclosure: Enclosure | None) -> Callable[[ToolCall], Awaitable[Success | Failure]]:
    """What makes a request's call, so that an `auth` which stays open is told of the outcome."""
    if enclosure is None:
        return _calls.outcome_of
    return lambda request: enclosure.run(request.call, partial(_calls.outcome_of, request))


def _accepts_events(headers: Headers) -> bool:
    accepted = headers.get(b"accept", b"*/*").lower()
    return accepted.find(b"text/event-stream") >= 0 or b"*/*" in accepted
