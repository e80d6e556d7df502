"""`actum gateway login` and `logout`."""

import asyncio
from pathlib import Path

import click

from actum._os.terminal import say, visible
from actum.gateway._config.client_file import launches_in, read_config
from actum.gateway._config.launch import Launch
from actum.gateway._config.server import Remote
from actum.gateway._review.review import loaded_gate
from actum.gateway._review.terminal import launch_lines
from actum.gateway._server.listing import approvals_of
from actum.gateway.cli._options import FILE, GatewayFailed, open_governor, plainly, store_option
from actum.governance import Governor


@click.command(short_help="Log in to a remote server that uses OAuth.")
@click.argument("config", type=FILE)
@click.argument("name")
@click.option("--no-browser", is_flag=True, help="Print the address to open, and take a pasted one back.")
@store_option
@plainly
def login(config: Path, name: str, no_browser: bool, store: str | None) -> None:
    """Log in to the server NAME, for all your gateways on this machine. One that is running takes it up."""
    from actum.gateway._login.browser import log_in, print_and_take_paste

    path, launch = _launch_in(config, name)
    # An edited entry could send its secrets to any address, so it is shown first, as in a review.
    if isinstance(launch.server, Remote) and not _is_approved(open_governor(store, path), name, launch):
        say("\n".join(launch_lines(launch)))
        if not click.confirm("  This entry has no approval. Log in to it?"):
            raise click.exceptions.Exit(1)
    asyncio.run(log_in(name, launch, print_and_take_paste if no_browser else None))
    say(f"Logged in to {visible(name)}.")


@click.command(short_help="Delete and revoke your login to a remote server.")
@click.argument("config", type=FILE)
@click.argument("name")
@plainly
def logout(config: Path, name: str) -> None:
    """Delete your tokens for the server NAME, and ask their issuer to revoke them."""
    from actum.gateway._login.browser import log_out

    say(visible(asyncio.run(log_out(name, _launch_in(config, name)[1]))))


def _is_approved(governor: Governor, name: str, launch: Launch) -> bool:
    return bool(approvals_of(asyncio.run(loaded_gate(governor, name)), launch, any_keys=True))


def _launch_in(config: Path, name: str) -> tuple[Path, Launch]:
    read = read_config(config)
    launches, refused = launches_in(read)
    if name in refused:
        raise GatewayFailed(visible(f"The entry of {name} can't be used. {refused[name]}"))
    if name not in launches:
        known = ", ".join(launches) or "none"
        raise GatewayFailed(visible(f"{config} has no enabled server {name!r}. It has: {known}."))
    return read.path, launches[name]
