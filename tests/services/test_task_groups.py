"""An error means the same inside a task group as outside."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import pytest

from actum import ActionError, Actions, Failed, Forbidden, Internal, Overloaded, PerCall, Service, translate


class SoldOut(ActionError):
    left: int


async def fail(error):
    raise error


async def with_asyncio(*errors):
    async with asyncio.TaskGroup() as group:
        for each in errors:
            group.create_task(fail(each))


async def with_anyio(*errors):
    async with anyio.create_task_group() as group:
        for each in errors:
            group.start_soon(fail, each)


async def nested(*errors):
    async with anyio.create_task_group() as group:
        group.start_soon(with_asyncio, *errors)


def shop(work, **settings):
    actions = Actions("shop")

    @actions.action(errors=[SoldOut])
    async def buy() -> None:
        """Buy."""
        await work()

    @actions.action(errors=[SoldOut])
    async def watch() -> AsyncIterator[int]:
        """Watch."""
        yield 1
        await work()

    return Service(actions, **settings)


@pytest.mark.parametrize("group", [with_asyncio, with_anyio, nested])
@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([SoldOut(left=2)], SoldOut),
        ([SoldOut(left=2), SoldOut(left=3)], SoldOut),
        ([Failed("No.")], Failed),
        ([Forbidden("No.")], Forbidden),
        ([KeyError()], Failed),
        ([Overloaded("Another service's.")], Internal),
        ([SoldOut(left=2), OSError()], Internal),
    ],
)
async def test_an_error_in_a_handlers_group_is_that_error(group, errors, expected):
    async with shop(lambda: group(*errors), interceptors=[translate({KeyError: Failed})]) as client:
        with pytest.raises(expected):
            await client.buy()
        with pytest.raises(expected):
            [each async for each in client.watch()]


async def in_a_group(call, proceed):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(proceed())
    return task.result()


@asynccontextmanager
async def helpers():
    async with asyncio.TaskGroup() as group:
        yield group


@pytest.mark.parametrize("settings", [{"interceptors": [in_a_group]}, {"resources": [PerCall(helpers)]}])
@pytest.mark.parametrize(("error", "expected"), [(SoldOut(left=2), SoldOut), (Overloaded("No."), Internal)])
async def test_a_group_around_the_handler_changes_no_error(settings, error, expected):
    async with shop(lambda: fail(error), **settings) as client:
        with pytest.raises(expected):
            await client.buy()
