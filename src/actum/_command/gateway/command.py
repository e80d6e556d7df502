"""`actum gateway`."""

import asyncio
import logging
import sys
from pathlib import Path
from typing import Any

import click

from actum._command.gateway.team import TEAM_OPTIONS, Team, names_a_team, team_options
from actum._command.server.options import check_transport, serve_options
from actum._os.loopback import is_loopback
from actum._os.stdout import reserve_stdin, reserve_stdout
from actum._target.loader import TargetError, load_object
from actum.gateway import Gateway
from actum.gateway._config.client_file import governor_of
from actum.governance import Governor, StoreError

#: The most that macOS lets a process ask for.
_DESCRIPTORS = 10_240


class _GatewayCommands(click.Group):
    """`serve` starts without the operator's commands, which are a tenth of the gateway's imports."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *_operators_commands()})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands:
            # All of them, since click suggests a name for one that is misspelt.
            self.commands.update(_operators_commands())
        return self.commands.get(cmd_name)


def _operators_commands() -> dict[str, click.Command]:
    from actum.gateway import cli

    return {name: getattr(cli, name) for name in cli.__all__}


@click.group(cls=_GatewayCommands)
def gateway() -> None:
    """Put other people's MCP servers behind approval. Begin with `init`."""


@gateway.command(short_help="Serve the approved tools, on stdio or HTTP.")
@click.argument("config", type=click.Path(dir_okay=False, path_type=Path))
@team_options
@click.option(
    "--auth",
    metavar="MODULE:NAME",
    help="In place of --issuer: what authenticates callers, such as a Bearer.",
)
@click.option("--store", metavar="URL", help="[default: file:approvals.json beside CONFIG]")
@click.option(
    "--keys", metavar="URL", help="The database in which replicas share each used yes, and callers' logins."
)
@serve_options
def serve(
    config: Path,
    stdio: bool,
    call_log: str | None,
    store: str | None,
    keys: str | None,
    grace: float,
    identity: object,
    **http: Any,
) -> None:
    """Serve the approved tools of the servers in CONFIG, and follow edits to it."""
    check_transport(stdio, identity, http_only=("auth", *TEAM_OPTIONS), auth_hint="give --auth or --issuer")
    host, port, auth = http.pop("host"), http.pop("port"), http.pop("auth")
    of_team = {name: http.pop(name) for name in TEAM_OPTIONS}
    has_team = names_a_team(of_team, auth)
    if auth is None and not has_team and not is_loopback(host):
        raise click.UsageError(
            f"On {host!r}, anyone who can reach this machine could call every tool. Give --auth or --issuer."
        )
    if stdio:
        reserve_stdout()
        reserve_stdin()
    settings = {key: each for key, each in http.items() if each} | (
        {"auth": load_object(auth)} if auth else {}
    )
    _log_to_standard_error()
    _allow_more_descriptors()
    try:
        governor = governor_of(config, store)
        team = Team(keys, **of_team) if has_team else None
        served = Gateway.from_file(
            config, governor=governor, call_log=call_log, keys=keys, _logins=team.logins if team else None
        )
        if stdio:
            return asyncio.run(served.run_stdio(identity=identity, grace=grace))
        parts = team.parts(served, config, governor, settings) if team else [served.http(**settings)]
        asyncio.run(_try_out(governor, call_log))
    except (OSError, StoreError, TypeError, ValueError) as error:
        raise TargetError(str(error)) from error

    from actum._command.server.http import serve_app
    from actum.app import App
    from actum.http import Bearer, Health

    parts.append(Health(*(service for part in parts for service in part.services())))
    if isinstance(bearer := settings.get("auth"), Bearer) and bearer.resource is not None:
        parts.append(bearer.resource)
    serve_app(App(*parts), grace, host, port)


def _allow_more_descriptors() -> None:
    """A process takes about five and a remote call one, so the usual 256 or 1,024 are soon used up."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_DESCRIPTORS, hard)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def _try_out(governor: Governor, call_log: str | None) -> None:
    """uvicorn would report a store or a log that can't be opened with a traceback."""
    async with Gateway({}, governor=governor, call_log=call_log):
        pass


def _log_to_standard_error() -> None:
    logger = logging.getLogger("actum")
    if not logger.hasHandlers():  # The module of --auth may have set logging up.
        logger.addHandler(logging.StreamHandler(sys.stderr))
        logger.setLevel(logging.INFO)
