"""pydantic's errors as issues: a path and what was expected, never the value that was sent."""

from contextlib import suppress
from typing import Any

from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError, ValidationError, from_json

from actum._core.errors import Issue

MOST_LISTED = 50
LONGEST_KEY = 1024
#: Past this many, merely listing the errors would hold the event loop.
_MOST_READ = 20_000

#: Stand-ins for the messages that quote the input.
_QUIET = {
    "union_tag_invalid": "Input tag {discriminator} should be one of: {expected_tags}",
    "uuid_parsing": "Input should be a valid UUID",
    "bytes_invalid_encoding": "Input should be valid {encoding}",
    "base64_decode": "Input should be valid base64",
    "zoneinfo_str": "Input should be a valid time zone name",
    "byte_size_unit": "Input should have a known byte unit",
    "import_error": "Input should be an importable name",
    "timezone_offset": "Input should have a time zone offset of {tz_expected} seconds",
    "extra_forbidden": "Unknown field",
    "unexpected_keyword_argument": "Unknown field",
}


def issues(error: ValidationError, payload: bytes | None = None) -> list[Issue]:
    """At most 50 issues. With the `payload`, each path holds only real keys and positions in it."""
    count = error.error_count()
    if count > _MOST_READ:
        return [{"path": [], "message": _counted(error)}]
    listed = error.errors(include_url=False, include_input=False)[:MOST_LISTED]
    data: Any = None
    if payload and any(each["loc"] for each in listed):
        with suppress(ValueError):
            data = from_json(payload)
    found: list[Issue] = [
        {"path": list(each["loc"]) if data is None else _path(each, data), "message": _message(each)}
        for each in listed
    ]
    if count > MOST_LISTED:
        found.append({"path": [], "message": f"{count - MOST_LISTED} more issues are not listed"})
    return found


def first_errors(error: ValidationError, most: int) -> ValidationError:
    """An error that holds only the first few of this one's, worded as `issues` would."""
    kept: list[InitErrorDetails] = []
    if error.error_count() > _MOST_READ:
        counted = PydanticCustomError("worded", "{text}", {"text": _counted(error)})
        return ValidationError.from_exception_data(error.title, [{"type": counted, "input": None}])
    for each in error.errors(include_url=False, include_input=False)[:most]:
        kind = "missing" if each["type"] == "missing" else "worded"
        worded = PydanticCustomError(kind, "{text}", {"text": _message(each)})
        kept.append({"type": worded, "loc": each["loc"], "input": None})
    return ValidationError.from_exception_data(error.title, kept)


def _counted(error: ValidationError) -> str:
    return f"{error.error_count()} values are invalid. Send a few of them to see why"


def _message(error: ErrorDetails) -> str:
    context = error.get("ctx", {})
    if error["type"] in ("value_error", "assertion_error"):
        if "error" in context:
            return str(context["error"])
        if error["msg"].startswith("value is not a valid email address"):
            return "Input should be a valid email address"
    return _QUIET[error["type"]].format_map(context) if error["type"] in _QUIET else error["msg"]


def _path(error: ErrorDetails, data: Any) -> list[str | int]:
    """pydantic's location also names union members and tags, which are no place in the input."""
    path: list[str | int] = []
    for index, step in enumerate(error["loc"], 1):
        if isinstance(data, dict) and isinstance(step, str) and len(step) == LONGEST_KEY:  # It may be cut.
            step = next((key for key in data if key.startswith(step)), step)
        in_list = isinstance(data, list) and isinstance(step, int) and step < len(data)
        if error["type"] == "missing" and index == len(error["loc"]):
            path.append(step)
        elif in_list or (isinstance(data, dict) and step in data):
            path.append(step[:LONGEST_KEY] if isinstance(step, str) else step)
            data = data[step]
    return path
