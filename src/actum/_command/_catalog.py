"""`actum catalog`: a target's contracts as JSON."""

import json
from typing import Any

import click

from actum._command._target import TargetError, load
from actum._stdout import reserve_stdout
from actum.catalog._catalog import catalog_of
from actum.contracts._errors import ContractError


@click.command()
@click.argument("target")
def catalog(target: str) -> None:
    """Print every action's schemas, errors and surfaces as JSON. No implementation is needed."""
    stdout = reserve_stdout()
    click.echo(json.dumps(_of(target), indent=2), stdout)


def _of(target: str) -> dict[str, Any]:
    try:
        return catalog_of(load(target).contracts())
    except ContractError as error:
        raise TargetError(str(error)) from error
