"""Keeping a server's secrets out of what it tells callers.

A result is data that someone will act on, so only a value that can't be there by chance is masked: a password
such as "postgres" is left alone. A secret is found as it is, and with any of its characters escaped for JSON or a URL.
"""

import json
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from actum.gateway._config.secrets import HIDDEN, is_unlikely, names_setting

#: A string or a number, in valid JSON.
_JSON_VALUE = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*+')
_PLAIN = re.compile(r"[A-Za-z0-9]+")
#: JSON inside a JSON string doubles its backslashes. This many allow for four levels.
_BACKSLASHES = r"\\{1,16}"
_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f", '"': '"', "/": "/", "'": "'"}


class _Secret(NamedTuple):
    #: Its longest run of letters and digits. No encoder escapes those, so text without it needs no closer look.
    anchor: bytes
    spellings: re.Pattern[str]


class Mask:
    """Puts *** in place of one server's secrets.

    Args:
        secrets: Every value that may be a secret.
        named: The server's variables or headers. Their names tell which of those values are only settings.
    """

    def __init__(self, secrets: Collection[str], named: Mapping[str, str]) -> None:
        settings = {value for name, value in named.items() if names_setting(name)}
        settings -= {value for name, value in named.items() if not names_setting(name) and value in secrets}
        kept = [
            each
            for each in secrets
            if is_unlikely(each) and each not in settings and not _is_boilerplate(each, secrets)
        ]
        self._secrets = [_secret(each) for each in sorted(kept, key=len, reverse=True)]

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = secret.spellings.sub(HIDDEN, text)
        return text

    def json(self, data: bytes) -> bytes:
        """Valid JSON, masked. Only the values that hold a secret are written anew."""
        if not self._secrets or not self.is_needed_for(data):
            return data
        return _JSON_VALUE.sub(self._value, data.decode()).encode()

    def is_needed_for(self, data: bytes) -> bool:
        """Whether JSON has a secret in it."""
        return any(anchor in data and spellings.search(data.decode()) for anchor, spellings in self._secrets)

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


def _secret(value: str) -> _Secret:
    anchor = max(_PLAIN.findall(value), key=len, default="")
    return _Secret(anchor.encode(), re.compile("".join(map(_spellings, value))))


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
