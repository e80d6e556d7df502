"""An action's docstring, as its description and those of its parameters.

Text leaves the description only to describe a parameter. Docstring libraries can't promise that: they
drop the lines that they don't understand. Approvals are digests of what is read here.
"""

import inspect
import re
from collections.abc import Collection, Iterable

from actum._core.codec.annotations import is_field

# `re` compiles each pattern when it is first needed, which for most is never.
_TITLE = r"(?:keyword |other )?(?:args|arguments|parameters|params)|kwargs"
_HEADING = rf"(?i)(?:#+ )?(?:\*\*)?(?:{_TITLE}):?(?:\*\*)?:?"
_OTHER_HEADING = r"#+ .*|\**(?:[A-Z][\w ]*:\**$|(?:Return|Raise|Yield|Example|Note)s?\**:.*)"
_UNDERLINE = r"-{3,}|={3,}"
_NOTHING = r"(?i)\W*(?:none|n/a|no (?:arguments|parameters)|)\W*"

_NAME = r"[`*]*[\w$@][\w$@.-]*[`*]*"
#: `name: text`, with any of a bullet, emphasis, more names, a type in brackets, and a dash for the colon.
_ENTRY = (
    rf"(?:(?:[-*+•]|\d+[.)])\s+)?(?P<names>{_NAME}(?:, ?{_NAME})*)(?:\s*\(.*?\)[`*]*)?"
    r"(?:\s*:(?:\*\*(?=\s))?|\s+(?:--?|[\u2013\u2014])(?=\s)|$)(?P<text>.*)"
)
_KIND = r"(?P<kind>param|parameter|arg|argument|key|keyword|kwarg|type)"
_FIELDS = (
    rf":{_KIND}\s+(?:[^:]*\s)?(?P<name>[^\s:]+) ?:(?P<text>.*)",  # Sphinx
    rf"@{_KIND}\s+(?:\{{.*?\}}\s+)?(?P<name>[^\s:]+)(?: ?:| - )?(?P<text>.*)",  # Epydoc, Javadoc
)
_A_TYPE = r"(?:[\w.]+(?:\[[^\]]*\]+)?|\{[^}]*\})"
#: A type says nothing that the schema doesn't.
_TYPE = rf"{_A_TYPE}(?: (?:or|of|\|) {_A_TYPE})*(?:, optional)?(?:, default[ :=]+\S+)?"


def split(docstring: str | None, names: Collection[str] | None = None) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's text by name.

    An entry that describes none of `names` stays in the description. Without `names`, any name counts.
    """
    lines = [line.rstrip() for line in inspect.cleandoc(docstring or "").splitlines()]
    reader = _Reader(lines, names)
    kept: list[str] = []
    at = 0
    while at < len(lines):
        at, left = reader.section(at) or reader.field(at) or (at + 1, [lines[at]])
        kept += left
    if kept == lines:
        return "\n".join(lines), {}
    return "\n".join(kept).strip() or "\n".join(lines), reader.described


def names_of(parameters: Iterable[inspect.Parameter]) -> set[str]:
    """What a docstring may call these parameters, whose annotations are resolved."""
    names = {"self"}
    for parameter in parameters:
        names.add(parameter.name)
        for each in (*getattr(parameter.annotation, "__metadata__", ()), parameter.default):
            if is_field(each):
                aliases = getattr(each.validation_alias, "choices", [each.validation_alias])
                names.update(alias for alias in aliases if isinstance(alias, str))
    return names


class _Reader:
    """`section` and `field` read from a line on. They give where they ended and the lines to keep, or None."""

    def __init__(self, lines: list[str], names: Collection[str] | None) -> None:
        self._lines = lines
        self._names = names
        self.described: dict[str, str] = {}

    def section(self, at: int) -> tuple[int, list[str]] | None:
        """A heading and its entries, in Google's style, NumPy's or Markdown."""
        lines = self._lines
        if not re.fullmatch(_HEADING, lines[at]):
            return None
        is_numpy = self._is_underlined(at)
        start = self._after_blanks(at + 1 + is_numpy)
        if start == len(lines):
            return None
        margin = _indent(lines[start])
        end = self._after_indented(start) if margin else self._after_unindented(start)
        if margin and re.fullmatch(_NOTHING, " ".join(lines[start:end])):
            return end, []
        left = [
            line
            for item in _items(lines[start:end], margin)
            if not self._take(item, is_numpy)
            for line in item
        ]
        if len(left) == end - start:
            return None
        if left and left[-1] and not lines[end - 1]:
            left.append("")
        return end, lines[at:start] + left if left else []

    def field(self, at: int) -> tuple[int, list[str]] | None:
        """One `:param name: text`, with the lines that continue it."""
        lines = self._lines
        found = re.fullmatch(_FIELDS[lines[at].startswith("@")], lines[at])
        if not found or not self._knows([found["name"]]):
            return None
        end = self._after_indented(at + 1)
        while end < len(lines) and lines[end - 1] and lines[end][0] not in ":@" and not self._is_heading(end):
            end = self._after_indented(end + 1)
        text = " ".join([found["text"], *lines[at + 1 : end]]).strip()
        if found["kind"] != "type" or not re.fullmatch(_TYPE, text):
            self._describe([found["name"]], text)
        return end, []

    def _take(self, item: list[str], is_numpy: bool) -> bool:
        found = re.fullmatch(_ENTRY, item[0].strip())
        if not found or not self._knows(names := _names(found)):
            return False
        first = found["text"].strip()
        self._describe(names, " ".join(["" if is_numpy and re.fullmatch(_TYPE, first) else first, *item[1:]]))
        return True

    def _describe(self, names: list[str], text: str) -> None:
        for name in names if text.strip() else ():
            self.described[name] = " ".join(f"{self.described.get(name, '')} {text}".split())

    def _knows(self, names: list[str]) -> bool:
        return all(name.isidentifier() if self._names is None else name in self._names for name in names)

    def _is_underlined(self, at: int) -> bool:
        return at + 1 < len(self._lines) and bool(re.fullmatch(_UNDERLINE, self._lines[at + 1]))

    def _is_heading(self, at: int) -> bool:
        line = self._lines[at]
        return self._is_underlined(at) or bool(
            re.fullmatch(_OTHER_HEADING, line) or re.fullmatch(_HEADING, line)
        )

    def _after_blanks(self, at: int) -> int:
        while at < len(self._lines) and not self._lines[at]:
            at += 1
        return at

    def _after_indented(self, at: int) -> int:
        while at < len(self._lines) and self._lines[at][:1] in ("", " "):
            at += 1
        return at

    def _after_unindented(self, at: int) -> int:
        """Entries that aren't indented end at a heading, or at a paragraph that starts with no entry."""
        lines = self._lines
        while (
            at < len(lines)
            and not self._is_heading(at)
            and (lines[at - 1] or re.fullmatch(_ENTRY, lines[at]))
        ):
            at = self._after_indented(at + 1)
        return at


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _names(entry: re.Match[str]) -> list[str]:
    return [name.strip(" `*") for name in entry["names"].split(",")]


def _items(lines: list[str], margin: int) -> list[list[str]]:
    """A section's lines, by entry. At the margin, a line of prose continues the entry just above it."""
    items: list[list[str]] = []
    for line in lines:
        at_margin = line and _indent(line) <= margin
        if not items or (at_margin and (not items[-1][-1] or _starts_entry(line.strip()))):
            items.append([])
        items[-1].append(line)
    return items


def _starts_entry(line: str) -> bool:
    """A sentence's last word, alone on its line, looks like a name with no text, and so does a URL's scheme."""
    return bool(re.fullmatch(_ENTRY, line)) and not re.match(r"[^\s:]+\.$|https?://", line)
