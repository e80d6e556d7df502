"""`actum serve`."""

import asyncio
from typing import Any

import click
from click.core import ParameterSource

from actum import ContractError
from actum._command.options import identity_options, selected
from actum._command.server.exposure import has_auth, passed_over
from actum._os.stdout import reserve_stdin, reserve_stdout
from actum._target.loader import TargetError, load

_HTTP_ONLY = (
    "host",
    "port",
    "workers",
    "reload",
    "allowed_hosts",
    "allowed_origins",
    "assets_url",
    "access_log",
)


@click.command()
@click.argument("target")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks a free one."
)
@click.option("--workers", type=click.IntRange(1), default=1, help="How many processes serve.")
@click.option("--reload", is_flag=True, help="Restart when a Python file changes. For development.")
@click.option(
    "--allowed-host", "allowed_hosts", multiple=True, help="A name that a proxy sends as Host. Repeatable."
)
@click.option(
    "--allowed-origin", "allowed_origins", multiple=True, help="A site whose pages may call. Repeatable."
)
@click.option("--assets-url", help="The URL of a node_modules folder, for /docs and /reference offline.")
@click.option("--access-log", is_flag=True, help="Log every request.")
@click.option("--stdio", is_flag=True, help="Serve MCP on standard input and output, in place of HTTP.")
@click.option(
    "--grace",
    type=click.FloatRange(0, 24 * 3600),
    default=30,
    show_default=True,
    help="Seconds that calls get to finish at shutdown.",
)
@click.option("--tag", "tags", multiple=True, help="Serve only the actions with this tag. Repeatable.")
@click.option("--read-only", is_flag=True, help="Serve only the actions that are declared read_only.")
@identity_options
def serve(target: str, stdio: bool, grace: float, identity: object, **http: Any) -> None:
    """Serve TARGET over HTTP and MCP, or over MCP on stdio."""
    if stdio:
        context = click.get_current_context()
        for option in context.command.params:
            if (
                option.name in _HTTP_ONLY
                and context.get_parameter_source(option.name) is not ParameterSource.DEFAULT
            ):
                raise click.UsageError(f"{option.opts[0]} is for HTTP. Leave it out, or leave out --stdio.")
        return _serve_stdio(target, identity, grace, http["tags"], http["read_only"])
    if identity is not None:
        raise click.UsageError("--identity is for --stdio. Over HTTP, give your app an auth= instead.")
    if http["reload"] and http["workers"] > 1:
        raise click.UsageError("--reload runs one process. Leave out --workers.")

    from actum._command.server.http import serve_http

    serve_http(target, grace, **http)


def _serve_stdio(label: str, identity: object, grace: float, tags: tuple[str, ...], read_only: bool) -> None:
    from actum.mcp import McpServer

    reserve_stdout()  # Before the import, which may print.
    reserve_stdin()
    whole = load(label)
    if reason := passed_over(whole):
        raise TargetError(f"{label} {reason}. Name what to serve, as in file.py:server.")
    target = selected(whole, tags, read_only)
    if identity is None and (reason := has_auth(target)):
        raise TargetError(
            f"{label} {reason}, and stdio has no authentication. Say who its caller is: --identity SUBJECT."
        )
    if not target.surfaces:
        try:
            servers = [McpServer(*target.implementations(), name=target.name)]
        except ContractError as error:
            raise TargetError(str(error)) from error
    else:
        servers = [each for each in target.contents() if isinstance(each, McpServer)]
    if len(servers) != 1:
        raise TargetError(
            f"{label} has {len(servers)} MCP servers, and stdio serves one. Name it, as in file.py:server."
        )
    try:
        asyncio.run(servers[0].run_stdio(identity=identity, grace=grace))
    except TimeoutError as error:
        raise click.ClickException(str(error)) from error
