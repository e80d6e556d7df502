"""A contract: a name, the functions that declare its actions, and those actions compiled."""

import functools
import inspect
import weakref
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from actum._core.action.declared_errors import ActionError, ContractError, SchemaErrorPolicy
from actum._core.action.spec import ActionSpec, Kind
from actum._core.codec.annotations import type_arguments
from actum._core.codec.output.codec import OutputCodecs
from actum._core.declare.options import NAME
from actum._core.declare.signature import Builder, Undefined

SPEC = "__actum_contract__"
DECLARATION = "__actum_action__"

#: For each declaration or plain function, the contracts that have it, with the action's name in each.
_names: weakref.WeakKeyDictionary[Any, set[tuple[str, str]]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Declaration:
    """What a decorator was given. It is checked with its contract, whose name the errors need."""

    kind: Kind
    options: Mapping[str, Any]
    #: For a prompt, the name that it shares with a tool in MCP's lists.
    shared_name: str | None = None


class Contract:
    """A name and its actions. One that declares none is for a backend that finds them as it opens."""

    def __init__(
        self,
        name: str,
        cls: type = object,
        errors: Iterable[type[ActionError]] = (),
        policy: SchemaErrorPolicy | None = None,
        names: Mapping[str, Any] | None = None,
        output: str = "json",
    ) -> None:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise ContractError(f"{name!r} can't name a contract. Use letters, digits, '_' and '-'.")
        is_whole = isinstance(policy, SchemaErrorPolicy) and policy.errors and callable(policy.map)
        if policy is not None and not is_whole:
            raise ContractError(f"{name}: give schema_error=SchemaErrorPolicy(errors=[...], map=...).")
        if output not in ("json", "content"):
            raise ContractError(f"{name}: output is {output!r}. Give 'json' or 'content'.")
        #: The class that declares it, or `object` if none does.
        self.cls = cls
        self.name = name
        self.description = "" if cls is object else inspect.cleandoc(cls.__doc__ or "")
        #: The method or function that declares each action, by the action's `method`.
        self.members: dict[str, Any] = {}
        #: The functions that suggest values, by the action's `method` and then by parameter.
        self.completers: dict[str, Mapping[str, Callable[..., Any]]] = {}
        self._errors, self._policy, self._output = list(errors), policy, output
        self._builders: dict[str, Builder] = {}
        self._results = OutputCodecs()
        arguments = type_arguments(cls)
        found = {
            key: (base, each)
            for base in reversed(cls.__mro__)
            for key, each in vars(base).items()
            if _declaration(each)
        }
        for method, (base, member) in found.items():
            self._add(method, member, _declaration(member), names or {}, arguments.get(base))
        if cls is not object:
            with suppress(Undefined):
                _ = self.actions

    def __repr__(self) -> str:
        return f"{self.cls.__module__}.{self.cls.__qualname__}" if self.members else self.name

    def _add(
        self,
        method: str,
        member: Any,
        declared: Declaration,
        names: Mapping[str, Any],
        types: Mapping[Any, Any] | None = None,
    ) -> None:
        shared = self._errors, self._policy, self._output, self._results
        builder = Builder(self.name, method, declared.kind, declared.options, *shared)
        builder.listed_as = declared.shared_name or builder.name
        builder.read(member, names, types or {}, has_self=self.cls is not object)
        with suppress(Undefined):  # The module may yet define it. The first use asks again.
            builder.spec()
        self.members[method], self._builders[method] = member, builder
        self.completers[method] = dict(declared.options.get("complete") or {})
        _names.setdefault(_key(member), set()).add((self.name, builder.name))

    @functools.cached_property
    def actions(self) -> Mapping[str, ActionSpec]:
        """Each action's `ActionSpec` by its id, in the order of their declaration."""
        if not self.members and self.cls is not object:
            raise ContractError(f"The contract {self.name} has no actions. Put @action on a method.")
        if not self.members and type(self) is not Contract:
            raise ContractError(f"{self!r} has no actions. Import the modules that add them first.")
        by_name: dict[str, ActionSpec] = {}
        for method, builder in self._builders.items():
            action = builder.spec()
            if self.cls is object:
                _check_unmarked(self.members[method], builder)
            if (other := by_name.setdefault(action.name, action)) is not action:
                may_share = {action.kind, other.kind} == {"tool", "prompt"}
                raise ContractError(
                    f"{self.name}.{action.name} names both {other.method} and {method}. Rename one of them."
                    + may_share * f" The tool can keep its name for MCP with tool_name={action.name!r}."
                )
        return {action.id: action for action in by_name.values()}

    @functools.cached_property
    def _by_member(self) -> Mapping[object, ActionSpec]:
        """By each member itself too, since an `Actions` may have the same method of several objects."""
        members = [(self.members[each.method], each) for each in reversed(list(self.actions.values()))]
        return {key: action for member, action in members for key in (member, _key(member))}

    def action_of(self, method: Callable[..., Any]) -> ActionSpec | None:
        """The action that a method such as `Weather.forecast`, or a function of an `Actions`, declares."""
        return self._by_member.get(method) or self._by_member.get(_key(method)) if callable(method) else None

    def _check_types(self, implementation: type) -> None:
        """An heir that gives a type to a type variable expects input of that type, which nothing would check."""
        given = {
            each
            for base, own in type_arguments(implementation).items()
            if base in self.cls.__mro__
            for each in own.items()
        }
        for builder in self._builders.values():
            if any(
                variable in builder.open_types and value is not Any and value is not variable
                for variable, value in given
            ):
                raise ContractError(
                    f"{implementation.__name__} gives a type to {self.name}.{builder.name}, "
                    "which its contract leaves open. "
                    f'Put @contract("{self.name}") on {implementation.__name__}, so that the type is enforced.'
                )


def _declaration(member: object) -> Any:
    found = getattr(getattr(member, "__func__", member), DECLARATION, None)
    return found if isinstance(found, Declaration) else None


def _check_unmarked(function: object, builder: Builder) -> None:
    """An `Actions` reads only its own decorator, and scopes that were given to another must not vanish."""
    marked = _declaration(getattr(function, "func", function))
    if marked and (lost := marked.options.keys() - builder.options.keys()):
        raise ContractError(
            f"{builder.contract}.{builder.name} also has actum's own decorator, which an Actions doesn't read. "
            f"Give {', '.join(f'{each}=' for each in sorted(lost))} where it is added to the Actions."
        )


def _key(member: object) -> object:
    """A method is known by its declaration, which its decorators and its clients' methods carry too."""
    return _declaration(member) or member


def declared_as(method: object) -> Set[tuple[str, str]]:
    """The contract's name and the action's, for each contract that has this method or function as an action."""
    return _names.get(_key(method), set()) if callable(method) else set()


def contracts_of(value: object) -> list[Contract]:
    """The contracts that a class or an instance is or inherits, less those that another of them extends."""
    if isinstance(value, Contract):
        return [value]
    cls = value if isinstance(value, type) else type(value)
    found: list[Contract] = [vars(base)[SPEC] for base in cls.__mro__ if SPEC in vars(base)]
    return [each for each in found if not any(each.cls in other.cls.__mro__[1:] for other in found)]


def contract_of(declared: object) -> Contract:
    """The compiled form of a class that `@contract` declared. An `Actions` is its own."""
    found = contracts_of(declared) if isinstance(declared, type | Contract) else []
    if len(found) != 1:
        raise ContractError(
            f"{declared!r} is not a contract. Give a class that has @contract(name) on it, or an Actions."
        )
    return found[0]
