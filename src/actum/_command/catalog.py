"""The commands that describe a target's contracts: `actum catalog`, `lint` and `openapi`."""

import asyncio
import json
from collections import Counter
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

import click

from actum import ContractError
from actum import catalog as catalogs
from actum._command.learned import all_contracts
from actum._command.targets import load_target
from actum._core.call.request import SURFACES
from actum._core.group import separately
from actum._core.service.learned import check_describable, learns_its_actions, not_opened, offered_now
from actum._os.stdout import reserve_stdout
from actum._os.terminal import counted, visible
from actum._target.loader import TargetError
from actum.catalog._lint import LINT_RULES

if TYPE_CHECKING:
    from actum.app import App


@click.command()
@click.argument("target")
def catalog(target: str) -> None:
    """Print every action's schemas, errors and surfaces as JSON. No implementation is needed."""
    stdout = reserve_stdout()
    try:
        document = catalogs.catalog(*all_contracts(load_target(target)))
    except ContractError as error:
        raise TargetError(str(error)) from error
    click.echo(json.dumps(document, indent=2), stdout)


@click.command()
@click.argument("target")
@click.option(
    "--server-name", metavar="NAME", help="What clients call the server.  [default: the module's name]"
)
@click.option(
    "--ignore",
    type=click.Choice(LINT_RULES),
    metavar="RULE",
    multiple=True,
    help="Skip a rule. Repeatable.",
)
def lint(target: str, server_name: str | None, ignore: tuple[str, ...]) -> None:
    """Warn of tools that real MCP clients refuse or mishandle.

    Exit status: 0 with no warnings, 1 with any, 2 if TARGET can't be read.
    """
    stdout = reserve_stdout()
    loaded = load_target(target)
    contracts = all_contracts(loaded)
    found = [
        each
        for each in catalogs.lint(*contracts, server=server_name or loaded.name)
        if each.rule not in ignore
    ]
    for each in found:
        click.echo(f"{visible(each.where)}: warning: {visible(each.message)} [{each.rule}]", stdout)
    kinds = Counter({"tool": 0})
    kinds.update(action.mcp.kind for each in contracts for action in each.actions.values() if action.mcp.tool)
    checked = ", ".join(counted(count, kind) for kind, count in kinds.items())
    click.echo(f"{counted(len(found), 'warning') if found else 'No warnings'} in {checked}.", stdout)
    click.get_current_context().exit(1 if found else 0)


@click.command()
@click.argument("target")
@click.option("--path", help="The routes' prefix.  [default: /api/actions]")
@click.option("--title", help="The document's title.  [default: the app's, or the module's name]")
@click.option("--version", help="The document's version.  [default: the app's, or 0]")
def openapi(target: str, path: str | None, title: str | None, version: str | None) -> None:
    """Print TARGET's OpenAPI 3.1 document. Contracts alone are enough."""
    from actum import http
    from actum.app import App
    from actum.http._openapi.document import DEFAULT_PATH
    from actum.http.parts import Part

    output = reserve_stdout()  # Before the import, which may print.
    found = load_target(target)
    try:
        parts = [each for each in found.surfaces if isinstance(each, Part)]
        if not parts:
            contracts = all_contracts(found, SURFACES["http"])
            document = http.openapi(*contracts, path=DEFAULT_PATH if path is None else path, title=found.name)
        elif path is None:
            document = asyncio.run(_document_of(App(*parts)))
        else:
            raise click.UsageError(f"{target} sets its own paths. Leave out --path.")
    except (ContractError, ValueError) as error:
        raise TargetError(str(error)) from error
    document["info"] |= {key: value for key, value in (("title", title), ("version", version)) if value}
    print(json.dumps(document, indent=2), file=output, flush=True)


async def _document_of(app: "App") -> dict[str, Any]:
    from actum.http import HttpApi

    services = [each for part in app.parts() if isinstance(part, HttpApi) for each in part.services()]
    async with AsyncExitStack() as stack:
        for service in filter(learns_its_actions, services):
            try:
                await stack.enter_async_context(service.held())
            except Exception as error:
                raise not_opened(service, error) from error
            for each in separately([service]):
                check_describable(each, offered_now(each, SURFACES["http"]))
        return app.openapi()
