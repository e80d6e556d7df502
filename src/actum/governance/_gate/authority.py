"""A governor's gates in one process, and the views that publish through them."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import cast

from actum._core.call.gate import Facts, StatementGate
from actum._core.call.request import Surface
from actum.governance._gate.whole_statement import WholeStatementGate
from actum.governance._store.session import StoreLink

#: Seconds that a request waits for statements to be recorded.
_LONGEST_WAIT = 2.0


class Gates:
    """Implements `actum._core.call.gate.Authority`."""

    def __init__(self, link: StoreLink, policy_version: str) -> None:
        self.link = link
        self.policy_version = policy_version
        #: For each name the gate that is serving, else the one made or opened last.
        self.by_name: dict[str, WholeStatementGate] = {}
        self._serving: dict[str, WholeStatementGate] = {}
        self._claimed_views: set[str] = set()

    def gate(
        self,
        name: str,
        facts: Facts,
        surfaces: frozenset[Surface] | None,
        artifact: Callable[[], str | None],
    ) -> WholeStatementGate:
        gate = WholeStatementGate(
            self, self.link, self.policy_version, self._occupy_name, name, facts, surfaces, artifact
        )
        self.by_name[name] = self._serving.get(name, gate)
        return gate

    @contextmanager
    def _occupy_name(self, gate: WholeStatementGate) -> Iterator[None]:
        if gate.name in self._serving:
            raise ValueError(
                f"Two services called {gate.name!r} are open under one governor. "
                "Give each its own name=, or share one."
            )
        self.by_name[gate.name] = self._serving[gate.name] = gate
        try:
            yield
        finally:
            del self._serving[gate.name]

    async def until_recorded(self) -> None:
        """Gates record their statements in the background. It polls, since they may be on another event loop."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT):
                while any(gate.is_recording for gate in list(self._serving.values())):
                    await asyncio.sleep(0.005)

    def claim(self, view: str) -> bool:
        is_free = view not in self._claimed_views
        self._claimed_views.add(view)
        return is_free

    def release(self, view: str) -> None:
        self._claimed_views.discard(view)
        for gate in self._serving.values():
            gate.views.release(view)

    async def publish(self, view: str, facts: Mapping[StatementGate, Facts]) -> Callable[[], None]:
        own = cast("Mapping[WholeStatementGate, Facts]", facts)
        # Locks are taken in one order, so that two views can't wait for each other.
        gates = sorted(own, key=lambda gate: gate.name)
        async with AsyncExitStack() as locks:
            for gate in gates:
                await locks.enter_async_context(gate.changing)
            entries = {gate: gate.publication(view, own[gate]) for gate in gates}
            if new := [entry for entry in entries.values() if entry]:
                await self.link.run(lambda store: store.write(lambda: new))

        def make_live() -> None:
            for gate in gates:
                gate.published(view, own[gate], entries[gate])

        return make_live
