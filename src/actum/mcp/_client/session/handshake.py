"""Settling which revision of MCP to speak with a server, and learning what it can do."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from actum._backoff import Backoff
from actum.mcp._client.inbox import MayHaveRun, Refused, Result, RpcError, Unreachable, UpstreamError
from actum.mcp._client.log import ServerLog
from actum.mcp._client.session.requests import CAPABILITIES, CLIENT
from actum.mcp._client.transport import Transport
from actum.mcp._protocol.messages import LEGACY, MODERN, notification

#: A start is tried again while the server is busy, until the pauses would add up to more seconds than this.
_BUSY_WAIT = 4


class Handshake:
    """One session's opening. `ClientSession` describes `probe_wait` and `legacy`.

    Args:
        ask: Sends a method with its params, in the form of 2026 or not.
        transport: Gives the connection that is in use now.
    """

    def __init__(
        self,
        ask: Callable[[str, Mapping[str, Any] | None, bool], Awaitable[Result]],
        transport: Callable[[], Transport],
        log: ServerLog,
        *,
        probe_wait: float,
        legacy: bool,
    ) -> None:
        self.version = ""
        self.instructions: str | None = None
        self.capabilities: Mapping[str, Any] = {}
        self._ask, self._transport, self._log = ask, transport, log
        self._probe_wait, self._legacy = probe_wait, legacy

    async def negotiate(self) -> Callable[[], Awaitable[None]] | None:
        """Settle on a revision, or return how to do that on a new connection, as this one has seen both eras."""
        backoff, waited = Backoff(0.25, _BUSY_WAIT), 0.0
        while True:
            try:
                return await self._try()
            except UpstreamError as error:
                pause = max(error.retry_after or 0, backoff.pause())
                waited += pause
                if error.retry_after is None:
                    raise
                if waited > _BUSY_WAIT:
                    if error.retry_after or not isinstance(error, MayHaveRun):
                        raise
                    # A proxy gives a 5xx for each probe if the probe is what breaks the old server behind it.
                    await self.initialize()
                    return None
            await asyncio.sleep(pause)

    async def _try(self) -> Callable[[], Awaitable[None]] | None:
        if self._legacy:
            await self.initialize()
            return None
        probe = asyncio.create_task(self._discover())
        try:
            await asyncio.wait([probe], timeout=self._probe_wait)
            if probe.done():
                try:
                    return probe.result()
                except UpstreamError as error:
                    # Neither says which revision the server speaks.
                    if isinstance(error, Unreachable) or error.retry_after is not None:
                        raise
            try:
                await self.initialize()
            except UpstreamError as error:
                if isinstance(error, RpcError) and not probe.done():
                    await asyncio.wait([probe], timeout=self._probe_wait)
                if probe.done() and probe.exception() is None:
                    return None  # It was only slow to start, and has itself kept to the newer era.
                if self._transport().is_http:
                    raise
                return self.initialize  # The probe has killed it, or has tied it to a revision unknown here.
            # Tools can read differently in each era, so a slow start must not be what chooses.
            return self._discover if probe.done() and probe.exception() is None else None
        finally:
            probe.cancel()
            await asyncio.gather(probe, return_exceptions=True)

    async def _discover(self) -> None:
        try:
            found = (await self._ask("server/discover", None, True)).value
        except RpcError as error:
            if MODERN not in _supported(error):
                raise
            found = (await self._ask("server/discover", None, True)).value
        if not isinstance(versions := found.get("supportedVersions"), list) or MODERN not in versions:
            raise Refused(f"The server does not speak {MODERN}.")
        self._note(MODERN, found)

    async def initialize(self) -> None:
        offer = {"protocolVersion": LEGACY[0], "capabilities": CAPABILITIES, "clientInfo": CLIENT}
        try:
            found = (await self._ask("initialize", offer, False)).value
        except Refused as error:
            raise Refused(f"{error} Check url: it must be Streamable HTTP, not the older HTTP+SSE.") from None
        except RpcError as error:
            # A server should answer with a revision of its own, and some list theirs in an error instead.
            shared = [each for each in LEGACY[1:] if each in _supported(error)]
            if not shared:
                raise
            found = (await self._ask("initialize", {**offer, "protocolVersion": shared[0]}, False)).value
        if (chosen := found.get("protocolVersion")) not in LEGACY:
            raise Refused(
                f"The server speaks revision {self._log.clean(str(chosen)[:40])} of MCP, and the gateway "
                f"speaks {LEGACY[-1]} to {MODERN}. Use another version of the server."
            )
        await self._transport().initialized(chosen, notification("notifications/initialized"))
        self._note(chosen, found)

    def _note(self, revision: str, found: Mapping[str, Any]) -> None:
        instructions, capabilities = found.get("instructions"), found.get("capabilities")
        self.version = revision
        self.instructions = instructions if isinstance(instructions, str) else None
        self.capabilities = capabilities if isinstance(capabilities, dict) else {}


def _supported(error: RpcError) -> list[Any]:
    """The revisions that a server names as it refuses one."""
    theirs = error.data.get("supported") if isinstance(error.data, dict) else None
    return theirs if isinstance(theirs, list) else []
