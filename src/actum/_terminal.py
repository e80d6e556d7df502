"""Other people's text, made safe to show to a reader."""

import re

# Unicode counts these as letters, marks or symbols, yet they draw nothing: fillers, the grapheme
# joiner, variation selectors and the blank braille pattern.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def visible(text: str) -> str:
    """Show invisible, bidirectional and control characters, line breaks too, as escapes."""
    return "".join(
        char if char.isprintable() and not _BLANK.match(char) else char.encode("unicode_escape").decode()
        for char in text
    )
