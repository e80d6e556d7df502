"""The contracts of a bare implementation, and what to say when something else was given in its place."""

import inspect

from actum._core.action.declared_errors import ContractError
from actum._core.declare.contract import Contract, contracts_of


def implemented(target: object) -> list[Contract]:
    if isinstance(target, type) or not (contracts := contracts_of(target)):
        raise ContractError(_not_a_service(target))
    return contracts


def only_contract(implementation: object) -> Contract:
    first, *others = implemented(implementation)
    if others:
        raise ContractError(
            f"{type(implementation).__name__} has several contracts. Give Service(Contract, implementation)."
        )
    return first


def _not_a_service(target: object) -> str:
    if isinstance(target, type):
        return f"{target.__name__} is a class. Give an instance of an implementation, or a Service."
    if isinstance(target, str):
        return f"{target!r} was given in place of a service. Give settings by keyword, as in name={target!r}."
    if isinstance(target, list | tuple | set):
        return f"A {type(target).__name__} was given in place of a service. Unpack it: *services."
    if inspect.isroutine(target):
        return (
            f"{target.__name__} is a function. Give Service(Contract, {target.__name__}) "
            "if it opens an implementation, or add it to an Actions."
        )
    return (
        f"{type(target).__name__} inherits no contract. Put @contract(name) on its class, "
        "or give Service(Contract, implementation)."
    )
