"""Reading a JSON request and sending a JSON answer, on bare ASGI."""

import asyncio
import math
from codecs import BOM_UTF8
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from typing import Any

from pydantic_core import to_json
from starlette.types import Message, Receive, Scope, Send

from actum import (
    ActionError,
    CallError,
    Cancelled,
    InProgress,
    InvalidInput,
    MethodNotAllowed,
    Overloaded,
    TooLarge,
    UnsupportedMediaType,
)
from actum._core.action.outcome import Failure
from actum.http._budget import SMALL, Arriving, keep
from actum.http._deadlines import EXPIRED, TICK, Countdowns

Headers = dict[bytes, bytes]
"""A request's headers by lower-case name, as a `Guard` gives them. Repeated ones are joined with commas."""
Header = tuple[bytes, bytes]

MAX_BODY = 4 * 1024 * 1024
BODY_TIMEOUT = 30.0
SEND_TIMEOUT = 30.0
PIECE = 256 * 1024
"""A server buffers whatever one `send` gives it, so a longer body goes out in pieces of this many bytes."""
JSON = (b"content-type", b"application/json")
"""The header `Content-Type: application/json`, as ASGI writes it."""
NO_STORE = (b"cache-control", b"no-store")
#: Goes with a failure before any work. Only then does a service that forwarded the call free its key.
NOT_RUN = (b"actum-not-run", b"true")
#: The tasks that wait for the first message of a body. Nearly always, it is there already.
_first_messages = Countdowns()


class IncompleteBody(InvalidInput):
    """The body stalled, or was lost. Its connection is closed with the answer."""


class CrowdedOut(Overloaded):
    """The body was dropped to make room for others. Its connection is closed with the answer."""


def headers_of(scope: Scope) -> Headers:
    """Repeats are joined, so that two credentials or two hosts never pass for one of them."""
    pairs = scope["headers"]
    headers = dict(pairs)
    if len(headers) != len(pairs):
        values: dict[bytes, list[bytes]] = {}
        for name, value in pairs:
            values.setdefault(name, []).append(value)
        headers = {name: b", ".join(each) for name, each in values.items()}
    return headers


def route_path(scope: Scope) -> str:
    """The request's path, less the prefix of a proxy or a mount."""
    path: str = scope["path"]
    root = scope.get("root_path")
    return path[len(root) :] if root and path.startswith(f"{root}/") else path


def is_bare_get(scope: Scope, headers: Headers) -> bool:
    """Whether it is a GET that announces no body, so that there is none to wait for."""
    return (
        scope["method"] == "GET" and b"content-length" not in headers and b"transfer-encoding" not in headers
    )


def media_type_of(content_type: bytes) -> bytes:
    """In lower case, and without parameters such as a charset."""
    return content_type.partition(b";")[0].strip().lower()


def check_json(headers: Headers) -> None:
    """Check that a request declares its body as JSON. Case, and parameters such as a charset, don't matter.

    Args:
        headers: The request's headers.

    Raises:
        UnsupportedMediaType: `Content-Type` is missing, or is neither `application/json` nor `application/...+json`.
    """
    declared = headers.get(b"content-type", b"")
    if declared == JSON[1]:
        return
    kind = media_type_of(declared)
    if kind != JSON[1] and not (kind.startswith(b"application/") and kind.endswith(b"+json")):
        raise UnsupportedMediaType("Send the header Content-Type: application/json.")


def too_large(limit: int) -> TooLarge:
    return TooLarge(f"The body is over {limit} bytes. Send less, or raise the server's max_body.")


async def read_body(
    receive: Receive, headers: Headers, limit: int = MAX_BODY, timeout: float | None = BODY_TIMEOUT
) -> bytes:
    """Read a request's whole body, and return it without any byte-order mark.

    Args:
        receive: The request's ASGI `receive`.
        headers: Its headers. A `Content-Length` over the limit is refused before anything is read.
        limit: The most bytes to accept.
        timeout: Seconds for all of the body to arrive, or None for no limit.

    Raises:
        TooLarge: The body is over the limit.
        InvalidInput: It took too long, or was announced and never came.
        Overloaded: The server has too many large bodies at once.
        Cancelled: The client left.
    """
    declared = headers.get(b"content-length", b"")
    if declared.isdigit() and (len(declared) > 20 or int(declared) > limit):
        raise too_large(limit)
    loop = asyncio.get_running_loop()
    waiting, task = _first_messages[loop], asyncio.current_task(loop)
    waiting[task] = timeout
    try:
        message = await receive()
    except asyncio.CancelledError:
        if task is not None and waiting.get(task) == EXPIRED and not task.uncancel():
            raise too_slow(timeout) from None
        raise
    finally:
        left = waiting.pop(task, timeout)
    body: bytes | None = message.get("body")
    if not body or (size := len(body)) > limit or size > SMALL or message.get("more_body"):
        first = [message]
        del body, message  # They would be held, uncounted, for as long as the sender stalls.
        spent = 0 if timeout is None or left is None else max(0, timeout - max(0, left) - TICK)
        body = await read_whole(receive, limit, timeout, first=first, spent=spent)
        if not body and _announces_a_body(headers):
            raise _incomplete("The body did not arrive. Send it again, with no Upgrade header")
    return body.removeprefix(BOM_UTF8)


def _announces_a_body(headers: Headers) -> bool:
    """Plain uvicorn drops the body of a request that has `Upgrade: h2c`. That must not pass for no arguments."""
    is_chunked_upgrade = b"upgrade" in headers and b"transfer-encoding" in headers
    return is_chunked_upgrade or bool(headers.get(b"content-length", b"").strip(b"0"))


async def read_whole(
    receive: Receive,
    limit: int,
    timeout: float | None,
    *,
    first: list[Message] | None = None,
    spent: float = 0,
) -> bytes:
    """The body exactly as it was sent, within the limits of size, time and shared memory.

    If its first message has been received already, that is taken out of `first`, and took `spent` seconds.
    """
    deadline = asyncio.timeout(None if timeout is None else timeout - spent)
    body = Arriving(deadline, limit)
    try:
        async with deadline:
            message = first.pop() if first else await receive()
            while message["type"] == "http.request" and not body.is_dropped:
                chunk = message.get("body", b"")
                if len(body.data) + len(chunk) > limit:
                    raise too_large(limit)
                if not message.get("more_body"):
                    if not keep(len(body.data) + len(chunk), limit):
                        raise crowded_out()
                    return b"".join((body.data, chunk))
                body.add(chunk)
                del chunk, message  # They would be held, uncounted, for as long as the sender stalls.
                message = await receive()
    except TimeoutError:
        if not body.is_dropped:
            raise too_slow(timeout) from None
    finally:
        body.release()
    if body.is_dropped:
        raise crowded_out()
    raise Cancelled("The caller went away.")


def too_slow(timeout: float | None) -> IncompleteBody:
    return _incomplete(
        f"The body took over {timeout} s to arrive. Send it sooner, or raise the server's body_timeout"
    )


def _incomplete(message: str) -> IncompleteBody:
    return IncompleteBody([{"path": [], "message": message}])


def crowded_out() -> CrowdedOut:
    return CrowdedOut("The server has too many large bodies at once. Send this one again.", retry_after=1)


async def disconnected(receive: Receive) -> None:
    """Wait until the client has left. Read the body first, since this throws away what it receives.

    Args:
        receive: The request's ASGI `receive`.
    """
    while (await receive())["type"] != "http.disconnect":
        await asyncio.sleep(0)  # Some middleware replays the body for ever, without waiting.


def with_deadline(send: Send, timeout: float | None = SEND_TIMEOUT) -> Send:
    """Wrap `send`, so that it raises `TimeoutError` when the client stops reading.

    A long body goes out in pieces, each with its own deadline, so a slow client that keeps reading gets it all.
    After the error, send nothing more and return: that is how an ASGI app gives up a response.

    Args:
        send: The request's ASGI `send`.
        timeout: Seconds for the client to take each piece, or None for no limit.
    """

    async def timed(message: Message) -> None:
        async with asyncio.timeout(timeout):
            await send(message)

    async def in_pieces(message: Message) -> None:
        body, start = message.get("body", b""), 0
        while len(body) - start > PIECE:
            await timed({**message, "body": body[start : start + PIECE], "more_body": True})
            start += PIECE
        await timed({**message, "body": body[start:]} if start else message)

    return in_pieces


async def send_body(send: Send, body: bytes, timeout: float | None) -> None:
    """Send all of the body of a response that has started. If the client stops reading, give it up quietly.

    Args:
        send: The request's ASGI `send`.
        body: The whole body.
        timeout: Seconds for the client to take each piece, or None for no limit.
    """
    with suppress(TimeoutError):
        await with_deadline(send, timeout)({"type": "http.response.body", "body": body})


async def send_bytes(
    send: Send, status: int, body: bytes, headers: Iterable[Header] = (), timeout: float | None = SEND_TIMEOUT
) -> None:
    """Send a whole response. It adds `Content-Length`, and no other header.

    Args:
        send: The request's ASGI `send`.
        status: The HTTP status.
        body: The whole body.
        headers: More headers, as pairs of bytes with lower-case names.
        timeout: Seconds for the client to take each piece of a long body, or None for no limit.
    """
    await send(
        {
            "type": "http.response.start",
            "status": status,
            "headers": [(b"content-length", b"%d" % len(body)), *headers],
        }
    )
    if len(body) > PIECE:
        return await send_body(send, body, timeout)
    await send({"type": "http.response.body", "body": body})


def send_json(
    send: Send, status: int, body: bytes, headers: Iterable[Header] = (), timeout: float | None = SEND_TIMEOUT
) -> Coroutine[Any, Any, None]:
    """Send a whole response as `application/json`. Await it.

    Args:
        send: The request's ASGI `send`.
        status: The HTTP status.
        body: JSON that is already encoded.
        headers: More headers, as pairs of bytes with lower-case names.
        timeout: Seconds for the client to take each piece of a long body, or None for no limit.
    """
    return send_bytes(send, status, body, (JSON, *headers), timeout)


def failure_headers(error: ActionError | CallError) -> list[Header]:
    """The headers that go with a failure: `Retry-After`, or `Connection: close` after a stalled body.

    `send_failure` adds them itself. Use this where you write the failure's body in another protocol.

    Args:
        error: Why the request failed.
    """
    headers = []
    if isinstance(error, Overloaded | InProgress) and error.retry_after is not None:
        headers.append((b"retry-after", b"%d" % max(1, math.ceil(error.retry_after))))
    if isinstance(error, IncompleteBody | CrowdedOut):
        headers.append((b"connection", b"close"))
    return headers


async def refuse_method(send: Send, allowed: str) -> None:
    """Send a 405. `allowed` is the value of its `Allow` header."""
    await send_failure(send, MethodNotAllowed(f"Use {allowed}."), [(b"allow", allowed.encode()), NOT_RUN])


async def send_failure(
    send: Send,
    error: ActionError | CallError,
    headers: Iterable[Header] = (),
    timeout: float | None = SEND_TIMEOUT,
) -> None:
    """Send a whole response for an error: its status, and the object `{"kind", "code", "message", "value"}`.

    Args:
        send: The request's ASGI `send`.
        error: A declared error, or one of Actum's own, such as `NotFound`.
        headers: More headers, such as those from `Guard.challenge`.
        timeout: Seconds for the client to take each piece of a long body, or None for no limit.
    """
    status = Failure(error).status
    await send_json(
        send, status, to_json(error.to_json()), [NO_STORE, *failure_headers(error), *headers], timeout
    )
