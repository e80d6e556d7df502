"""`actum diff`: what changed between two catalogs."""

import dataclasses
import itertools
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import click

from actum import catalog
from actum._os.files import parse_json
from actum._os.terminal import counted, visible
from actum._target.loader import TargetError

#: What tells a gateway's file from a catalog.
_SERVERS = re.compile(rb'"(mcpServers|servers)"\s*:|mcp_servers')
_CATALOG = re.compile(rb'"httpSchemaErrors"\s*:')


@click.command()
@click.argument("old")
@click.argument("new")
@click.option("--json", "as_json", is_flag=True, help="Print the changes as JSON.")
def diff(old: str, new: str, as_json: bool) -> None:
    """Say what changed, and whether it breaks existing callers.

    OLD and NEW are each a catalog file, - for standard input, or a TARGET.

    Exit status: 0 if it is compatible, 1 if it breaks callers, 2 if either can't be read.
    """
    changes = catalog.diff(_catalog(old), _catalog(new))
    breaking = sum(each.breaking for each in changes)
    if as_json:
        listed = [dataclasses.asdict(each) for each in changes]
        click.echo(json.dumps({"breaking": breaking > 0, "changes": listed}, indent=2))
    else:
        for action, own in itertools.groupby(changes, lambda each: each.action):
            click.secho(visible(action), bold=True)
            for each in own:
                label, colour = ("breaking  ", "red") if each.breaking else ("compatible", "green")
                click.echo(f"  {click.style(label, fg=colour)}  {visible(each.message)}")
        click.echo(_verdict(breaking, len(changes)))
    click.get_current_context().exit(1 if breaking else 0)


def _verdict(breaking: int, total: int) -> str:
    if not total:
        return "No changes."
    changes = counted(total, "change")
    if not breaking:
        return f"\nCompatible with existing callers: {changes}."
    return f"\nBreaks existing callers: {breaking} of {changes}."


def _catalog(source: str) -> Any:
    name = "standard input" if source == "-" else source
    try:
        _, document = parse_json(_read(source))
    except OSError as error:
        raise TargetError(f"{name} can't be read: {error.strerror}.") from error
    except ValueError as error:
        raise TargetError(f"{name} {error}.") from error
    try:
        catalog.diff(document, document)  # So that a fault is reported with the file's name.
    except ValueError as error:
        raise TargetError(f"{name}: {error}") from error
    return document


def _read(source: str) -> bytes:
    if source == "-":
        return sys.stdin.buffer.read()
    path = Path(source)
    is_file_or_pipe = path.suffix != ".py" and path.exists() and not path.is_dir()
    if not is_file_or_pipe and path.suffix != ".json":
        return _of_target(source)
    written = path.read_bytes()
    is_a_gateways = path.is_file() and _SERVERS.search(written) and not _CATALOG.search(written)
    return _of_target(source) if is_a_gateways else written


def _of_target(target: str) -> bytes:
    """In a process of its own: two versions of a project share module names, and one would hide the other."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", "actum", "catalog", "--", target],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )
    if done.returncode:
        raise click.exceptions.Exit(2)  # It has said why.
    return done.stdout
