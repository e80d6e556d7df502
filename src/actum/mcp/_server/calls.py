"""What a client has open, on either transport: its calls, and its waits for changes."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from actum import Cancelled, Forbidden, InputRequired
from actum._core.action.outcome import Failure, Success
from actum._core.call.invocation import Invocation
from actum._core.call.request import McpRequest
from actum._core.call.telemetry import is_observed
from actum._core.caller.identity import caller_of
from actum._core.task_tools import is_task_tool, use_task_tool
from actum._core.tasks.following import start_and_wait
from actum._os.tasks import cancel_all
from actum.mcp._protocol import messages as _messages
from actum.mcp._protocol.messages import RequestId
from actum.mcp._protocol.results import ToolCall, answer, error_code
from actum.mcp._protocol.steps import Batch, Cancel, Listen, Reply, Response, Step
from actum.mcp._protocol.subscribing import updated
from actum.mcp._relayed_server import NO_SUGGESTIONS, SuggestionCall
from actum.mcp._server.subscriptions import Subscriptions
from actum.mcp._server.table import ToolTable

VIEW_CLOSED = "The view that offered this tool was closed."

#: A session, and a request's id in it. Standard input is one session, with no name.
Key = tuple[bytes, RequestId]


class OpenCalls:
    """A session's id is stored only while it has a call here."""

    _is_deaf = False

    def __init__(self) -> None:
        #: The calls whose answers are still wanted.
        self._wanted: dict[Key, list[Invocation]] = {}
        #: Every call. One that can't be cancelled goes on after its client has given it up.
        self._all: set[Invocation] = set()
        #: By the id of each open question: the call that asks it, and what takes the client's response.
        self.questions: dict[RequestId, tuple[Key, Invocation, asyncio.Future[bytes]]] = {}

    def __contains__(self, key: object) -> bool:
        return key in self._wanted

    def __iter__(self) -> Iterator[Invocation]:
        return iter(list(self._all))

    def add(self, key: Key, call: Invocation) -> None:
        self._wanted.setdefault(key, []).append(call)
        self._all.add(call)

    def remove(self, key: Key, call: Invocation) -> bool:
        """True if its client still wants the answer."""
        self._all.discard(call)
        return self._unwant(key, call)

    def cancel(self, key: Key, identity: object) -> None:
        for call in list(self._wanted.get(key, ())):
            if _is_same(call.identity, identity) and self._unwant(key, call):
                call.peer.progress = None
                call.leave()
                self.end_questions(call)

    @contextmanager
    def asking(self, key: Key, call: Invocation, number: str) -> Iterator[asyncio.Future[bytes]]:
        """The response to come. It is cancelled if the call is given up."""
        response = asyncio.get_running_loop().create_future()
        if self._is_deaf or call not in self._wanted.get(key, ()):
            response.cancel()
        self.questions[number] = key, call, response
        try:
            yield response
        finally:
            del self.questions[number]

    def respond(self, session: bytes, sent: Response, identity: object) -> None:
        """Only the session and the caller that were asked can answer."""
        if sent.id in self.questions:
            key, call, response = self.questions[sent.id]
            if key[0] == session and _is_same(call.identity, identity) and not response.done():
                response.set_result(sent.result)

    def end_questions(self, of: Invocation | None = None) -> None:
        for _, call, response in self.questions.values():
            if of in (None, call):
                response.cancel()

    def end_input(self) -> None:
        """No response can come any more."""
        self._is_deaf = True
        self.end_questions()

    def _unwant(self, key: Key, call: Invocation) -> bool:
        if call not in (calls := self._wanted.get(key, [])):
            return False
        calls.remove(call)
        if not calls:
            del self._wanted[key]
        return True


def _is_same(one: object, other: object) -> bool:
    """Whether two identities are one caller. `auth` makes a new object for each request."""
    with suppress(Forbidden):
        return caller_of(one) == caller_of(other)
    # An identity that names no subject is the same caller only if all of it is the same.
    if type(one) is not type(other):
        return False
    state = getattr(one, "__dict__", None)
    return one == other or (bool(state) and state == vars(other))


def progress_to(
    send: Callable[[bytes], None], token: RequestId
) -> Callable[[float, float | None, str | None], None]:
    """Passes on a call's progress, but only as it rises."""
    reached = -math.inf

    def on_progress(done: float, total: float | None, message: str | None) -> None:
        nonlocal reached
        if done > reached:
            reached = done
            send(_messages.progress(token, float(done), None if total is None else float(total), message))

    return on_progress


def outcome_of(request: ToolCall) -> Awaitable[Success | Failure]:
    if request.entry.owner.closed:
        return asyncio.sleep(0, Failure(Cancelled(VIEW_CLOSED)))
    if is_observed():
        request.call.peer.request = McpRequest(request.id, request.method, partial(error_code, request))
    if request.table is not None or request.entry.routes is not None:
        return _with_links(request)
    return (request.service or request.entry.service).call(request.call)


def _task_or_outcome(request: ToolCall) -> Awaitable[Success | Failure]:
    service, call, table = request.entry.service, request.call, request.table
    if table is not None and is_task_tool(call.spec):
        return _task_tools_outcome(request, table)
    if service.tasks is not None and request.modern and request.takes_task:
        return service.tasks.start(call)
    if service.tasks is not None and table and request.may_be_task and table.gives_task_ids(request.entry):
        return start_and_wait(service.tasks, call, service.task_settings.patience)
    return service.call(call)


async def _task_tools_outcome(request: ToolCall, table: ToolTable) -> Success | Failure:
    entries = table.with_tasks()
    served, outcome = await use_task_tool(request.call, list(entries))
    if served is not None:  # The outcome is written as that tool's own.
        request.entry = entries[served]
    return outcome


async def _with_links(request: ToolCall) -> Success | Failure:
    """A relayed result's links must lead back to its server."""
    outcome = await _task_or_outcome(request)
    if isinstance(outcome, Success):
        if (routes := request.entry.routes) is None or outcome.data.find(b'"uri"') < 0:
            return outcome
        return routes.handed_out(request.entry.served, request.call.identity, request.uri, outcome)
    if (
        isinstance(outcome.error, InputRequired)
        and request.modern
        and isinstance(request.call, SuggestionCall)
    ):
        return Success(NO_SUGGESTIONS)  # Since 2026, this method can't ask for a login.
    return outcome


def answer_batch(
    batch: Batch,
    calls: OpenCalls,
    session: bytes,
    send: Callable[[bytes], None] | None = None,
    run: Callable[[ToolCall], Awaitable[Success | Failure]] = outcome_of,
) -> Coroutine[Any, Any, bytes | None]:
    """The answers as one array, or None if nothing in the batch wants one. `send` takes progress.

    Its calls are open before this returns, since the very next message may cancel one.
    """
    for step in batch.steps:
        if isinstance(step, Cancel):
            calls.cancel((session, step.id), batch.identity)
        elif isinstance(step, ToolCall):
            if send is not None and step.progress_token is not None:
                step.call.peer.progress = progress_to(send, step.progress_token)
            calls.add((session, step.id), step.call)

    async def answer_one(step: Step) -> bytes | None:
        if not isinstance(step, ToolCall):
            return step.body if isinstance(step, Reply) else None
        try:
            outcome = await run(step)
        finally:
            is_wanted = calls.remove((session, step.id), step.call)
        return answer(step, outcome) if is_wanted else None

    async def answer_all() -> bytes | None:
        answers = [each for each in await asyncio.gather(*map(answer_one, batch.steps)) if each]
        return b"[%b]" % b",".join(answers) if answers else None

    return answer_all()


class Listener:
    """Changes that come while a message is being sent collapse into one, so a slow client holds up nobody.

    `session` has a 2025 client's subscriptions, which outlast the stream. A 2026 stream has its own.
    """

    def __init__(self, table: ToolTable, listen: Listen, session: Subscriptions | None = None) -> None:
        self._listen, self._is_of_session = listen, session is not None
        self._resources = Subscriptions(outcome_of) if session is None else session
        self._is_dropped = False
        self._wake = asyncio.Event()
        self._changed: set[str] = set()
        #: By task, its newest notification, until that is sent.
        self._task_news: dict[str, bytes] = {}
        self._ended = False
        self._last = listen.last
        self._unlisten = table.listen(self._change)

    def _change(self, changed: str) -> None:
        self._changed.add(changed)
        self._wake.set()

    async def _follow_task(self, task_id: str, notifications: AsyncIterator[bytes]) -> None:
        async for each in notifications:
            self._task_news[task_id] = each
            self._wake.set()

    def end(self) -> None:
        """The server ends the stream."""
        self._ended = True
        self._unlisten()
        self._wake.set()
        if not self._is_of_session:
            self._resources.end()

    def drop(self) -> None:
        """The client has given up the stream, and is sent nothing more."""
        self._changed, self._last, self._is_dropped = set(), None, True
        self.end()

    async def run(self, send: Callable[[bytes], Awaitable[None]]) -> None:
        """Send what follows the first message."""
        resources, wake = self._resources, self._wake.set
        resources.streams.append(wake)
        following: list[asyncio.Task[None]] = []
        try:
            if (wanted := self._listen.resources) is not None:
                granted = [] if self._ended else await resources.add_all(wanted.uris, wanted.subscriber)
                resources.subscriber = wanted.subscriber
                tasks = await self._listen.tasks() if self._listen.tasks else {}
                following = [asyncio.create_task(self._follow_task(*each)) for each in tasks.items()]
                if not self._is_dropped:
                    await send(wanted.acknowledge(granted, list(tasks)))
            while self._changed or not self._ended:
                if not self._changed and not resources.has_updates:
                    await self._wake.wait()
                self._wake.clear()
                changed, self._changed = self._changed, set()
                for each in sorted(changed & self._listen.changed.keys()):
                    await send(self._listen.changed[each])
                if (resources.has_updates or self._task_news) and resources.has_expired:
                    self.end()  # The client opens another stream, with a new token.
                for uri in () if self._ended else resources.updates():
                    await send(updated(uri, self._listen.id))
                while self._task_news and not self._ended:
                    await send(self._task_news.popitem()[1])
            if self._last is not None:
                await send(self._last)
        finally:
            self._unlisten()
            resources.streams.remove(wake)
            await cancel_all(following)
            if not self._is_of_session:
                await resources.close()
