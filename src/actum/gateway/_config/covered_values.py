"""How much of a variable's or a header's value an approval covers.

Whatever the launch's hash leaves out can change with no approval. So it leaves out only the literal text of
what is clearly a secret, which lets a secret rotate. Stored approvals depend on these rules.
"""

import re
from collections.abc import Mapping

#: `$${`, which stands for a plain `${`, or a reference with its inside as the group.
REFERENCE = re.compile(r"\$\$\{|\$\{([^{}]*)\}")

_SECRETS_WORD = r"(?i:key|token|secret|password|authorization)"
_ENDS_AS_SECRET = re.compile(rf"{_SECRETS_WORD}[sS]?\Z")
#: Actum 0.2 left out the whole value of each name that this finds.
_LEFT_OUT_BY_0_2 = re.compile(rf"{_SECRETS_WORD}(?:s?(?![A-Za-z])|S(?![A-Z])|(?<=[a-z])(?=[A-Z]))")

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_PATH = re.compile(r"(?:~|\.\.?|[A-Za-z]:)?[/\\]")
_FILE_ENDINGS = (".pem", ".key", ".pub", ".crt", ".p12", ".pfx", ".jks", ".json", ".txt", ".env")
_BOOLEANS = ("true", "false", "yes", "no", "on", "off")
_NUMBER = re.compile(r"[+-]?[0-9]+(?:\.[0-9]+)?")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{20,}=*")

#: The whole value; or, of a secret, the names that it refers to; or None for a secret that refers to none.
Covered = str | list[str] | None


def covered(values: Mapping[str, str]) -> dict[str, Covered]:
    """What goes into the hash, for each of these variables or headers."""
    return {name: _covered(name, value) for name, value in values.items()}


def covered_by_0_2(values: Mapping[str, str]) -> dict[str, Covered]:
    """No approval is judged by this. A review uses it to say why one from Actum 0.2 no longer counts."""
    return {name: None if _LEFT_OUT_BY_0_2.search(name) else value for name, value in values.items()}


def is_plain_setting(name: str, value: str) -> bool:
    """Whether a review may show the value, though its name has a secret's word in it."""
    literal = literal_part(value)
    # A password may be all digits, and one random key in 64 starts with a slash.
    if _NUMBER.fullmatch(literal):
        return re.search(r"(?i)(?:key|token|secret|password|passwd|pass|pwd|pin)\Z", name) is None
    if _BASE64.fullmatch(literal) and re.search("[A-Z]", literal):
        return False
    return _is_setting(literal)


def _covered(name: str, value: str) -> Covered:
    if not _ENDS_AS_SECRET.search(name) or _is_setting(literal_part(value)):
        return value
    names = [inside.partition(":-")[0] for inside in REFERENCE.findall(value) if inside]
    return names or None


def escaped(text: str) -> str:
    """The text as an entry must have it, so that none of it is taken for a reference."""
    return text.replace("${", "$${")


def literal_part(value: str) -> str:
    """The value with each reference replaced by its default, or by nothing."""
    return REFERENCE.sub(lambda found: (found[1] or "").partition(":-")[2], value).strip()


def _is_setting(text: str) -> bool:
    """Whether it is a URL, a path, a boolean or a number."""
    if _URL.match(text) or _PATH.match(text) or _NUMBER.fullmatch(text):
        return True
    return text.lower() in _BOOLEANS or text.lower().endswith(_FILE_ENDINGS)
