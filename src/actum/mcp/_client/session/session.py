"""Actum's client for one server: its requests, and word of changes, from its start to its end."""

import asyncio
import functools
import itertools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Self

from actum._backoff import Backoff
from actum._os.tasks import detached, outlast
from actum.mcp._client.asker import CALLS, ServerRequests, current_asker, on_behalf_of
from actum.mcp._client.inbox import (
    KINDS,
    Inbox,
    NeverSent,
    OnProgress,
    Refused,
    Result,
    RpcError,
    SessionLost,
    StartFailed,
    TaskCancelled,
    UpstreamError,
)
from actum.mcp._client.log import ServerLog
from actum.mcp._client.session.handshake import Handshake
from actum.mcp._client.session.lists import all_pages
from actum.mcp._client.session.requests import Mirrors, encode, mirrored, mirrors_by_tool
from actum.mcp._client.subscriptions import ServerSubscriptions
from actum.mcp._client.tasks import ServerTasks
from actum.mcp._client.transport import Connect
from actum.mcp._protocol.messages import (
    HEADER_MISMATCH,
    INVALID_REQUEST,
    MODERN,
    UNSUPPORTED_VERSION,
    notification,
)

#: How servers of another revision answer a 2026 request, after a new one has taken over the address.
_OTHER_ERA = (UNSUPPORTED_VERSION, INVALID_REQUEST, -32000)
_OPENINGS = ("server/discover", "initialize")


class ClientSession:
    """One session with one server. Entering starts it, or raises `StartFailed`; it is entered once.

        async with ClientSession(functools.partial(StdioTransport, program), log) as server:
            tools = await server.list_all("tools/list")

    Args:
        connect: Makes the transport.
        log: Gets what the server prints.
        startup_timeout: How many seconds the server may take to start.
        on_change: Called with "tools", "prompts" or "resources" when that list may have changed.
        drain: How long leaving waits for running calls; None is any time. Leaving by an exception doesn't wait.
        probe_wait: Some old servers never answer a method that they don't know, such as the `server/discover`
            that is sent first. After this many seconds, `initialize` is tried too.
        legacy: Speak a revision before 2026, whatever else the server knows.
        server_requests: Answers what the server asks.
    """

    def __init__(
        self,
        connect: Connect,
        log: ServerLog,
        *,
        startup_timeout: float = 60,
        on_change: Callable[[str], object] = lambda kind: None,
        drain: float | None = 10,
        probe_wait: float = 3,
        legacy: bool = False,
        server_requests: ServerRequests | None = None,
    ) -> None:
        self.log = log
        self.server_requests = server_requests or ServerRequests(log.name)
        self._make_transport, self._on_change = connect, on_change
        self._startup_timeout, self._drain = startup_timeout, drain
        self._handshake = Handshake(
            self._ask, lambda: self._transport, log, probe_wait=probe_wait, legacy=legacy
        )
        self._ids = itertools.count(1)
        self._open = False
        self._mirrors: Mirrors = {}
        self._tasks = ServerTasks(
            functools.partial(self._ask_in_session, arguments=None, progress=None),
            self.server_requests.answer,
            lambda: not self._inbox.ended.done(),
        )
        self._running = 0
        self.subscriptions = ServerSubscriptions(
            lambda method, params: self._ask(method, params, self._modern), lambda: self._modern
        )
        self._idle = asyncio.Event()
        self._listener: asyncio.Task[None] | None = None
        #: The newest attempt at a new session, which all the calls that lost the old one share.
        self._renewal: asyncio.Task[None] | None = None
        self._aborted: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        #: Done once the process or session has ended.
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def __aenter__(self) -> Self:
        seconds = self._startup_timeout
        try:
            async with asyncio.timeout(seconds):
                await self._connect()
                if again := await self._handshake.negotiate():
                    await outlast(detached(self._transport.close()))
                    await self._connect()
                    await again()
            self._open = True
            await self._start_listening()
        except BaseException as error:
            reason = None
            if isinstance(error, TimeoutError):
                reason = f"The server did not start in {seconds:g} s. If it is only slow, raise startup_timeout_sec."
            elif isinstance(error, UpstreamError):
                reason = self._explain(error)
            await outlast(detached(self._close()))
            if reason is None:
                raise
            printed = f" It printed: {' | '.join(self.log.last)}" if self.log.last else ""
            failure = StartFailed(reason + printed)
            failure.retry_after = error.retry_after if isinstance(error, UpstreamError) else None
            raise failure from None
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._open = False
        self.subscriptions.lose()  # They move to its successor now, however long its calls go on.
        try:
            if kind is None and self._running:
                self._idle.clear()
                idle = asyncio.ensure_future(self._idle.wait())
                try:
                    await asyncio.wait(
                        [idle, self._aborted], timeout=self._drain, return_when=asyncio.FIRST_COMPLETED
                    )
                finally:
                    idle.cancel()
        finally:
            await outlast(detached(self._close()))

    @property
    def version(self) -> str:
        """The revision in use."""
        return self._handshake.version

    @property
    def instructions(self) -> str | None:
        return self._handshake.instructions

    @property
    def capabilities(self) -> Mapping[str, Any]:
        return self._handshake.capabilities

    @property
    def _modern(self) -> bool:
        return self._handshake.version == MODERN

    @property
    def alive(self) -> bool:
        """Whether a request would be sent."""
        return self._open and not self._inbox.ended.done()

    async def ended(self) -> str:
        """Wait until the connection can serve no more, and return why. Leave the block then, to clean up."""
        return await asyncio.shield(self._inbox.ended)

    def abort(self, reason: str) -> None:
        """Fail the running requests, and have the connection's owner close it."""
        self._inbox.end(reason)
        self._aborted.cancel()

    async def request(
        self,
        method: str,
        params: Mapping[str, Any] | None = None,
        *,
        arguments: bytes | None = None,
        progress: OnProgress | None = None,
    ) -> Result:
        """Raises `RpcError`, `NeverSent` or `MayHaveRun`. Cancelling tells the server, and waits for nothing.

        Args:
            params: Of its `_meta`, only the trace context and the idempotency key are sent.
            arguments: JSON that is sent as the `arguments` of the params, as it is written.
        """
        self._admit()
        try:
            return await self._ask_to_the_end(method, params, arguments, progress)
        finally:
            self._release()

    def start_request(
        self, method: str, params: Mapping[str, Any], *, arguments: bytes | None, progress: OnProgress | None
    ) -> asyncio.Task[Result]:
        """`request`, in a task of its own. It counts as running from now, so leaving the block waits for it."""
        self._admit()
        ask = functools.partial(self._ask_to_the_end, method, params, arguments, progress)
        task = detached(on_behalf_of(current_asker.get(), ask))
        task.add_done_callback(lambda _: self._release())
        return task

    async def list_all(self, method: str, *, stop_after: int | None = None) -> list[Any]:
        """Every item of a list such as "tools/list", unchecked. Empty, if the server has no such list.

        Once there are more than `stop_after`, no further page is asked for.
        """
        if method.partition("/")[0] not in self.capabilities:
            return []
        try:
            items = await all_pages(self.request, method, stop_after)
        except RpcError as error:
            if self._modern and error.code in _OTHER_ERA:
                self._inbox.end(self._explain(error))
            raise
        if method == "tools/list" and self._modern and self._transport.is_http:
            self._mirrors = mirrors_by_tool(items)
        if method == "tools/list" and not self._modern:
            self._tasks.note_tools(items)
        return items

    def _admit(self) -> None:
        if not self.alive:
            raise NeverSent("The server is not running.")
        self._running += 1

    def _release(self) -> None:
        self._running -= 1
        if not self._running:
            self._idle.set()

    async def _ask_to_the_end(
        self,
        method: str,
        params: Mapping[str, Any] | None,
        arguments: bytes | None,
        progress: OnProgress | None,
    ) -> Result:
        """If the server answers with a task, this follows that to its result."""
        if method == "tools/call" and params and params.get("name") in self._tasks.required_for:
            result = await self._ask_in_session(method, {**params, "task": {}}, arguments, progress)
            if "task" in result.value:
                return await self._follow_older_task(result.value["task"], progress)
            return result
        result = await self._ask_in_session(method, params, arguments, progress)
        if result.value.get("resultType") == "task":
            return await self._tasks.follow(result.value, progress, modern=True)
        return result

    async def _follow_older_task(self, started: object, progress: OnProgress | None) -> Result:
        """The server may ask for its task between two polls too, so the call counts as running throughout."""
        number, has_ended = next(self._ids), False
        self.server_requests.call_began(number, current_asker.get())
        try:
            result = await self._tasks.follow(started, progress, modern=False)
            has_ended = True
            return result
        except (RpcError, TaskCancelled):
            has_ended = True
            raise
        finally:
            self.server_requests.call_ended(number, is_answered=has_ended)

    async def _ask_in_session(
        self,
        method: str,
        params: Mapping[str, Any] | None,
        arguments: bytes | None,
        progress: OnProgress | None,
    ) -> Result:
        """If the server has forgotten the session, this begins another and asks once more."""
        if self._inbox.ended.done():
            raise NeverSent(self._inbox.ended.result())
        renewal = self._renewal
        stale = renewal is not None and not renewal.done()
        try:
            return await self._ask(method, params, self._modern, arguments, progress)
        except SessionLost:
            if self._renewal is None or (self._renewal is renewal and not stale):
                self._renewal = detached(self._renew())
            await asyncio.wait([self._renewal])
        if self._inbox.ended.done():
            raise NeverSent(self._inbox.ended.result())
        try:
            return await self._ask(method, params, False, arguments, progress)
        except SessionLost as lost:
            raise lost.otherwise from None

    async def _ask(
        self,
        method: str,
        params: Mapping[str, Any] | None,
        modern: bool,
        arguments: bytes | None = None,
        progress: OnProgress | None = None,
    ) -> Result:
        inbox, transport, request = self._inbox, self._transport, next(self._ids)
        asker = current_asker.get() if method in CALLS else None
        data, values = encode(
            request, method, params, arguments, modern=modern, progress=progress is not None, asker=asker
        )
        headers: dict[str, str] | None = {} if method == "initialize" else None
        if modern and self._transport.is_http:
            headers = mirrored(method, params or {}, values, self._mirrors)
        answer = inbox.waiting[request] = inbox.ended.get_loop().create_future()
        if progress is not None:
            inbox.progress[request] = progress
        if may_ask := not modern and method in CALLS:
            self.server_requests.call_began(request, asker)
        try:
            return await transport.exchange(data, answer, headers)
        except RpcError as error:
            if method == "tools/call" and error.code in (HEADER_MISMATCH, UNSUPPORTED_VERSION):
                inbox.changed("tools")  # The server is not what it was. Listing again finds out what it is.
            raise
        except asyncio.CancelledError:
            # On HTTP since 2026, closing the response is what cancels.
            if headers is None and method not in _OPENINGS and not inbox.ended.done():
                transport.tell(notification("notifications/cancelled", {"requestId": request}))
            raise
        finally:
            del inbox.waiting[request]
            inbox.progress.pop(request, None)
            if may_ask:
                self.server_requests.call_ended(request, is_answered=answer.done() and not answer.cancelled())

    async def _connect(self) -> None:
        self._inbox = Inbox(self.log, self._changed, self.server_requests)
        self._inbox.updated = self.subscriptions.updated
        self._inbox.is_for_resources = self.subscriptions.acknowledged
        self._transport = self._make_transport(self._inbox)
        await self._transport.open()

    async def _renew(self) -> None:
        try:
            async with asyncio.timeout(self._startup_timeout):
                await self._handshake.initialize()
        except Exception as error:
            reason = self._explain(error) if isinstance(error, UpstreamError) else type(error).__name__
            self._inbox.end(f"The server ended the session, and began no other. {reason}")
        else:
            await self._start_listening()
            self.subscriptions.lose()
            self._inbox.changed(*KINDS)

    async def _start_listening(self) -> None:
        """Waits a moment for the server to agree, so that no change falls between this and a first list."""
        await _stop(self._listener)
        changing = [
            kind
            for kind in KINDS
            if isinstance(each := self.capabilities.get(kind), dict) and each.get("listChanged")
        ]
        wanted = {"notifications": {f"{kind}ListChanged": True for kind in changing}}
        watch: Callable[[], Awaitable[object]] | None = None
        if self._modern:
            watch = (lambda: self._ask("subscriptions/listen", wanted, True)) if changing else None
        elif self._transport.is_http:
            watch = self._transport.watch
        if watch is not None:
            ready = asyncio.get_running_loop().create_future()
            self._listener = detached(self._listen(watch, ready))
            await asyncio.wait([ready, self._listener], timeout=1, return_when=asyncio.FIRST_COMPLETED)
            ready.cancel()

    async def _listen(self, watch: Callable[[], Awaitable[object]], ready: asyncio.Future[None]) -> None:
        backoff, worked = Backoff(0.2, 30, calm_after=30), False

        def listening() -> None:
            nonlocal worked
            worked = True
            if ready.done():
                self._inbox.changed(*KINDS)  # Whatever changed while nothing listened was never told.
                self.subscriptions.updated(None)
            else:
                ready.set_result(None)

        self._inbox.listening = listening
        while not self._inbox.ended.done():
            asked = None
            try:
                await watch()
            except UpstreamError as error:
                asked = error.retry_after
                if asked is None and isinstance(error, RpcError | Refused | SessionLost):
                    if worked:  # The server is another now. Listing again finds out what it is.
                        self._inbox.changed(*KINDS)
                    return
            await asyncio.sleep(max(asked or 0, backoff.pause()))

    def _changed(self, kind: str) -> None:
        if self._open and kind in self.capabilities:
            self._on_change(kind)

    def _explain(self, error: UpstreamError) -> str:
        if isinstance(error, RpcError):
            return f"The server answered with error {error.code}: {self.log.clean(error.message)}"
        return (
            self._inbox.ended.result()
            if self._inbox.ended.done() and not self._transport.is_http
            else str(error)
        )

    async def _close(self) -> None:
        self._open = False
        try:
            await _stop(self._renewal)
            await _stop(self._listener)
            await self._tasks.close()
            self._inbox.end("The server was stopped.")
            await self.subscriptions.close()
            await self.server_requests.close()
            await self._transport.close()
        finally:
            self.closed.set_result(None)


async def _stop(task: asyncio.Task[None] | None) -> None:
    if task is not None:
        task.cancel()
        await asyncio.wait([task])
