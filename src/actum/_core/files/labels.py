"""A file's name and media type. Callers choose both, so each is cut down to what is safe to show or to reuse."""

import re
from pathlib import PurePosixPath

UNKNOWN_TYPE = "application/octet-stream"

_LONGEST = 255
# `re` compiles each pattern when it is first needed, so a program without files starts sooner.
_TOKEN = r"[A-Za-z0-9!#$&^_.+-]+"
_MEDIA_TYPE = rf'({_TOKEN}/{_TOKEN})((?: *; *{_TOKEN}=(?:{_TOKEN}|"{_TOKEN}"))*)'
_SUFFIX = r"\.[A-Za-z0-9]{1,16}"
#: Control characters, line breaks, marks that reverse the text after them, and what UTF-8 can't hold.
_UNSAFE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_DRIVE = r"^(?:[A-Za-z]:\s*)+"


def clean_name(name: str) -> str:
    """The name with no folder, drive or control character, in at most 255 bytes. It is never empty."""
    name = name.replace("\\", "/").rpartition("/")[2]
    name = re.sub(_DRIVE, "", re.sub(_UNSAFE, "_", name).strip())
    if len(name.encode()) > _LONGEST:
        suffix = suffix_of(name)
        name = name.encode()[: _LONGEST - len(suffix)].decode(errors="ignore").rstrip() + suffix
    return name if name.strip(". ") else "file"


def suffix_of(name: str) -> str:
    """Such as ".pdf", or nothing if it is unusual. A temporary file keeps it, as many libraries go by it."""
    suffix = PurePosixPath(name).suffix
    return suffix if re.fullmatch(_SUFFIX, suffix) else ""


def clean_media_type(media_type: str | None, name: str) -> str:
    """The type if it is well formed, and otherwise `UNKNOWN_TYPE`. With none, it is guessed from the name."""
    if not media_type:
        import mimetypes

        guessed, compression = mimetypes.guess_type(f"file{PurePosixPath(name).suffix}")
        return guessed if guessed and not compression else UNKNOWN_TYPE
    found = re.fullmatch(_MEDIA_TYPE, media_type.strip()) if len(media_type) <= _LONGEST else None
    return found[1].lower() + found[2] if found else UNKNOWN_TYPE
