"""Which of an action's parameters are files, and how large they may be."""

import inspect
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic_core import ValidationError

from actum._core.action.spec import MAX_FILE, Kind
from actum._core.codec.annotations import items, members
from actum._core.files.file import File, may_declare


def file_parameters(parameters: Sequence[inspect.Parameter]) -> dict[str, bool]:
    """For each parameter that is a `File` or a list of them, with or without None, whether it is a list."""
    found = {}
    for each in parameters:
        types = [one for one in members(each.annotation) if one is not type(None)]
        if each.kind is each.POSITIONAL_ONLY or len(types) != 1:
            continue
        if types[0] is File:
            found[each.name] = False
        elif typing.get_origin(types[0]) is list and items(types[0]) == [File]:
            found[each.name] = True
    return found


@contextmanager
def declaring_files(files: Mapping[str, bool]) -> Iterator[None]:
    token = may_declare.set(bool(files))
    try:
        yield
    finally:
        may_declare.reset(token)


def read_files(
    options: Mapping[str, Any], kind: Kind, files: dict[str, bool], names: Sequence[str], *, gives_file: bool
) -> dict[str, Any]:
    """Their fields of an `ActionSpec`. `names` are the input's keys. Raises `ValueError`."""
    most, key = options.get("max_file"), options.get("idempotency_key")
    if kind != "tool" and (files or gives_file):
        raise ValueError(f"a {kind} can't take or return a File. Use bytes, or make it an action")
    if renamed := [name for name in files if name not in names]:
        raise ValueError(f"the file {renamed[0]} has an alias. Remove it, and rename the parameter")
    if most is not None and not files:
        raise ValueError("max_file limits a File parameter, and there is none. Remove it")
    if gives_file and key and not options.get("task"):
        raise ValueError(
            "a File result is not stored, so it can't be replayed. Remove idempotency_key, "
            "or return an id that a read-only action downloads the file by"
        )
    if gives_file and options.get("output") is not None:
        raise ValueError("a model gets a File result as an image or a resource. Remove output=")
    if isinstance(key, str) and key.partition(".")[0] in files:
        raise ValueError("a File can't be the key. Give idempotency_key=True, or another parameter")
    return {"files": files, "max_file": MAX_FILE if most is None else bytes_in(most, "max_file")}


def bytes_in(size: object, setting: str) -> int:
    """The number of bytes in a size such as "200MB". Raises `ValueError`."""
    from pydantic import ByteSize, TypeAdapter

    try:
        count = 0 if isinstance(size, bool) else int(TypeAdapter(ByteSize).validate_python(size))
    except (ValidationError, OverflowError):
        count = 0
    if count < 1:
        raise ValueError(f"{setting} is {size!r}. Give a number of bytes, or a size such as '200MB'")
    return count
