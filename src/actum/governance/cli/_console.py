"""`actum console`"""

import hmac
import secrets
import socket
from contextlib import suppress
from pathlib import Path

import click

from actum import Forbidden
from actum._os.terminal import say
from actum.governance._governor import Governor
from actum.governance._locally_accepted import LocallyAcceptedGovernor
from actum.governance._store.accepted import record_path
from actum.governance._store.store import DEFAULT_STORE, Location
from actum.governance.cli._stores import CommandFailed, opened, optional_store


@click.command()
@optional_store(help=f"[default: {DEFAULT_STORE}, or in a gateway's folder file:approvals.json]")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: any free one]")
@click.option("--by", metavar="WHO", help="Who acts, for the record. Without it, the page asks.")
def console(location: Location | None, port: int, by: str | None) -> None:
    """Serve the console on loopback, for reviewing, approving and revoking.

    Whoever has the printed URL can approve, until this command ends.
    """
    import uvicorn
    from starlette.requests import Request

    from actum.governance._console.app import CommandConsole
    from actum.http._connections import LIMITS

    location = location or _store_of_this_folder()
    with opened(location):
        pass  # A store that is missing or damaged is reported here, and not created.
    token = secrets.token_urlsafe(32)

    # The token stays in the URL: a cookie would be sent to every other port on this machine.
    async def holds_token(request: Request) -> object:
        if not hmac.compare_digest(request.query_params.get("token", "").encode(), token.encode()):
            raise Forbidden("Open the whole URL that `actum console` printed.")
        return by or True

    app = CommandConsole(_governor_of(location), auth=holds_token, path="/", scopes=())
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


def _store_of_this_folder() -> Location:
    usual, gateways = Location.parse(DEFAULT_STORE), Location.parse("file:approvals.json")
    if not Path(usual.address).exists() and (Path(gateways.address).exists() or Path(".actum").is_dir()):
        return gateways
    return usual


def _governor_of(location: Location) -> Governor:
    """A gateway counts only the approvals that this machine has accepted, so its console must do the same."""
    if location.kind == "file" and record_path(Path(location.address)).exists():
        return LocallyAcceptedGovernor(location.given)
    return Governor(location.url)
