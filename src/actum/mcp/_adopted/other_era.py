"""Moving a call from 2025 to 2026, without running its handler a second time.

Nothing in a server's list says that a tool needs 2026. A call in 2025 finds that out, in one of two ways:

- The tool must be a task. The server refuses before the handler runs, so the call can be sent again.
- The handler has run, and has returned an `InputRequiredResult`, which 2025 can't carry. That result comes back
  inside an error. The call is then *replayed*: it is sent in 2026 with that result, which is returned in the
  handler's place. So the server signs the result's state as usual, and takes the answers in the next round.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from actum.mcp._client.inbox import RpcError
from actum.mcp._protocol.messages import INVALID_PARAMS, MISSING_CAPABILITY, MODERN, TASKS

#: The key of the result, in the error's data and then in the request's params. No caller can write those.
_ASKED = "actum/asked"
#: How FastMCP words it when a handler asks as in 2026, on a connection of 2025.
_ASKED_AS_IN_2026 = "returned an InputRequiredResult"
#: For one request of 2025: each `InputRequiredResult` that has passed FastMCP's middleware, the outermost last.
_noted: ContextVar[list[Any] | None] = ContextVar("actum.noted", default=None)


def must_be_task(error: Exception) -> bool:
    return isinstance(error, RpcError) and error.code == MISSING_CAPABILITY and TASKS in str(error.data)


def replay_of(error: Exception) -> dict[str, Any]:
    """What to add to the call's params, to replay it. Empty for any other error."""
    data = error.data if isinstance(error, RpcError) else None
    return {_ASKED: data[_ASKED]} if isinstance(data, dict) and _ASKED in data else {}


@contextmanager
def noting_questions(fastmcp: Any) -> Iterator[None]:
    """FastMCP raises in place of such a result, so only its middleware sees that."""

    async def note(context: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
        result = await call_next(context)
        if (noted := _noted.get()) is not None and hasattr(result, "input_required"):
            noted.append(result.input_required)
        return result

    fastmcp.middleware.insert(0, note)
    try:
        yield
    finally:
        fastmcp.middleware[:] = [each for each in fastmcp.middleware if each is not note]


class ServerWithReplay:
    """A low-level server of the SDK's version 2, whose calls can be replayed."""

    def __init__(self, server: Any) -> None:
        self._server = server

    def __getattr__(self, name: str) -> Any:
        return getattr(self._server, name)

    def get_request_handler(self, method: str) -> Any:
        from mcp import MCPError
        from mcp.types import InputRequiredResult

        if (entry := self._server.get_request_handler(method)) is None:
            return None

        async def handle(context: Any, params: Any) -> Any:
            if context.protocol_version >= MODERN:
                if _ASKED in (context.params or ()):
                    return InputRequiredResult.model_validate(context.params[_ASKED])
                return await entry.handler(context, params)
            noted: list[Any] = []
            _noted.set(noted)  # Each request has a task of its own.
            try:
                result = await entry.handler(context, params)
            except MCPError as error:
                if not (noted and _ASKED_AS_IN_2026 in error.message):
                    raise
                result = noted[-1]
            if isinstance(result, InputRequiredResult):
                asked = result.model_dump(mode="json", by_alias=True, exclude_none=True)
                raise MCPError(INVALID_PARAMS, f"The handler needs MCP {MODERN}.", {_ASKED: asked})
            return result

        return replace(entry, handler=handle)
