"""Keeping a server's secrets out of what it tells callers, out of the log and out of the store.

A result is data that someone will act on, so only a value that can't be there by chance is masked: a password
such as "postgres" is left alone. A secret is found as it is, with any of its characters escaped for JSON or a URL,
and in base64.
"""

import base64
import itertools
import json
import math
import re
from collections.abc import Collection
from typing import NamedTuple

from actum.gateway._config.secrets.found import Secrets
from actum.gateway._config.secrets.hiding import hidden
from actum.gateway._config.secrets.signs import HIDDEN, looks_random
from actum.mcp._client.log import MOST_LOG_LINE

#: A string or a number, in valid JSON.
_JSON_VALUE = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*+')
_PLAIN = re.compile(r"[A-Za-z0-9]+")
#: JSON inside a JSON string doubles its backslashes. This many allow for four levels.
_BACKSLASHES = r"\\{1,16}"
#: How many of a server's tokens are masked, refresh tokens included. Older ones have been replaced many times.
_MOST_TOKENS = 16
_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f", '"': '"', "/": "/", "'": "'"}


class _Secret(NamedTuple):
    #: Its longest run of letters and digits. No encoder escapes those, so text without it needs no closer look.
    anchor: bytes
    spellings: re.Pattern[str]
    replacement: str = HIDDEN


class Mask:
    """Puts *** in place of one server's secrets."""

    def __init__(self, secrets: Secrets) -> None:
        masked = [each for each in secrets.masked if not _is_boilerplate(each, secrets.suspected)]
        self._of_launch = [form for each in sorted(masked, key=len, reverse=True) for form in _forms(each)]
        self._tokens: dict[str, list[_Secret]] = {}
        self._gather()
        # Hiding a very short value would garble every line of the log.
        self._suspected = sorted(
            (each for each in secrets.suspected if len(each) >= 6), key=len, reverse=True
        )

    def add(self, *tokens: str | None) -> None:
        """Mask tokens that were got after the launch too."""
        for token in tokens:
            if token and len(token) >= 8 and token not in self._tokens:
                self._tokens[token] = _forms(token)
                self._tokens = dict(list(self._tokens.items())[-_MOST_TOKENS:])
                self._gather()

    def _gather(self) -> None:
        self._secrets = [*itertools.chain(*self._tokens.values()), *self._of_launch]

    def for_log(self, text: str) -> str:
        """Nobody acts on the log as data, so it loses all that may be a secret."""
        text = self.text(text)
        for secret in self._suspected:
            text = text.replace(secret, HIDDEN)
        return hidden(text[:MOST_LOG_LINE])

    def is_quoted_in(self, written: str) -> bool:
        """For JSON that goes into the store. There a weak secret counts too, but not a word such as "browser"."""
        if any(json.dumps(each)[1:-1] in written and looks_random(each) for each in self._suspected):
            return True
        return self._is_needed_for(written.encode())

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = secret.spellings.sub(secret.replacement, text)
        return text

    def json(self, data: bytes) -> bytes:
        """Valid JSON, masked. Only the values that hold a secret are written anew."""
        if not self._is_needed_for(data):
            return data
        return _JSON_VALUE.sub(self._value, data.decode()).encode()

    def _is_needed_for(self, data: bytes) -> bool:
        """Whether JSON has a secret in it."""
        # Nearly every result ends here. A search for one byte costs next to nothing, and in ordinary text
        # `rfind` skips further than `find` or `in` does.
        for anchor, spellings, _ in self._secrets:
            if anchor and (anchor[0] not in data or data.rfind(anchor) < 0):
                continue
            if spellings.search(data.decode()):
                return True
        return False

    def _value(self, found: re.Match[str]) -> str:
        written = found[0]
        if not any(secret.spellings.search(written) for secret in self._secrets):
            return written
        text = json.loads(written) if written.startswith('"') else written
        masked = self.text(text)
        return written if masked == text else json.dumps(masked)


def _is_boilerplate(value: str, secrets: Collection[str]) -> bool:
    """Whether it is a line of a longer secret that others have too, such as "-----BEGIN PRIVATE KEY-----"."""
    return " " in value and any(value != each and value in each.splitlines() for each in secrets)


def _forms(value: str) -> list[_Secret]:
    data = value.encode(errors="replace")
    forms = [_Secret(_anchor(value), re.compile("".join(map(_spellings, value))))]
    # Base64 has three forms of a secret, by where it starts in a longer text.
    for offset in range(3):
        encoded = _in_base64(data, offset)
        pattern = "".join(_spellings_in_base64(each) for each in encoded)
        # The replacement is base64 too, so that a file or an image that holds the secret still decodes.
        forms.append(_Secret(_anchor(encoded), re.compile(pattern), _in_base64(b"*" * len(data), offset)))
    # Some encoders for URLs escape letters and digits too.
    escaped = "%" + data.hex("%")
    return forms + [_Secret(each.encode(), re.compile(each)) for each in {escaped, escaped.upper()}]


def _anchor(text: str) -> bytes:
    return max(_PLAIN.findall(text), key=len, default="").encode()


def _in_base64(data: bytes, offset: int) -> str:
    """The characters that depend on `data` alone, when this many bytes come before it."""
    encoded = base64.b64encode(bytes(offset) + data).decode()
    return encoded[math.ceil(offset * 8 / 6) : (offset + len(data)) * 8 // 6]


def _spellings_in_base64(character: str) -> str:
    in_urls = {"+": "-", "/": "_"}.get(character)
    return character if in_urls is None else f"(?:{in_urls}|{_spellings(character)})"


def _spellings(character: str) -> str:
    """A pattern for each way to write one character."""
    if _PLAIN.match(character):
        return character
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    in_json = "".join(f"{_BACKSLASHES}u{unit}" for unit in units)
    # %25 is the percent sign of a URL inside a URL.
    in_url = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="replace"))
    ways = [f"(?i:{in_json}|{in_url})", _BACKSLASHES if character == "\\" else re.escape(character)]
    if character in _SHORT_ESCAPES:
        ways.append(_BACKSLASHES + _SHORT_ESCAPES[character])
    if character == " ":
        ways.append(r"\+")
    return f"(?:{'|'.join(ways)})"
