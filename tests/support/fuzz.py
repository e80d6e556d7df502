"""Fuzzing: quick and seeded, or with ACTUM_FUZZ_SECONDS unseeded for that long a test."""

import asyncio
import copy
import functools
import inspect
import os
import time
from typing import NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st

SECONDS = float(os.environ.get("ACTUM_FUZZ_SECONDS", 0))


def fuzz(examples):
    """Make a test of a function whose `draw` parameter draws from strategies. Its others are fixtures."""

    def decorate(check):
        @functools.wraps(check)
        def test(**fixtures):
            count, end = 0, time.monotonic() + SECONDS

            @settings(max_examples=examples, derandomize=not SECONDS)
            @given(st.data())
            def run(data):
                nonlocal count
                check(draw=data.draw, **fixtures)
                count += 1

            run()
            while time.monotonic() < end:
                run()
            print(f"\n{check.__name__}: {count} examples")

        signature = inspect.signature(check)
        test.__signature__ = signature.replace(
            parameters=[each for name, each in signature.parameters.items() if name != "draw"]
        )
        return test

    return decorate


AWKWARD = [
    "",
    "null",
    "3",
    "[1]",
    "{}",
    "NaN",
    "\0",
    "\x1b[2J",
    "\u202e",
    "\ud800",
    "\r\n",
    "Å🚚",
    "x" * 5000,
]
TEXT = st.text(max_size=6) | st.sampled_from(AWKWARD)
NUMBERS = st.integers() | st.floats() | st.sampled_from([0, 1, -1, 3.0, 2**63, 10**400, 1e308])


def json_values(words=()):
    """Any JSON and a little more, whose texts and keys are often among `words`."""
    text = st.sampled_from(sorted(words)) | TEXT if words else TEXT
    return st.recursive(
        st.none() | st.booleans() | NUMBERS | text,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
        max_leaves=4,
    )


ANY_JSON = json_values()


def places(node):
    for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
        yield node, key
        yield from places(node[key])


def mutated(draw, document, values=ANY_JSON, keys=TEXT, most=3):
    """A copy with a few values replaced, removed, added, or copied from elsewhere in it."""
    holder = [copy.deepcopy(document)]
    for _ in range(draw(st.integers(1, most))):
        found = list(places(holder))[::-1]
        parent, key = found[draw(st.integers(0, len(found) - 1))]
        how = draw(st.sampled_from(["replace", "replace", "remove", "add", "copy"]))
        if how == "remove" and parent is not holder:
            del parent[key]
        elif how == "add" and isinstance(parent, dict):
            parent[draw(keys)] = copy.deepcopy(draw(values))
        elif how == "copy":
            source, name = found[draw(st.integers(0, len(found) - 1))]
            parent[key] = copy.deepcopy(source[name])
        else:
            parent[key] = draw(values)
    return holder[0]


_SPLINTERS = [
    b"[" * 3000,
    b'{"a":' * 300,
    b"9" * 5000,
    b"1e999",
    b"\\ud800",
    b"\xef\xbb\xbf",
    b"\xff",
    b'"',
    b"\r",
]
SPLINTERS = st.binary(max_size=3) | st.sampled_from(_SPLINTERS)


def damaged(draw, data, splinters=SPLINTERS):
    """The bytes with one stretch replaced."""
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(splinters) + data[start + draw(st.sampled_from([0, 0, 1, 4, len(data)])) :]


def sometimes(draw):
    return draw(st.integers(0, 3)) == 3


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes


async def exchange(app, path, headers, body, method="POST"):
    """One request straight to an ASGI app, since HTTP clients refuse to send odd headers.

    The client leaves a stream of list changes after its first message.
    """
    sent, unread, heard = [], [{"type": "http.request", "body": body}], asyncio.Event()

    async def receive():
        if unread:
            return unread.pop()
        await heard.wait()
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)
        if b"subscriptions/acknowledged" in message.get("body", b""):
            heard.set()

    scope = {"type": "http", "method": method, "path": path, "raw_path": path.encode(), "query_string": b""}
    scope |= {"headers": headers, "scheme": "http", "server": ("127.0.0.1", 8000), "root_path": ""}
    async with asyncio.timeout(30):
        await app(scope, receive, send)
    start, *rest = sent
    return Answer(start["status"], dict(start["headers"]), b"".join(each.get("body", b"") for each in rest))
