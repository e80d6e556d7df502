"""Contracts whose actions are compiled from a class, or from plain functions."""

import functools
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from actum._core.action.declared_errors import ActionError, ContractError, SchemaErrorPolicy
from actum._core.action.spec import ActionSpec
from actum._core.codec.annotations import type_arguments
from actum._core.codec.output.codec import OutputCodecs
from actum._core.declare.contract import (
    Contract,
    Declaration,
    Source,
    by_id,
    declaration_of,
    identity_of,
    note_declared,
)
from actum._core.declare.signature import Builder, Undefined


class DeclaredContract(Contract):
    """A contract whose actions are compiled from functions, at the latest when they are first used."""

    def __init__(
        self,
        name: str,
        description: str,
        errors: Iterable[type[ActionError]],
        policy: SchemaErrorPolicy | None,
        output: str,
    ) -> None:
        super().__init__(name, description=description)
        is_whole = isinstance(policy, SchemaErrorPolicy) and policy.errors and callable(policy.map)
        if policy is not None and not is_whole:
            raise ContractError(f"{name}: give schema_error=SchemaErrorPolicy(errors=[...], map=...).")
        if output not in ("json", "content"):
            raise ContractError(f"{name}: output is {output!r}. Give 'json' or 'content'.")
        self._errors, self._policy, self._output = list(errors), policy, output
        self._results = OutputCodecs()
        self._builders: dict[str, Builder] = {}

    def _add(
        self,
        method: str,
        member: Any,
        declared: Declaration,
        names: Mapping[str, Any],
        types: Mapping[Any, Any] | None = None,
    ) -> None:
        shared = self._errors, self._policy, self._output, self._results
        source, options = self.source, declared.options
        builder = Builder(self.name, method, declared.kind, options, *shared)
        builder.listed_as = declared.shared_name or builder.name
        builder.read(member, names, types or {}, has_self=source.cls is not object)
        with suppress(Undefined):  # The module may yet define it. The first use asks again.
            builder.spec()
        source.members[method], self._builders[method] = member, builder
        source.completers[method] = dict(options.get("complete") or {})
        if options.get("resources") is not None:
            source.resources[method] = tuple(options["resources"])
        source.open_types[f"{self.name}.{builder.name}"] = builder.open_types
        note_declared(member, self.name, builder.name)

    @functools.cached_property
    def actions(self) -> Mapping[str, ActionSpec]:
        """Each action's `ActionSpec` by its id, in the order of their declaration."""
        source = self.source
        if not source.members and source.cls is not object:
            raise ContractError(f"The contract {self.name} has no actions. Put @action on a method.")
        if not source.members:
            raise ContractError(f"{self!r} has no actions. Import the modules that add them first.")
        if source.cls is object:
            for method, builder in self._builders.items():
                _check_unmarked(source.members[method], builder)
        return by_id(self.name, [builder.spec() for builder in self._builders.values()])

    @functools.cached_property
    def _by_member(self) -> Mapping[object, ActionSpec]:
        """By each member itself too, since an `Actions` may have the same method of several objects."""
        members = [(self.source.members[each.method], each) for each in reversed(list(self.actions.values()))]
        return {key: action for member, action in members for key in (member, identity_of(member))}

    def action_of(self, method: Callable[..., Any]) -> ActionSpec | None:
        """The action that a method such as `Weather.forecast`, or a function of an `Actions`, declares."""
        return (
            self._by_member.get(method) or self._by_member.get(identity_of(method))
            if callable(method)
            else None
        )


class ClassContract(DeclaredContract):
    """What `@contract` makes of a class. `names` are the local names that its annotations may use."""

    def __init__(
        self,
        name: str,
        cls: type,
        errors: Iterable[type[ActionError]],
        policy: SchemaErrorPolicy | None,
        names: Mapping[str, Any],
        output: str,
    ) -> None:
        super().__init__(name, cls.__doc__ or "", errors, policy, output)
        self.source = Source(cls)
        arguments = type_arguments(cls)
        found = {
            key: (base, each)
            for base in reversed(cls.__mro__)
            for key, each in vars(base).items()
            if declaration_of(each)
        }
        for method, (base, member) in found.items():
            self._add(method, member, declaration_of(member), names, arguments.get(base))
        with suppress(Undefined):
            _ = self.actions

    def __repr__(self) -> str:
        return f"{self.source.cls.__module__}.{self.source.cls.__qualname__}"


def _check_unmarked(function: object, builder: Builder) -> None:
    """An `Actions` reads only its own decorator, and scopes that were given to another must not vanish."""
    marked = declaration_of(getattr(function, "func", function))
    if marked and (lost := marked.options.keys() - builder.options.keys()):
        raise ContractError(
            f"{builder.contract}.{builder.name} also has actum's own decorator, which an Actions doesn't read. "
            f"Give {', '.join(f'{each}=' for each in sorted(lost))} where it is added to the Actions."
        )
