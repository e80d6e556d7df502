"""What the approval commands share: `--store`, `--json`, and failing without a traceback."""

import functools
from collections.abc import Iterator
from contextlib import closing, contextmanager

import click

from actum._os.terminal import visible
from actum.governance._model.errors import ApprovalError, StoreError
from actum.governance._store.store import DEFAULT_STORE, Location, Store


class CommandFailed(click.ClickException):
    """Status 1 is kept for findings: an unapproved change, a damaged journal."""

    exit_code = 2

    def __init__(self, cause: object) -> None:
        super().__init__(visible(str(cause)))


def _location(ctx: click.Context, param: click.Parameter, url: str | None) -> Location | None:
    try:
        return None if url is None else Location.parse(url)
    except ValueError as error:
        raise click.BadParameter(visible(str(error))) from error


optional_store = functools.partial(
    click.option,
    "--store",
    "location",
    metavar="URL",
    callback=_location,
    envvar="ACTUM_STORE",
    show_envvar=True,
)
store_option = optional_store(
    default=DEFAULT_STORE, show_default=True, help="sqlite:///PATH, postgresql://... or file:PATH."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@contextmanager
def opened(location: Location, *, create: bool = False) -> Iterator[Store]:
    try:
        with closing(location.store(create=create, command=True)) as store:
            store.refresh()
            yield store
            store.tidy(idle=False)
    except (ApprovalError, StoreError) as error:
        raise CommandFailed(error) from error
