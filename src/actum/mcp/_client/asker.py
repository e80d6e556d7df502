"""A server's own requests: whose call caused each one, and the way from that call to its caller.

A server before 2026 asks its client a question with a request of its own, which doesn't name the call that it is
for. Over HTTP it usually arrives on that call's stream. Otherwise the call can be told only if all that the
server may be working on belongs to one caller. Any other question is declined, since it may hold one caller's
data, and must not be shown to another.
"""

import asyncio
import itertools
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any, TypeVar

from msgspec.structs import replace

from actum._core.call.invocation import Invocation
from actum._core.caller.identity import caller_key_of
from actum._core.errors import Forbidden, Question
from actum._core.questions.forms import plain
from actum._core.questions.respondent import ANY_PERSON, RootsQuestion, mode_of
from actum._core.questions.rounds import UNABLE
from actum._core.questions.state import no_fields
from actum._os.tasks import cancel_all, detached, keep
from actum.mcp._client.roots import Roots, listed, narrowed, roots_in
from actum.mcp._protocol.messages import INVALID_PARAMS, METHOD_NOT_FOUND, notification

T = TypeVar("T")

#: The requests during which a server may ask.
CALLS = frozenset({"tools/call", "prompts/get", "resources/read", "completion/complete", "tasks/result"})
#: How many of one connection's requests may wait for their answers, and how long each may be.
_MOST_OPEN, _MOST_BYTES = 256, 256 * 1024
#: A server may go on with a call that was cancelled. For this many seconds, a question may still be that call's.
_CANCELLED_MAY_ASK = 60


class Unanswerable(Exception):
    """A server's request gets a JSON-RPC error, and no result."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def question_of(server: str, key: str, method: object, params: object, *, is_own: bool = False) -> Question:
    """A server's request, which is masked already, as a question. Raises `Unanswerable`.

    Its text names the server, so that it can't pass for another's, unless the server `is_own`: this program's.
    """

    def worded(message: str) -> str:
        return message if is_own else f"[{server}] {plain(message)}"

    if method == "roots/list":
        return RootsQuestion(key, "Which folders does the client work in?", no_fields(), server=server)
    if method != "elicitation/create":
        raise Unanswerable(METHOD_NOT_FOUND, "This client has no such method. It offers no sampling.")
    try:
        json.dumps(params, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        params = None
    match params:
        case {"mode": "url", "message": str(message), "url": str(url)}:
            # A client opens the link, so another scheme could start a program or read a file.
            if url.lower().startswith(("https://", "http://")) and url.isprintable():
                return Question(key, worded(message), no_fields(), url=url, server=server)
        case {"message": str(message), "requestedSchema": {"properties": dict(fields)} as schema}:
            if all(isinstance(each, dict) for each in fields.values()):
                return Question(key, worded(message), dict(schema), server=server)
    raise Unanswerable(INVALID_PARAMS, "A question needs a message, and a flat schema or an http(s) url.")


class Asker:
    """One relayed call's way to its caller. It lasts through the rounds that wait for one answer of the server's."""

    #: The client's roots, once it has been asked for them.
    roots: list[dict[str, Any]] | None = None
    #: What is added to the call's params: the answers to a 2026 server's questions, and that server's state.
    repeat: dict[str, Any] | None = None
    _change: asyncio.Future[None] | None = None

    def __init__(self, call: Invocation) -> None:
        #: The round that waits for the server. Between two rounds there is none.
        self.call: Invocation | None = call
        self.respondent = call.peer.respondent or ANY_PERSON
        #: By key, each question that has no answer yet, and what takes that answer.
        self.open: dict[str, tuple[Question, asyncio.Future[dict[str, Any]]]] = {}
        self._first = call

    def next_change(self) -> asyncio.Future[None]:
        """For the round that waits. It is done at the next `wake`, which each new question brings."""
        self._change = asyncio.get_running_loop().create_future()
        return self._change

    def wake(self) -> None:
        if self._change is not None and not self._change.done():
            self._change.set_result(None)

    @cached_property
    def caller(self) -> object:
        """Equal for two calls only if they are known to have one caller."""
        call = self._first
        with suppress(Forbidden):
            if (key := caller_key_of(call.identity)) is not None:
                return key
        if call.identity is None and call.via.protocol is None:
            return "this program"
        return self.respondent.connection or object()

    async def ask(self, question: Question) -> dict[str, Any]:
        """The caller's answer, which may come in a later round. It is `UNABLE` if the caller can't give one."""
        if mode_of(question) not in self.respondent.modes:
            return UNABLE
        answer: asyncio.Future[dict[str, Any]] = asyncio.get_running_loop().create_future()
        self.open[question.key] = question, answer
        self.wake()
        try:
            return await answer
        finally:
            self.open.pop(question.key, None)

    def end(self) -> None:
        """No round will come any more, though the server may go on and ask."""
        self.respondent = replace(self.respondent, modes=frozenset())
        for key in list(self.open):
            self.settle(key, {"action": "cancel"})

    def settle(self, key: str, answer: dict[str, Any]) -> None:
        if not (waiting := self.open.pop(key)[1]).done():
            waiting.set_result(answer)


current_asker: ContextVar[Asker | None] = ContextVar("actum.asker", default=None)
"""Of the relayed call that this code runs for. A session's own tasks have none."""


async def on_behalf_of(asker: Asker | None, work: Callable[[], Awaitable[T]]) -> T:
    """For a task that is detached from the call that it works for."""
    current_asker.set(asker)
    return await work()


class ServerRequests:
    """Answers the requests of one session's server.

    Args:
        server: The name that its questions are shown with.
        mask: Takes its secrets out of JSON.
        folders: The roots that it has while no caller's are known. A caller's own are cut down to these.
        is_narrowed: Whether `folders` are its callers' roots already.
        is_own: As for `question_of`.
    """

    def __init__(
        self,
        server: str,
        mask: Callable[[bytes], bytes] = lambda data: data,
        folders: Roots = (),
        *,
        is_narrowed: bool = False,
        is_own: bool = False,
    ) -> None:
        self.folders = folders
        #: Set once the server has asked for its roots with a request of its own. Such a server may keep them.
        self.keeps_roots = asyncio.Event()
        #: Sends a message to the server.
        self.tell: Callable[[bytes], object] = lambda data: None
        self._server, self._mask, self._is_narrowed, self._is_own = server, mask, is_narrowed, is_own
        #: The calls that run, by their requests' ids. One that isn't relayed has no asker.
        self._running: dict[int, Asker | None] = {}
        #: By caller, oldest first, when a call was last given up.
        self._given_up: dict[object, float] = {}
        #: The calls for which the server was told a caller's own roots.
        self._lent_roots: set[Asker | None] = set()
        self._answering: dict[object, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Future[Any]] = set()
        self._numbers = itertools.count(1)

    def call_began(self, request: int, asker: Asker | None) -> None:
        self._running[request] = asker

    def call_ended(self, request: int, *, is_answered: bool) -> None:
        asker = self._running.pop(request)
        if not is_answered:
            caller = asker and asker.caller
            self._given_up.pop(caller, None)
            self._given_up[caller] = time.monotonic()
            self._forget_old_calls()
        if asker in self._lent_roots:
            self._lent_roots.remove(asker)
            self._take_roots_back(asker)

    def receive(self, request: object, method: str, written: bytes) -> None:
        """Take a request of the server's. `written` is the whole message."""
        if method == "ping":
            return self._reply(request, result={})
        if len(self._tasks) >= _MOST_OPEN or len(written) > _MOST_BYTES:
            reason = f"This client takes {_MOST_OPEN} requests at once, of up to {_MOST_BYTES >> 10} kB each."
            return self._reply(request, error={"code": INVALID_PARAMS, "message": reason})
        if method == "roots/list":
            self.keeps_roots.set()
        # On HTTP, a call's stream is read in that call's own task.
        asker = current_asker.get()
        askers: list[Asker | None] = [asker] if asker is not None else self._who_may_ask()
        task = self._answering[request] = detached(self._answer(request, method, written, askers))
        keep(task, self._tasks)

    def cancelled(self, request: object) -> None:
        """The server no longer wants an answer."""
        if type(request) in (int, str) and (task := self._answering.pop(request, None)):
            task.cancel()

    async def close(self) -> None:
        await cancel_all(self._tasks)

    async def answer(self, method: object, params: object) -> dict[str, Any]:
        """The result for a request that is known to be the current call's. Raises `Unanswerable`."""
        masked = json.loads(self._mask(json.dumps(params).encode()))
        return await self._result(method, masked, [current_asker.get()])

    def _who_may_ask(self) -> list[Asker | None]:
        """The calls that a request may be for, newest last. None is one whose caller can't be asked."""
        self._forget_old_calls()
        running = list(self._running.values())
        callers = {each.caller for each in running if each is not None}
        return running if self._given_up.keys() <= callers else [None, *running]

    def _forget_old_calls(self) -> None:
        too_old = time.monotonic() - _CANCELLED_MAY_ASK
        for caller in list(itertools.takewhile(lambda each: self._given_up[each] < too_old, self._given_up)):
            del self._given_up[caller]

    async def _answer(self, request: object, method: str, written: bytes, askers: list[Asker | None]) -> None:
        reply = partial(self._reply, request)
        try:
            params = json.loads(self._mask(written)).get("params")
            result = await self._result(method, params, askers)
        except Unanswerable as error:
            reply(error={"code": error.code, "message": str(error)})
        except (ValueError, RecursionError):
            reply(error={"code": INVALID_PARAMS, "message": "The request can't be read."})
        else:
            reply(result=result)
            if method == "roots/list" and result != listed(self.folders):
                self._take_roots_back(askers[-1])
        finally:
            self._answering.pop(request, None)

    def _take_roots_back(self, asker: Asker | None) -> None:
        """Have the server ask again once this call has ended, so that no other caller is left with its roots."""
        if asker in self._running.values():
            self._lent_roots.add(asker)
        else:
            self.tell(notification("notifications/roots/list_changed"))

    async def _result(self, method: object, params: object, askers: list[Asker | None]) -> dict[str, Any]:
        key = f"{self._server}:{next(self._numbers)}"
        question = question_of(self._server, key, method, params, is_own=self._is_own)
        asker, mode = _only_caller(askers), mode_of(question)
        if mode == "roots":
            has_roots = any(each is not None and mode in each.respondent.modes for each in askers)
            if self._is_narrowed or not self.folders or not has_roots:
                return listed(self.folders)
            if asker is None:
                return listed(())
            if asker.roots is None:
                asker.roots = roots_in(await asker.ask(question))
            return listed(narrowed(self.folders, asker.roots))
        if asker is not None:
            answer = await asker.ask(question)
        elif askers and all(each is not None and mode not in each.respondent.modes for each in askers):
            answer = UNABLE
        else:
            answer = {"action": "decline"}
        if answer == UNABLE:
            raise Unanswerable(METHOD_NOT_FOUND, "Elicitation not supported")
        return answer

    def _reply(self, request: object, **outcome: object) -> None:
        self.tell(json.dumps({"jsonrpc": "2.0", "id": request, **outcome}).encode())


def _only_caller(askers: list[Asker | None]) -> Asker | None:
    """If all these calls have one caller, the newest that can take a question now. Otherwise None."""
    known = [each for each in askers if each is not None]
    if len(known) < len(askers) or len({each.caller for each in known}) != 1:
        return None
    return max(
        reversed(known), key=lambda each: (bool(each.respondent.modes), each.call is not None, not each.open)
    )
