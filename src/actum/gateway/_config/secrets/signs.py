"""The signs by which a name or a value is taken for a secret, or for a setting."""

import itertools
import os
import re

HIDDEN = "***"

# The word must end there: KEYCLOAK_URL and TOKENIZER are settings.
_MARK = re.compile(
    r"(?i:key|token|secret|password|authorization)(?:s?(?![A-Za-z])|S(?![A-Z])|(?<=[a-z])(?=[A-Z]))"
)
_HINT = re.compile(
    r"passw|passphrase|credential|cookie|bearer|signature|(?<![a-z])(?:auth|pass|pwd|pat|sig|jwt|dsn)(?![a-z])",
    re.I,
)
_ONLY_REFERENCE = re.compile(r"(?:(?:Bearer|Basic|Token) )?\$\{(?:env:|input:|secret:)?[\w-]+(?::-)?\}", re.I)
FLAG = re.compile(r"(--?[\w.-]+)(?:=(.*))?", re.S)
# A value inside a longer text ends where a shell's next command could start, so that none is hidden with it.
_VALUE = r"""[^\s"'`;&|<>()$]{1,4096}"""
NAMED = re.compile(
    r"(?!(?<=\$\{)secret:)"  # ${secret:NAME} is a reference, and gives nothing away.
    rf"""(?<![\w.-])(?=(?P<name>[\w.-]++)(?P<gap>\\?["']?\s?[=:]\s?\\?["']?|\s["']?)"""
    rf"""(?P<value>(?:(?i:Bearer|Basic|Token)\s)?+{_VALUE}))"""
)
USER = re.compile(r"(?<=://)(?P<user>(?:\$\{[^{}]*+\}|[^\s/:@])*+:)?(?P<secret>[^\s/]+)(?=@)")
_AFTER_HOST = re.compile(r"[?#\\]")
URL = re.compile(r"https?://\S+")
RANDOM = re.compile(r"(?<=[/=])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{20,}+=*", re.A)
SHAPED = re.compile(
    r"(?<![\w-])(?:(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|ntn_|sbp_|AKIA|AIza)[\w-]{12,}"
    r"|eyJ[\w-]{8,}+\.[\w.-]+)"
)
# These say something about a secret, as AUTH_TYPE and TOKEN_LIMIT do, or name a key that opens nothing.
SETTING = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:"
    r"mode|type|method|scheme|provider|strategy|flow|algorithm|format|scopes?|audience|issuer|realm|region"
    r"|name|user|username|email|prefix|field|limit|ttl|timeout|version|host|domain|file|path|dir|sock"
    r"|(?:client|tenant|project|account)[_-]?id|(?:project|space|issue|public|primary|partition|sort)[_-]?keys?"
    r")\Z"
)
# A name that ends so leaves no doubt. "Key" alone does: a table has keys, and so has a cache.
SURELY_SECRET = re.compile(
    r"(?:(?:token|secret|password|credential|cookie)s?|passwd|passphrase|pwd|authorization|bearer"
    r"|(?<![a-z])(?:auth|pass|pat|jwt)"
    r"|(?:api|secret|access|private|auth|master|signing|encryption|licen[cs]e)[_-]?keys?)\Z",
    re.I,
)
# Such a flag has a secret's word in it, but takes no secret.
TAKES_NO_SECRET = re.compile(r"-no-|-(?:ask|prompt)-?(?:for-)?pass", re.I)
# After such a flag comes a password, however weak.
PASSWORD_FLAG = re.compile(
    r"\A-(?!.*(?:bypass|compass|passwordless|[-_](?:stdin|prompt|env|var|cmd|command|length|policy)\Z))"
    r".*(?:pass(?:word|wd|phrase|code|\Z)|(?<![a-z])pw\Z)",
    re.I,
)
# One part of a name that a person chose, such as "orders", "EU", "west2" or "CustomerAccounts".
_WORD = re.compile(r"(?:[A-Z]{1,14}|[a-z]{0,14}(?:[A-Z][a-z]{2,14})*)[0-9]{0,4}")
# A name that ends so, and has no secret's word in it, is a setting's.
_USUAL_NAME = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z])|(?<=^PG))(?i:"
    r"env|environment|level|debug|log|lang|language|locale|lc_\w+|tz|(?:time)?zone|encoding|transport|port|protocol"
    r"|profile|project|org|organization|team|tenant|account|owner|repo|repository|branch|ref|rev|commit|tag|id"
    r"|workspace|namespace|context|cluster|stage|database|db|schema|table|index|collection|bucket|role|warehouse"
    r"|model|engine|browser|tool|toolset|feature|option|opt|flag|folder|directory|root|home|page|channel|location"
    r"|url|uri|endpoint|address|server|proxy|host(?:name)?|user|pythonpath|agent|accept|origin|size|count|from|with|package"
    r"|command|cmd|arg|preload|shell|title|description|prompt|label"
    r")[sS]?\Z"
    # So is one that says what a server may do, which a review must show.
    r"|(?i:(?<![a-z])(?:allow|deny|denied|block|enable|disable|include|exclude)(?:e?d|list)?(?![a-z]))"
)
# Beside a secret's word, these say where the secret is kept.
_SECRETS_STORE = re.compile(r"(?:vault|table|header|store|cache)\Z", re.I)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
# A word that stands by itself, and is no part of a path, an address, a package or an image.
LONE_WORD = re.compile(r"""(?<![^\s"'=,;])[\w+-][\w.+-]{15,4096}+=*+(?![^\s"',;&])""", re.A)


def may_be_secret(name: str) -> bool:
    return bool(_MARK.search(name) or _HINT.search(name) or PASSWORD_FLAG.search(name))


def looks_random(value: str) -> bool:
    """Whether a value whose name may mark a secret is one, and no word, path or address."""
    if re.fullmatch(r"https?://[^@?]*", value) or os.path.lexists(value):
        return False
    return len(value) >= 20 or (len(value) >= 8 and any(map(str.isdigit, value)))


def is_unlikely(value: str) -> bool:
    """Whether a secret is too long or too jumbled to turn up by chance, as "postgres" or "password123" may."""
    if is_place(value):
        return False
    if len(value) >= 16:
        return True
    kinds = [(each.islower(), each.isupper(), each.isdigit()) for each in value if each not in "-_. "]
    runs = len(list(itertools.groupby(kinds)))
    is_mixed = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    return (len(value) >= 12 and is_mixed) or (len(value) >= 8 and runs > 3)


def is_place(value: str) -> bool:
    """Whether it only says where a secret is kept or sent: a path, a header's name, or a URL with no key in it."""
    if re.fullmatch(r"https?://[^@?]*", value):
        return without_random_parts(value) == value
    if os.path.isabs(value):  # A random key may start with a slash too.
        return os.path.lexists(value) or (value.count("/") > 1 and os.path.isdir(os.path.dirname(value)))
    return value.startswith(("./", "../", "~/")) or re.fullmatch(r"[Xx]-[A-Za-z-]+", value) is not None


def names_a_setting(name: str) -> bool:
    usual = _SECRETS_STORE if may_be_secret(name) or "session" in name.lower() else _USUAL_NAME
    return bool(SETTING.search(name) or usual.search(name))


def is_random(word: str) -> bool:
    """Whether a machine made it up. This is stricter than jumbled, which "mcp-server-k8s" is too."""
    runs = [each for each in re.findall(r"[A-Za-z0-9]{16,}", word) if not re.fullmatch("[a-z]+|[0-9]+", each)]
    return bool(_UUID.search(word)) or not all(map(_WORD.fullmatch, runs))


def is_words(value: str) -> bool:
    return all(_WORD.fullmatch(each) for each in re.split(r"[-_. ]", value))


def is_assigned(found: re.Match[str]) -> bool:
    name = found["name"]
    return bool(found["gap"].strip(" \"'")) or name.startswith("-") or name.lower() == "bearer"


def without_password(found: re.Match[str]) -> str:
    # The host of https://one#@two is one, so hiding that would show the wrong host.
    scheme = found.string[max(found.start() - 8, 0) : found.start()].lower()
    if scheme.endswith(("http://", "https://")) and _AFTER_HOST.search(found[0]):
        return found[0]
    return (found["user"] or "") + wholly_hidden(found["secret"])


def without_random_parts(url: str) -> str:
    """Some hosts put the key in the path. The host itself is always shown."""
    start = url.index("://") + 3
    return url[:start] + RANDOM.sub(HIDDEN, url[start:])


def wholly_hidden(value: str) -> str:
    return value if not value or _ONLY_REFERENCE.fullmatch(value) else HIDDEN
