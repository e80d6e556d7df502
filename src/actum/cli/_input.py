"""The JSON that a command is given."""

import sys
from pathlib import Path
from typing import Any

import click
from pydantic_core import from_json, to_json

from actum._terminal import visible
from actum.contracts._outcomes import InvalidInput


def read_input(given: str) -> tuple[bytes, Any]:
    """The JSON of `--input`, as it was written and as a value. Raises `InvalidInput` if it is broken."""
    source = "standard input" if given == "-" else given[1:] if given.startswith("@") else "--input"
    try:
        if given == "-":
            text = sys.stdin.buffer.read().decode("utf-8-sig")
        elif given.startswith("@"):
            text = Path(source).expanduser().read_text(encoding="utf-8-sig")
        else:
            text = given
        payload = text.encode()
        return payload, from_json(payload, allow_inf_nan=False)
    except OSError as error:
        problem = f"{visible(source)} can't be read: {error.strerror}."
        raise click.BadParameter(problem, param_hint="--input") from error
    except UnicodeError as error:
        problem = f"is not UTF-8 at byte {getattr(error, 'start', 0) + 1}. Save it as UTF-8"
    except ValueError as error:
        problem = f"is not valid JSON: {error}"
        if source == "--input" and given.endswith(".json"):
            problem += ". To read a file, put @ before its name"
    raise InvalidInput([{"path": [], "message": f"{visible(source)} {problem}"}])


def encoded(value: object) -> bytes:
    try:
        return to_json(value)
    except ValueError as error:
        message = "The input has text that is not UTF-8, or a value with no JSON form"
        raise InvalidInput([{"path": [], "message": message}]) from error
