"""The gateway's `init`, `review` and `plan`, as click commands that a host can add to its own."""

import asyncio
import functools
import getpass
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from actum._os.terminal import say, say_json, visible
from actum.gateway._config.client_file import (
    Config,
    default_store,
    governor_of,
    launches_in,
    read_config,
    review_command,
)
from actum.gateway._config.init import client_entry, gateway_file, inputs_of
from actum.gateway._config.options import ConfigError
from actum.gateway._review.review import Planned, Reviewer, clashes_in, plan_all
from actum.governance import ApprovalError, Governor, StoreError

__all__ = ["init", "plan", "review"]

_file = click.Path(dir_okay=False, path_type=Path)
_store_option = click.option("--store", metavar="URL", help="[default: file:approvals.json beside the file]")


class _CommandFailed(click.ClickException):
    """Status 1 is kept for a finding: something is not approved."""

    exit_code = 2


def _review_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        _store_option,
        click.option("--full", is_flag=True, help="Show all of the text, with the schemas' structure."),
        click.option("--yes", is_flag=True, help="Start and approve without asking."),
        click.option("--by", metavar="WHO", help="Who approves.  [default: your login name]"),
    ):
        command = option(command)
    return command


def _plainly(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**options)
        except (ConfigError, ApprovalError, StoreError) as error:
            raise _CommandFailed(visible(str(error))) from error

    return run


@click.command(short_help="Take over the servers in a client's file.")
@click.argument("client_file", type=_file)
@click.option(
    "--output", type=_file, default="actum-gateway.json", show_default=True, help="The file to write."
)
@_review_options
@_plainly
def init(client_file: Path, output: Path, store: str | None, **options: Any) -> None:
    """Copy the servers in a client's own file, review them, and print the entry that replaces them.

    CLIENT_FILE is never changed.
    """
    client, shown = read_config(client_file), visible(str(output))
    again = review_command(output, store)
    reviewer = _reviewer(_governor(store, output.absolute()), again, **options)
    for name, reason in client.refused.items():
        say(f"{_heading(name)} stays with the client. {reason}")
    if not client.servers:
        fix = "Add one to it, or give another file."
        if "the gateway itself" in client.skipped.values():
            fix = "It starts the gateway already. Add servers to the gateway's own file, and review that."
        raise _CommandFailed(
            f"{visible(str(client_file))} has no server that the gateway can take over. {fix}"
        )
    if Path(os.path.abspath(output)) == client.path:
        raise _CommandFailed(f"{shown} is the gateway's own file. Give your client's file, or run `{again}`.")
    if output.suffix.lower() == ".toml":
        raise _CommandFailed("The gateway's file is JSON, not TOML. Give an --output that ends in .json.")
    _write_new(output, gateway_file(client, output).encode(), again)
    for asked, variable in inputs_of(client).items():
        say(
            visible(
                f"${{input:{asked}}} is now the variable {variable}. VS Code will set it; a review needs it too."
            )
        )
    is_done = False
    try:
        is_done = _review_all(read_config(output), (), reviewer, again)
    finally:
        if not is_done:
            say(
                "\nThe gateway offers no tool of a server that is not approved. To use one without the gateway, "
                f"keep its entry in your client, and remove it from {shown}."
            )
        say(f"\nIn {visible(str(client_file))}, put this in place of {visible(', '.join(client.servers))}:\n")
        say(client_entry(client, output, store=store and _absolute(store)).rstrip())
    if not is_done:
        raise click.exceptions.Exit(1)


@click.command(short_help="Read what is new in each server's text, and approve it.")
@click.argument("config", type=_file)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@_review_options
@_plainly
def review(config: Path, names: Sequence[str], store: str | None, **options: Any) -> None:
    """Show each server's launch and what is new in its text, and ask whether to approve it.

    It is the only command that starts a launch that has no approval, and it asks first.
    """
    read = read_config(config)
    if unknown := [name for name in names if name not in read.servers and name not in read.refused]:
        known = visible(", ".join(read.servers)) or "none"
        raise _CommandFailed(f"{visible(str(config))} has no enabled server {unknown[0]!r}. It has: {known}.")
    again = review_command(config, store)
    if not _review_all(read, names, _reviewer(_governor(store, read.path), again, **options), again):
        raise click.exceptions.Exit(1)


@click.command(short_help="For CI: exit 1 if anything is not approved.")
@click.argument("config", type=_file)
@_store_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_plainly
def plan(config: Path, store: str | None, as_json: bool) -> None:
    """Show what is not approved, and exit 1 if there is any. It starts only launches that are approved."""
    read = read_config(config)
    launches, refused = launches_in(read)
    found = [Planned(name, "refused", reason) for name, reason in refused.items()]
    found += asyncio.run(plan_all(launches, _governor(store or default_store(read.path), read.path)))
    clashes = clashes_in(launches, {each.name: each.listing for each in found if each.listing})
    waiting = sum(each.state != "approved" for each in found)
    if as_json:
        say_json({"approved": not waiting, "servers": [each.to_json() for each in found], "clashes": clashes})
    else:
        for each in found:
            say("\n".join([f"{_heading(each.name)}: {each.state}. {each.reason}".rstrip(), *each.lines]))
        fix = f"{waiting} of {len(found)} not approved. Run: {review_command(config, store)}"
        say("\n".join([fix if waiting else "Everything is approved.", *clashes]))
    if waiting or clashes:
        raise click.exceptions.Exit(1)


def _write_new(output: Path, data: bytes, again: str) -> None:
    """A file that an earlier `init` wrote will do, so that one that was broken off can be run again."""
    shown = visible(str(output))
    try:
        if output.is_file() and output.stat().st_size == len(data) and output.read_bytes() == data:
            return say(f"{shown} has these servers already.")
        with open(output, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
    except FileExistsError:
        raise _CommandFailed(
            f"{shown} exists, with other entries. Add servers to it and run `{again}`, or give another --output."
        ) from None
    except OSError as error:
        raise _CommandFailed(
            f"{shown} can't be written: {error.strerror}. Run this in a folder of your own, or give another --output."
        ) from None
    say(f"Wrote {shown}. If the entries hold secrets, keep it out of version control.")


def _governor(store: str | None, config: Path) -> Governor:
    try:
        return governor_of(config, store)
    except ValueError as error:
        raise click.BadParameter(visible(str(error)), param_hint="--store") from None


def _absolute(store: str) -> str:
    """A client starts the gateway in a folder of its own choosing."""
    for scheme in "sqlite:///", "file:":
        if store.startswith(scheme) and not store.startswith("file://"):
            return scheme + os.path.abspath(store.removeprefix(scheme))
    return store


def _heading(name: str) -> str:
    return click.style(visible(name), bold=True)


def _reviewer(governor: Governor, again: str, by: str | None, yes: bool, full: bool) -> Reviewer:
    def ask(question: str) -> bool:
        try:
            return click.confirm(question)
        except click.Abort:
            say("")
            raise _CommandFailed(f"No answer came. Run `{again}` in a terminal, or with --yes.") from None

    try:
        by = getpass.getuser() if by is None else by
    except (KeyError, OSError):
        by = ""
    if not by.strip():
        raise _CommandFailed("The record needs to know who approves. Give --by WHO.")
    return Reviewer(governor, by, full, None if yes else ask)


def _review_all(config: Config, names: Sequence[str], reviewer: Reviewer, again: str) -> bool:
    """Whether all of them end up approved, with no clash."""
    launches, refused = launches_in(config)
    reviewer.begin(config)
    waiting, listings = [], {}
    for name in dict.fromkeys(names or [*refused, *launches]):
        say(f"\n{_heading(name)}")
        if name in refused:
            say(f"  {refused[name]}")
        if name in launches and (listing := reviewer.review(name, launches[name])) is not None:
            listings[name] = listing
        else:
            waiting.append(name)
    last = clashes_in(launches, listings)
    if waiting:
        last.append(f"Not approved: {visible(', '.join(waiting))}. To try again: {again}")
    if last or not listings:
        say("\n" + ("\n".join(last) or f"{visible(str(config.path))} has no enabled server."))
    return not last
