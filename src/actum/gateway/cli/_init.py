"""`actum gateway init`."""

import os
from pathlib import Path
from typing import Any

import click

from actum._os.terminal import say, visible
from actum.gateway._config.client_file import (
    read_config,
    review_command,
)
from actum.gateway._config.init import client_entry, gateway_file, inputs_of
from actum.gateway.cli._options import FILE, CommandFailed, open_governor, plainly
from actum.gateway.cli._session import heading, review_all, review_options, reviewer_of


@click.command(short_help="Take over the servers in a client's file.")
@click.argument("client_file", type=FILE)
@click.option(
    "--output", type=FILE, default="actum-gateway.json", show_default=True, help="The file to write."
)
@review_options
@plainly
def init(client_file: Path, output: Path, store: str | None, **options: Any) -> None:
    """Copy the servers in a client's own file, review them, and print the entry that replaces them.

    CLIENT_FILE is never changed.
    """
    client, shown = read_config(client_file), visible(str(output))
    again = review_command(output, store)
    reviewer = reviewer_of(open_governor(store, output.absolute()), again, **options)
    for name, reason in client.refused.items():
        say(f"{heading(name)} stays with the client. {reason}")
    if not client.servers:
        fix = "Add one to it, or give another file."
        if "the gateway itself" in client.skipped.values():
            fix = "It starts the gateway already. Add servers to the gateway's own file, and review that."
        raise CommandFailed(
            f"{visible(str(client_file))} has no server that the gateway can take over. {fix}"
        )
    if Path(os.path.abspath(output)) == client.path:
        raise CommandFailed(f"{shown} is the gateway's own file. Give your client's file, or run `{again}`.")
    if output.suffix.lower() == ".toml":
        raise CommandFailed("The gateway's file is JSON, not TOML. Give an --output that ends in .json.")
    _write_new(output, gateway_file(client, output).encode(), again)
    for asked, variable in inputs_of(client).items():
        say(
            visible(
                f"${{input:{asked}}} is now the variable {variable}. VS Code will set it; a review needs it too."
            )
        )
    is_done = False
    try:
        is_done = review_all(read_config(output), (), reviewer, again)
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


def _write_new(output: Path, data: bytes, again: str) -> None:
    """A file that an earlier `init` wrote will do, so that one that was broken off can be run again."""
    shown = visible(str(output))
    try:
        if output.is_file() and output.stat().st_size == len(data) and output.read_bytes() == data:
            return say(f"{shown} has these servers already.")
        with open(output, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
    except FileExistsError:
        raise CommandFailed(
            f"{shown} exists, with other entries. Add servers to it and run `{again}`, or give another --output."
        ) from None
    except OSError as error:
        raise CommandFailed(
            f"{shown} can't be written: {error.strerror}. Run this in a folder of your own, or give another --output."
        ) from None
    say(f"Wrote {shown}. If the entries hold secrets, keep it out of version control.")


def _absolute(store: str) -> str:
    """A client starts the gateway in a folder of its own choosing."""
    for scheme in "sqlite:///", "file:":
        if store.startswith(scheme) and not store.startswith("file://"):
            return scheme + os.path.abspath(store.removeprefix(scheme))
    return store
