"""Telling secrets from settings.

The value of a variable or a header counts as a secret unless it is recognisably harmless. Anywhere else, as in
an argument, a secret is known by its name, place or shape.
"""

import base64
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from actum.gateway._config.covered_values import is_plain_setting, literal_part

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
_FLAG = re.compile(r"(--?[\w.-]+)(?:=(.*))?", re.S)
# A value inside a longer text ends where a shell's next command could start, so that none is hidden with it.
_VALUE = r"""[^\s"'`;&|<>()$]{1,4096}"""
_NAMED = re.compile(
    r"(?!(?<=\$\{)secret:)"  # ${secret:NAME} is a reference, and gives nothing away.
    rf"""(?<![\w.-])(?=(?P<name>[\w.-]++)(?P<gap>\\?["']?\s?[=:]\s?\\?["']?|\s["']?)"""
    rf"""(?P<value>(?:(?i:Bearer|Basic|Token)\s)?+{_VALUE}))"""
)
_USER = re.compile(r"(?<=://)(?P<user>(?:\$\{[^{}]*+\}|[^\s/:@])*+:)?(?P<secret>[^\s/]+)(?=@)")
_AFTER_HOST = re.compile(r"[?#\\]")
_URL = re.compile(r"https?://\S+")
_RANDOM = re.compile(r"(?<=[/=])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{20,}+=*", re.A)
_SHAPED = re.compile(
    r"(?<![\w-])(?:(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|ntn_|sbp_|AKIA|AIza)[\w-]{12,}"
    r"|eyJ[\w-]{8,}+\.[\w.-]+)"
)
_LOGIN = re.compile(r"(?<![\w+.-])[\w+.-]++://[^\s/:@]*+:(?P<secret>[^\s/]+)@[^\s\"']*")
# Only a name that ends so: --auth-mode and --token-limit are settings, which a tool's text may well quote.
_ENDS_AS_SECRET = re.compile(r"(?:key|token|secret|password|passwd|pwd|authorization|bearer)\Z", re.I)
# These say something about a secret, as AUTH_TYPE and TOKEN_LIMIT do, or name a key that opens nothing.
_SETTING = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:"
    r"mode|type|method|scheme|provider|strategy|flow|algorithm|format|scopes?|audience|issuer|realm|region"
    r"|name|user|username|email|prefix|field|limit|ttl|timeout|version|host|domain|file|path|dir|sock"
    r"|(?:client|tenant|project|account)[_-]?id|(?:project|space|issue|public|primary|partition|sort)[_-]?keys?"
    r")\Z"
)
# A name that ends so leaves no doubt. "Key" alone does: a table has keys, and so has a cache.
_SURELY_SECRET = re.compile(
    r"(?:(?:token|secret|password|credential|cookie)s?|passwd|passphrase|pwd|authorization|bearer"
    r"|(?<![a-z])(?:auth|pass|pat|jwt)"
    r"|(?:api|secret|access|private|auth|master|signing|encryption|licen[cs]e)[_-]?keys?)\Z",
    re.I,
)
# Such a flag has a secret's word in it, but takes no secret.
_TAKES_NO_SECRET = re.compile(r"-no-|-(?:ask|prompt)-?(?:for-)?pass", re.I)
# After such a flag comes a password, however weak.
_PASSWORD_FLAG = re.compile(
    r"\A-(?!.*(?:bypass|compass|passwordless|[-_](?:stdin|prompt|env|var|cmd|command|length|policy)\Z))"
    r".*(?:pass(?:word|wd|phrase|code|\Z)|(?<![a-z])pw\Z)",
    re.I,
)
# Unless that flag may also be a setting, as --require-password and --password-helper may, the password may even
# look like a path, a number or a boolean.
_MAY_BE_SETTING = re.compile(
    r"-(?:use|require|allow|enable|disable|skip)-|pass(?:word|wd|phrase|code).", re.I
)
# One part of a name that a person chose, such as "orders", "EU", "west2" or "CustomerAccounts".
_WORD = re.compile(r"(?:[A-Z]{1,14}|[a-z]{0,14}(?:[A-Z][a-z]{2,14})*)[0-9]{0,4}")
_SCHEME = re.compile(r"\s*(?:(?:Bearer|Basic|Token) +)?", re.I)
# The rest of a value in a query, or in a list such as "Host=db;Password=a(b)".
_REST_OF_VALUE = re.compile(r"""[^\s"'`;&]*""")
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
_USUAL_VALUE = re.compile(
    r"\*|none|null|all|auto|default|enabled|disabled|debug|info|warn(?:ing)?|error|production|development"
    r"|stdio|https?|json|utf-?8|localhost|[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[0-9]{1,5}(?:ms|[smhd]|[kmg]b?)",
    re.I,
)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
# A word that stands by itself, and is no part of a path, an address, a package or an image.
_LONE_WORD = re.compile(r"""(?<![^\s"'=,;])[\w+-][\w.+-]{15,4096}+=*+(?![^\s"',;&])""", re.A)
_QUERY_VALUE = re.compile(r"[?&#](?P<name>[\w.-]{1,100})=(?P<value>[\w.%+/~=-]+)", re.A)
#: After these flags comes a variable, a header or a login, as for docker, mcp-remote and curl.
_ASSIGNMENTS = {
    **dict.fromkeys(("-e", "--env"), re.compile(r"(\w+)=(.+)", re.S)),
    **dict.fromkeys(("-H", "--header", "--headers"), re.compile(r"([\w-]+): *(.+)", re.S)),
    **dict.fromkeys(
        ("-u", "--user", "--login", "--creds"), re.compile(r"()[^\s:]+:(?![0-9]+\Z|//)(.+)", re.S)
    ),
    "--pin": re.compile(r"()([0-9]+)"),
}
#: A flag with a user's name, in arguments that are joined by spaces. Python's own -u comes before a script.
_USER_FLAG = re.compile(r"(?:-[uU] ?|--user(?:name)?[ =])(?!-|\S*\.py(?: |\Z))\S")
_PORT = re.compile(r"(?:\[[0-9a-f:]+\])?[0-9.:-]+(?:/tcp|/udp)?")
#: Their own -p names the package or the interpreter to run.
_RUNNERS = {"npx", "bunx", "uvx", "uv", "dlx"}
#: A database's address with no scheme, as Go's MySQL driver and Oracle write it.
_BARE_LOGIN = re.compile(r"[\w.-]+[:/](?P<secret>[^\s/]+)@(?:tcp\(|[\w.-]+:[0-9]{2,5}(?:[/:?]|\Z))")
#: A database's URL with a bare slash in its password, which SQLAlchemy takes. Digits there are a port.
_SLASHED_LOGIN = re.compile(
    r"(?<![\w+.-])(?:postgres(?:ql)?|mysql|mariadb|mssql|oracle|mongodb|rediss?)(?:\+\w++)?://"
    r"[^\s/:@$]*+:(?![0-9]+/|\$\{)(?P<secret>[^\s/]{0,256}+/[^\s?]{0,256})@[\w.-]++(?![^\s:/?\"'])"
)
#: In a connection string such as "Server=db;Password=a b", a value may have spaces, or stand in braces.
_LISTED_PASSWORD = re.compile(
    r"(?:[\w ]++=[^;\"'`$&|]*+; ?+)+?(?P<name>password|pwd) ?= ?"
    r"(?P<secret>\{(?:[^}]|\}\}){1,256}+\}|[^;\"'`$&|={]{1,256}+)(?=;|\Z)",
    re.I,
)
#: After such a flag comes a shell's command, in which a space ends a value.
_SHELL_FLAG = re.compile(r"-[a-z]*c|/[ck]|-command", re.I)
#: By its opening quote, the rest of a quoted value.
_QUOTED = {'"': re.compile(r'(?:[^"\\]|\\.){1,4096}+(?=")'), "'": re.compile(r"[^']{1,4096}+(?=')")}
#: The word after these names the code that runs, which must stay under approval.
_BEFORE_CODE = {"npx", "bunx", "uvx", "dlx", "run", "-y", "--yes", "-m", "-i", "--rm"}


class Place(NamedTuple):
    """Where a secret is written in a text."""

    start: int
    end: int
    #: What it is called there, such as the variable's name.
    label: str


@dataclass(repr=False)
class Secrets:
    """The secrets that have been found in one server's launch."""

    #: Every value that may be one. These are kept out of the log.
    suspected: set[str] = field(default_factory=set)
    #: Those that can't be in a result by chance. Only these are masked there, so that results stay whole.
    masked: set[str] = field(default_factory=set)

    def add_named(self, values: Mapping[str, str]) -> None:
        """Take note of variables or headers."""
        for name, value in values.items():
            if may_be_secret(name):
                parts = {value, value.rpartition(" ")[2], *value.splitlines()}
                self.suspected |= parts
                self.masked |= {each for each in parts if _needs_mask(name, each)}
            elif not _names_a_setting(name) and _LONE_WORD.fullmatch(value) and _is_random(value):
                self.suspected.add(value)
                # One in a single case may be a commit or an id, which results must keep.
                if not value.islower() and not value.isupper():
                    self.masked.add(value)

    def add_known(self, value: str) -> None:
        """Take note of a value that the operator has called a secret."""
        self.add_named({"secret": value, "decoded_secret": unquote(value)})

    def add_within(self, texts: Iterable[str]) -> None:
        """Look inside arguments, a URL or values, for a database's password or the word after --api-key."""
        text = " ".join(texts)
        found = set(_SHAPED.findall(text))
        for login in _LOGIN.finditer(text):
            found |= {login[0], login["secret"], unquote(login["secret"])}
        self.masked |= {each for each in found if _is_unlikely(each)}
        for basic in re.findall(r"\bBasic +([A-Za-z0-9+/]+=*)", text):
            with suppress(ValueError):
                self.add_known(base64.b64decode(basic).decode().partition(":")[2])
        for named in _NAMED.finditer(text):
            name, value = named["name"], named["value"].split()[-1]
            if _is_assigned(named) and _ENDS_AS_SECRET.search(name) and named["value"][0] != "-":
                found.add(value)
                if _needs_mask(name, value):
                    self.masked.add(value)
        self.suspected |= {each for each in found if looks_random(each) or _is_unlikely(each)}


def may_be_secret(name: str) -> bool:
    return bool(_MARK.search(name) or _HINT.search(name) or _PASSWORD_FLAG.search(name))


def looks_random(value: str) -> bool:
    """Whether a value whose name may mark a secret is one, and no word, path or address."""
    if re.fullmatch(r"https?://[^@?]*", value) or os.path.lexists(value):
        return False
    return len(value) >= 20 or (len(value) >= 8 and any(map(str.isdigit, value)))


def _needs_mask(name: str, value: str) -> bool:
    """Under a name such as AZURE_KEY_VAULT, a value that is made of words is taken for a setting."""
    if _SETTING.search(name) or not _is_unlikely(value):
        return False
    return _SURELY_SECRET.search(name) is not None or not _is_words(value)


def _is_unlikely(value: str) -> bool:
    """Whether a secret is too long or too jumbled to turn up by chance, as "postgres" or "password123" may."""
    if _is_place(value):
        return False
    kinds = [(each.islower(), each.isupper(), each.isdigit()) for each in value if each not in "-_. "]
    runs = len(list(itertools.groupby(kinds)))
    is_mixed = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    return len(value) >= 16 or (len(value) >= 12 and is_mixed) or (len(value) >= 8 and runs > 3)


def _is_place(value: str) -> bool:
    """Whether it only says where a secret is kept or sent: a path, a header's name, or a URL with no key in it."""
    if re.fullmatch(r"https?://[^@?]*", value):
        return _without_random_parts(value) == value
    if os.path.isabs(value):  # A random key may start with a slash too.
        return os.path.lexists(value) or (value.count("/") > 1 and os.path.isdir(os.path.dirname(value)))
    return value.startswith(("./", "../", "~/")) or re.fullmatch(r"[Xx]-[A-Za-z-]+", value) is not None


def places_in_value(name: str, value: str) -> list[Place]:
    """The secrets in a variable's or a header's value. They may overlap."""
    start = _after_scheme(value)
    whole = Place(start, len(value), name)
    inside = [each._replace(label=name) for each in places_in_text(value)]
    if "://" not in value and _is_secret(name, value[start:]):
        return [whole, *inside]
    if not _names_a_setting(name) and not _is_place(value):
        inside += _random_words(value, name)
    # Of a longer text, such as a database's address, only the secret goes. The rest stays under approval.
    is_longer_text = bool(inside) and re.search(r"[\s;={]", value[start:].rstrip("=")) is not None
    return inside if is_longer_text or _is_harmless(name, value[start:]) else [whole, *inside]


def places_in_arguments(command: str, args: Sequence[str]) -> list[list[Place]]:
    """The secrets in each of a command's arguments. They may overlap."""
    places, has_user, is_runners_flag = [], False, False
    # Docker's own -P takes no value, and its image may come next. A program inside pairs its -P with -U.
    is_docker = not {"docker", "podman"}.isdisjoint(map(os.path.basename, [command, *args]))
    flags = ("-p",) if is_docker and "-U" not in args else ("-p", "-P")
    for index, (before, argument) in enumerate(zip([command, *args], args, strict=False)):
        places.append(_places_in_argument(before, argument))
        if os.path.basename(before) in _RUNNERS:
            has_user, is_runners_flag = False, True  # An earlier user was that of sudo or docker.
        elif not before.startswith("-"):
            is_runners_flag = False
        # By itself, -p is as often a port, a package or a profile.
        if not is_runners_flag and (has_user or _USER_FLAG.match(" ".join(args[index + 1 : index + 3]))):
            places[-1] += _password_after(flags, before, argument)
        has_user = has_user or _USER_FLAG.match(" ".join(args[index : index + 2])) is not None
    return places


def _password_after(flags: Sequence[str], before: str, argument: str) -> list[Place]:
    """As in `-p hunter` or `-phunter`, but not in `-port`."""
    if before in flags and not argument.startswith("-"):
        start = 0
    elif argument.startswith("-p") and not (_names_a_setting(argument[1:]) or may_be_secret(argument)):
        start = 2
    else:
        return []
    is_password = argument[start:] and not _PORT.fullmatch(argument, start)
    return [Place(start, len(argument), "PASSWORD")] if is_password else []


def _places_in_argument(before: str, argument: str) -> list[Place]:
    """`before` is the word before it."""
    if (flag := _FLAG.fullmatch(argument)) and flag[2] is not None:
        name, start = flag[1], flag.start(2)
    elif (flag := _FLAG.fullmatch(before)) and flag[2] is None and not argument.startswith("--"):
        name, start = flag[1], 0
    else:
        name, start = "", 0
    value = argument[start:]
    if name in _ASSIGNMENTS and (assigned := _ASSIGNMENTS[name].fullmatch(value)):
        start += assigned.start(2)
        found = places_in_value(assigned[1] or "password", assigned[2])
    elif _is_password(name, value):
        found = [Place(0, len(value), name)]
    elif _is_secret(name, value[_after_scheme(value) :]):
        found = places_in_value(name, value)
    else:
        listed = None if _SHELL_FLAG.fullmatch(before) else _LISTED_PASSWORD.match(argument, start)
        found, start = places_in_text(argument), 0
        if listed:
            found.append(Place(*listed.span("secret"), listed["name"]))
        if not _names_a_setting(name) and os.path.basename(before) not in _BEFORE_CODE:
            found += _random_words(argument, name or "KEY")
    return [Place(start + each.start, start + each.end, each.label) for each in found]


def _is_password(flag: str, value: str) -> bool:
    if not value or not _PASSWORD_FLAG.search(flag) or _TAKES_NO_SECRET.search(flag):
        return False
    if _names_a_setting(flag) or _URL.match(value):
        return False
    return not (_MAY_BE_SETTING.search(flag) and (_is_place(value) or is_plain_setting(flag, value)))


def _names_a_setting(name: str) -> bool:
    usual = _SECRETS_STORE if may_be_secret(name) or "session" in name.lower() else _USUAL_NAME
    return bool(_SETTING.search(name) or usual.search(name))


def _is_harmless(name: str, value: str) -> bool:
    """Whether a value is surely no secret as a whole. A URL may still have one inside."""
    if not literal_part(value):
        return True
    if _names_a_setting(name) or _is_place(value) or _USUAL_VALUE.fullmatch(value) or "://" in value:
        return True
    is_long_number = value.isdigit() and len(value) > 6 and not may_be_secret(name)
    return value.startswith("--") or (is_plain_setting(name, value) and not is_long_number)


def _random_words(text: str, label: str) -> list[Place]:
    words = (each for each in _LONE_WORD.finditer(text) if not re.search(r"\.[a-z]{1,5}\Z", each[0]))
    return [Place(*each.span(), label) for each in words if _is_random(each[0])]


def _is_random(word: str) -> bool:
    """Whether a machine made it up. This is stricter than `_is_jumbled`, which "mcp-server-k8s" is too."""
    runs = [each for each in re.findall(r"[A-Za-z0-9]{16,}", word) if not re.fullmatch("[a-z]+|[0-9]+", each)]
    return bool(_UUID.search(word)) or not all(map(_WORD.fullmatch, runs))


def places_in_text(text: str) -> list[Place]:
    """The secrets inside a longer text, such as a URL or a shell's command. They may overlap."""
    places = [Place(*login.span("secret"), "PASSWORD")] if (login := _BARE_LOGIN.match(text)) else []
    places += [Place(*found.span("secret"), "PASSWORD") for found in _SLASHED_LOGIN.finditer(text)]
    for found in _USER.finditer(text):
        if _without_password(found) != found[0] and (found["user"] or _is_jumbled(found["secret"])):
            places.append(Place(*found.span("secret"), "PASSWORD"))
    for found in _NAMED.finditer(text):
        start = found.start("value") + _after_scheme(found["value"])
        rest = _REST_OF_VALUE.match(text, found.end("value"), found.end("value") + 4096)
        if found["gap"][-1] in _QUOTED and "\\" not in found["gap"]:
            rest = _QUOTED[found["gap"][-1]].match(text, found.start("value")) or rest
        end = rest.end() if rest else found.end("value")
        is_login = text.endswith("://", 0, found.start())  # As in https://x-access-token:...@host.
        if _is_assigned(found) and not is_login and _is_secret(found["name"], text[start:end]):
            places.append(Place(start, end, found["name"]))
    places += [Place(*found.span(), "TOKEN") for found in _SHAPED.finditer(text) if _is_jumbled(found[0])]
    for found in _QUERY_VALUE.finditer(text):
        if "://" in text and not _names_a_setting(found["name"]) and _is_random(unquote(found["value"])):
            places.append(Place(*found.span("value"), found["name"]))
    for url in _URL.finditer(text):
        for found in _RANDOM.finditer(text, url.start() + len("https://"), url.end()):
            # A commit or a file says which code runs, and must stay under approval.
            names_code = re.fullmatch("[0-9a-f]{40}", found[0]) or text.startswith(".", found.end())
            if _is_jumbled(found[0]) and not names_code:
                places.append(Place(*found.span(), "KEY"))
    return places


def _after_scheme(value: str) -> int:
    """Where the secret starts, in a value such as "Bearer abc"."""
    found = _SCHEME.match(value)
    return found.end() if found else 0


def _is_secret(name: str, value: str) -> bool:
    """Unlike masking, this takes a weak secret too: "postgres" as a password mustn't be committed either."""
    if _is_password(name, value):
        return not value.startswith("--")
    if not value or not may_be_secret(name) or _SETTING.search(name) or _is_place(value):
        return False
    if is_plain_setting(name, value) or value.startswith("--") or _TAKES_NO_SECRET.search(name):
        return False
    return _SURELY_SECRET.search(name) is not None or _is_jumbled(value)


def _is_jumbled(value: str) -> bool:
    return _is_unlikely(value) and not _is_words(value)


def _is_words(value: str) -> bool:
    return all(_WORD.fullmatch(each) for each in re.split(r"[-_. ]", value))


def hidden_value(name: str, value: str) -> str:
    """A variable's or header's value, to show. A reference tells which secret is meant, and is none itself."""
    return _whole(value) if may_be_secret(name) else hidden(value)


def hidden_arguments(args: Sequence[str]) -> list[str]:
    shown, after_secret_flag = [], False
    for arg in args:
        flag = _FLAG.fullmatch(arg)
        secret_flag = flag is not None and may_be_secret(flag[1])
        if flag and secret_flag and flag[2]:
            shown.append(f"{flag[1]}={_whole(flag[2])}")
        else:
            shown.append(_whole(arg) if after_secret_flag and not arg.startswith("--") else hidden(arg))
        after_secret_flag = (
            flag is not None and secret_flag and flag[2] is None and not _TAKES_NO_SECRET.search(arg)
        )
    return shown


def hidden(text: str) -> str:
    """The text without passwords in URLs, values after a secret's name, and well-known kinds of token."""
    text = _USER.sub(_without_password, text)
    text = _URL.sub(lambda url: _without_random_parts(url[0]), text)
    kept, end = [], 0
    for found in _NAMED.finditer(text):
        if _is_assigned(found) and found.start() >= end and may_be_secret(found["name"]):
            kept += [text[end : found.start("value")], HIDDEN]
            end = found.end("value")
    return _SHAPED.sub(HIDDEN, "".join(kept) + text[end:])


def _is_assigned(found: re.Match[str]) -> bool:
    name = found["name"]
    return bool(found["gap"].strip(" \"'")) or name.startswith("-") or name.lower() == "bearer"


def _without_password(found: re.Match[str]) -> str:
    # The host of https://one#@two is one, so hiding that would show the wrong host.
    scheme = found.string[max(found.start() - 8, 0) : found.start()].lower()
    if scheme.endswith(("http://", "https://")) and _AFTER_HOST.search(found[0]):
        return found[0]
    return (found["user"] or "") + _whole(found["secret"])


def _without_random_parts(url: str) -> str:
    """Some hosts put the key in the path. The host itself is always shown."""
    start = url.index("://") + 3
    return url[:start] + _RANDOM.sub(HIDDEN, url[start:])


def _whole(value: str) -> str:
    return value if not value or _ONLY_REFERENCE.fullmatch(value) else HIDDEN
