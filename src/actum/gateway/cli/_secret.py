"""`actum gateway secret`, and how other commands keep the secrets that they come across."""

import sys
from pathlib import Path

import click

from actum._os.state import state_path
from actum._os.terminal import say, visible
from actum.gateway._config.client_file import read_config, server_of
from actum.gateway._config.kept_secrets import KeptSecrets, secrets_named_in
from actum.gateway._config.launch import texts_of
from actum.gateway._config.literal_secrets import Separated
from actum.gateway.cli._options import FILE, GatewayFailed, plainly

_LONGEST_SECRET = 64 * 1024


@click.command(short_help="Set or replace one of a server's secrets.")
@click.argument("config", type=FILE)
@click.argument("name")
@click.argument("secret_name", metavar="SECRET")
@click.option("--remove", is_flag=True, help="Delete the secret from this machine.")
@plainly
def secret(config: Path, name: str, secret_name: str, remove: bool) -> None:
    """Set what ${secret:SECRET} stands for in the entry of the server NAME, for you on this machine.

    It asks for the value, or reads it from standard input. A running gateway takes it up.
    """
    read = read_config(config)
    kept, whose = KeptSecrets(read.path, name), visible(f"{secret_name} of {name}")
    if remove:
        if not kept.remove(secret_name):
            raise GatewayFailed(f"There is no secret {whose}. Check both names.")
        return say(f"Removed {whose}.")
    if not isinstance(entry := read.entries.get(name), dict):
        known = ", ".join(read.entries) or "none"
        raise GatewayFailed(visible(f"{config} has no server {name!r}. It has: {known}."))
    if secret_name not in (used := secrets_named_in(texts_of(server_of(entry, read)))):
        # The name that was given isn't repeated, as it may be the value by mistake.
        fix = f"It has: {', '.join(used)}." if used else "Write ${secret:NAME} in its entry first."
        raise GatewayFailed(f"{visible(name)} has no secret of that name. {fix}")
    kept.set(secret_name, _read_value(whose))
    say(f"Set {whose}.")


def tell_of_secrets(name: str, separated: Separated) -> None:
    if separated.secrets:
        names = ", ".join(separated.secrets)
        say(visible(f"Moved the secrets of {name} to {state_path() / 'secrets'}: {names}."))
    for label in dict.fromkeys(separated.left):
        say(visible(f"{label} of {name} may still hold a secret. Check it before you commit the file."))


def _read_value(whose: str) -> str:
    if sys.stdin.isatty():
        value: str = click.prompt(f"The value of {whose}", hide_input=True)
    else:
        try:
            value = sys.stdin.buffer.read(_LONGEST_SECRET).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise GatewayFailed("The value is not UTF-8 text. Save it as UTF-8.") from None
        if sys.stdin.buffer.read(1):
            raise GatewayFailed(
                f"The value is over {_LONGEST_SECRET >> 10} KiB. Give the server a file's path."
            )
    if not (value := value.rstrip("\r\n")):
        raise GatewayFailed("The value is empty. Type it at the prompt, or pipe it in.")
    return value
