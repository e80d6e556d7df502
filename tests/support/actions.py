"""Contracts of one action, made from a function."""

import inspect

from actum import Service, action, contract


def declare(function, **options):
    """A contract, and its own implementation, whose action `run` is `function` (which takes `self`)."""
    function.__doc__ = function.__doc__ or "Do it."
    return contract("one")(type("One", (), {"run": action(**options)(function)}))


def returning(annotation, result):
    async def run(self) -> annotation:
        return result() if inspect.isfunction(result) else result

    return declare(run)


async def call(cls, /, *args, **kwargs):
    async with Service(cls, cls()) as client:
        return await client.run(*args, **kwargs)
