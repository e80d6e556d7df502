"""`actum release`: the remote command line of a host's `releases.service`."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import Any

import click
from pydantic import BaseModel

from actum import ActionError, CallError
from actum._command.options import remote_service
from actum._core.declare.contract import contract_of
from actum._os.terminal import say, visible
from actum.cli._output import print_failure, print_result
from actum.deploy import Release, ReleaseError
from actum.deploy._releases.actions import Plan, ProcessStatus, ReleaseActions, Report, Status

_POLL = 0.1

Body = Callable[..., Awaitable[Plan | Status | Report]]


@click.group()
def release() -> None:
    """Plan, apply and roll back the releases of a running host.

    Exit status: 0, a release that was refused or not accepted 1, usage 2, not allowed 3, anything else 4.
    """


def _remote_command(body: Body) -> click.Command:
    """A command that runs `body` with a client of the host, and prints what it returns."""

    @release.command(body.__name__)
    @click.option("--url", required=True, help="The host's actions, such as https://host/api/actions.")
    @click.option("--header", "-H", "headers", metavar="'NAME: VALUE'", multiple=True, help="Repeatable.")
    @click.option("--token", envvar="ACTUM_TOKEN", show_envvar=True, help="A bearer token for the host.")
    @click.option(
        "--timeout",
        metavar="SECONDS",
        type=click.FloatRange(0, min_open=True),
        default=3600,
        show_default=True,
        help="How long to wait. The host goes on regardless.",
    )
    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @functools.wraps(body)
    def command(
        url: str, headers: tuple[str, ...], token: str | None, timeout: float, as_json: bool, **given: Any
    ) -> None:
        bearer = (f"Authorization: Bearer {token}",) if token else ()
        service = remote_service(contract_of(ReleaseActions), url, (*bearer, *headers), timeout)

        async def run() -> Plan | Status | Report:
            async with service as host:
                return await body(host, **given)

        try:
            result = asyncio.run(run())
        except (ActionError, CallError) as error:
            raise click.exceptions.Exit(print_failure(error)) from error
        _print(result, as_json)
        if isinstance(result, Report) and result.outcome != "Accepted":
            raise click.exceptions.Exit(1)

    return command


def _text_of(ctx: click.Context, parameter: click.Parameter, path: str) -> str:
    """Checked here too, so that a fault is reported with the file's name."""
    try:
        return Release.read(path).text
    except ReleaseError as error:
        raise click.UsageError(error.reason) from error


_file = click.argument("text", metavar="FILE", type=click.Path(), callback=_text_of)
_expected = click.option(
    "--expected", metavar="ID", help="Refuse unless this is the current release; `none` before the first."
)


@_remote_command
@_file
async def plan(host: ReleaseActions, text: str) -> Plan:
    """Check a release file on the host, and show what it would change."""
    return await host.plan(text)


@_remote_command
@_file
@_expected
async def apply(host: ReleaseActions, text: str, expected: str | None) -> Report:
    """Move the host to a release, showing each step."""
    return await _following(host, functools.partial(host.apply, text), expected)


@_remote_command
@_expected
async def rollback(host: ReleaseActions, expected: str | None) -> Report:
    """Move the host to its previous release, showing each step."""
    return await _following(host, host.rollback, expected)


@_remote_command
async def status(host: ReleaseActions) -> Status:
    """Show the accepted release, and what each service is doing in each process."""
    return await host.status()


async def _following(
    host: ReleaseActions, change: Callable[[str | None], Awaitable[Report]], expected: str | None
) -> Report:
    """HTTP carries no progress, so the steps are read from the host's status while the change runs."""
    before, shown = await host.status(), 0

    def show(steps: list[str]) -> None:
        nonlocal shown
        for step in steps[shown:]:
            click.echo(visible(step), err=True)
        shown = max(shown, len(steps))

    async def follow() -> None:
        while True:
            await asyncio.sleep(_POLL)
            with suppress(ActionError, CallError):  # The change's own answer tells of any trouble.
                for name, (run, steps) in _runs(await host.status()).items():
                    if run == _runs(before).get(name, (0, []))[0] + 1:
                        show(steps)

    if expected is None:
        expected = before.current.id if before.current else "none"
    following = asyncio.create_task(follow())
    try:
        report = await change(None if expected == "none" else expected)
    except asyncio.CancelledError:
        click.echo("The host goes on with the change. Follow it with `actum release status`.", err=True)
        raise
    finally:
        following.cancel()
        await asyncio.wait([following])
    show(report.steps)
    return report


def _runs(status: Status) -> dict[str, tuple[int, list[str]]]:
    """Any process may have answered, and another may make the change."""
    return {each.name: (each.run, each.steps) for each in status.processes}


def _print(result: BaseModel, as_json: bool) -> None:
    if as_json:
        print_result(result.model_dump_json().encode())
        return
    lines: list[str] = []
    if isinstance(result, Plan):
        lines += [f"Release {result.release}; the current one is {result.current or 'none'}."]
        for each in result.services:
            move = f"{_short(each.before)} -> {_short(each.after)}" if each.changed else "unchanged"
            lines += [f"  {each.name}: {move} ({each.target} in {each.root})"]
        lines += [f"Apply it with --expected {result.current or 'none'}"]
    elif isinstance(result, Status):
        for label, one in (("Current", result.current), ("Previous", result.previous)):
            about = one and f"{one.id}, accepted {one.accepted_at}{f' by {one.by}' if one.by else ''}"
            lines += [f"{label}: {about or 'none'}{f' ({one.note})' if one and one.note else ''}"]
        for process in sorted(result.processes, key=lambda each: each.name):
            lines += [f"Process {process.name}:", *_standing(process, result.current is not None)]
            if process.problem:
                lines += [f"  It could not take up the release: {process.problem}"]
    elif isinstance(result, Report):
        reason = f" ({result.reason})" if result.reason else ""
        lines += [f"{result.outcome}{reason}. {result.details}".rstrip()]
        lines += [f"The current release is {result.current or 'none'}."]
    say("\n".join(map(visible, lines)))


def _standing(process: ProcessStatus, has_release: bool) -> Iterator[str]:
    for each in process.services:
        drift = ", not the release's code" if has_release and not each.released else ""
        yield f"  {each.name}: {each.state}, {_short(each.artifact)}{drift}"
    if process.applying:
        yield "  A change is running:"
        yield from (f"    {step}" for step in process.steps)


def _short(artifact: str | None) -> str:
    if artifact is None:
        return "no artifact"
    return artifact[:19] if artifact.startswith("sha256:") else artifact
