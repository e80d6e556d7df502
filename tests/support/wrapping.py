"""A decorator whose module knows none of the types that it wraps."""

import functools


def traced(method):
    @functools.wraps(method)
    async def wrapper(*args, **kwargs):
        return await method(*args, **kwargs)

    return wrapper
