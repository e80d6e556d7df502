"""`select`: some of a service's actions, as a service."""

import re
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypedDict, TypeVar, Unpack, overload

from actum._core.action.declared_errors import ContractError
from actum._core.action.outcome import Outcome
from actum._core.action.spec import ActionSpec
from actum._core.call.invocation import Invocation
from actum._core.service.path import CallPath
from actum._core.service.service import Service, services_of
from actum._settings import listed

T = TypeVar("T")


class _Choice(TypedDict, total=False):
    tags: Iterable[str] | None
    exclude_tags: Iterable[str]
    read_only: bool
    prefix: str


@overload
def select(service: Service[T], **choice: Unpack[_Choice]) -> Service[T]: ...
@overload
def select(service: object, **choice: Unpack[_Choice]) -> Service: ...
def select(
    service: object,
    *,
    tags: Iterable[str] | None = None,
    exclude_tags: Iterable[str] = (),
    read_only: bool = False,
    prefix: str = "",
) -> Service:
    """Some of a service's actions, for a surface to serve. What is left out can't be called through it.

    ```python
    from quickstart import greeter

    reading = select(greeter, read_only=True, prefix="demo_")
    assert list(reading.actions) == ["greeter.greet@1"]
    ```

    Args:
        service: A service of any kind, or a bare implementation.
        tags: Keep only the actions that have one of these.
        exclude_tags: Leave out the actions that have one of these.
        read_only: Keep only the actions that are declared `read_only`, with resources and prompts.
        prefix: Put before the names of tools and prompts. It is the host's own text, so approval doesn't cover it.
    """
    whole, *others = services_of(service)
    if others:
        raise ContractError(
            f"{service!r} has several contracts. Select from one: Service(Contract, implementation)."
        )
    if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z0-9_.-]*", prefix):
        raise ValueError(f"prefix is {prefix!r}. Use letters, digits, '_', '.' and '-'.")
    wanted, unwanted = (
        None if tags is None else set(listed("tags", tags)),
        set(listed("exclude_tags", exclude_tags)),
    )
    known = {tag for action in whole.contract.actions.values() for tag in action.tags}
    # A misspelt tag would leave in what was meant to be left out.
    if whole.contract.actions and (unknown := {*(wanted or ()), *unwanted} - known):
        raise ValueError(
            f"No action of {whole.name} has the tag {min(unknown)!r}. "
            f"The tags are: {', '.join(sorted(known)) or 'none'}."
        )
    return Selection(_Part(whole, wanted, unwanted, read_only), prefix)


class _Part:
    offer: Callable[[Mapping[str, ActionSpec], str | None], None]

    def __init__(self, whole: Service, wanted: set[str] | None, unwanted: set[str], read_only: bool) -> None:
        self.whole, self._wanted, self._unwanted, self._read_only = whole, wanted, unwanted, read_only

    def chosen(self) -> Mapping[str, ActionSpec]:
        return {
            action_id: action
            for action_id, action in self.whole.actions.items()
            if (self._wanted is None or not self._wanted.isdisjoint(action.tags))
            and self._unwanted.isdisjoint(action.tags)
            and (action.read_only or not self._read_only)
        }

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Mapping[str, ActionSpec]]:
        async with self.whole.held():
            unwatch = self.whole.watch(lambda: self.offer(self.chosen(), self.whole.instructions))
            try:
                self.offer(self.chosen(), self.whole.instructions)
                yield self.chosen()
            finally:
                unwatch()

    async def run(self, call: Invocation) -> Outcome:
        if not self.whole.lifetime.is_open:  # It has died, and starts again as it would for any caller.
            await self.whole._open(call)
        return await self.whole.forward(call)


class Selection(Service):
    """What `select` returns."""

    _only_forwards = True

    def __init__(self, part: _Part, prefix: str) -> None:
        whole = self._whole = part.whole
        part.offer = self.offer
        CallPath.__init__(self, part, whole.contract, max_in_flight=sys.maxsize, grace=0.05)
        self.name, self.gate, self.prefix, self.actions = (
            whole.name,
            whole.gate,
            prefix + whole.prefix,
            part.chosen(),
        )
        self.keys, self.used_answers = whole.keys, whole.used_answers

    @property
    def limited_by(self) -> CallPath:
        return self._whole.limited_by

    def all_actions(self) -> Iterable[ActionSpec]:
        return self._whole.all_actions()

    @property
    def artifact(self) -> Any:  # type: ignore[override]
        return self._whole.artifact
