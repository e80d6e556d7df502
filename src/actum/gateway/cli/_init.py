"""`actum gateway init`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from actum._os.terminal import say, visible
from actum.gateway._config.client_file import (
    read_config,
    review_command,
)
from actum.gateway._config.init import client_entry, gateway_entries, gateway_file, inputs_of
from actum.gateway._config.kept_secrets import KeptSecrets
from actum.gateway._config.literal_secrets import Separated
from actum.gateway._config.options import ConfigError
from actum.gateway.cli._options import FILE, GatewayFailed, open_governor, plainly
from actum.gateway.cli._secret import tell_of_secrets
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
    reviewer = reviewer_of(open_governor(store, output.absolute()), **options)
    for name, reason in client.refused.items():
        say(f"{heading(name)} stays with the client. {reason}")
    if not client.servers:
        fix = "Add one to it, or give another file."
        if "the gateway itself" in client.skipped.values():
            fix = "It starts the gateway already. Add servers to the gateway's own file, and review that."
        raise GatewayFailed(
            f"{visible(str(client_file))} has no server that the gateway can take over. {fix}"
        )
    if Path(os.path.abspath(output)) == client.path:
        raise GatewayFailed(f"{shown} is the gateway's own file. Give your client's file, or run `{again}`.")
    if output.suffix.lower() == ".toml":
        raise GatewayFailed("The gateway's file is JSON, not TOML. Give an --output that ends in .json.")
    _write(output, gateway_entries(client, output), again)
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


def _write(output: Path, entries: Mapping[str, Separated], again: str) -> None:
    """A file that an earlier `init` wrote will do, so that one that was broken off can be run again."""
    shown, is_new = visible(str(output)), True
    try:
        with open(output, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(gateway_file(entries).encode())
    except FileExistsError:
        is_new = False
    except OSError as error:
        raise GatewayFailed(
            f"{shown} can't be written: {error.strerror}. Run this in a folder of your own, or give another --output."
        ) from None
    if not is_new and not _has_all(output, entries):
        raise GatewayFailed(
            f"{shown} exists, with other entries. Add servers to it and run `{again}`, or give another --output."
        )
    if is_new:
        say(f"Wrote {shown}. Before you commit it, check that no secret is left in it.")
    else:
        say(f"{shown} has these servers already.")
    for name, separated in entries.items():
        kept = KeptSecrets(Path(os.path.abspath(output)), name)
        # One that is kept already may have been rotated since the first run.
        secrets = {key: each for key, each in separated.secrets.items() if is_new or kept.get(key) is None}
        for key, value in secrets.items():
            kept.set(key, value)
        tell_of_secrets(name, separated._replace(secrets=secrets))


def _has_all(output: Path, entries: Mapping[str, Separated]) -> bool:
    """Reviews may have added to its entries since, such as a sandbox or tools that are left out."""
    try:
        written = read_config(output).entries
    except ConfigError:
        return False
    for name, separated in entries.items():
        if not isinstance(found := written.get(name), dict):
            return False
        if any(found.get(key) != value for key, value in separated.entry.items() if key != "disabled_tools"):
            return False
    return True


def _absolute(store: str) -> str:
    """A client starts the gateway in a folder of its own choosing."""
    for scheme in "sqlite:///", "file:":
        if store.startswith(scheme) and not store.startswith("file://"):
            return scheme + os.path.abspath(store.removeprefix(scheme))
    return store
