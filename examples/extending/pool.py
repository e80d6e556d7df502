"""A backend of your own: several services behind one, with each call going to the least busy.

With workers as its members, a service uses several processor cores:

    Service.of(Pool(*(Worker(Weather, "sky:Sky", root="v1") for _ in range(4))), Weather)
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from actum import Service, Unavailable
from actum.core import ActionSpec, Failure, Invocation, Success, holding


class Pool:
    def __init__(self, first: Service, *others: Service) -> None:
        self.members = [first, *others]

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Mapping[str, ActionSpec]]:
        """Open every member, and offer the actions that all of them have."""
        async with holding(self.members):
            yield {
                identity: spec
                for identity, spec in self.members[0].actions.items()
                if all(identity in member.actions for member in self.members)
            }

    async def run(self, call: Invocation) -> Success | Failure:
        """The call has passed its scopes and been decoded by now."""
        living = [member for member in self.members if member.lifetime.is_open]
        if not living:
            return Failure(Unavailable("Every member of the pool has stopped."), may_have_run=False)
        return await min(living, key=lambda member: len(member.calls)).forward(call)
