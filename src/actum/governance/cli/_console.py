"""`actum console`"""

import hmac
import secrets
import socket
from contextlib import suppress

import click

from actum._os.terminal import say
from actum.governance._governor import Governor
from actum.governance._store.store import Location
from actum.governance.cli._stores import CommandFailed, opened, store_option


@click.command()
@store_option
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: any free one]")
@click.option("--by", metavar="WHO", help="Who acts, for the record. Without it, the page asks.")
def console(location: Location, port: int, by: str | None) -> None:
    """Serve the console on loopback, for reviewing, approving and revoking.

    Whoever has the printed URL can approve, until this command ends.
    """
    import uvicorn
    from starlette.requests import Request
    from starlette.responses import PlainTextResponse

    from actum.governance._console.app import CommandConsole
    from actum.http import Reject
    from actum.http._connections import LIMITS

    with opened(location):
        pass  # A store that is missing or damaged is reported here, and not created.
    token = secrets.token_urlsafe(32)

    # The token stays in the URL: a cookie would be sent to every other port on this machine.
    async def holds_token(request: Request) -> object:
        if not hmac.compare_digest(request.query_params.get("token", "").encode(), token.encode()):
            raise Reject(PlainTextResponse("Open the whole URL that `actum console` printed.", 403))
        return by or True

    app = CommandConsole(Governor(location.url), auth=holds_token, path="/", scopes=())
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise CommandFailed(
            f"Port {port} can't be used: {error.strerror}. Choose another with --port."
        ) from error
    with listener, suppress(KeyboardInterrupt):
        say(f"Approval console: http://127.0.0.1:{listener.getsockname()[1]}/?token={token}")
        config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", **LIMITS)
        uvicorn.Server(config).run([listener])
