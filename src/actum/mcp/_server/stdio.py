"""MCP over standard input and output: one message a line."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from msgspec.structs import replace

from actum import TooLarge
from actum._core.questions.respondent import Mode
from actum._log import logger
from actum._os.signals import end_calls, on_shutdown_signal
from actum._os.stdout import reserve_stdin, reserve_stdout
from actum._os.tasks import keep, outlast
from actum.mcp._protocol.dispatch import LEGACY_LISTEN, Protocol
from actum.mcp._protocol.messages import INVALID_REQUEST, ProtocolError, RequestId
from actum.mcp._protocol.request import Sender
from actum.mcp._protocol.results import ToolCall, answer
from actum.mcp._protocol.steps import Batch, Cancel, Later, Listen, Reply, Response
from actum.mcp._protocol.subscribing import Subscribe
from actum.mcp._server import calls as _calls
from actum.mcp._server.calls import Listener
from actum.mcp._server.pipes import LineReader, LineWriter
from actum.mcp._server.questions import introduce, outcome_with_questions
from actum.mcp._server.subscriptions import Subscriptions
from actum.mcp._server.table import ToolTable
from actum.mcp._server.turns import Turns

_MOST_LISTENERS = 1024
#: How long the last messages may wait for a client that isn't reading.
_LAST_WRITE = 1.0


class StdioConnection:
    def __init__(
        self, protocol: Protocol, table: ToolTable, identity: Any, max_line: int, send_timeout: float | None
    ) -> None:
        self._protocol = protocol
        self._table = table
        self._sender = Sender(identity)
        self._max_line = max_line
        self._calls = _calls.OpenCalls()
        #: The kinds of question that a 2025 client can answer.
        self._modes: frozenset[Mode] = frozenset()
        self._listeners: dict[RequestId | None, Listener] = {}
        #: A 2025 client's. Each 2026 stream has its own.
        self._subscriptions = Subscriptions(_calls.outcome_of)
        self._call_tasks: set[asyncio.Future[Any]] = set()
        self._listener_tasks: set[asyncio.Future[Any]] = set()
        self._ended = asyncio.Event()
        self._writer = LineWriter(reserve_stdout().fileno(), self._client_gone, send_timeout)
        self._turns = Turns(self._writer)

    async def serve(self, grace: float) -> None:
        """Until the input ends or SIGTERM comes. Calls then have `grace` seconds to finish."""
        reader = LineReader(
            reserve_stdin(), self._max_line, self._receive, self._ended.set, self._turns, self._writer
        )
        with on_shutdown_signal(self._ended.set, instead_of_exit=True):
            try:
                await self._ended.wait()
                self._calls.end_input()
                if self._call_tasks:
                    await asyncio.wait(self._call_tasks, timeout=grace)
            finally:
                self._ended.set()
                reader.close()
                await outlast(asyncio.ensure_future(self._close(grace)))
        self._writer.check()

    async def _close(self, grace: float) -> None:
        self._calls.end_input()
        end_calls(self._calls)
        self._writer.stop_holding_back()
        await self._subscriptions.close()
        if self._call_tasks:
            await asyncio.wait(self._call_tasks)
        for listener in self._listeners.values():
            listener.end()
        try:
            async with asyncio.timeout(max(grace, _LAST_WRITE)):
                await asyncio.gather(*self._listener_tasks)
                await self._writer.flush()
        except TimeoutError:
            logger.warning("The client did not read the last answers within the grace time")
        self._writer.close()

    def _client_gone(self) -> None:
        for call in self._calls:
            call.leave()
        self._ended.set()

    def _receive(self, line: bytes | None) -> None:
        if self._ended.is_set():
            return None
        if line is None:
            error = TooLarge(f"The line is over {self._max_line} bytes. Send less, or raise max_line.")
            return self._refuse(None, error.reason, error.to_json())
        match self._protocol.receive(line, self._sender):
            case ToolCall(id=request) | Listen(id=request) if (
                b"",
                request,
            ) in self._calls or request in self._listeners:
                self._refuse(request, "A request with this id is still open. Use another id.")
            case ToolCall() as step:
                if step.entry.action.native:
                    introduce(step, self._modes, self)
                self._calls.add((b"", step.id), step.call)
                if (token := step.progress_token) is not None:
                    step.call.peer.progress = _calls.progress_to(self._send_progress, token)
                keep(asyncio.create_task(self._answer(step)), self._call_tasks)
            case Reply() as step:
                self._writer.write(step.body)
                if step.opens_session:
                    self._modes = step.modes
                    self._sender = replace(self._sender, agreed=step.opens_session, client=step.client)
                if step.opens_session and None not in self._listeners:
                    self._listen(LEGACY_LISTEN)
            case Later() as step:
                keep(asyncio.create_task(self._write_when_done(step.reply(None))), self._call_tasks)
            case Batch() as step:
                introduce(step, self._modes, self)
                answering = _calls.answer_batch(step, self._calls, b"", self._send_progress, self._turns.take)
                keep(asyncio.create_task(self._write_when_done(answering)), self._call_tasks)
            case Response() as step:
                self._calls.respond(b"", step, self._sender.identity)
            case Subscribe() as step:
                answered = self._subscriptions.answer(step)
                keep(asyncio.create_task(self._write_when_done(answered)), self._call_tasks)
            case Listen() as step:
                self._listen(step)
            case Cancel(id=request) if request in self._listeners:
                self._listeners.pop(request).drop()
            case Cancel(id=request):
                self._calls.cancel((b"", request), self._sender.identity)

    def _refuse(self, request: RequestId | None, reason: str, data: Any = None) -> None:
        self._writer.write(ProtocolError(INVALID_REQUEST, reason, data=data).encode(request))

    def _send_progress(self, message: bytes) -> None:
        if not self._writer.is_backed_up:
            self._writer.write(message)

    async def _answer(self, request: ToolCall) -> None:
        if self._modes and not request.modern:
            key = (b"", request.id)
            outcome = await outcome_with_questions(
                request, self._modes, self._calls, key, self._writer.write, run=self._turns.take
            )
        else:
            outcome = await self._turns.take(request)
        if self._calls.remove((b"", request.id), request.call):
            self._writer.write(answer(request, outcome))

    async def _write_when_done(self, answering: Awaitable[bytes | None]) -> None:
        if answers := await answering:
            self._writer.write(answers)

    def _listen(self, listen: Listen) -> None:
        if len(self._listeners) >= _MOST_LISTENERS:
            return self._refuse(listen.id, f"{_MOST_LISTENERS} streams are open. Cancel one first.")
        if listen.first is not None:
            self._writer.write(listen.first)
        session = self._subscriptions if listen.id is None else None
        listener = self._listeners[listen.id] = Listener(self._table, listen, session)
        keep(asyncio.create_task(listener.run(self._send)), self._listener_tasks)

    async def _send(self, message: bytes) -> None:
        self._writer.write(message)
        await self._writer.flush()
