"""The services that a surface is given: finding them, and keeping them open."""

import weakref
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, cast

from actum._core.declare.contract import Contract
from actum._core.service.implementation import implemented
from actum._core.service.service import Service


@asynccontextmanager
async def holding(services: Iterable[Service]) -> AsyncIterator[None]:
    """Keep several services open. They close in the reverse order."""
    async with AsyncExitStack() as stack:
        for service in services:
            await stack.enter_async_context(service.held())
        yield


# A service holds its instance, so an id here is never a dead object's.
_bare: weakref.WeakValueDictionary[tuple[int, Contract], Service] = weakref.WeakValueDictionary()


def services_of(*targets: object) -> list[Service]:
    """The services that a surface was given, each once. A bare implementation has one for each contract."""
    found: list[Service] = []
    for target in targets:
        if isinstance(target, Service):
            found.append(target)
            continue
        for contract in implemented(target):
            key = (id(target), contract)
            found.append(_bare.get(key) or _bare.setdefault(key, Service(cast(Any, contract), target)))
    return list(dict.fromkeys(found))
