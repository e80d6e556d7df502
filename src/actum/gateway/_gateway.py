"""`Gateway`: several servers as one."""

import asyncio
import functools
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from actum import Service
from actum._call_log import CallLog
from actum._core.call.interceptors import Interceptor
from actum._core.group import ServiceGroup
from actum._core.service.lifetime import Lifetime
from actum._os.tasks import detached, keep, outlast
from actum._settings import listed
from actum.gateway._config.client_file import governor_of, launches_in, read_config
from actum.gateway._config.launch import Launch, launch_of
from actum.gateway._config.options import ConfigError
from actum.gateway._config.server import Command, Remote, Server
from actum.gateway._config.watcher import ConfigWatcher
from actum.gateway._lock.launches import locked_without_asking, with_its_lock
from actum.gateway._lock.lock_file import LOCK_FILE, LockFile
from actum.gateway._lock.request import LockError
from actum.gateway._log import log, logger
from actum.gateway._login.account import how_to_log_in
from actum.gateway._login.server_login import LoginNeeded
from actum.gateway._one_server import OneServer
from actum.gateway._server import swap
from actum.gateway._server.backend import ServerBackend, Shared
from actum.gateway._server.listing import TAG, listing_of
from actum.gateway._server.repeated_keys import RefuseRepeatedKeys
from actum.gateway._server.reports import GatewayReports
from actum.gateway._server.timings import USUAL_TIMINGS, Timings
from actum.governance import Governor, Statement, StoreError
from actum.governance._gate.heartbeat import reporting
from actum.governance._gate.tool_gate import ToolGate
from actum.governance._model.report import ProcessReport
from actum.mcp import McpServer
from actum.mcp._client.inbox import UpstreamError

if TYPE_CHECKING:
    from actum.deploy import Outcome
    from actum.gateway._team.logins import CallerLogins
    from actum.http.parts import Part, Settings


@dataclass
class _RunningServer:
    """A server while it is in a running gateway."""

    backend: ServerBackend
    #: Keeps its service open.
    hold: AsyncExitStack
    #: Swaps an edited entry in, once that is approved.
    edit: asyncio.Task[None] | None = None

    def give_up_edit(self) -> None:
        if self.edit is not None:
            self.edit.cancel()


class Gateway(ServiceGroup):
    """Other people's MCP servers as one, which shows a model only the text that an operator has approved.

    A server starts only once its launch has an approval: see `review`. The gateway runs while an app
    or `run_stdio` serves it, or inside `async with gateway`. It goes wherever services go, and
    `gateway[name]` is one of its servers as a service.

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
        lock_file: Where `review` keeps the locks of the servers' code.
    """

    def __init__(
        self,
        servers: Mapping[str, Command | Remote],
        *,
        governor: Governor,
        interceptors: Iterable[Interceptor] = (),
        call_log: str | os.PathLike[str] | None = None,
        keys: str | None = None,
        lock_file: str | os.PathLike[str] = LOCK_FILE,
        _timings: Timings = USUAL_TIMINGS,
    ) -> None:
        if not isinstance(governor, Governor):
            raise TypeError(f"governor is {governor!r}. Give one such as Governor('sqlite:///actum.db').")
        if not isinstance(servers, Mapping):
            raise TypeError("servers is no mapping. Give them by name, or use Gateway.from_file(path).")
        self._lock_path = Path(os.path.abspath(lock_file))
        #: What was last asked for under each name, which may still wait for approval.
        self._launches = {name: self._launch(name, each) for name, each in servers.items()}
        steps = tuple(listed("interceptors", interceptors))
        self._shared = Shared(governor, (RefuseRepeatedKeys(), *steps) if steps else (), keys, _timings)
        self._call_log_path = call_log
        self._served: dict[str, _RunningServer] = {}
        #: The edits that wait, and the servers that are closing. The gateway closes only after them.
        self._tasks: set[asyncio.Future[Any]] = set()
        #: What all servers need: the governor, the call log and the file's watcher.
        self._common = Lifetime("gateway", self._running_common)
        #: The name of each server that something holds open by itself, and None for all of them.
        self._wanted: list[str | None] = []
        self._separate: dict[str, Service] = {}
        super().__init__("gateway", functools.partial(self._wanting, None), interceptors=steps, keys=keys)
        self._server = McpServer(self, name="actum-gateway", version=version("actum"), hide_forbidden=True)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        governor: Governor | None = None,
        interceptors: Iterable[Interceptor] = (),
        call_log: str | os.PathLike[str] | None = None,
        keys: str | None = None,
        _timings: Timings = USUAL_TIMINGS,
        _logins: "CallerLogins | None" = None,
    ) -> Self:
        """The servers in an actum-gateway.json, or in a client's own file. It follows edits while it runs.

        The approvals are in approvals.json beside the file, unless `governor` is given. Only those of them that
        this machine has accepted count. An entry that can't be used is logged and left out.

        Raises:
            ConfigError: The file as a whole can't be read.
        """
        config = read_config(path)
        governor = governor or governor_of(config.path)
        gateway = cls(
            {}, governor=governor, interceptors=interceptors, call_log=call_log, keys=keys, _timings=_timings
        )
        gateway._shared.path, gateway._lock_path = config.path, config.path.with_name(LOCK_FILE)
        gateway._shared.logins = _logins
        gateway._launches.update(launches_in(config)[0])
        return gateway

    async def __aenter__(self) -> Self:
        await self.lifetime.acquire()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.lifetime.release()

    def __getitem__(self, name: str) -> Service:
        """One server, as a service. Opening it starts no other. Raises `ConfigError` for an unknown name."""
        if name not in self._separate:
            self._known(name)
            self._separate[name] = OneServer(
                self,
                name,
                functools.partial(self._wanting, name),
                lambda: _check_needs_no_auth(self._launches, [name]),
            )
        return self._separate[name]

    def member_names(self) -> list[str]:
        """The names of its servers."""
        return list(self._launches)

    def check_without_auth(self) -> None:
        """Raises `ConfigError` if a server has scopes or `per_caller`."""
        _check_needs_no_auth(self._launches, self._launches)

    def http(
        self,
        path: str = "/mcp",
        *,
        max_streams: int = 1024,
        sticky: bool | None = None,
        **settings: "Unpack[Settings]",
    ) -> "Part":
        """The Streamable HTTP endpoint, for an `App`. It takes the settings of `McpServer.http`, such as `auth`."""
        return self._server.http(path, max_streams=max_streams, sticky=sticky, **settings)

    async def run_stdio(self, *, identity: object = None, grace: float = 30) -> None:
        """Serve until the input ends or SIGTERM comes, and then give pending calls `grace` seconds."""
        for name, launch in self._launches.items():
            if identity is None and (launch.server.require_scopes or launch.server.tool_scopes):
                logger.warning("%r has tools that need scopes, so they are hidden. Give an identity.", name)
        self._shared.stdio_identities.append(identity)
        try:
            await self._server.run_stdio(identity=identity, grace=grace)
        finally:
            self._shared.stdio_identities.remove(identity)

    async def review(
        self, name: str, server: Command | Remote | None = None, *, allow_scripts: Iterable[str] = ()
    ) -> Statement:
        """Lock a server's code if it has no lock, start it once, approved or not, and put its text up for approval.

        ```py
        statement = await gateway.review("time")
        await governor.approve(statement.digest, by="ada")  # Once she has read statement.facts.
        ```

        Args:
            name: The server's name.
            server: What a `transition` will bring. By default, the one that has this name now.
            allow_scripts: The packages whose install scripts, or builds from source, may run.

        Raises:
            ConfigError: The server didn't start, or one of its guards names a tool that it doesn't have.
        """
        launch = self._launch(name, self._known(name).server if server is None else server)
        try:
            launch = await locked_without_asking(launch, listed("allow_scripts", allow_scripts))
            listing = await listing_of(name, launch)
        except LoginNeeded as needed:
            fix = how_to_log_in(self._shared.path, name)
            raise ConfigError(f"{name!r} can't be reviewed. {needed} {fix}") from None
        except (LockError, UpstreamError) as error:
            raise ConfigError(f"{name!r} can't be reviewed. {error}") from None
        if listing.unguarded:
            raise ConfigError(f"{name!r} can't be reviewed. {' '.join(listing.unguarded)}")
        for fault in listing.faults:
            log(name, logging.WARNING, fault)
        gate = ToolGate(self._shared.governor, name, TAG)
        statement = listing.statement(gate, launch)
        if launch.code is not None:
            await asyncio.to_thread(launch.code.save, keep_others=True)
        await gate.propose(statement)
        known = self._launches.get(name)
        if (
            known
            and known.server == launch.server
            and known.code != launch.code
            and self._shared.path is None
        ):
            self._launches[name] = launch
            if name in self._served:
                await self._put(name, launch)
        return statement

    async def login(self, name: str, *, open_url: Callable[[str], Awaitable[object]] | None = None) -> None:
        """Log in to a remote server with OAuth, as `actum gateway login` does, for all of this user's gateways.

        Args:
            name: The server's name.
            open_url: Is given the address to open, in place of this machine's browser.

        Raises:
            ConfigError: The login failed, or the server can have none.
        """
        from actum.gateway._login.browser import log_in

        await log_in(name, self._known(name), open_url)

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
        launch = self._launch(name, server)
        async with self:
            self._known(name)
            served = self._served[name]
            outcome = await swap.transition(served.backend, launch, by, drain)
            if served.backend.is_open and served.backend.launch is launch:
                self._launches[name] = launch
                served.give_up_edit()
            return outcome

    @asynccontextmanager
    async def _wanting(self, name: str | None) -> AsyncIterator[None]:
        """Run the gateway with at least this server, or with all of them."""
        self._wanted.append(name)
        async with AsyncExitStack() as stack:
            stack.callback(self._stop_wanting, name)
            await self._common.acquire()
            stack.push_async_callback(self._common.release)
            for each in list(self._launches):
                await self._start(each)
            yield

    def _stop_wanting(self, name: str | None) -> None:
        self._wanted.remove(name)
        for each in [each for each in self._served if not self._is_wanted(each)]:
            self._remove(each, "The gateway is shutting down.")

    def _is_wanted(self, name: str) -> bool:
        return name in self._launches and (None in self._wanted or name in self._wanted)

    @asynccontextmanager
    async def _running_common(self) -> AsyncIterator[None]:
        governor, path = self._shared.governor, self._shared.path
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(governor)
            if self._call_log_path is not None:
                self._shared.call_log = stack.enter_context(closing(_open_call_log(self._call_log_path)))
            stack.push_async_callback(lambda: outlast(detached(self._remove_all())))
            watcher = None
            if path is not None:
                self._launches.clear()
                watcher = ConfigWatcher(path, governor, self._put, self._drop)
                await stack.enter_async_context(watcher.watching())
            reports = GatewayReports(path)

            def look() -> list[ProcessReport]:
                backends = [each.backend for each in self._served.values()]
                return reports.of(backends, watcher)

            async with reporting(governor.authority.link, look):
                yield

    async def _put(self, name: str, launch: Launch) -> None:
        """Add a server, or have its edited entry swapped in once that is approved."""
        if (served := self._served.get(name)) is None:
            self._launches[name] = launch
            try:
                await self._start(name)
            except StoreError:  # The watcher leaves it out, and tries again.
                del self._launches[name]
                raise
        else:
            served.give_up_edit()
            served.backend.await_approval(launch)
            served.edit = detached(swap.swap_when_approved(served.backend, launch))
            keep(served.edit, self._tasks)
            self._launches[name] = launch

    async def _start(self, name: str) -> None:
        """Open a server's service, if it is wanted and not open yet."""
        while self._is_wanted(name) and name not in self._served:
            launch = self._launches[name]
            backend = ServerBackend(name, launch, self._shared)
            async with AsyncExitStack() as hold:
                await hold.enter_async_context(backend.service.held())
                # Meanwhile it may have been edited, removed, or opened for another holder.
                if self._is_wanted(name) and name not in self._served and self._launches[name] is launch:
                    hold.callback(backend.service.watch(self.members_changed))
                    self._served[name] = _RunningServer(backend, hold.pop_all())
                    self.members[name] = backend.service
                    self.members_changed()

    def _drop(self, name: str) -> None:
        del self._launches[name]
        if name in self._served:
            self._remove(name, f"{name} was removed from the gateway.")

    def _remove(self, name: str, reason: str) -> None:
        served = self._served.pop(name)
        served.give_up_edit()
        served.backend.withdraw(reason)
        del self.members[name]
        self.members_changed()
        keep(detached(served.hold.aclose()), self._tasks)

    async def _remove_all(self) -> None:
        for name in list(self._served):
            self._remove(name, "The gateway is shutting down.")
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _launch(self, name: object, server: Server) -> Launch:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise ConfigError(f"{name!r} can't name a server. Give a word, such as 'files'.")
        if not isinstance(server, Command | Remote):
            raise TypeError(f"The server {name!r} is a {type(server).__name__}. Give a Command or a Remote.")
        return with_its_lock(launch_of(server), name, LockFile(self._lock_path))

    def _known(self, name: str) -> Launch:
        if name not in self._launches:
            known = ", ".join(map(repr, self._launches)) or "none"
            raise ConfigError(f"The gateway has no server {name!r}. It has: {known}.")
        return self._launches[name]


def _open_call_log(path: str | os.PathLike[str]) -> CallLog:
    try:
        return CallLog(path)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _check_needs_no_auth(launches: Mapping[str, Launch], names: Collection[str]) -> None:
    fix = "Give auth=, or --auth or --issuer."
    for name, launch in launches.items():
        if name not in names:
            continue
        if launch.server.require_scopes or launch.server.tool_scopes:
            raise ConfigError(f"{name!r} needs scopes, which no caller holds without auth. {fix}")
        if launch.server.per_caller:
            raise ConfigError(f"{name!r} has per_caller, and callers can't be told apart without auth. {fix}")
