"""The URLs that name a database."""

import os
import re
from urllib.parse import unquote


def is_postgres(url: str) -> bool:
    return url.startswith(("postgresql://", "postgres://"))


def sqlite_path(url: str) -> str | None:
    """The absolute path of the file that the URL names, or None if it names no SQLite file."""
    found = re.fullmatch(r"sqlite:///([^?]+)", url)
    return absolute(found[1]) if found and found[1] != ":memory:" else None


def absolute(path: str) -> str:
    """A path that a later chdir doesn't change. Links stay, since deployments swap them."""
    # In `file:///C:/shop`, the third slash is the URL's own. Where paths have no drives, it is the root.
    if path.startswith("/") and os.path.splitdrive(path[1:])[0].endswith(":"):
        path = path[1:]
    return os.path.abspath(os.path.expanduser(path))


def without_password(url: str) -> str:
    # Also as libpq's `host=... password=...`, which is refused with a message that quotes it.
    url = re.sub(r"(?is)(?<![^?&;\s])(ssl)?password\s*=[^&]*&?", "", url).rstrip("?& ")
    return re.sub(r"(://[^:/@]*):.*@", r"\1@", url)


def own_options(url: str) -> tuple[str, dict[str, str]]:
    """Take out the options that libpq doesn't know. Hosted databases hand out URLs with both."""
    # As in libpq, a `?` before the first `@` or `/` belongs to the password.
    parts = re.fullmatch(r"(?s)(\w+://(?:[^@/]*@)?[^?]*)\??(.*)", url)
    assert parts is not None
    own, kept = {}, []
    for option in filter(None, parts[2].split("&")):
        key, _, value = option.partition("=")
        if key in ("schema", "pgbouncer"):
            own[key] = unquote(value)
        else:
            kept.append(option)
    return parts[1] + "?" * bool(kept) + "&".join(kept), own
