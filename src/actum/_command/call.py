"""`actum call`: one action, in this process or on a server."""

import dataclasses
from contextlib import redirect_stdout

import click
from msgspec import structs

from actum import cli
from actum._command.learned import learned_contract, learning_services
from actum._command.options import identity_options, remote_service, server_options
from actum._command.targets import load_target
from actum._core.call.request import SURFACES
from actum._core.declare.contract import Contract
from actum._core.service.learned import learns_its_actions
from actum._core.service.service import Service
from actum._os.stdout import reserve_stdout
from actum._os.terminal import help_of
from actum._target.loader import Target, TargetError


class _CallCommand(click.Command):
    """All that follows ACTION is the action's own, so that its fields may be named `url` or `scope`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with_value = {name for each in self.params if isinstance(each, click.Option) for name in each.opts}
        end = words = 0
        while end < len(args) and words < 3 and not (words and args[end] == "--help"):
            words += not args[end].startswith("-")
            end += 2 if args[end] in with_value else 1
        super().parse_args(ctx, args[:end])
        ctx.args = args[end:]
        return ctx.args

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["TARGET", "[OPTIONS]", "CONTRACT", "ACTION", "[FLAGS]"]


@click.command(cls=_CallCommand)
@click.argument("target")
@click.argument("contract", required=False)
@click.argument("action", required=False)
@identity_options
@server_options
def call(
    target: str,
    contract: str | None,
    action: str | None,
    url: str | None,
    headers: tuple[str, ...],
    timeout: float | None,
    identity: object,
) -> None:
    """Call an action, and print its result as JSON.

    Put --help after TARGET, CONTRACT or ACTION to see what it offers. With --url, TARGET only
    supplies the contract.

    Exit status: 0, a declared error 1, invalid input or usage 2, refused 3, anything else 4,
    an unanswered question 5.
    """
    ctx = click.get_current_context()
    stdout = reserve_stdout()
    loaded = load_target(target)
    words = [target]
    chosen: click.Command
    if contract is None:
        listed = [click.Command(each.name, help=help_of(each.description)) for each in contracts_of(loaded)]
        chosen = click.Group(commands=listed, subcommand_metavar="CONTRACT ACTION [FLAGS]")
    else:
        found = _contract(loaded, contract)
        learning = [each for each in learning_services(loaded) if each.contract is found]
        if url is not None:
            found = _as_http_has_it(learning[0]) if learning else found
            service = remote_service(found, url, headers, timeout)
        else:
            service = _only(loaded, found, learning) if learning else local_service(loaded, found)
        words += [contract] if action is None else [contract, action]
        chosen = (
            cli.commands(service, identity=identity)
            if action is None
            else _command(service, action, identity)
        )
    with redirect_stdout(stdout):  # Help that was asked for is the result.
        try:
            inner = chosen.make_context(" ".join([ctx.command_path, *words]), ctx.args)
        except click.NoSuchOption as error:
            if any(error.option_name in each.opts for each in ctx.command.params):
                raise click.UsageError(f"{error.option_name} goes before the action's name.") from error
            raise
    with inner:
        chosen.invoke(inner)


def _as_http_has_it(service: Service) -> Contract:
    """Over HTTP, another server's tool is a plain action that may ask questions."""
    learned = learned_contract(service, SURFACES["cli"])
    plain = (dataclasses.replace(each, native=None, asks=each.may_ask) for each in learned.actions.values())
    return Contract(learned.name, plain, description=learned.description)


def contracts_of(target: Target) -> list[Contract]:
    return list(dict.fromkeys([*target.contracts(), *(each.contract for each in learning_services(target))]))


def _contract(target: Target, name: str) -> Contract:
    contracts = contracts_of(target)
    found = [each for each in contracts if each.name == name]
    if not found:
        names = ", ".join(dict.fromkeys(each.name for each in contracts))
        raise TargetError(f"{target.label} has no contract {name}. It has: {names}.")
    if len(found) > 1:
        raise TargetError(f"{target.label} has several contracts named {name}. Name one: file.py:name.")
    return found[0]


def local_service(target: Target, contract: Contract) -> Service:
    # Only this contract's implementation is made: another may need arguments, or be slow to make.
    own = [
        each for each in target.objects if contract in structs.replace(target, objects=(each,)).contracts()
    ]
    services = structs.replace(target, objects=tuple(own)).services()
    return _only(target, contract, [each for each in services if each.contract is contract])


def _only(target: Target, contract: Contract, found: list[Service]) -> Service:
    if len(found) > 1:
        raise TargetError(f"{target.label} has several services of {contract.name}. Name one: file.py:name.")
    return found[0]


def _command(service: Service, name: str, identity: object) -> click.Command:
    # By name, since one function may be several actions.
    group, ctx = cli.commands(service, identity=identity), click.get_current_context()
    if (command := group.get_command(ctx, name)) is not None:
        return command
    if any(each.name == name and not each.http for each in service.contract.actions.values()):
        raise TargetError(f"{service.contract.name}.{name} has no HTTP route. Call it on a local service.")
    names = ", ".join(group.list_commands(ctx) if learns_its_actions(service) else group.commands)
    raise TargetError(f"{service.contract.name} has no action {name}. It has: {names or 'none'}.")
