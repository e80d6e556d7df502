"""Regular expressions that mean the same to pydantic, to JavaScript and to Python's `re`."""

import re

_PUNCTUATION = r"[ !-/:;=?@\[-`{-~]"  # Less `<` and `>`, which are word boundaries once escaped.
_CHARACTER = r"\\[nrtfv]|\\x[0-9A-Fa-f]{2}|\\u[0-9A-Ca-c][0-9A-Fa-f]{3}"
_MEMBER = rf"(?:{_CHARACTER}|\\{_PUNCTUATION}|[^\\\[\]-])"
_ATOM = (
    rf"{_CHARACTER}|\\{_PUNCTUATION}|\[\^?+(?!\])-?(?:{_MEMBER}(?:-{_MEMBER})?)*+-?\]|[^\\\[\]{{}}()*+?|^$]"
)
_REPEAT = r"(?:(?:[*+?]|\{[0-9]+(?:,[0-9]*)?\})\??)?"
_SHARED = rf"(?:(?:{_ATOM}|\)){_REPEAT}|\((?:\?:)?|[|^$]|\\[Az])*+"
#: Inside a class, pydantic's engine takes these for operations on sets.
_SET_OPERATION = re.compile(r"--|&&|~~|\|\|")
_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\.", re.DOTALL)


class Flagged(str):
    """The text of a compiled pattern that has flags, such as `re.IGNORECASE`, which the text doesn't show."""


def shared_form(pattern: object) -> str | None:
    r"""The pattern as all three read it alike, or None.

    `\d`, `\w`, `\s` and `\b` have no such form: JavaScript's know only ASCII, and `re` has no `\p`.
    """
    if not isinstance(pattern, str) or isinstance(pattern, Flagged) or not re.fullmatch(_SHARED, pattern):
        return None
    if any(piece[0] == "[" and _SET_OPERATION.search(piece) for piece in _PIECE.findall(pattern)):
        return None
    return _PIECE.sub(_respelt, pattern)


def _respelt(piece: re.Match[str]) -> str:
    text = piece[0]
    if text[0] == "[":
        return re.sub(r"\\.", lambda escape: _escaped(escape[0], also="-"), text)
    # JavaScript's dot also stops at a carriage return.
    return {".": r"[^\n]", r"\A": "^", r"\z": "$"}.get(text) or _escaped(text)


def _escaped(escape: str, also: str = "") -> str:
    """JavaScript refuses a backslash before a character that needs none."""
    char = escape[1]
    if char.isalpha() or char in rf"^$\.*+?()[]{{}}|/{also}":
        return escape
    return rf"\x{ord(char):02x}" if char in "&~," else char  # Bare, these could join their neighbours.
