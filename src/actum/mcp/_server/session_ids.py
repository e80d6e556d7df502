"""The id of a 2025 client's session over HTTP.

The server remembers no session, so the id carries what later requests don't repeat: what the client can be asked,
its name, and its revision if that is too old to have a header.
"""

import json
import os
from contextlib import suppress
from functools import lru_cache

from msgspec import Struct

from actum._core.caller.client_info import client_in
from actum._core.questions.respondent import Mode
from actum.mcp._protocol.messages import LEGACY

#: How an id says that its client can answer each kind of question.
_MODE_MARKS: dict[Mode, bytes] = {"form": b"ask-", "url": b"url-", "roots": b"roots-"}
#: The client's name follows this, in hex.
_NAME_MARK = b"~"


class SessionFacts(Struct, frozen=True):
    modes: frozenset[Mode]
    #: Its `clientInfo`, unchecked.
    client: object
    #: Empty unless the revision is old.
    revision: bytes


def new_session_id(revision: str, modes: frozenset[Mode], given_client: object) -> bytes:
    parts = [mark for mode, mark in _MODE_MARKS.items() if mode in modes]
    parts.append(os.urandom(16).hex().encode())
    if (client := client_in(given_client)) is not None:
        written = json.dumps(client, ensure_ascii=False, separators=(",", ":")).encode()
        parts.append(_NAME_MARK + written.hex().encode())
    if revision < LEGACY[0]:
        parts.append(f".{revision}".encode())
    return b"".join(parts)


@lru_cache(maxsize=256)
def facts_in(session_id: bytes) -> SessionFacts:
    """A client may send any bytes as its id. They grant nothing, and what can't be read is left out."""
    start, _, revision = session_id.partition(b".")
    client = None
    with suppress(ValueError, TypeError, RecursionError):
        name, version = json.loads(bytes.fromhex(start.partition(_NAME_MARK)[2].decode()))
        client = {"name": name, "version": version}
    modes = frozenset([mode for mode, mark in _MODE_MARKS.items() if mark in session_id])
    return SessionFacts(modes, client, revision)
