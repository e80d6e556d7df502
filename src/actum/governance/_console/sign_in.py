"""What a browser sees when `auth` turns it away: a page, where an API would answer with JSON."""

import json
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send


def as_page(app: ASGIApp, *, draw: Callable[[str, int], Response]) -> ASGIApp:
    """Middleware. A redirect, or a page of the host's own, passes as it is."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        if "text/html" not in Headers(scope=scope).get("accept", ""):
            return await app(scope, receive, send)
        held: list[Message] = []

        async def hold_refusal(message: Message) -> None:
            if held or _starts_json_refusal(message):
                held.append(message)
            else:
                await send(message)

        await app(scope, receive, hold_refusal)
        if held:
            start, *body = held
            page = draw(_reason_in(b"".join(each.get("body", b"") for each in body)), start["status"])
            # With the challenge, a browser still asks for Basic credentials.
            page.raw_headers += [
                each for each in start["headers"] if not each[0].lower().startswith(b"content-")
            ]
            await page(scope, receive, send)

    return answer


def _starts_json_refusal(message: Message) -> bool:
    if message.get("status") not in (401, 403):
        return False
    return (
        Headers(raw=list(message.get("headers", ()))).get("content-type", "").startswith("application/json")
    )


def _reason_in(body: bytes) -> str:
    """Actum's failures have a `message`, and FastAPI's a `detail`."""
    try:
        failure = json.loads(body)
        return str(failure.get("message") or failure.get("detail") or "")
    except (ValueError, AttributeError):
        return ""
