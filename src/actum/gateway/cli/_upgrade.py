"""`actum gateway upgrade`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from actum.gateway._config.client_file import review_command
from actum.gateway.cli._options import FILE, plainly
from actum.gateway.cli._session import review_named, review_options


@click.command(short_help="Look for newer code, read what has changed, and approve it.")
@click.argument("config", type=FILE)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@review_options
@plainly
def upgrade(config: Path, names: Sequence[str], store: str | None, **options: Any) -> None:
    """Lock each server's code anew, show what changed in its packages and its text, and ask.

    The old lock stays until you approve. A running gateway then swaps the server, with no call lost.
    """
    again = review_command(config, store).replace("gateway review", "gateway upgrade", 1)
    review_named(config, names, store, again, upgrade=True, **options)
