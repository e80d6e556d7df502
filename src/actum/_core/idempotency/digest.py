"""The digest of a call's input. Stored idempotency keys hold it, so it must never change.

It is the SHA-256 of the input, written again in one fixed way. An object becomes `{"": [[key, value], ...]}`,
sorted by key, and a number with a fraction or an exponent becomes `{"number": "its text"}`. So repeated keys
and every digit are kept, since a decoder may read them otherwise than `json` does.

Each object and each such number is turned into its final bytes as soon as it is parsed. As Python
dictionaries they would take about a hundred times the size of the input.
"""

import hashlib
import json
from json.encoder import encode_basestring_ascii
from operator import itemgetter
from typing import Any

_CONSTANTS = {None: b"null", True: b"true", False: b"false"}


def digest_of(payload: bytes) -> str:
    """Equal for two inputs that differ only in white space, escapes or the order of keys."""
    written = bytearray()
    try:
        value = json.loads(payload, object_pairs_hook=_object, parse_float=_number, parse_constant=str.encode)
        _write(value, written)
    except (ValueError, RecursionError):
        return hashlib.sha256(payload).hexdigest()
    return hashlib.sha256(written).hexdigest()


def _number(text: str) -> bytes:
    return b'{"number": "%b"}' % text.encode()


def _object(pairs: list[tuple[str, Any]]) -> bytes:
    if not pairs:
        return b'{"": []}'
    pairs.sort(key=itemgetter(0))
    written = bytearray(b'{"": ')
    _write(pairs, written)
    written += b"}"
    return bytes(written)


def _write(value: Any, written: bytearray) -> None:
    kind = type(value)
    if kind is bytes:
        written += value
    elif kind is str:
        written += encode_basestring_ascii(value).encode()
    elif kind is int:
        written += b"%d" % value
    elif kind is list or kind is tuple:
        written += b"["
        separator = b""
        for each in value:
            written += separator
            _write(each, written)
            separator = b", "
        written += b"]"
    else:
        written += _CONSTANTS[value]
