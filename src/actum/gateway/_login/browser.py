"""Taking a person through a login, and out of it again.

The SDK listens on loopback for the browser's return. A browser on another machine can't reach that, and ends
on an error page. Its address is then pasted here, and handed to the same listener.
"""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlsplit

import httpx2

from actum._extras import extra
from actum._os.tasks import post_to
from actum._os.terminal import say, visible
from actum.gateway._config.launch import ExpandedRemote, Launch
from actum.gateway._config.options import ConfigError
from actum.gateway._config.server import Remote, oauth_of
from actum.gateway._login.account import OPERATOR
from actum.gateway._login.own_account import with_own_account
from actum.gateway._login.tokens import ServerTokens
from actum.gateway._server.mask import Mask
from actum.mcp._client.inbox import UpstreamError

with extra("gateway", "A server's login"):
    from mcp.client import oauth

#: Is given an address on this machine, which leads to the issuer's page.
OpenUrl = Callable[[str], Awaitable[object]]
_LONGEST_ADDRESS = 32 * 1024


async def log_in(name: str, launch: Launch, open_url: OpenUrl | None = None) -> None:
    """With no `open_url`, this machine's browser is opened. Raises `ConfigError`."""
    if "grant" in (oauth_of(launch.server) or {}):
        raise ConfigError(f"{name!r} needs no login. It gets its tokens with its client credentials.")
    try:
        tokens = _tokens_of(name, launch)
        challenge = await tokens.challenge()
        with tokens.plain_errors():
            try:
                await oauth.authorize_in_browser(tokens.auth, challenge, open_url=open_url)
            except oauth.OAuthError as error:
                # A challenge that can't be met, or that has gone stale, must not spoil the next login too.
                if error.reason not in ("expired", "access_denied", "port_unavailable"):
                    await tokens.forget_challenge()
                raise
        await tokens.forget_challenge()
    except UpstreamError as error:
        raise ConfigError(str(error)) from None


async def log_out(name: str, launch: Launch) -> str:
    """Returns what has happened, for a person. Raises `ConfigError`."""
    try:
        tokens = _tokens_of(name, launch)
        had_login, is_revoked = await tokens.stored() is not None, await tokens.delete()
    except UpstreamError as error:
        raise ConfigError(str(error)) from None
    if not had_login:
        return f"You are not logged in to {name}."
    if is_revoked:
        return f"Logged out of {name}."
    return f"Logged out of {name}. Its issuer has not revoked the tokens, so withdraw the access there too."


async def print_and_take_paste(start_url: str) -> None:
    """An `OpenUrl` for a machine with no browser. The SDK cancels it once the login has come back."""
    async with httpx2.AsyncClient(trust_env=False) as listener:
        page = (await listener.get(start_url)).headers["location"]
        say(f"Open this address in a browser:\n\n{visible(page)}\n")
        say("If the browser ends on a page that can't be loaded, paste that page's address here.")
        while line := await _next_line():
            with suppress(ValueError, httpx2.InvalidURL):
                pasted = urlsplit(line.strip())
                returned = urlsplit(start_url)._replace(path=pasted.path, query=pasted.query)
                if (await listener.get(returned.geturl())).is_success:
                    return
            say("That is not the address that this login ends on. Paste all of it, with its code and state.")


async def _next_line() -> str:
    """Empty at the end of the input. The program can end while this waits, which `to_thread` would prevent."""
    loop = asyncio.get_running_loop()
    lines = asyncio.Queue[bytes]()

    def read() -> None:
        line = b""
        # Unbuffered, since Python can't shut down while a thread holds the lock of sys.stdin.
        with (
            suppress(OSError, ValueError),
            open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as typed,
        ):
            line = typed.readline(_LONGEST_ADDRESS)
        post_to(loop, lines.put_nowait, line)

    threading.Thread(target=read, daemon=True).start()
    return (await lines.get()).decode(errors="replace")


def _tokens_of(name: str, launch: Launch) -> ServerTokens:
    if not isinstance(launch.server, Remote):
        raise ConfigError(f"{name!r} is a local program. Only a server with a url has a login.")
    if oauth_of(launch.server) is None:
        raise ConfigError(
            f"{name!r} has credentials of its own, such as an Authorization header. Remove them first."
        )
    server = launch.expand()
    assert isinstance(server, ExpandedRemote)
    return ServerTokens(server.url, with_own_account(name, server).oauth, OPERATOR, Mask(server.secrets))
