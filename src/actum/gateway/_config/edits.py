"""Every edit that a command makes to a gateway's file.

People write comments in that file and lay it out as they like, so it is never parsed and written anew.
An edit finds its place in the text, and changes only that.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from actum._os.files import replace_file
from actum._os.terminal import visible
from actum.gateway._config.client_file import SECTIONS, read_config
from actum.gateway._config.documents import parse_commented
from actum.gateway._config.options import ConfigError

_EMPTY = '{\n  "mcpServers": {}\n}\n'
_TOKEN = re.compile(
    r"""(?P<comment>//[^\r\n]*|/\*.*?\*/)|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[{}\[\]:,]|[^\s{}\[\]:,/]+""",
    re.S,
)


@dataclass
class _Span:
    """Where one value is in the text. For an object, also where its members are."""

    start: int
    end: int
    members: dict[str, "_Span"] = field(default_factory=dict)
    #: Where its key starts, if it is a member of an object.
    key_start: int = 0
    has_trailing_comma: bool = False


def can_edit(path: Path) -> bool:
    return path.suffix.lower() != ".toml"


def add_entry(path: Path, name: str, entry: Mapping[str, Any]) -> None:
    """Add a server after the others. The file is made if there is none. Raises `ConfigError`."""
    is_new = not path.exists()
    text, encoding = (_EMPTY, "utf-8") if is_new and can_edit(path) else _read(path)
    sections = _sections(text)
    if any(name in section.members for section in sections):
        raise ConfigError(visible(f"{path} has a server {name} already. Choose another name, or edit it."))
    _write(path, _with_member(text, sections[0], name, entry), encoding)
    if is_new:
        path.chmod(0o600)  # The entry may hold a secret that wasn't recognised.


def set_option(path: Path, name: str, key: str, value: object) -> None:
    """Set one key of a server's entry to a JSON value. Raises `ConfigError`."""
    text, encoding = _read(path)
    entries = [section.members[name] for section in _sections(text) if name in section.members]
    if not entries or text[entries[0].start] != "{":
        raise ConfigError(visible(f"{path} no longer has the server {name}. Put it back, and try again."))
    _write(path, _with_member(text, entries[0], key, value), encoding)


def _read(path: Path) -> tuple[str, str]:
    """The text and its encoding. Only a valid file gets past this, which the rest relies on."""
    if not can_edit(path):
        raise ConfigError(visible(f"Actum edits only JSON. Edit {path} by hand, or copy it with `init`."))
    read_config(path)
    data = path.read_bytes()
    encoding = json.detect_encoding(data)
    return data.decode(encoding), encoding


def _write(path: Path, text: str, encoding: str) -> None:
    try:
        replace_file(path, text.encode(encoding, "backslashreplace"))
    except OSError as error:
        raise ConfigError(
            visible(f"{path} can't be written: {error.strerror}. Check that its folder exists and is yours.")
        ) from None


def _sections(text: str) -> list[_Span]:
    """The objects that list servers."""
    tokens = [each for each in _TOKEN.finditer(text) if not each["comment"]]
    document = _take_value(tokens[::-1])
    if not document.members.keys() & SECTIONS:  # VS Code's settings.json.
        document = document.members["mcp"]
    return [span for key, span in document.members.items() if key in SECTIONS]


def _take_value(tokens: list[re.Match[str]]) -> _Span:
    """Remove one value from the tokens, which are in reverse order."""
    first = tokens.pop()
    span = _Span(first.start(), first.end())
    if first[0] not in ("{", "["):
        return span
    while tokens[-1][0] not in ("}", "]"):
        if first[0] == "{":
            key, _colon = tokens.pop(), tokens.pop()
            [name] = parse_commented(f"{{{key[0]}: 0}}")
            member = span.members[name] = _take_value(tokens)
            member.key_start = key.start()
        else:
            _take_value(tokens)
        span.has_trailing_comma = tokens[-1][0] == ","
        if span.has_trailing_comma:
            tokens.pop()
    span.end = tokens.pop().end()
    return span


def _with_member(text: str, parent: _Span, key: str, value: object) -> str:
    """The text with one member of an object replaced or added, laid out like its neighbours."""
    if old := parent.members.get(key):
        return text[: old.start] + _one_line(value) + text[old.end :]
    last = max(parent.members.values(), key=lambda each: each.end, default=None)
    if last and not re.search(r"[\r\n]", text[parent.start : last.key_start]):
        return f"{text[: last.end]}, {_one_line(key)}: {_one_line(value)}{text[last.end :]}"

    newline = "\r\n" if "\r\n" in text else "\n"
    outer = _indent_at(text, parent.start)
    indent = _indent_at(text, last.key_start) if last else outer + (outer or "  ")
    lines = _lines(key, value, step=indent.removeprefix(outer) or "  ")
    added = "".join(newline + indent + line for line in lines) + ("," if parent.has_trailing_comma else "")
    # It goes after any comments, so that each stays beside what it is about.
    before = text[: parent.end - 1].rstrip()
    after = text[len(before) :]
    if after.lstrip(" \t").startswith("}"):
        after = newline + outer + after.lstrip(" \t")
    if last and not parent.has_trailing_comma:
        before = f"{before[: last.end]},{before[last.end :]}"
    return before + added + after


def _lines(key: str, value: object, step: str) -> Sequence[str]:
    """An object gets a line for each of its members. Anything else takes one line."""
    if not isinstance(value, Mapping) or not value:
        return [f"{_one_line(key)}: {_one_line(value)}"]
    members = [f"{step}{_one_line(name)}: {_one_line(each)}" for name, each in value.items()]
    return [f"{_one_line(key)}: {{", *(f"{each}," for each in members[:-1]), members[-1], "}"]


def _one_line(value: object) -> str:
    # The reader of comments takes these two characters for line breaks.
    return json.dumps(value, ensure_ascii=False).replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")


def _indent_at(text: str, place: int) -> str:
    line = text[text.rfind("\n", 0, place) + 1 : place]
    return line[: len(line) - len(line.lstrip(" \t"))]
