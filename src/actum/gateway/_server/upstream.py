"""Where a launch becomes a session of the MCP client."""

import functools
from collections.abc import Callable

from actum.gateway._config.launch import ExpandedCommand, ExpandedRemote, Launch
from actum.gateway._config.options import ConfigError
from actum.gateway._config.server import Remote, Server
from actum.gateway._log import logger
from actum.gateway._server.mask import Mask
from actum.gateway._server.timings import USUAL_TIMINGS, Timings
from actum.mcp._client.inbox import StartFailed
from actum.mcp._client.log import ServerLog
from actum.mcp._client.session import ClientSession
from actum.mcp._client.stdio import StdioTransport
from actum.mcp._client.transport import Connect


class Upstream(ClientSession):
    """A session with one of the gateway's servers. Raises `StartFailed` if a variable of its launch has no value."""

    def __init__(
        self,
        name: str,
        launch: Launch,
        *,
        on_change: Callable[[str], object] = lambda kind: None,
        drain: float | None = 10,
        timings: Timings = USUAL_TIMINGS,
    ) -> None:
        try:
            expanded = launch.expand()
        except ConfigError as error:
            raise StartFailed(str(error)) from None
        self.name, self.launch, self.mask = name, launch, Mask(expanded.secrets)
        super().__init__(
            _transport_for(launch.server, expanded),
            ServerLog(name, logger, self.mask.for_log),
            startup_timeout=launch.server.startup_timeout_sec,
            on_change=on_change,
            drain=drain,
            probe_wait=timings.probe_wait,
        )


def _transport_for(server: Server, expanded: ExpandedCommand | ExpandedRemote) -> Connect:
    """Every start of a server comes through here, whether for a review or to serve."""
    if isinstance(expanded, ExpandedCommand):
        return functools.partial(StdioTransport, expanded)
    from actum.mcp._client.http import HttpTransport  # Only a remote server needs httpx2.

    assert isinstance(server, Remote)
    return functools.partial(HttpTransport, expanded.url, expanded.headers, server.auth)
