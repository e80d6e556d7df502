"""A launch as other people may see it: in a report, and so in the console.

`review` shows a launch to someone who can read the gateway's file anyway, and hides what looks like a secret.
A report leaves the machine, so here the rule is the reverse: only what is recognisably harmless is shown.

The description is made from exactly what the launch's hash covers. Each piece is either shown, or goes into one
hash of all the hidden pieces. So whoever compares two descriptions knows if something changed that they can't
see. A weak password that is written out in a launch can be guessed from that hash, as it can from the launch's
own. A secret that may rotate is in neither.
"""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from actum._os.terminal import visible
from actum.gateway._config.covered_values import Covered
from actum.gateway._config.launch import Launch
from actum.gateway._config.options import ConfigError
from actum.gateway._config.secrets.hiding import hidden
from actum.gateway._config.secrets.signs import HIDDEN, may_be_secret
from actum.gateway._lock.changes import releases_in
from actum.governance._model.report import LaunchDescription

_REFERENCE = r"\$\{(?:env:|secret:)?[\w.-]{1,100}\}"
_ONLY_REFERENCE = re.compile(rf"(?:(?:Bearer|Basic|Token) )?{_REFERENCE}")
_FLAG = re.compile(r"(--[A-Za-z][\w.-]{0,60}|-[A-Za-z]{1,3})(?:=(.*))?", re.A | re.S)
#: One part of a name that a person chose, such as "docs", "EU", "python3" or "MyNotes".
_WORD = re.compile(r"(?:[A-Z]{1,14}|[a-z]{0,20}(?:[A-Z][a-z]{1,14}){0,4})[0-9]{0,4}")
_PATH = re.compile(
    rf"(?:~|\.\.?|[A-Za-z]:|{_REFERENCE})?[/\\].*|\.\.?|~|.+\.(?:py|[cm]?js|ts|jar|json|sh|db)"
)
_PACKAGE = re.compile(
    r"(?P<name>@?[\w./-]+(?:\[[\w,-]+\])?)"
    r"(?:(?:@|:|[=~>]=)(?:latest|next|[\^~v]?[0-9]{1,4}(?:\.[0-9]{1,8}){0,3}))?(?:@sha256:[0-9a-f]{64})?",
    re.A,
)
_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+]{1,20}://)(?:(?P<user>[^/?#\\]*)@)?"
    r"(?P<host>(?:[\w.-]+|\[[0-9a-f:]+\])(?::[0-9]{1,5})?)(?P<rest>/[^@]*|[?#][^@]*|)",
    re.A | re.S,
)
_USUAL_URL_PATH = re.compile(r"(?:/(?:mcp|sse|api|v[0-9]{1,2}))*/?")
#: The first plain word after one of these names a package or a module.
_RUNNERS = {"npx", "bunx", "uvx", "pipx", "-m", "--from", "--with", "--package", "--spec"}
#: These take no value. The word after any other flag may be that flag's value, and so a password.
_SWITCHES = {"-y", "--yes", "-q", "--quiet", "-i", "--interactive", "-it", "--rm", "--init", "--no-cache"}
_USUAL_WORDS = {"run", "tool", "exec", "dlx", "serve", "start", "stdio", "true", "false", "--", ""}
#: In a message, a long run of letters and digits that has both.
_JUMBLE = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*+[0-9])(?=[0-9]*+[A-Za-z])[A-Za-z0-9]{16,}")


class ShownLaunch:
    """A launch's `description`, and a way to keep what that hides out of other text."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._hidden: list[str] = []
        lines = [visible(line) for line in self._lines(launch)]
        digest = hashlib.sha256(json.dumps(self._hidden).encode()).hexdigest() if self._hidden else None
        self.description = LaunchDescription(launch.digest, lines, digest)

    def scrubbed(self, text: str) -> str:
        """A message about this launch, which may quote any part of it."""
        values = set(self._hidden)
        with suppress(ConfigError):  # Then no variable's value has been put anywhere.
            values |= self._launch.expand().secrets.suspected
        for each in sorted(values, key=len, reverse=True):
            if len(each) >= 4:  # Hiding a very short value would garble every message.
                text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(each)}(?![A-Za-z0-9])", HIDDEN, text)
        return scrubbed(text)

    def _lines(self, launch: Launch) -> Iterator[str]:
        parts = dict(launch.hashed)
        if "url" in parts:
            yield f"url: {self._value(parts.pop('url'))}"
        for name, value in sorted(parts.pop("oauth", {}).items()):
            if name in ("scopes", "grant"):
                yield f"oauth: {name}={value}"
            else:
                yield from self._variables("oauth", {name: value})
        if "command" in parts:
            yield f"command: {' '.join(self._command(parts.pop('command'), parts.pop('args', ())))}"
        if "cwd" in parts:
            folder = parts.pop("cwd")
            yield f"folder: {folder if _is_made_of_words(folder) else self._value(folder)}"
        for key, label in ("headers", "header"), ("env", "env"), ("env_file", "env file"):
            yield from self._variables(label, parts.pop(key, {}))
        for name in parts.pop("env_vars", ()):
            yield f"env: {name}, from the gateway's own"
        if launch.code is not None:
            parts.pop("lock", None)
            yield from _code_lines(launch)
        for key, value in sorted(parts.items()):  # A part that this file doesn't know is never left out.
            yield f"{key}: {self._hide(json.dumps(value, sort_keys=True))}"

    def _command(self, command: str, args: Sequence[str]) -> Iterator[str]:
        yield _quoted(command if _is_made_of_words(command) else self._value(command))
        wants_package, flag_before = os.path.basename(command) in _RUNNERS, ""
        for arg in args:
            flag = _FLAG.fullmatch(arg)
            may_be_package = arg not in _USUAL_WORDS and flag_before in {"", *_SWITCHES, *_RUNNERS}
            if may_be_secret(flag_before) and not (flag and arg.startswith("--") and flag[2] is None):
                yield _quoted(self._value(arg, flag_before))
            elif flag and _is_made_of_words(flag[1]):
                yield flag[1] if flag[2] is None else f"{flag[1]}={_quoted(self._value(flag[2], flag[1]))}"
            elif may_be_package and _is_package(arg, is_expected=wants_package):
                wants_package = False
                yield _quoted(arg)
            else:
                yield _quoted(self._value(arg, flag_before))
            wants_package = arg in _RUNNERS or (wants_package and (bool(flag) or arg in _USUAL_WORDS))
            flag_before = arg if flag and flag[2] is None else ""

    def _variables(self, label: str, values: Mapping[str, Covered]) -> Iterator[str]:
        for name, value in sorted(values.items()):
            if isinstance(value, str):
                yield f"{label}: {name}={self._value(value, name)}"
            else:
                yield f"{label}: {name}, a secret" + (f" from {', '.join(value)}" if value else "")

    def _value(self, text: str, name: str = "") -> str:
        """`name` is the flag or the variable that has this value."""
        if _ONLY_REFERENCE.fullmatch(text):
            return text
        if may_be_secret(name):
            return self._hide(text)
        if url := _URL.fullmatch(text):
            user = "" if url["user"] is None else f"{self._hide(url['user'])}@"
            rest = url["rest"] if _USUAL_URL_PATH.fullmatch(url["rest"]) else f"/{self._hide(url['rest'])}"
            return f"{url['scheme']}{user}{url['host']}{rest}"
        is_port = name.lower().endswith("port") and re.fullmatch("[0-9]{1,5}", text) is not None
        return text if is_port or text in _USUAL_WORDS or _is_path(text) else self._hide(text)

    def _hide(self, text: str) -> str:
        self._hidden.append(text)
        return HIDDEN


def scrubbed(text: str) -> str:
    """A message for a report, without whatever looks like a secret."""
    return _JUMBLE.sub(HIDDEN, hidden(text[:2000]))


def _quoted(word: str) -> str:
    return word if HIDDEN in word else shlex.quote(word)


def _is_made_of_words(text: str) -> bool:
    parts = re.split(r"[-_./\\@~]", text)
    return all(map(_WORD.fullmatch, parts)) and hidden(text) == text


def _is_path(text: str) -> bool:
    """A random key may start with a slash too, and a shell's whole command may start with a path."""
    if os.path.isabs(text) and os.path.lexists(text):
        return True
    if re.fullmatch(r"[/\\][^/\\]+", text):  # One step alone may as well be a password.
        return False
    plain = re.sub(rf"\A[A-Za-z]:|{_REFERENCE}", "", text)
    return _PATH.fullmatch(text) is not None and "//" not in text and _is_made_of_words(plain)


def _is_package(text: str, *, is_expected: bool) -> bool:
    """A bare word may be a password, so it counts only where a package is expected, or if it has "mcp" in it."""
    found = _PACKAGE.fullmatch(text)
    if found is None or not _is_made_of_words(re.sub(r"[\[\],]", "-", found["name"])):
        return False
    return (
        is_expected or (text.startswith("@") and "/" in text) or "mcp" in re.split(r"[-_./]", found["name"])
    )


def _code_lines(launch: Launch) -> Iterator[str]:
    """Each locked package has a line, so that a change deep in the tree can be seen."""
    assert launch.code is not None
    yield f"code: {launch.code.description}"
    if (lock := launch.code.lock) is None:
        return
    for name, releases in sorted(releases_in(lock).items()):
        for version, hashes in sorted((each.version, sorted(each.hashes)) for each in releases):
            yield f"locked: {name} {version}, hash {hashlib.sha256(' '.join(hashes).encode()).hexdigest()[:16]}"
