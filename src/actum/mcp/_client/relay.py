"""Taking a server's questions to a call's caller, and the answers back.

On every surface, a call that has a question ends with `InputRequired`, and the caller repeats it with the
answers. Each repeat is a *round*. The two eras of MCP fit this in different ways:

- A 2026 server ends its own request too, and gives a state. That state travels inside the call's signed one, so
  nothing is kept here, and the next round may reach another process.
- An older server asks while its request is still open. That request runs in a task of its own, which is *parked*
  between rounds, and the signed state holds only its ticket. If no round comes for it in time, its questions are
  answered with "cancel", and it is cancelled.

A 2026 server's state that quotes one of its secrets must not travel, so such a call is parked too.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from actum._backoff import Backoff
from actum._core.action.outcome import Failure, Outcome, Success
from actum._core.call.invocation import Invocation
from actum._core.errors import CallError, Declined, Forbidden, InputRequired, Question, TransportError
from actum._core.questions.respondent import RootsQuestion, mode_of
from actum._core.questions.rounds import MOST_ROUNDS, UNABLE, HeldOpen
from actum._core.questions.state import ANSWER_WITHIN
from actum._os.tasks import keep
from actum.mcp._client.asker import Asker, Unanswerable, current_asker, question_of
from actum.mcp._client.backend import ServerAsks
from actum.mcp._client.roots import Roots, listed, narrowed, roots_in
from actum.mcp._protocol.messages import LEGACY, MODERN, URL_ELICITATION_REQUIRED
from actum.mcp._relayed import McpError

#: How many of one server's calls may be parked, in all and for one caller. Further questions are declined.
_MOST_PARKED, _MOST_OF_ONE_CALLER = 256, 32

#: Sends a call to the server once. It is told whether this is the call's first try, which is the one to count.
#: It may raise a `CallError`, but only if it has sent nothing.
Attempt = Callable[[Invocation, bool], Awaitable[Outcome]]


class _RootsNeeded(TransportError):
    """The call can't be sent until its client has said what its roots are."""


class _Parked(NamedTuple):
    asker: Asker
    task: "asyncio.Task[Outcome]"
    timer: asyncio.TimerHandle


class Relay:
    """The questions of one server.

    Args:
        server: The name that its questions are shown with.
        folders: Gives the folders that it was approved for.
        answer_within: For how many seconds a call stays parked.
        is_own: As for `question_of`.
    """

    def __init__(
        self,
        server: str,
        folders: Callable[[], Roots] = tuple,
        answer_within: float = ANSWER_WITHIN,
        *,
        is_own: bool = False,
    ) -> None:
        self._is_own = is_own
        self._server, self._folders, self._answer_within = server, folders, answer_within
        self._parked: dict[str, _Parked] = {}
        #: The tasks of withdrawn calls, until they have ended.
        self._tasks: set[asyncio.Future[Any]] = set()

    async def run(self, call: Invocation, attempt: Attempt) -> Outcome:
        """One round of a call."""
        asker, carried = Asker(call), None
        try:
            if call.answers is not None:
                await (dialogue := call.open_dialogue()).begin()
                carried, given = dialogue.carried, call.answers.given or {}
                if carried is not None and "ticket" in carried:
                    return await self._resume(call, carried["ticket"], given)
                if carried is not None:
                    self._take_up(asker, carried, given)
        except CallError as refusal:
            return Failure(refusal, may_have_run=carried is not None)
        tries = self._try(call, asker, attempt, is_first=carried is None)
        if asker.respondent.modes:
            return await self._follow(call, asker, asyncio.get_running_loop().create_task(tries))
        outcome = await tries  # Nothing is ever parked for a caller who can't be asked.
        return outcome if isinstance(outcome, Success) else await self._as_questions(call, asker, outcome)

    def roots_of_caller(self) -> Roots | None:
        """For an attempt: the server's folders, cut down to its client's roots. None if that cuts nothing.

        Raises a `CallError` if the client must be asked first, or if that leaves nothing.
        """
        asker = current_asker.get()
        if asker is None or not (folders := self._folders()):
            return None
        if asker.roots is None:
            raise _RootsNeeded(f"{self._server} needs the client's roots.")
        roots = self._narrowed(asker.roots)
        return None if {each.path for each in roots} == {each.path for each in folders} else roots

    def withdraw_all(self) -> list[asyncio.Future[Any]]:
        """Give up every parked call. Returns the tasks that are still to end."""
        for ticket in list(self._parked):
            self._withdraw(ticket)
        return list(self._tasks)

    async def _try(self, call: Invocation, asker: Asker, attempt: Attempt, *, is_first: bool) -> Outcome:
        """Send the call, and send it again for as long as that needs no round of the caller's."""
        token, backoff = current_asker.set(asker), None
        try:
            for _ in range(MOST_ROUNDS):
                try:
                    outcome = await attempt(call, is_first)
                except CallError as refusal:
                    return Failure(refusal, may_have_run=False)
                if isinstance(outcome, Success) or not isinstance(asks := outcome.error, ServerAsks):
                    return outcome
                questions, is_first = self._questions_in(asks), False
                if any(map(self._is_for_caller, questions.values())) and not asks.is_state_secret:
                    return outcome
                if not questions:  # The server is not ready yet.
                    backoff = backoff or Backoff(0.05, 1)
                    await asyncio.sleep(backoff.pause())
                given = {
                    each.key: await asker.ask(each)
                    for each in questions.values()
                    if self._is_for_caller(each)
                }
                self._take_up(asker, _to_carry(asker, questions, state=asks.state), given)
            return Failure(TransportError(f"{self._server} gave no result in {MOST_ROUNDS} tries."))
        except CallError as error:
            return Failure(error)
        finally:
            current_asker.reset(token)
            asker.wake()  # A callback of the task's would take one more turn of the loop.

    def _questions_in(self, asks: ServerAsks) -> dict[str, Question]:
        """By the server's own keys. The caller sees other keys, so that none can pass for that of `confirm=`."""
        try:
            return {
                key: question_of(
                    self._server,
                    f"{self._server}:{key}",
                    each.get("method"),
                    each.get("params"),
                    is_own=self._is_own,
                )
                for key, each in asks.requests.items()
            }
        except Unanswerable as error:
            raise TransportError(f"{self._server} asked what can't be relayed. {error}") from None

    def _is_for_caller(self, question: Question) -> bool:
        """A server with no folders is given no roots, so the client need not be asked for them."""
        return not isinstance(question, RootsQuestion) or bool(self._folders())

    def _narrowed(self, roots: list[dict[str, Any]]) -> Roots:
        folders = self._folders()
        if not (shared := narrowed(folders, roots)) and folders:
            raise Forbidden(
                f"The client's roots are all outside the folders that {self._server} is approved for. "
                "Add one of those to the client's roots, or add a root to the server's args and review it."
            )
        return shared

    def _take_up(self, asker: Asker, carried: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        """Prepare the next try from what the last round carried, and from the caller's answers."""
        asker.roots, responses = carried["roots"], {}
        for own_key, (key, mode, defaults) in carried["asked"].items():
            if mode == "roots":
                if key in given:
                    asker.roots = roots_in(given[key])
                if asker.roots is not None or not self._folders():
                    responses[own_key] = listed(self._narrowed(asker.roots or []))
            elif (answer := _answer_in(given.get(key), defaults)) == UNABLE:
                raise Declined(f"{self._server} has a question, and the client could not ask it.")
            elif answer is not None:  # For one that is missing, the server asks again.
                responses[own_key] = answer
        if "state" in carried:
            state = {} if carried["state"] is None else {"requestState": carried["state"]}
            asker.repeat = ({"inputResponses": responses} if responses else {}) | state
        elif any(each.get("action", "accept") != "accept" for each in responses.values()):
            raise Declined(f"The link that {self._server} needs opened was declined.")

    async def _as_questions(self, call: Invocation, asker: Asker, failed: Failure) -> Failure:
        """How the round ends, where the server has ended its own request or was never sent it."""
        error, state = failed.error, {}
        if isinstance(error, ServerAsks):
            questions, state = self._questions_in(error), {"state": error.state}
        elif isinstance(error, _RootsNeeded):
            questions = {"roots": question_of(self._server, f"{self._server}:roots", "roots/list", None)}
        elif isinstance(error, McpError) and error.error["code"] == URL_ELICITATION_REQUIRED:
            questions = self._links_in(error)
            if not questions or asker.respondent.revision not in (None, MODERN):
                return Failure(_with_links(error, questions))  # An older client knows this error itself.
        else:
            return failed
        try:
            signed = await _signed(call, _to_carry(asker, questions, **state))
        except CallError as refusal:
            return Failure(refusal)
        return Failure(InputRequired(filter(self._is_for_caller, questions.values()), signed))

    def _links_in(self, error: McpError) -> dict[str, Question]:
        """By their places in the error. Empty unless all are links that may be shown."""
        match error.error:
            case {"data": {"elicitations": list(asked)}}:
                requests = {
                    str(place): {"method": "elicitation/create", "params": each}
                    for place, each in enumerate(asked)
                }
                try:
                    links = self._questions_in(ServerAsks(self._server, requests))
                except TransportError:
                    return {}
                return links if all(each.url for each in links.values()) else {}
        return {}

    async def _follow(self, call: Invocation, asker: Asker, task: "asyncio.Task[Outcome]") -> Outcome:
        """Wait for the task's outcome, or else park it and end this round with its questions."""
        try:
            while asker.open or not task.done():
                if not asker.open:
                    await asker.next_change()
                elif (asked := await self._park(call, asker, task)) is not None:
                    return Failure(asked)
        except BaseException as error:
            _give_up(asker, task)
            await asyncio.wait([task])
            if isinstance(error, CallError):
                return Failure(error)
            raise
        asker.end()
        outcome = task.result()
        return outcome if isinstance(outcome, Success) else await self._as_questions(call, asker, outcome)

    async def _park(self, call: Invocation, asker: Asker, task: "asyncio.Task[Outcome]") -> HeldOpen | None:
        """None if no question is left to ask."""
        ticket = os.urandom(16).hex()
        state = await _signed(call, {"ticket": ticket})
        own = sum(each.asker.caller == asker.caller for each in self._parked.values())
        if len(self._parked) >= _MOST_PARKED or own >= _MOST_OF_ONE_CALLER:
            for key in list(asker.open):
                asker.settle(key, {"action": "decline"})
        if not asker.open:
            return None
        timer = asyncio.get_running_loop().call_later(self._answer_within, self._withdraw, ticket)
        self._parked[ticket], asker.call = _Parked(asker, task, timer), None
        asked = HeldOpen([question for question, _ in asker.open.values()], state)
        asked.withdraw = lambda: self._withdraw(ticket)
        return asked

    async def _resume(self, call: Invocation, ticket: str, given: Mapping[str, Any]) -> Outcome:
        if (parked := self._parked.pop(ticket, None)) is None:
            raise TransportError(
                f"{self._server} no longer waits for this answer, or waits at another replica. "
                "The call may have run."
            )
        asker, task, timer = parked
        timer.cancel()
        asker.call = call
        for key, (question, _) in list(asker.open.items()):
            answer = given.get(key)
            if mode_of(question) != "roots":
                answer = _answer_in(answer, _defaults_for(asker, question))
            if isinstance(answer, dict):
                asker.settle(key, answer)
        return await self._follow(call, asker, task)

    def _withdraw(self, ticket: str) -> None:
        if (parked := self._parked.pop(ticket, None)) is not None:
            parked.timer.cancel()
            _give_up(parked.asker, parked.task)
            keep(parked.task, self._tasks)


def _give_up(asker: Asker, task: "asyncio.Task[Outcome]") -> None:
    asker.end()
    task.cancel()


async def _signed(call: Invocation, carried: dict[str, Any]) -> str:
    dialogue = call.open_dialogue()
    await dialogue.begin()
    return dialogue.carrying(carried)


def _to_carry(asker: Asker, questions: Mapping[str, Question], **state: object) -> dict[str, Any]:
    """`state=` is given only if the answers go to the server."""
    asked = {
        own_key: (each.key, mode_of(each), _defaults_for(asker, each)) for own_key, each in questions.items()
    }
    return {"roots": asker.roots, "asked": asked, **state}


def _defaults_for(asker: Asker, question: Question) -> dict[str, Any]:
    """The values of the fields that a caller leaves out. A client of 2025-11-25 or later fills them in itself."""
    if (asker.respondent.revision or "") >= LEGACY[0]:
        return {}
    return {
        name: each["default"] for name, each in question.schema["properties"].items() if "default" in each
    }


def _answer_in(sent: object, defaults: dict[str, Any]) -> dict[str, Any] | None:
    match sent:
        case {"action": "accept", "content": dict(content)}:
            return {"action": "accept", "content": defaults | content}
        case {"action": "accept"} if defaults:
            return {"action": "accept", "content": defaults}
        case {"action": "accept" | "decline" | "cancel" as action}:
            return {"action": action}
    return UNABLE if sent == UNABLE else None


def _with_links(error: McpError, links: Mapping[str, Question]) -> McpError:
    """The server's error, in which each link names the server. Links that may not be shown are left out."""
    asked = [
        {**error.error["data"]["elicitations"][int(place)], "message": each.message}
        for place, each in links.items()
    ]
    return McpError(error.error["message"], error={**error.error, "data": {"elicitations": asked}})
