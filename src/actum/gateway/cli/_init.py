"""`actum gateway init`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from actum._os.terminal import command_line, say, visible
from actum.gateway._clients.reader import ClientServers, read_client
from actum.gateway._config.client_file import Config, read_config, review_command
from actum.gateway._config.documents import full_path
from actum.gateway._config.edits import add_entry
from actum.gateway._config.kept_secrets import KeptSecrets
from actum.gateway._config.literal_secrets import Separated
from actum.gateway._review.neighbours import check_names_are_free
from actum.gateway._review.review import Reviewer
from actum.gateway._takeover.client_edits import apply
from actum.gateway._takeover.client_entry import client_entry, name_in_other_list, to_paste
from actum.gateway._takeover.entries import gateway_entries, gateway_file
from actum.gateway._takeover.merge import Merge, merge
from actum.gateway._takeover.notices import notices
from actum.gateway._takeover.record import Takeover, takeover_of
from actum.gateway.cli._options import FILE, GatewayFailed, open_governor, plainly
from actum.gateway.cli._secret import tell_of_secrets
from actum.gateway.cli._session import heading, review_each, review_options, reviewer_of
from actum.governance._store.store import Location


@click.command(short_help="Take over the servers in a client's file.")
@click.argument("client_file", type=FILE)
@click.option(
    "--output",
    type=FILE,
    default="actum-gateway.json",
    show_default=True,
    help="The file to write, or to add to.",
)
@click.option("--apply", "applies", is_flag=True, help="Edit CLIENT_FILE too, and keep a backup.")
@click.option(
    "--project",
    type=click.Path(file_okay=False, path_type=Path),
    help="Take the servers that Claude Code's .claude.json has for this folder.",
)
@review_options
@plainly
def init(
    client_file: Path, output: Path, applies: bool, project: Path | None, store: str | None, **options: Any
) -> None:
    """Copy the servers in a client's own file, review them, and print the entry that replaces them.

    CLIENT_FILE is changed only with --apply, which `eject` undoes.
    """
    source, again = read_client(client_file, project), review_command(output, store)
    path = full_path(output)
    reviewer = reviewer_of(open_governor(store, path), **options)
    for name, reason in source.config.refused.items():
        say(f"{heading(name)} stays with the client. {reason}")
    for note in dict.fromkeys(source.client.notes):
        say(visible(note))
    _check_files(source, output, again)
    takeover = takeover_of(path, source.client.path, source.client.section)
    known_as = name_in_other_list(source, path)
    names = _take_over(source, output, takeover, reviewer)
    for notice in notices(source, names):
        say(visible(notice))

    approved: list[str] = []
    is_done = False
    try:
        approved, is_done = review_each(read_config(path), names, reviewer, again)
    finally:
        if not is_done:
            say(
                "\nThe gateway offers no tool of a server that is not approved. To use one without the gateway, "
                f"keep its entry in your client, and remove it from {visible(str(output))}."
            )
        # The store gets its full path, since a client starts the gateway in a folder of its own choosing.
        store = store and Location.parse(store).url
        gateway = client_entry(source, read_config(path), store=store, name=known_as)
        if not applies:
            say(f"\nIn {visible(str(client_file))}, put this in place of {visible(', '.join(names))}:\n")
            say(to_paste(source, gateway))
            if source.client.allow_list:
                say(f"\nAdd {gateway.name} to its {'.'.join(source.client.allow_list)} too.")
    if applies and approved:
        backup = apply(source, approved, gateway, takeover)
        say("")
        say(visible(f"In {client_file}, {gateway.name} now stands for {', '.join(approved)}."))
        say(visible(f"Restart {source.client.name}. The file as it was is {backup}."))
        say(visible(f"To go back: {command_line(['actum', 'gateway', 'eject', str(output)])}"))
    elif applies:
        say(visible(f"{client_file} is unchanged."))
    if not is_done:
        raise click.exceptions.Exit(1)


def _check_files(source: ClientServers, output: Path, again: str) -> None:
    if not source.config.servers:
        fix = "Add one to it, or give another file."
        if "the gateway itself" in source.config.skipped.values():
            fix = "It starts the gateway already. Add servers to the gateway's own file, and review that."
        raise GatewayFailed(
            f"{visible(str(source.client.path))} has no server that the gateway can take over. {fix}"
        )
    if os.path.realpath(output.expanduser()) == os.path.realpath(source.client.path):
        raise GatewayFailed(
            f"{visible(str(output))} is the gateway's own file. Give your client's file, or run `{again}`."
        )
    if output.suffix.lower() in (".toml", ".yaml", ".yml"):
        raise GatewayFailed("The gateway's file is JSON. Give an --output that ends in .json.")


def _take_over(source: ClientServers, output: Path, takeover: Takeover, reviewer: Reviewer) -> list[str]:
    """Put the client's entries in the gateway's file. Returns the servers that it now has for this client."""
    path, shown = full_path(output), visible(str(output))
    is_new = not path.exists()
    before = Config.empty(path) if is_new else read_config(path)
    if not before.expands:
        raise GatewayFailed(f"{shown} is {before.client}'s own file. Give another --output.")
    entries = gateway_entries(source, path)
    off = [name for name, why in source.config.skipped.items() if why == "disabled"]
    merged = merge(entries, off, before, takeover.servers)
    for name in merged.clashing:
        say(
            f"{heading(name)} stays with the client. {shown} has another entry of that name, or the same with "
            "another secret. Rename one of them, or give an --output in another folder."
        )
    if not (names := [name for name in source.config.servers if name not in merged.clashing]):
        raise GatewayFailed(f"{shown} can take none of these servers.")
    check_names_are_free(path, merged.new, reviewer.governor, copied_from=source.client.path)
    _agree_to_share(source, before, merged, takeover, reviewer)

    new = {name: entries[name] for name in merged.new}
    if is_new:
        _create(path, new)
        say(f"Wrote {shown}. Before you commit it, check that no secret is left in it.")
    elif new:
        for name, separated in new.items():
            add_entry(path, name, separated.entry)
        say(f"Added {visible(', '.join(new))} to {shown}.")
    if merged.same:
        say(f"{shown} has these servers already, and its entries count: {visible(', '.join(merged.same))}.")
    for name in *merged.new, *merged.same:
        kept = KeptSecrets(path, name)
        # One that is kept already may have been rotated since the first run.
        secrets = entries[name].secrets
        secrets = {key: each for key, each in secrets.items() if name in new or kept.get(key) is None}
        for key, value in secrets.items():
            kept.set(key, value)
        tell_of_secrets(name, entries[name]._replace(secrets=secrets))
    takeover.servers = sorted({*takeover.servers, *names})
    takeover.save()
    return names


def _agree_to_share(
    source: ClientServers, before: Config, merged: Merge, takeover: Takeover, reviewer: Reviewer
) -> None:
    """Each client that starts the gateway gets all of its servers, whichever client they came from."""
    gained = [name for name in before.servers if name not in (*merged.same, *takeover.servers)]
    given = [name for name in merged.new if name in source.config.servers] if before.entries else []
    if gained:
        say(visible(f"Through the gateway, {source.client.name} also gets: {', '.join(gained)}."))
    if given:
        say(visible(f"Each client that uses {before.path.name} already also gets: {', '.join(given)}."))
    if (gained or given) and reviewer.ask is not None and not reviewer.ask("Share them?"):
        raise GatewayFailed(
            "Nothing was changed. To keep the clients' servers apart, give an --output in another folder."
        )


def _create(path: Path, entries: Mapping[str, Separated]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(gateway_file(entries).encode())
    except OSError as error:
        raise GatewayFailed(
            f"{visible(str(path))} can't be written: {error.strerror}. "
            "Run this in a folder of your own, or give another --output."
        ) from None
