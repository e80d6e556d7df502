"""A streamed result as server-sent events."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from pydantic_core import to_json
from starlette.types import Send

from actum import ActionError, CallError
from actum._core.action.outcome import Failure, Success
from actum._core.call.invocation import Invocation
from actum._core.call.reader import Reading
from actum.http import _sse
from actum.http._wire import Headers


def wants_events(headers: Headers) -> bool:
    accepted = headers.get(b"accept", b"").lower()
    return _sse.MEDIA_TYPE in accepted or b"application/json" not in accepted


async def send_stream(
    send: Send,
    start: Callable[[Invocation], Awaitable[Success | Failure]],
    call: Invocation,
    told: Callable[[Failure], ActionError | CallError],
) -> Failure | None:
    """A failure before the first item is given back unsent, so that it can keep its status.

    `send` has the deadline for a client that stalls.
    """

    async def run(sink: Callable[[bytes], Awaitable[None]]) -> Success | Failure:
        call.peer.item = sink
        return await start(call)

    async def write(body: bytes, more: bool = True) -> None:
        await send({"type": "http.response.body", "body": body, "more_body": more})

    try:
        with suppress(OSError):  # The client has gone, or has stalled: a TimeoutError is one too.
            async with Reading(run, waits=True) as items:
                if not await items.wait() and isinstance(outcome := items.outcome(), Failure):
                    return outcome
                await send(_sse.start())
                while (body := await _next(items)) is not None:
                    await write(body)
                if isinstance(outcome := items.outcome(), Failure):
                    await write(_sse.events(b"error", to_json(told(outcome).to_json())), False)
                else:
                    await write(_sse.events(b"end", b"{}"), False)
        return None
    finally:
        call.peer.item = None  # It leads to `run`, which holds the call.


async def _next(items: Reading) -> bytes | None:
    try:
        async with asyncio.timeout(_sse.KEEP_ALIVE):
            if not await items.wait():
                return None
    except TimeoutError:
        return _sse.COMMENT
    return _sse.events(b"item", *items.take_all())
