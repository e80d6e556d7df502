"""Other people's text, made safe to show to a reader, and printing it."""

import json
import os
import re
import shlex
import subprocess
from typing import Any

import click

from actum._os.stdout import result_stream

# Unicode counts these as letters, marks or symbols, yet they draw nothing: fillers, the grapheme
# joiner, variation selectors and the blank braille pattern.
_BLANK = "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"


def visible(text: str) -> str:
    """Show invisible, bidirectional and control characters, line breaks too, as escapes."""
    blank = re.compile(_BLANK)  # Not at import: it takes half a millisecond, and a server seldom needs it.
    return "".join(
        char if char.isprintable() and not blank.match(char) else char.encode("unicode_escape").decode()
        for char in text
    )


def json_escape_if_hidden(found: re.Match[str]) -> str:
    """For `re.sub` over JSON text: a character that a reader could not see becomes a JSON escape."""
    return found[0] if visible(found[0]) == found[0] else json.dumps(found[0])[1:-1]


def command_line(words: list[str]) -> str:
    """A command for the reader to type, quoted for this system's shell."""
    return visible((subprocess.list2cmdline if os.name == "nt" else shlex.join)(words))


#: click fills each paragraph anew, but for one that starts with this.
AS_IT_IS = "\b\n"
_LAID_OUT = r"(?m)^([ \t]|[-*] |\d+[.)] )"


def help_of(description: str | None) -> str:
    """A description as a command's help. Lists and indented blocks keep their lines."""
    paragraphs = (description or "").split("\n\n")
    return "\n\n".join(AS_IT_IS + each if re.search(_LAID_OUT, each) else each for each in paragraphs)


def counted(count: int, noun: str) -> str:
    """Such as "1 tool" or "2 tools"."""
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def say(text: str) -> None:
    """A character that the output's encoding lacks is printed as an escape."""
    stream = result_stream()
    encoding = stream.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding), stream)


def say_json(value: Any) -> None:
    say(json.dumps(value, indent=2))
