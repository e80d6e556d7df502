"""`actum gateway add`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from actum._os.terminal import say, visible
from actum.gateway._config.client_file import (
    Config,
    check_new_entry,
    read_config,
    review_command,
    workspace_of,
)
from actum.gateway._config.covered_values import escaped
from actum.gateway._config.documents import full_path
from actum.gateway._config.edits import add_entry
from actum.gateway._config.kept_secrets import KeptSecrets
from actum.gateway._config.literal_secrets import separate_secrets
from actum.gateway._review.neighbours import check_names_are_free
from actum.gateway.cli._options import FILE, GatewayFailed, open_governor, plainly
from actum.gateway.cli._secret import tell_of_secrets
from actum.gateway.cli._session import review_all, review_options, reviewer_of

_VARIABLE = re.compile(r"([^=\s]+)=(.*)", re.S)
_HEADER = re.compile(r"([^:=\s]+)\s*[:=]\s*(.*)", re.S)


@click.command(short_help="Add a server to the gateway's file, and review it.")
@click.argument("config", type=FILE)
@click.argument("name")
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1)
@click.option("--url", metavar="URL", help="The address of a remote server.")
@click.option("--env", metavar="NAME=VALUE", multiple=True, help="A variable for COMMAND.")
@click.option("--header", metavar="'NAME: VALUE'", multiple=True, help="A header for --url.")
@review_options
@plainly
def add(
    config: Path,
    name: str,
    command: Sequence[str],
    url: str | None,
    env: Sequence[str],
    header: Sequence[str],
    store: str | None,
    **options: Any,
) -> None:
    """Add the server NAME to CONFIG, which is made if need be, and review it.

    Give either --url, or -- and then the command that starts it. Secrets are kept out of CONFIG.
    """
    path, shown = full_path(config), visible(str(config))
    before = read_config(path) if path.exists() else Config.empty(path)
    again = review_command(config, store)
    if not before.expands:
        raise GatewayFailed(f"{shown} is {before.client}'s own file. Run `init` on it, and add to the copy.")
    if name in before.entries:
        raise GatewayFailed(
            f"{shown} has a server {visible(name)} already. Choose another name, or edit it and run `{again}`."
        )
    separated = separate_secrets(_entry(command, url, env, header, workspace_of(path)))
    check_new_entry(before, name, separated.entry)
    reviewer = reviewer_of(open_governor(store, path), **options)
    check_names_are_free(path, [name], reviewer.governor)

    for secret_name, value in separated.secrets.items():
        KeptSecrets(path, name).set(secret_name, value)
    add_entry(path, name, separated.entry)
    say(f"Added {visible(name)} to {shown}.")
    tell_of_secrets(name, separated)
    is_done = False
    try:
        is_done = review_all(read_config(path), [name], reviewer, again)
    finally:
        if not is_done:
            say(f"{visible(name)} stays in {shown}, but offers no tool until it is approved.")
    if not is_done:
        raise click.exceptions.Exit(1)


def _entry(
    command: Sequence[str],
    url: str | None,
    env: Sequence[str],
    headers: Sequence[str],
    workspace: Path | None,
) -> dict[str, Any]:
    if bool(command) == bool(url):
        raise click.UsageError("Give either --url URL, or -- and then the command that starts the server.")
    if env if url else headers:
        raise click.UsageError("--env is for a command, and --header is for a --url.")
    entry: dict[str, Any]
    if url:
        entry = {"type": "http", "url": url, "headers": _table(headers, _HEADER, "--header 'NAME: VALUE'")}
    else:
        entry = {"command": command[0], "args": list(command[1:])}
        entry |= {"env": _table(env, _VARIABLE, "--env NAME=VALUE"), "cwd": _folder(command, workspace)}
    return {key: value for key, value in entry.items() if value}


def _table(given: Sequence[str], form: re.Pattern[str], example: str) -> dict[str, str]:
    table = {}
    for each in given:
        if (found := form.fullmatch(each)) is None:  # It isn't quoted, as it may be a secret.
            raise click.UsageError(f"Give a name and a value, as in {example}.")
        if found[1] in table:
            raise click.UsageError(f"{visible(found[1])} is given twice. Keep one.")
        table[found[1]] = found[2]
    return table


def _folder(command: Sequence[str], workspace: Path | None) -> str | None:
    """A server runs in its file's folder. One that was typed with a relative path must run where it was typed."""
    words = [word.rpartition("=")[2] for word in command]
    if workspace == Path.cwd() or not any(os.path.exists(each) and not os.path.isabs(each) for each in words):
        return None
    is_near = workspace is not None and (Path.cwd() in workspace.parents or workspace in Path.cwd().parents)
    return escaped(os.path.relpath(Path.cwd(), workspace) if is_near else os.getcwd())
