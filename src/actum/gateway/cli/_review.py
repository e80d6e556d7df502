"""`actum gateway review`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from actum.gateway._config.client_file import (
    review_command,
)
from actum.gateway.cli._options import FILE, plainly
from actum.gateway.cli._session import review_named, review_options


@click.command(short_help="Read what is new in each server's text, and approve it.")
@click.argument("config", type=FILE)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@review_options
@plainly
def review(config: Path, names: Sequence[str], store: str | None, **options: Any) -> None:
    """Show each server's launch and what is new in its text, and ask whether to approve it.

    It is the only command that starts a launch that has no approval, and it asks first.
    """
    review_named(config, names, store, review_command(config, store), **options)
