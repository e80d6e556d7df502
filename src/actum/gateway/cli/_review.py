"""`actum gateway review`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from actum._os.terminal import visible
from actum.gateway._config.client_file import (
    read_config,
    review_command,
)
from actum.gateway.cli._options import FILE, CommandFailed, open_governor, plainly
from actum.gateway.cli._session import review_all, review_options, reviewer_of


@click.command(short_help="Read what is new in each server's text, and approve it.")
@click.argument("config", type=FILE)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@review_options
@plainly
def review(config: Path, names: Sequence[str], store: str | None, **options: Any) -> None:
    """Show each server's launch and what is new in its text, and ask whether to approve it.

    It is the only command that starts a launch that has no approval, and it asks first.
    """
    read = read_config(config)
    if unknown := [name for name in names if name not in read.servers and name not in read.refused]:
        known = visible(", ".join(read.servers)) or "none"
        raise CommandFailed(f"{visible(str(config))} has no enabled server {unknown[0]!r}. It has: {known}.")
    again = review_command(config, store)
    if not review_all(read, names, reviewer_of(open_governor(store, read.path), again, **options), again):
        raise click.exceptions.Exit(1)
