"""The options that `actum serve` and `actum gateway serve` share."""

from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from actum._command.options import identity_options

_OPTIONS = (
    click.option("--stdio", is_flag=True, help="Serve MCP on standard input and output, in place of HTTP."),
    click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on."),
    click.option(
        "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks a free one."
    ),
    click.option(
        "--allowed-host",
        "allowed_hosts",
        multiple=True,
        help="A name that a proxy sends as Host. Repeatable.",
    ),
    click.option(
        "--allowed-origin", "allowed_origins", multiple=True, help="A site whose pages may call. Repeatable."
    ),
    click.option("--call-log", type=click.Path(dir_okay=False), help="Append a line of JSON for each call."),
    click.option(
        "--grace",
        type=click.FloatRange(0, 24 * 3600),
        default=30,
        show_default=True,
        help="Seconds that calls get to finish at shutdown.",
    ),
)
_HTTP_ONLY = ("host", "port", "allowed_hosts", "allowed_origins")


def serve_options(callback: Callable[..., Any]) -> Callable[..., Any]:
    """Add the shared options to a command, with those of `identity_options`."""
    callback = identity_options(callback)
    for option in reversed(_OPTIONS):
        callback = option(callback)
    return callback


def check_transport(stdio: bool, identity: object, *, http_only: tuple[str, ...], auth_hint: str) -> None:
    """Refuse an option of the other transport. `http_only` names the command's own options that need HTTP."""
    if not stdio:
        if identity is not None:
            raise click.UsageError(f"--identity is for --stdio. Over HTTP, {auth_hint}.")
        return
    context = click.get_current_context()
    for option in context.command.params:
        if (
            option.name in (*_HTTP_ONLY, *http_only)
            and context.get_parameter_source(option.name) is not ParameterSource.DEFAULT
        ):
            raise click.UsageError(f"{option.opts[0]} is for HTTP. Leave it out, or leave out --stdio.")
