"""`actum approvals`"""

import click

from actum import ContractError
from actum._core.call.gate import Facts
from actum._core.service.learned import learn, learns_its_actions
from actum._os.stdout import reserve_stdout
from actum._os.terminal import say, say_json, visible
from actum._os.user import login_name
from actum.governance._gate.whole_statement import WholeStatementGate
from actum.governance._model.errors import StoreError
from actum.governance._review import decisions as operations
from actum.governance._review.diff import Review, review
from actum.governance._review.hints import hints_in, other_tools
from actum.governance._review.status import statuses
from actum.governance._store.store import Location
from actum.governance.cli._output import statement_lines, status_lines
from actum.governance.cli._stores import CommandFailed, json_option, opened, optional_store, store_option

_by_option = click.option("--by", required=True, metavar="WHO", help="Who acts, for the record.")
_reason_option = click.option("--reason", default="", help="Why, for the record.")
_expected_option = click.option(
    "--expected",
    metavar="TOKEN",
    help="Refuse if anyone has decided on the name since `list` or `show` printed this token.",
)


@click.group()
def approvals() -> None:
    """Review, approve and revoke what models get to see.

    A DIGEST may be shortened while it is unambiguous.
    """


@approvals.command()
@click.argument("target")
@optional_store(help="The store to compare with, in place of the target's own.")
@json_option
def plan(target: str, location: Location | None, as_json: bool) -> None:
    """Show what TARGET would serve that is not approved, and exit 1 if there is any.

    A service is opened only if it learns its actions that way. Each unapproved statement is recorded, so
    that `approve` can name it.
    """
    from actum._target.loader import load

    reserve_stdout()
    loaded = load(target)
    governed = {each.gate: each for each in loaded.services() if isinstance(each.gate, WholeStatementGate)}
    if not governed:
        raise CommandFailed(
            f"{target} has no governed service. Give one a governor: Service(..., governor=Governor(...))."
        )
    for gate in governed:
        gate.is_only_planned = True
    try:
        for service in filter(learns_its_actions, governed.values()):
            learn(service, None)  # Opening it tells its gate of the actions.
    except ContractError as error:
        raise CommandFailed(error) from error
    views: dict[object, dict[str, Facts]] = {}
    for view, by_gate in loaded.declared_views():
        for bound, facts in by_gate.items():
            views.setdefault(bound, {})[view] = facts

    reviews = []
    for gate in sorted(governed, key=lambda gate: gate.name):
        where = location or gate.link.location
        reviews.append((*_planned(where, gate, governed[gate].artifact, views.get(gate, {})), where))
    waiting = sum(each.state != "approved" for each, _, _ in reviews)
    if as_json:
        statements = [{**each.to_json(), "token": token} for each, token, _ in reviews]
        say_json({"approved": not waiting, "statements": statements})
    else:
        for each, token, where in reviews:
            say("\n".join(statement_lines(each, where, token, changes=each.state != "approved")) + "\n")
        say(f"{waiting} of {len(reviews)} not approved." if waiting else "Everything is approved.")
    if waiting:
        raise click.exceptions.Exit(1)


def _planned(
    location: Location, gate: WholeStatementGate, artifact: str | None, views: dict[str, Facts]
) -> tuple[Review, str]:
    with opened(location, create=True) as store:
        statement = gate.offline(store, artifact, views)
        try:
            operations.propose(store, statement)
        except StoreError as error:
            # A build that may only read the store still gets its verdict.
            click.echo(visible(f"Warning: this plan is not recorded for `approve`. {error}"), err=True)
            store.refresh()
        return review(store, statement), store.token(statement.name)


@approvals.command("list")
@store_option
@json_option
def list_(location: Location, as_json: bool) -> None:
    """List each service, with its pending and approved statements, and what its processes report."""
    with opened(location) as store:
        found = statuses(store)
    if as_json:
        return say_json([status.to_json() for status in found])
    return say("\n\n".join("\n".join(status_lines(each)) for each in found) or "The store is empty.")


@approvals.command()
@click.argument("digest")
@click.option("--full", is_flag=True, help="Show everything, not only what changed.")
@store_option
@json_option
def show(digest: str, full: bool, location: Location, as_json: bool) -> None:
    """Show how a statement differs from the last approved one."""
    with opened(location) as store:
        found = review(store, operations.find(store, digest), full=full)
        token = store.token(found.statement.name)
        hints = hints_in(found, other_tools(store, found.statement.name))
    if as_json:
        return say_json({**found.to_json(), "token": token})
    return say("\n".join(statement_lines(found, location, token, hints=hints)))


@approvals.command()
@click.argument("digest")
@_by_option
@click.option("--override", is_flag=True, help="Approve this one statement in spite of a revocation.")
@_expected_option
@store_option
@json_option
def approve(
    digest: str, by: str, override: bool, expected: str | None, location: Location, as_json: bool
) -> None:
    """Approve the one statement that has this digest."""
    with opened(location) as store:
        statement = operations.approve(store, digest, by=by, override=override, expected=expected)
    done = {"name": statement.name, "digest": statement.digest}
    _report(f"Approved {statement.name} {statement.digest}.", done, location, as_json)


@approvals.command()
@click.argument("digest")
@_by_option
@_reason_option
@_expected_option
@store_option
@json_option
def withdraw(
    digest: str, by: str, reason: str, expected: str | None, location: Location, as_json: bool
) -> None:
    """Undo the approval of one statement. Processes that run on it stop admitting calls."""
    with opened(location) as store:
        statement = operations.withdraw(store, digest, by=by, reason=reason, expected=expected)
    done = {"name": statement.name, "digest": statement.digest}
    _report(f"Withdrew the approval of {statement.name} {statement.digest}.", done, location, as_json)


@approvals.command()
@click.argument("name")
@_by_option
@_reason_option
@_expected_option
@store_option
@json_option
def revoke(name: str, by: str, reason: str, expected: str | None, location: Location, as_json: bool) -> None:
    """Void every approval of NAME, refuse its new calls and cancel its running ones."""
    with opened(location) as store:
        operations.revoke(store, name, by=by, reason=reason, expected=expected)
    _report(f"Revoked {name}.", {"name": name}, location, as_json)


@approvals.command()
@click.argument("name")
@click.argument("view")
@click.option("--by", default=login_name, metavar="WHO", help="Who acts.  [default: your login name]")
@_expected_option
@store_option
@json_option
def forget(name: str, view: str, by: str, expected: str | None, location: Location, as_json: bool) -> None:
    """Drop from NAME's statement the facts of a VIEW that is no longer offered.

    What is left is another statement, which needs its own approval. A process that still offers the view
    keeps it, and stores its facts again.
    """
    if not by.strip():
        raise CommandFailed("The record needs to know who acts. Give --by WHO.")
    if location.kind == "file":
        raise CommandFailed(
            "A file: store keeps no views. Remove the view from the code, and run `plan` again."
        )
    with opened(location) as store:
        operations.forget(store, name, view, by=by, expected=expected)
    message = f"Forgot the view {view} of {name}. See `actum approvals list` for what now needs approval."
    _report(message, {"name": name, "view": view}, location, as_json)


@approvals.command()
@click.argument("digest")
@_by_option
@_reason_option
@_expected_option
@store_option
@json_option
def dismiss(
    digest: str, by: str, reason: str, expected: str | None, location: Location, as_json: bool
) -> None:
    """Take a statement off the pending list, unapproved. A process that runs on it will ask again."""
    with opened(location) as store:
        statement = operations.dismiss(store, digest, by=by, reason=reason, expected=expected)
    done = {"name": statement.name, "digest": statement.digest}
    _report(f"Dismissed {statement.name} {statement.digest}.", done, None, as_json)


def _report(message: str, done: dict[str, str], changed: Location | None, as_json: bool) -> None:
    if as_json:
        return say_json(done)
    if changed and changed.kind == "file":
        message += f" Commit {changed.given.removeprefix('file:')}."
    return say(visible(message))
