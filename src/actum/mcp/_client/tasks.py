"""Following the tasks that a server starts, so that a request gives its result all the same.

A server may answer a tool's call with a task's id. The request then stays open here, and the task is polled until
it has ended. Its messages count as the request's progress, its questions go to the call's caller, and cancelling
the request cancels the task.

MCP has two kinds of task. Since 2026 the server decides to start one, and a poll holds its questions or its
outcome. In 2025-11-25 the client must ask for one, and `tasks/result` brings those.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from actum._backoff import Backoff
from actum._os.tasks import cancel_all, detached, keep
from actum.mcp._client.asker import Unanswerable, current_asker
from actum.mcp._client.inbox import (
    MayHaveRun,
    OnProgress,
    Result,
    RpcError,
    TaskCancelled,
    UpstreamError,
    error_in,
)
from actum.mcp._protocol.envelope import members
from actum.mcp._relayed import needs_task

#: The pause between two polls starts at the first and doubles, up to what the server suggests or else the second.
#: So a short task costs its caller little time. No pause is longer than the third, whatever is suggested.
_FIRST_PAUSE, _USUAL_PAUSE, _LONGEST_PAUSE = 0.05, 1.0, 30.0
#: A task outlives a broken connection, so it is given up only after this many failures in a row.
_MOST_FAILURES = 10
#: How many seconds a server has to take a cancellation.
_CANCEL_WITHIN = 2
_MOST_QUESTIONS = 256

#: Sends a request with these params.
Send = Callable[[str, Mapping[str, Any]], Awaitable[Result]]
#: Gives the caller's answer to a request of the server's, from its method and params. Raises `Unanswerable`.
Answer = Callable[[object, object], Awaitable[dict[str, Any]]]


class ServerTasks:
    """The tasks of one session. `is_open` says whether it can still send."""

    def __init__(self, send: Send, answer: Answer, is_open: Callable[[], bool]) -> None:
        self._send, self._answer, self._is_open = send, answer, is_open
        #: The tools for which a server of 2025-11-25 must be asked to start a task.
        self.required_for: set[str] = set()
        self._live: set[str] = set()
        self._cancelling: set[asyncio.Future[Any]] = set()

    def note_tools(self, tools: list[Any]) -> None:
        """Take the unchecked list of a server before 2026."""
        names = (each.get("name") for each in tools if needs_task(each))
        self.required_for = {each for each in names if isinstance(each, str)}

    async def follow(self, started: object, progress: OnProgress | None, *, modern: bool) -> Result:
        """The result of the task that `started` describes. It has begun, so this never raises `NeverSent`."""
        if not isinstance(started, dict) or not isinstance(task_id := started.get("taskId"), str):
            raise MayHaveRun("The server started a task, and gave no id for it.")
        asker = current_asker.get()
        if asker is not None and asker.call is not None and asker.call.peer.became_task is not None:
            asker.call.peer.became_task()
        self._live.add(task_id)
        answering: dict[str, asyncio.Task[None]] = {}
        try:
            ended = await self._poll(task_id, started, progress, answering if modern else None)
            if ended.value["status"] == "cancelled":
                self._live.discard(task_id)
                raise TaskCancelled("The server cancelled the task.")
            if not modern:
                ended = await self._request("tasks/result", task_id)
            self._live.discard(task_id)
            return _outcome_in(ended) if modern else ended
        finally:
            self._cancel(task_id)
            await cancel_all(answering.values())

    async def close(self) -> None:
        """Nobody could get the results any more, so the server is told to stop their work."""
        for task_id in list(self._live):
            self._cancel(task_id)
        if self._cancelling:
            await asyncio.wait(self._cancelling)

    async def _poll(
        self,
        task_id: str,
        status: Mapping[str, Any],
        progress: OnProgress | None,
        answering: dict[str, asyncio.Task[None]] | None,
    ) -> Result:
        """The first poll that shows an end. Where `answering` is None, that may also be a question."""
        pause, polls = _FIRST_PAUSE, 0
        while True:
            if progress is not None:
                text = status.get("statusMessage")
                progress(
                    polls, None, text.encode(errors="replace").decode() if isinstance(text, str) else None
                )
            if unanswered := [each for each in (answering or {}).values() if not each.done()]:
                done, _ = await asyncio.wait(unanswered, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
                pause = _FIRST_PAUSE if done else pause
            else:
                await asyncio.sleep(pause)
            polled = await self._request("tasks/get", task_id)
            status, polls = polled.value, polls + 1
            state, pause = status.get("status"), min(pause * 2, _suggested_pause(status))
            if state in ("completed", "failed", "cancelled") or (
                state == "input_required" and answering is None
            ):
                return polled
            if state not in ("working", "input_required"):
                raise MayHaveRun("The server's task has no status that MCP knows.")
            if answering is not None:
                self._pass_on_questions(task_id, status.get("inputRequests") or {}, answering)

    def _pass_on_questions(
        self, task_id: str, requests: object, answering: dict[str, asyncio.Task[None]]
    ) -> None:
        """Ask each question once, for as long as the task shows it."""
        if not isinstance(requests, dict) or len(requests) > _MOST_QUESTIONS:
            raise MayHaveRun("The questions of the server's task can't be read.")
        for key, each in list(answering.items()):
            if each.done():
                each.result()  # Raises if it could not be answered.
            if key not in requests:
                answering.pop(key).cancel()
        for key, request in requests.items():
            if key not in answering:
                answering[key] = asyncio.create_task(self._pass_on(task_id, key, request))

    async def _pass_on(self, task_id: str, key: str, request: object) -> None:
        asked = request if isinstance(request, dict) else {}
        try:
            response = await self._answer(asked.get("method"), asked.get("params"))
        except Unanswerable as error:
            raise MayHaveRun(f"Its task asked what this client can't answer: {error}") from None
        await self._request("tasks/update", task_id, inputResponses={key: response})

    async def _request(self, method: str, task_id: str, **params: object) -> Result:
        """These requests are safe to repeat."""
        backoff, failures = Backoff(_FIRST_PAUSE, 10), 0
        while True:
            try:
                return await self._send(method, {"taskId": task_id, **params})
            except UpstreamError as error:
                is_answer = isinstance(error, RpcError) and error.retry_after is None
                if is_answer and method == "tasks/result":
                    raise  # It is the call's own error.
                if is_answer or (failures := failures + 1) >= _MOST_FAILURES or not self._is_open():
                    raise MayHaveRun(f"Its task was lost. {error}") from None
                pause = max(backoff.pause(), error.retry_after or 0)
            await asyncio.sleep(pause)

    def _cancel(self, task_id: str) -> None:
        async def cancel() -> None:
            with suppress(UpstreamError, TimeoutError):
                async with asyncio.timeout(_CANCEL_WITHIN):
                    await self._send("tasks/cancel", {"taskId": task_id})

        if task_id in self._live:
            self._live.remove(task_id)
            keep(detached(cancel()), self._cancelling)


def _suggested_pause(status: Mapping[str, Any]) -> float:
    ms = status.get("pollIntervalMs", status.get("pollInterval"))
    if not isinstance(ms, int | float):
        return _USUAL_PAUSE
    return min(max(ms, _FIRST_PAUSE * 1000), _LONGEST_PAUSE * 1000) / 1000


def _outcome_in(ended: Result) -> Result:
    if ended.value["status"] == "completed" and isinstance(result := ended.value.get("result"), dict):
        return Result(members(ended.json)["result"], result)
    raise error_in(ended.json) or MayHaveRun("The server's task ended with neither a result nor an error.")
