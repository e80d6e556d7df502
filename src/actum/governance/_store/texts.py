"""`actum_texts`: the text of statements, with each tool stored once.

A tool is stored under its hash, and so is a list of tools' hashes. A statement is stored under its digest,
with `[hash]` in the place of each list. So a deployment that changes no tool adds one short row. The chain
holds the digest, and each statement is checked against that when it is put together.
"""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from actum.governance._model.statement import PREFIX, canonical
from actum.governance._store.chain import HashChain, marks

TABLE = "CREATE TABLE actum_texts (hash TEXT PRIMARY KEY, body TEXT NOT NULL)"
_BATCH = 400


def _hash(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()


def _with_lists(value: Any, change: Callable[[list[Any]], list[Any]]) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(each, change) for key, each in value.items()}
    return change(value) if isinstance(value, list) else value


def _batches(keys: Collection[str]) -> Iterator[list[str]]:
    listed = list(keys)
    return (listed[start : start + _BATCH] for start in range(0, len(listed), _BATCH))


def split(digest: str, statement: Mapping[str, Any]) -> dict[str, str]:
    """The rows that hold a statement's JSON."""
    rows = {}

    def stored(value: Any) -> str:
        body = canonical(value)
        rows[key := _hash(body)] = body
        return key

    outline = _with_lists(statement, lambda tools: [stored([stored(each) for each in tools])])
    return {**rows, digest: canonical(outline)}


class Texts:
    def __init__(self, chain: HashChain) -> None:
        self._chain = chain
        self._run = chain.database.run

    def digests(self, prefix: str) -> list[str]:
        if not re.fullmatch(rf"{PREFIX}[0-9a-f]*", prefix):
            return []
        if len(prefix) == len(PREFIX + _hash("")):
            rows = self._run("SELECT hash FROM actum_texts WHERE hash = ?", (prefix,))
        else:
            rows = self._run("SELECT hash FROM actum_texts WHERE hash LIKE ?", (f"{prefix}%",))
        return [digest for (digest,) in rows]

    def add(self, rows: Mapping[str, str]) -> None:
        """Inside `writing`, store those of the rows that are new."""
        for keys in _batches(rows):
            there = {
                key for (key,) in self._run(f"SELECT hash FROM actum_texts WHERE hash IN {marks(keys)}", keys)
            }
            if new := [(key, rows[key]) for key in keys if key not in there]:
                values = [value for row in new for value in row]
                self._run(f"INSERT INTO actum_texts VALUES {', '.join(map(marks, new))}", values)

    def read(self, digest: str, recent: dict[str, Any]) -> dict[str, Any]:
        """A statement's JSON.

        `recent` is left holding its parts. Pass it again, and what two statements share is read only once.
        """
        used: dict[str, Any] = {}

        def load(keys: list[str]) -> list[Any]:
            for batch in _batches(set(keys) - recent.keys()):
                rows = self._run(f"SELECT hash, body FROM actum_texts WHERE hash IN {marks(batch)}", batch)
                recent.update((key, json.loads(body)) for key, body in rows)
            used.update((key, recent[key]) for key in keys)
            return [recent[key] for key in keys]

        try:
            statement: dict[str, Any] = _with_lists(load([digest])[0], lambda key: load(load(key)[0]))
            intact = PREFIX + _hash(canonical(statement)) == digest
        except (LookupError, TypeError, ValueError):
            intact = False
        if not intact:
            raise self._chain.damaged(f"the text of {digest} in actum_texts was changed or removed")
        recent.clear()
        recent.update(used)
        return statement
