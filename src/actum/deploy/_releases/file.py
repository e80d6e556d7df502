"""A release file: reading it, and checking it against the code on disk."""

import hashlib
import json
import os
import re
import tomllib
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from actum import ActionError
from actum._os.terminal import visible
from actum.deploy._worker.artifact import artifact_of, holds_module, is_within
from actum.deploy._worker.worker import TARGET

VERSION = 1
MAX_SIZE = 256 * 1024

_Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Path = Annotated[str, Field(min_length=1, max_length=1024)]


class ReleaseError(ActionError):
    """The release was refused, and nothing was started."""

    reason: str

    def __str__(self) -> str:
        return self.reason


class StaleRelease(ReleaseError, status=409):
    """Another release has been accepted since this one was planned."""

    current: str | None


class ReleaseEntry(BaseModel):
    """One managed name's worker. Its paths start from the root of all releases."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    target: Annotated[str, Field(pattern=re.compile(rf"\A{TARGET.pattern}\Z"))]
    root: _Path
    python: _Path | None = None
    artifact: str | None = None
    trial: _Seconds = 0
    drain: _Seconds = 30
    timeout: Annotated[_Seconds, Field(gt=0)] = 300


class _ReleaseTable(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    version: int
    note: str = ""
    services: dict[str, ReleaseEntry]


class Release:
    """A release file's content. Make one with `read` or `parse`, which raise `ReleaseError`."""

    def __init__(self, entries: Mapping[str, ReleaseEntry], note: str, text: str = "") -> None:
        #: The file's text, which the actions of `Releases.service` take.
        self.text = text
        self._entries = entries
        self._note = note

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """The release in a TOML file. Raises `ReleaseError`, which says what is wrong with it."""
        return cls._parse(read_text(path), os.fspath(path))

    @classmethod
    def parse(cls, text: str) -> Self:
        """The release in TOML text. Raises `ReleaseError`, which says what is wrong with it."""
        return cls._parse(text.removeprefix("\ufeff"), "The release")

    @classmethod
    def _parse(cls, text: str, where: str) -> Self:
        if len(text) > MAX_SIZE:
            raise _too_large(where)
        try:
            data = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise refusal(f"{where} is not valid TOML: {error}.{_culprit(text, error)}") from None
        check_version(data, where, VERSION, f"Put `version = {VERSION}` on its first line.")
        try:
            parsed = _ReleaseTable.model_validate(data)
        except ValidationError as error:
            raise refusal(f"{where} is not a valid release: {problems(error)}.") from None
        return cls(parsed.services, parsed.note, text)


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise refusal(f"{os.fspath(path)[:200]} can't be read: {error.strerror}.") from None
    except ValueError:
        raise refusal(f"{os.fspath(path)} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_SIZE:
        raise _too_large(os.fspath(path))
    return text


def refusal(reason: str) -> ReleaseError:
    hidden = next(filter(_is_invisible, reason), None)
    return ReleaseError(reason=visible(reason) + (f" {_named(hidden)} is invisible." if hidden else ""))


def _is_invisible(char: str) -> bool:
    return char not in "\t\n" and visible(char) != char


def _named(char: str) -> str:
    return f"U+{ord(char):04X} ({unicodedata.name(char, 'control character')})"


def _culprit(text: str, error: Exception) -> str:
    """Advice on a character that an editor doesn't show, or shows like another, where the TOML breaks."""
    place = re.search(r"\(at line (\d+), column (\d+)\)$", str(error))
    if place is None:
        return ""
    line, column = text.split("\n")[int(place[1]) - 1].removesuffix("\r"), int(place[2]) - 1
    # In `tr\u200bue` the error is at the value's start, so look on to the end of the word.
    word = re.split("[ \t#]", line[column:], maxsplit=1)[0]
    for at, char in enumerate(word, column + 1):
        if _is_invisible(char):
            fix = "Type a plain space instead" if unicodedata.category(char) == "Zs" else "Delete it"
            return f" Column {at} holds the invisible character {_named(char)}. {fix}."
        if at == column + 1 and not char.isascii():
            return f" Column {at} holds {_named(char)}. Outside quotes, TOML takes only ASCII."
    return ""


def _too_large(where: str) -> ReleaseError:
    return refusal(f"{where} has over {MAX_SIZE:,} characters. A release names code, and holds none.")


def check_version(data: Any, where: str, known: int, fix: str) -> None:
    version = data.get("version") if isinstance(data, dict) else None
    if version is None:
        raise refusal(f"{where} has no format version. {fix}")
    if type(version) is not int or version < 1:
        raise refusal(f"{where} has {version!r:.40} as its format version, not a whole number from 1. {fix}")
    if version > known:
        raise refusal(f"{where} has format version {version}, and this Actum knows {known}. Upgrade Actum.")


def problems(error: ValidationError) -> str:
    wording = {
        "extra_forbidden": "unknown key",
        "missing": "missing",
        "model_type": "should be a table",
        "dict_type": "should be a table",
        "string_pattern_mismatch": "should be module:name, such as 'sky:Sky'",
        "float_type": "should be a number of seconds, with no quotes or unit",
    }
    return "; ".join(
        f"{'.'.join(map(str, each['loc']))}: {wording.get(each['type'], each['msg'])}"
        + (f", not '{each['input']:.200}'" if each["type"] == "string_pattern_mismatch" else "")
        for each in error.errors()[:10]
    )


def check_names(entries: Collection[str], managed: Collection[str]) -> None:
    if unknown := [name for name in entries if name not in managed]:
        raise refusal(f"The release names '{unknown[0]}', and this host manages only: {', '.join(managed)}.")
    if missing := [name for name in managed if name not in entries]:
        raise refusal(
            f"The release leaves out {', '.join(missing)}. Give each managed name a [services.NAME]."
        )


def located(name: str, entry: ReleaseEntry, root: Path) -> tuple[Path, Path | None]:
    """An entry's directory and interpreter, neither of which leads out of `root`."""
    for key, value in (("root", entry.root), ("python", entry.python)):
        if value is not None and "\0" in value:
            raise refusal(f"services.{name}.{key} is not a path.")
    folder, python = root / entry.root, None if entry.python is None else root / entry.python
    if not is_within(folder, root):
        raise refusal(f"services.{name}.root leads out of {root}. Put the code inside that directory.")
    if python is not None:
        # A virtual environment's interpreter is always a link to the one that it was made from.
        is_venv = os.path.isfile(python.parent.parent / "pyvenv.cfg") and python.name.startswith("python")
        if not is_within(python.parent if is_venv else python, root):
            raise refusal(f"services.{name}.python leads out of {root}. Make a virtual environment in there.")
    return folder, python


def pinned(name: str, entry: ReleaseEntry, root: Path, state: Path) -> ReleaseEntry:
    """The entry with the artifact of its code, once all that it names has been checked. It reads every file."""
    folder, python = located(name, entry, root)
    if not os.path.isdir(folder):
        raise refusal(f"services.{name}.root: there is no directory {folder}. Paths start from {root}.")
    if is_within(state, folder.resolve()):
        raise refusal(f"services.{name}.root holds {state}, which changes. Give the code its own directory.")
    if not holds_module(folder, module := entry.target.partition(":")[0]):
        raise refusal(f"services.{name}.target: {folder} has no module {module}.")
    if python is not None and not (os.path.isfile(python) and os.access(python, os.X_OK)):
        raise refusal(f"services.{name}.python: there is no program {python}.")
    if environment := next(folder.glob("*/pyvenv.cfg"), None):
        raise refusal(
            f"services.{name}.root holds the virtual environment {environment.parent}, whose interpreter "
            "is no part of the release. Make it beside that directory, and name it in `python`."
        )
    try:
        found = artifact_of(folder, within=root)
    except ValueError as error:
        raise refusal(f"services.{name}.root: {error}") from None
    if entry.artifact not in (None, found):
        raise refusal(f"The files in {folder} have changed: they are {found}, not {entry.artifact}.")
    return entry.model_copy(update={"artifact": found})


def release_id(entries: Mapping[str, ReleaseEntry]) -> str:
    """Names what runs. How carefully it was started is no part of that."""
    code = {name: [each.target, each.root, each.python, each.artifact] for name, each in entries.items()}
    return hashlib.sha256(json.dumps(code, sort_keys=True).encode()).hexdigest()[:12]
