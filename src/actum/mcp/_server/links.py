"""The URIs that other servers hand out in their results: finding them, and remembering who was given which."""

import hashlib
import json
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from actum import Forbidden
from actum._core.action.outcome import Success
from actum._core.action.uri import normalised
from actum._core.caller.identity import caller_key_of
from actum.mcp._protocol.envelope import items, members, object_of

#: How many of one server's links are remembered for one caller, and for all of them.
MOST_OF_A_CALLER, _MOST_OF_A_SERVER = 10_000, 100_000

#: The keys and indexes that lead to a value inside JSON.
_Path = tuple[str | int, ...]


def caller_key(identity: object) -> Hashable:
    """Equal for one caller's requests. Identities that name nobody can't be told apart, and share one key."""
    try:
        return caller_key_of(identity)
    except Forbidden:
        return "no subject"


class HandedOut:
    """One server's links. Each server has its own, so that none can push out another's and then claim them."""

    def __init__(self) -> None:
        #: By caller, the digest of each URI, with the scopes of the call that gave it. The oldest come first.
        self._callers: OrderedDict[Hashable, OrderedDict[bytes, tuple[str, ...]]] = OrderedDict()
        self._count = 0

    def add(self, caller: Hashable, uri: str, scopes: tuple[str, ...]) -> None:
        own = self._callers.setdefault(caller, OrderedDict())
        self._count += self.scopes_of(caller, uri) is None
        own[_digest(uri)] = scopes
        self._callers.move_to_end(caller)
        if len(own) > MOST_OF_A_CALLER:
            self._forget_one(caller)
        elif self._count > _MOST_OF_A_SERVER:
            self._forget_one(next(iter(self._callers)))

    def scopes_of(self, caller: Hashable, uri: str) -> tuple[str, ...] | None:
        """None unless this caller was given the URI. Asking keeps it from being forgotten soon."""
        own, digest = self._callers.get(caller), _digest(uri)
        if own is None or digest not in own:
            return None
        own.move_to_end(digest)
        return own[digest]

    def _forget_one(self, caller: Hashable) -> None:
        self._callers[caller].popitem(last=False)
        self._count -= 1
        if not self._callers[caller]:
            del self._callers[caller]


def _digest(uri: str) -> bytes:
    return hashlib.blake2b(normalised(uri).encode(errors="replace"), digest_size=16).digest()


def with_uris(outcome: Success, shown_as: Callable[[str], str]) -> Success:
    """A server's result, with each URI that it hands out put through `shown_as`. All else keeps its bytes."""
    value = json.loads(outcome.data) if outcome.value is ... else outcome.value
    changes = {path: shown for path, uri in _uris_in(value) if (shown := shown_as(uri)) != uri}
    return Success(_changed(outcome.data, changes)) if changes else outcome


def _uris_in(result: dict[str, Any]) -> Iterator[tuple[_Path, str]]:
    for key in "content", "messages", "contents":
        for index, each in enumerate(result[key] if isinstance(result.get(key), list) else ()):
            path: _Path = (key, index)
            if key == "messages" and isinstance(each, dict):
                path, each = (*path, "content"), each.get("content")
            match each:
                case {"type": "resource", "resource": {"uri": str(uri)}}:
                    yield (*path, "resource", "uri"), uri
                case {"uri": str(uri)} if key == "contents" or each.get("type") == "resource_link":
                    yield (*path, "uri"), uri


def _changed(written: bytes, changes: dict[_Path, str]) -> bytes:
    if () in changes:
        return json.dumps(changes[()]).encode()
    inside: dict[str | int, dict[_Path, str]] = {}
    for path, text in changes.items():
        inside.setdefault(path[0], {})[path[1:]] = text
    parts: Any = items(written) if written.startswith(b"[") else members(written)
    for key, own in inside.items():
        parts[key] = _changed(parts[key], own)
    return b"[%b]" % b",".join(parts) if isinstance(parts, list) else object_of(parts)
