"""A host whose managed names take releases."""

import asyncio
import contextlib

from actum.deploy import (
    Managed,
    Release,
    Releases,
)
from tests.support.deploy import Version, Weather


def toml(**roots):
    tables = [f'[services.{name}]\ntarget = "sky:Sky"\nroot = "{root}"\n' for name, root in roots.items()]
    return "version = 1\n" + "".join(tables)


def release(**roots):
    return Release.parse(toml(**roots))


class Host:
    def __init__(self, root, names=("north",), governor=None, **options):
        self.first = {name: Version("v0") for name in names}
        self.managed = {
            name: Managed(Weather, self.first[name].service, name=name, governor=governor) for name in names
        }
        self.releases = Releases(*self.managed.values(), root=root, **options)

    async def __aenter__(self):
        self._stack = contextlib.AsyncExitStack()
        self.clients = [await self._stack.enter_async_context(each) for each in self.managed.values()]
        return self

    async def __aexit__(self, *error):
        await self._stack.aclose()

    async def answers(self, city="Oslo"):
        return [await each.forecast(city) for each in self.clients]


class Pause:
    """A probe that holds a transition just before its cutover."""

    def __init__(self):
        self.reached, self.over = asyncio.Event(), asyncio.Event()

    async def __call__(self, candidate):
        self.reached.set()
        await self.over.wait()


GOOD = toml(north="v1")
