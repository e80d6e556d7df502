"""Invalid and costly bodies of the largest size that is read, sent to a server whose memory is capped."""

import asyncio
import resource

from stress.wire import MODERN, PATIENCE, expect, mcp, post, serving

#: The default `max_body`, less room for MCP's envelope.
SIZE = 4 * 1024 * 1024 - 1024
#: The server may map this many times what the valid body made it map.
RATIO = 3
#: Until the valid body has been measured.
FIRST_CAP = 2 * 1024**3
ROW = dict.fromkeys(["id", *"abcdefghi"], 1)
ROW_BYTES, BAD_BYTES, KEY_BYTES = 83, 11, 10


def keyed(item, size):
    return {f"{number:06}": item for number in range(SIZE // (size + KEY_BYTES))}


def nested_filter(depth):
    """With no discriminator, pydantic's work doubles at each level."""
    condition = {"op": "neither"}
    for _ in range(depth):
        condition = {"op": "or", "args": [condition]}
    return condition


INVALID = {
    "rows": lambda: {"rows": [{"id": 1}] * (SIZE // BAD_BYTES)},
    "map": lambda: {"named": keyed({"id": 1}, BAD_BYTES)},
    "nested": lambda: {"pages": [[{"id": 1}] * 100] * (SIZE // (100 * BAD_BYTES + 2))},
    "union": lambda: {"mixed": [{"id": 1}] * (SIZE // BAD_BYTES)},
    "unknown_keys": lambda: keyed(1, 3),
    "last_row": lambda: {"rows": [ROW] * (SIZE // ROW_BYTES) + [{}]},
    "unknown_key_in_each_row": lambda: {"rows": [ROW | {"x": 1}] * (SIZE // (ROW_BYTES + 8))},
    "missing_choices_in_each_row": lambda: {"choices": [{"id": 1}] * (SIZE // BAD_BYTES)},
    "missing_choices_beside_bulk": lambda: {"choices": [{"bulk": [1] * (SIZE // 3)}]},
    "recursive_union": lambda: {"where": nested_filter(60)},
    "rows_of_defaults": lambda: {"sparse": [{}] * (SIZE // 4)},
}


async def send(server, arguments):
    """The status over HTTP, and whether MCP's result is an error."""
    with server.connection() as connection:
        async with asyncio.timeout(PATIENCE):
            status, _ = await connection.ask(post("/api/actions/load/store", arguments))
            _, answer = await connection.ask(
                mcp(MODERN, "tools/call", {"name": "store", "arguments": arguments})
            )
    return status, answer["result"].get("isError", False)


async def send_floats_with_a_key(server, count):
    """An idempotency key is stored with a digest of its input."""
    request = post("/api/actions/load/keep", {"values": [1.5] * count}, {"idempotency-key": count})
    with server.connection() as connection:
        async with asyncio.timeout(PATIENCE):
            expect((await connection.ask(request))[0], 200)


async def send_costly_together():
    """Each body is valid and has 60 KB, and takes 30 MB once it is decoded. How many were turned away."""
    request = post("/api/actions/load/hold", {"sparse": [{}] * 15_000, "seconds": 2})

    async def ask():
        with server.connection() as connection:
            async with asyncio.timeout(PATIENCE):
                return (await connection.ask(request))[0]

    async with serving(PATIENCE) as server:
        resource.prlimit(server.pid, resource.RLIMIT_AS, (1024**3, 1024**3))
        statuses = await asyncio.gather(*(ask() for _ in range(60)))
        expect(set(statuses), {200, 429})
        expect(await ask(), 200)
    return statuses.count(429)


async def run():
    async with serving(PATIENCE) as server:
        await send_floats_with_a_key(server, 1)  # This opens the key store, which stays open.
        before = await server.at_rest()
        resource.prlimit(server.pid, resource.RLIMIT_AS, (FIRST_CAP, FIRST_CAP))
        expect(await send(server, {"rows": [ROW] * (SIZE // ROW_BYTES)}), (200, False))
        valid = (await server.call("vitals", collect=False))["peak_kib"] - before["resident_kib"]
        cap = (before["mapped_kib"] + RATIO * valid) * 1024
        resource.prlimit(server.pid, resource.RLIMIT_AS, (cap, cap))
        for arguments in INVALID.values():
            expect(await send(server, arguments()), (400, True))
        await send_floats_with_a_key(server, SIZE // 5)
        after = await server.at_rest(before)
    invalid = after["peak_kib"] - before["resident_kib"]
    return {
        "refused": list(INVALID),
        "costly_turned_away": await send_costly_together(),
        "valid_kib": valid,
        "invalid_kib": invalid,
        "cap_kib": cap // 1024,
    }
