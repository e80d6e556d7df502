"""Where a launch becomes a session of the MCP client."""

import functools
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from actum._os.sandbox.command import Confinement
from actum.gateway._config.home import home_of, note_on_new_home
from actum.gateway._config.launch import ExpandedCommand, ExpandedRemote, Launch
from actum.gateway._config.options import ConfigError
from actum.gateway._config.reach import expanded_sandbox, with_settings_kept
from actum.gateway._config.server import Remote, Server, oauth_of, sandbox_of
from actum.gateway._lock.code import Installed
from actum.gateway._log import log, logger
from actum.gateway._login.account import OPERATOR, Account
from actum.gateway._login.own_account import with_own_account
from actum.gateway._login.server_login import LoginNeeded, ServerLogin
from actum.gateway._server.mask import Mask
from actum.gateway._server.timings import USUAL_TIMINGS, Timings
from actum.mcp._client.asker import ServerRequests
from actum.mcp._client.inbox import CredentialsRefused, StartFailed
from actum.mcp._client.log import ServerLog
from actum.mcp._client.roots import Roots, folders_in
from actum.mcp._client.session.session import ClientSession
from actum.mcp._client.stdio import StdioTransport
from actum.mcp._client.transport import Connect


class Upstream(ClientSession):
    """A session with one of the gateway's servers. Raises `StartFailed` if a variable of its launch has no value.

    `owner` is whose process it is, as JSON. In a sandbox, each owner has a home folder of its own.
    A launch whose code is locked starts only from `installed`, which `installed_code` gives.
    `account` is whose login it uses. An owner that is given none never gets the operator's.
    `roots` are given to a process that serves only the clients which have them.
    Entering raises `LoginNeeded` or `CredentialsRefused`, if that is why the server won't start.
    """

    #: None for a server that can't use OAuth.
    login: ServerLogin | None = None

    def __init__(
        self,
        name: str,
        launch: Launch,
        *,
        on_change: Callable[[str], object] = lambda kind: None,
        drain: float | None = 10,
        timings: Timings = USUAL_TIMINGS,
        owner: object = None,
        installed: Installed | None = None,
        account: Account | None = None,
        roots: Roots | None = None,
        legacy: bool = False,
    ) -> None:
        try:
            expanded = launch.expand()
            confinement = _confinement(
                name, launch.server, owner, self._warn, installed.paths if installed else ()
            )
        except ConfigError as error:
            raise StartFailed(str(error)) from None
        folders = folders_of(launch) if roots is None else roots
        if installed is not None and isinstance(expanded, ExpandedCommand):
            expanded = expanded.running(installed)
        elif launch.code is not None and launch.code.needs_lock:
            raise StartFailed("Its locked code has not been installed.")
        self.name, self.launch, self.mask = name, launch, Mask(expanded.secrets)
        self._timings = timings
        super().__init__(
            self._transport_for(expanded, confinement, account or (OPERATOR if owner is None else None)),
            ServerLog(name, logger, self.mask.for_log),
            startup_timeout=launch.server.startup_timeout_sec,
            on_change=on_change,
            drain=drain,
            probe_wait=timings.probe_wait,
            legacy=legacy,
            server_requests=ServerRequests(name, self.mask.json, folders, is_narrowed=roots is not None),
        )
        if confinement is not None and owner is None and (note := note_on_new_home(confinement.home)):
            log(name, logging.WARNING, note)

    async def __aenter__(self) -> Self:
        try:
            return await super().__aenter__()
        except StartFailed as error:
            if isinstance(error.__context__, LoginNeeded | CredentialsRefused):
                raise error.__context__ from None
            raise

    def _transport_for(
        self,
        expanded: ExpandedCommand | ExpandedRemote,
        confinement: Confinement | None,
        account: Account | None,
    ) -> Connect:
        """Every start of a server comes through here, whether for a review or to serve."""
        if isinstance(expanded, ExpandedCommand):
            return functools.partial(StdioTransport, expanded, confinement=confinement)
        # Only a remote server needs httpx2.
        from actum.gateway._login.auth import GivenAuth, LoginAuth
        from actum.mcp._client.http import HttpTransport

        server = self.launch.server
        assert isinstance(server, Remote)
        auth: GivenAuth | LoginAuth | None = None
        if server.auth is not None:
            auth = GivenAuth(server.auth, self.mask)
        elif oauth_of(server) is not None:
            own = with_own_account(self.name, expanded)
            self.login = ServerLogin(own, account, self.mask, self._timings.refused_login_pause)
            auth = LoginAuth(self.login)
        return functools.partial(HttpTransport, expanded.url, expanded.headers, auth)

    def _warn(self, text: str) -> None:
        self.log.write(text.encode(), logging.WARNING)


def folders_of(launch: Launch) -> Roots:
    """The folders that a launch's arguments give its server. A remote server has none."""
    with suppress(ConfigError):
        if isinstance(expanded := launch.expand(), ExpandedCommand):
            return folders_in(expanded.command, expanded.args, expanded.cwd)
    return ()


def _confinement(
    name: str, server: Server, owner: object, warn: Callable[[str], None], code: Sequence[Path] = ()
) -> Confinement | None:
    """Raises `ConfigError` if a variable in a granted path has no value."""
    if (sandbox := sandbox_of(server)) is None:
        return None
    sandbox = with_settings_kept(expanded_sandbox(sandbox, server), server)
    return Confinement(sandbox, home_of(name, server.workspace, owner), warn, code)
