"""`Gateway`: several servers as one."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Self, Unpack

from actum._core.call.interceptors import Interceptor
from actum._settings import listed
from actum.gateway._config.client_file import governor_of, launches_in, read_config
from actum.gateway._config.launch import Launch, launch_of
from actum.gateway._config.server import Command, ConfigError, Remote, Server
from actum.gateway._roster import Roster
from actum.gateway._server import swap as _swapping
from actum.gateway._server.listing import TAG, listing_of
from actum.governance import Governor, Statement
from actum.governance._gate.per_tool import Docket
from actum.mcp._client.inbox import UpstreamError, logger

if TYPE_CHECKING:
    from actum.deploy import Outcome
    from actum.http.parts import Part, Settings


class Gateway:
    """Other people's MCP servers as one, which shows a model only the text that an operator has approved.

    A server starts only once its launch has an approval: see `review`. The gateway runs while an app
    or `run_stdio` serves it, or inside `async with gateway`.

    ```python
    from actum.app import App
    from actum.governance import Governor

    gateway = Gateway({"time": Command("uvx", ["mcp-server-time"])}, governor=Governor("file:approvals.json"))
    app = App(gateway.http())
    ```

    Args:
        servers: By name. The name prefixes a server's tools, and is what approvals call it.
        governor: Keeps the approvals.
        interceptors: Run around each call to any server. A result is the server's whole result object.
        call_log: A file that gets a line of JSON for each call, with no arguments or results.
        keys: The key store, as for a `Service`. It records each used yes to `confirm_tools`, so replicas share one.
    """

    def __init__(
        self,
        servers: Mapping[str, Command | Remote],
        *,
        governor: Governor,
        interceptors: Iterable[Interceptor] = (),
        call_log: str | os.PathLike[str] | None = None,
        keys: str | None = None,
    ) -> None:
        if not isinstance(governor, Governor):
            raise TypeError(f"governor is {governor!r}. Give one such as Governor('sqlite:///actum.db').")
        if not isinstance(servers, Mapping):
            raise TypeError("servers is no mapping. Give them by name, or use Gateway.from_file(path).")
        launches = {name: _launch(name, each) for name, each in servers.items()}
        self._roster = Roster(launches, governor, tuple(listed("interceptors", interceptors)), call_log, keys)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        governor: Governor | None = None,
        interceptors: Iterable[Interceptor] = (),
        call_log: str | os.PathLike[str] | None = None,
        keys: str | None = None,
    ) -> Self:
        """The servers in an actum-gateway.json, or in a client's own file. It follows edits while it runs.

        The approvals are in approvals.json beside the file, unless `governor` is given. Only those of them that
        this machine has accepted count. An entry that can't be used is logged and left out.

        Raises:
            ConfigError: The file as a whole can't be read.
        """
        config = read_config(path)
        governor = governor or governor_of(config.path)
        gateway = cls({}, governor=governor, interceptors=interceptors, call_log=call_log, keys=keys)
        gateway._roster.path = config.path
        gateway._roster.launches.update(launches_in(config)[0])
        return gateway

    async def __aenter__(self) -> Self:
        await self._roster.service.lifetime.acquire()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._roster.service.lifetime.release()

    def http(
        self,
        path: str = "/mcp",
        *,
        max_streams: int = 1024,
        sticky: bool | None = None,
        **settings: "Unpack[Settings]",
    ) -> "Part":
        """The Streamable HTTP endpoint, for an `App`. It takes the settings of `McpServer.http`, such as `auth`."""
        for name, launch in self._roster.launches.items() if settings.get("auth") is None else ():
            if launch.server.require_scopes or launch.server.tool_scopes:
                raise ConfigError(
                    f"{name!r} needs scopes, which no caller holds without auth. Give auth=, or --auth."
                )
            if launch.server.per_caller:
                raise ConfigError(
                    f"{name!r} has per_caller, and callers can't be told apart without auth. Give auth=, or --auth."
                )
        return self._roster.server.http(path, max_streams=max_streams, sticky=sticky, **settings)

    async def run_stdio(self, *, identity: object = None, grace: float = 30) -> None:
        """Serve until the input ends or SIGTERM comes, and then give pending calls `grace` seconds."""
        for name, launch in self._roster.launches.items() if identity is None else ():
            if launch.server.require_scopes or launch.server.tool_scopes:
                logger.warning("%r has tools that need scopes, so they are hidden. Give an identity.", name)
        self._roster.stdio_identities.append(identity)
        try:
            await self._roster.server.run_stdio(identity=identity, grace=grace)
        finally:
            self._roster.stdio_identities.remove(identity)

    async def review(self, name: str, server: Command | Remote | None = None) -> Statement:
        """Start a server once, approved or not, and put its text up for approval.

        ```py
        statement = await gateway.review("time")
        await governor.approve(statement.digest, by="ada")  # Once she has read statement.facts.
        ```

        Args:
            name: The server's name.
            server: What a `transition` will bring. By default, the one that has this name now.

        Raises:
            ConfigError: The server didn't start, or one of its guards names a tool that it doesn't have.
        """
        launch = self._known(name) if server is None else _launch(name, server)
        try:
            listing = await listing_of(name, launch)
        except UpstreamError as error:
            raise ConfigError(f"{name!r} can't be reviewed. {error}") from None
        if listing.unguarded:
            raise ConfigError(f"{name!r} can't be reviewed. {' '.join(listing.unguarded)}")
        for fault in listing.faults:
            logger.warning("[%s] %s", name, fault, extra={"server": name})
        docket = Docket(self._roster.governor, name, TAG)
        statement = listing.statement(docket, launch)
        await docket.propose(statement)
        return statement

    async def transition(
        self, name: str, server: Command | Remote, *, by: str | None = None, drain: float = 30
    ) -> "Outcome":
        """Replace a server with no call lost. The old process serves until the new one has proved approved.

        Args:
            name: The server's name.
            server: What takes its place. One with no approval is not started.
            by: Who acts, for the journal.
            drain: How many seconds to wait for the old process's calls.

        Returns:
            `Accepted`; or `Aborted`, with nothing changed; or `Stuck(accepted=True)`, if the old process
            still has calls after `drain`. It then stops when they have ended.
        """
        launch = _launch(name, server)
        async with self:
            self._known(name)
            member = self._roster.members[name]
            outcome = await _swapping.transition(member, launch, by, drain)
            if member.is_open and member.launch is launch:
                self._roster.launches[name] = launch
                self._roster.end_wait(name)
            return outcome

    def _known(self, name: str) -> Launch:
        if name not in self._roster.launches:
            known = ", ".join(map(repr, self._roster.launches)) or "none"
            raise ConfigError(f"The gateway has no server {name!r}. It has: {known}.")
        return self._roster.launches[name]


def _launch(name: object, server: Server) -> Launch:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise ConfigError(f"{name!r} can't name a server. Give a word, such as 'files'.")
    if not isinstance(server, Command | Remote):
        raise TypeError(f"The server {name!r} is a {type(server).__name__}. Give a Command or a Remote.")
    return launch_of(server)
