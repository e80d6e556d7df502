"""Options that several commands share: who calls, which actions, and which server."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import click
from msgspec.structs import replace

from actum import Identity, Service, select
from actum._core.declare.contract import Contract
from actum._core.service.learned import learns_its_actions
from actum._target.loader import Target, TargetError


def identity_options(callback: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--identity` and its companions to a command, whose callback gets `identity`: an `Identity` or None."""

    @click.option("--identity", metavar="SUBJECT", help="Make the calls as this subject.")
    @click.option("--tenant", metavar="NAME", help="The tenant that the subject calls for.")
    @click.option(
        "--scope",
        "scopes",
        metavar="SCOPE",
        multiple=True,
        help="A scope that the subject holds. Repeatable.",
    )
    @click.option(
        "--claim",
        "claims",
        metavar="NAME=VALUE",
        multiple=True,
        help="A claim of the subject's, as text. Repeat a name to make a list.",
    )
    @functools.wraps(callback)
    def with_identity(
        *args: Any,
        identity: str | None,
        tenant: str | None,
        scopes: tuple[str, ...],
        claims: tuple[str, ...],
        **kwargs: Any,
    ) -> Any:
        if identity is None and (scopes or claims or tenant is not None):
            option = "--scope" if scopes else "--claim" if claims else "--tenant"
            raise click.UsageError(f"{option} needs someone to hold it. Add --identity SUBJECT.")
        for option, value in ("--identity", identity), ("--tenant", tenant):
            if value == "":  # As when a shell's variable is not set.
                raise click.BadParameter("it is empty. Give a name, or leave it out.", param_hint=option)
        held = " ".join(scopes).split()
        who = None if identity is None else Identity(identity, held, _claims(claims), tenant)
        return callback(*args, identity=who, **kwargs)

    return with_identity


def server_options(callback: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--url`, `--header` and `--timeout` to a command. It goes below `identity_options`."""

    @click.option("--url", metavar="URL", help="Use the server here, such as https://host/api/actions.")
    @click.option(
        "--header",
        "-H",
        "headers",
        metavar="'NAME: VALUE'",
        multiple=True,
        help="Send it to --url. Repeatable.",
    )
    @click.option(
        "--timeout",
        metavar="SECONDS",
        type=click.FloatRange(0, min_open=True),
        help="How long to wait for --url.  [default: 60]",
    )
    @functools.wraps(callback)
    def with_server(*args: Any, **given: Any) -> Any:
        if given["url"] is None and (given["headers"] or given["timeout"] is not None):
            raise click.UsageError("--header and --timeout are for a server. Add --url URL.")
        if given["url"] is not None and given["identity"] is not None:
            raise click.UsageError(
                "A server decides who calls it. Send it a --header, in place of --identity."
            )
        return callback(*args, **given)

    return with_server


def _claims(given: Sequence[str]) -> dict[str, Any]:
    values: dict[str, list[str]] = {}
    for name, equals, value in (each.partition("=") for each in given):
        if not name or not equals:
            raise click.BadParameter("write it as NAME=VALUE, as in tenant=acme.", param_hint="--claim")
        values.setdefault(name, []).append(value)
    return {name: each if len(each) > 1 else each[0] for name, each in values.items()}


def selected(target: Target, tags: Sequence[str], read_only: bool) -> Target:
    """What `--tag` and `--read-only` leave of a target. Raises `TargetError`."""
    if not tags and not read_only:
        return target
    if target.surface is not None:
        raise TargetError(
            f"{target.label} has its own server, which --tag and --read-only can't narrow. "
            "Name a service, as in file.py:service, or give the server select(service, ...) in the code."
        )
    services = {each: {t for a in each.actions.values() for t in a.tags} for each in target.services()}
    if unknown := set(tags) - (known := set[str]().union(*services.values())):
        raise TargetError(
            f"No action of {target.label} has the tag {min(unknown)!r}. "
            f"The tags are: {', '.join(sorted(known)) or 'none'}."
        )
    parts = (
        select(each, tags=own.intersection(tags) if tags else None, read_only=read_only)
        for each, own in services.items()
    )
    if not (kept := tuple(each for each in parts if each.actions or learns_its_actions(each))):
        what = "with such a tag " if tags else ""
        raise TargetError(f"No action {what}of {target.label} has read_only=True. Leave out --read-only.")
    return replace(target, objects=kept)


def remote_service(contract: Contract, url: str, headers: Sequence[str], timeout: float | None) -> Service:
    """Each header is `Name: value`. Raises `click.UsageError`, which quotes none of them."""
    from actum.client import connect  # A local call would otherwise pay for importing httpx2.

    if not all(":" in each for each in headers):
        raise click.BadParameter("it has no colon. Write it as 'Name: value'.", param_hint="--header")
    sent = {name.strip(): value for name, _, value in (each.partition(":") for each in headers)}
    try:
        return connect(cast(Any, contract), url, headers=sent, timeout=timeout or ...)
    except ValueError as error:
        raise click.UsageError(str(error)) from error
