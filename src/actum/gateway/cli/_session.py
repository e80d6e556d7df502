"""Showing each server's review and asking about it, for every command that can approve."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from actum._os.terminal import say, visible
from actum._os.user import login_name
from actum.gateway._config.client_file import (
    Config,
    launches_in,
    read_config,
)
from actum.gateway._lock.review import CodeReview
from actum.gateway._review.review import Reviewer, clashes_in
from actum.gateway.cli._options import GatewayFailed, open_governor, store_option
from actum.governance import Governor


def review_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        store_option,
        click.option("--full", is_flag=True, help="Show all of the text, with the schemas' structure."),
        click.option("--yes", is_flag=True, help="Start and approve without asking."),
        click.option(
            "--allow-scripts",
            metavar="PACKAGE",
            multiple=True,
            help="Let this package run its install script, or be built from source, outside any sandbox. Repeatable.",
        ),
        click.option("--by", metavar="WHO", help="Who approves.  [default: your login name]"),
    ):
        command = option(command)
    return command


def heading(name: str) -> str:
    return click.style(visible(name), bold=True)


def reviewer_of(
    governor: Governor,
    by: str | None,
    yes: bool,
    full: bool,
    allow_scripts: Sequence[str],
    upgrade: bool = False,
) -> Reviewer:
    def prompt(question: str) -> str:
        return str(click.prompt(question, default="", show_default=False))

    by = login_name() if by is None else by
    if not by.strip():
        raise GatewayFailed("The record needs to know who approves. Give --by WHO.")
    asks = None if yes else click.confirm
    return Reviewer(governor, by, full, asks, prompt, CodeReview(asks, upgrade, allow_scripts, full))


def review_named(config: Path, names: Sequence[str], store: str | None, again: str, **options: Any) -> None:
    """Review these servers of the file, or all of them. Exits with 1 unless they end up approved."""
    read = read_config(config)
    if unknown := [name for name in names if name not in read.servers and name not in read.refused]:
        known = visible(", ".join(read.servers)) or "none"
        raise GatewayFailed(f"{visible(str(config))} has no enabled server {unknown[0]!r}. It has: {known}.")
    if not review_all(read, names, reviewer_of(open_governor(store, read.path), **options), again):
        raise click.exceptions.Exit(1)


def review_all(config: Config, names: Sequence[str], reviewer: Reviewer, again: str) -> bool:
    """Whether all of them end up approved, with no clash."""
    return review_each(config, names, reviewer, again)[1]


def review_each(
    config: Config, names: Sequence[str], reviewer: Reviewer, again: str
) -> tuple[list[str], bool]:
    """The servers that end up approved, and whether all do, with no clash."""
    launches, refused = launches_in(config)
    reviewer.begin(config)
    waiting, listings = [], {}
    for name in dict.fromkeys(names or [*refused, *launches]):
        say(f"\n{heading(name)}")
        if name in refused:
            say(f"  {refused[name]}")
        try:
            listing = reviewer.review(name, launches[name]) if name in launches else None
        except click.Abort:
            say("")
            raise GatewayFailed(f"No answer came. Run `{again}` in a terminal, or with --yes.") from None
        if listing is not None:
            listings[name] = listing
        else:
            waiting.append(name)
    last = clashes_in(launches, listings)
    if waiting:
        last.append(f"Not approved: {visible(', '.join(waiting))}. To try again: {again}")
    if last or not listings:
        say("\n" + ("\n".join(last) or f"{visible(str(config.path))} has no enabled server."))
    return list(listings), not last
