"""Questions for a 2025 client. Each is a request of the server's own, sent while the client's call waits."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from pydantic_core import from_json, to_json

from actum import CallError, Cancelled, Declined, InputRequired, Overloaded, Question
from actum._core.action.outcome import Failure, Success
from actum._core.errors import Internal
from actum._core.questions.rounds import converse
from actum._core.questions.state import ANSWER_WITHIN, Answers
from actum._log import report
from actum.mcp._protocol import messages as _messages
from actum.mcp._protocol.results import ToolCall
from actum.mcp._protocol.revisions import ClientForm
from actum.mcp._server.calls import Key, OpenCalls, outcome_of

_MOST_OPEN = 1024


async def outcome_with_questions(
    request: ToolCall,
    calls: OpenCalls,
    key: Key,
    send: Callable[[bytes], None],
    waiting: Callable[[], AbstractContextManager[object]] = nullcontext,
    run: Callable[[ToolCall], Awaitable[Success | Failure]] = outcome_of,
) -> Success | Failure:
    """`request.call` is each round's call in turn. `waiting()` is entered while a question is open."""

    def one_round(answers: Answers | None) -> Awaitable[Success | Failure]:
        if answers is not None:
            ended, request.call = request.call, request.call.again(answers)
            if not calls.remove(key, ended):
                raise Cancelled("The caller went away.")
            calls.add(key, request.call)
        return run(request)

    async def ask(question: Question) -> Any:
        if len(calls.questions) >= _MOST_OPEN:
            raise Overloaded(f"{_MOST_OPEN} questions are waiting for their answers.", retry_after=5)
        number, form = os.urandom(16).hex(), ClientForm(question.schema, request.revision)
        with calls.asking(key, request.call, number) as response, waiting():
            send(
                to_json(
                    {"jsonrpc": "2.0", "id": number, **_messages.elicitation(question.message, form.schema)}
                )
            )
            await asyncio.wait([response], timeout=ANSWER_WITHIN)
        if not response.done():
            send(_messages.notification("notifications/cancelled", {"requestId": number}))
            raise Declined(f"Nobody answered within {ANSWER_WITHIN // 60} minutes.")
        if response.cancelled():
            raise Cancelled("The call ended before its question was answered.")
        try:
            result = from_json(response.result())
        except ValueError:  # The client has sent an error in its place.
            result = None
        match result:
            case {"action": "accept", "content": dict(content)}:
                return form.answer(content)
            case {"action": "accept" | "decline" | "cancel" as action}:
                return action == "accept"
        raise InputRequired([question], "")  # The client could not ask.

    try:
        return await converse(one_round, ask)
    except CallError as error:
        return Failure(error.with_traceback(None))
    except Exception as error:
        return Failure(Internal(report("failed", request.entry.service.name, request.call.action, error)))
