"""Where secrets are written in an entry's texts, so that they can be moved out of the file."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from actum.gateway._config.covered_values import is_plain_setting, literal_part
from actum.gateway._config.secrets.signs import (
    FLAG,
    LONE_WORD,
    NAMED,
    PASSWORD_FLAG,
    RANDOM,
    SETTING,
    SHAPED,
    SURELY_SECRET,
    TAKES_NO_SECRET,
    URL,
    USER,
    is_assigned,
    is_place,
    is_random,
    is_unlikely,
    is_words,
    may_be_secret,
    names_a_setting,
    without_password,
)

# Unless that flag may also be a setting, as --require-password and --password-helper may, the password may even
# look like a path, a number or a boolean.
_MAY_BE_SETTING = re.compile(
    r"-(?:use|require|allow|enable|disable|skip)-|pass(?:word|wd|phrase|code).", re.I
)
_SCHEME = re.compile(r"\s*(?:(?:Bearer|Basic|Token) +)?", re.I)
# The rest of a value in a query, or in a list such as "Host=db;Password=a(b)".
_REST_OF_VALUE = re.compile(r"""[^\s"'`;&]*""")
_USUAL_VALUE = re.compile(
    r"\*|none|null|all|auto|default|enabled|disabled|debug|info|warn(?:ing)?|error|production|development"
    r"|stdio|https?|json|utf-?8|localhost|[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[0-9]{1,5}(?:ms|[smhd]|[kmg]b?)",
    re.I,
)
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


def places_in_value(name: str, value: str) -> list[Place]:
    """The secrets in a variable's or a header's value. They may overlap."""
    start = _after_scheme(value)
    whole = Place(start, len(value), name)
    inside = [each._replace(label=name) for each in places_in_text(value)]
    if "://" not in value and _is_secret(name, value[start:]):
        return [whole, *inside]
    if not names_a_setting(name) and not is_place(value):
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
    elif argument.startswith("-p") and not (names_a_setting(argument[1:]) or may_be_secret(argument)):
        start = 2
    else:
        return []
    is_password = argument[start:] and not _PORT.fullmatch(argument, start)
    return [Place(start, len(argument), "PASSWORD")] if is_password else []


def _places_in_argument(before: str, argument: str) -> list[Place]:
    """`before` is the word before it."""
    if (flag := FLAG.fullmatch(argument)) and flag[2] is not None:
        name, start = flag[1], flag.start(2)
    elif (flag := FLAG.fullmatch(before)) and flag[2] is None and not argument.startswith("--"):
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
        if not names_a_setting(name) and os.path.basename(before) not in _BEFORE_CODE:
            found += _random_words(argument, name or "KEY")
    return [Place(start + each.start, start + each.end, each.label) for each in found]


def _is_password(flag: str, value: str) -> bool:
    if not value or not PASSWORD_FLAG.search(flag) or TAKES_NO_SECRET.search(flag):
        return False
    if names_a_setting(flag) or URL.match(value):
        return False
    return not (_MAY_BE_SETTING.search(flag) and (is_place(value) or is_plain_setting(flag, value)))


def _is_harmless(name: str, value: str) -> bool:
    """Whether a value is surely no secret as a whole. A URL may still have one inside."""
    if not literal_part(value):
        return True
    if names_a_setting(name) or is_place(value) or _USUAL_VALUE.fullmatch(value) or "://" in value:
        return True
    is_long_number = value.isdigit() and len(value) > 6 and not may_be_secret(name)
    return value.startswith("--") or (is_plain_setting(name, value) and not is_long_number)


def _random_words(text: str, label: str) -> list[Place]:
    words = (each for each in LONE_WORD.finditer(text) if not re.search(r"\.[a-z]{1,5}\Z", each[0]))
    return [Place(*each.span(), label) for each in words if is_random(each[0])]


def places_in_text(text: str) -> list[Place]:
    """The secrets inside a longer text, such as a URL or a shell's command. They may overlap."""
    places = [Place(*login.span("secret"), "PASSWORD")] if (login := _BARE_LOGIN.match(text)) else []
    places += [Place(*found.span("secret"), "PASSWORD") for found in _SLASHED_LOGIN.finditer(text)]
    for found in USER.finditer(text):
        if without_password(found) != found[0] and (found["user"] or _is_jumbled(found["secret"])):
            places.append(Place(*found.span("secret"), "PASSWORD"))
    for found in NAMED.finditer(text):
        start = found.start("value") + _after_scheme(found["value"])
        rest = _REST_OF_VALUE.match(text, found.end("value"), found.end("value") + 4096)
        if found["gap"][-1] in _QUOTED and "\\" not in found["gap"]:
            rest = _QUOTED[found["gap"][-1]].match(text, found.start("value")) or rest
        end = rest.end() if rest else found.end("value")
        is_login = text.endswith("://", 0, found.start())  # As in https://x-access-token:...@host.
        if is_assigned(found) and not is_login and _is_secret(found["name"], text[start:end]):
            places.append(Place(start, end, found["name"]))
    places += [Place(*found.span(), "TOKEN") for found in SHAPED.finditer(text) if _is_jumbled(found[0])]
    for found in _QUERY_VALUE.finditer(text):
        if "://" in text and not names_a_setting(found["name"]) and is_random(unquote(found["value"])):
            places.append(Place(*found.span("value"), found["name"]))
    for url in URL.finditer(text):
        for found in RANDOM.finditer(text, url.start() + len("https://"), url.end()):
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
    if not value or not may_be_secret(name) or SETTING.search(name) or is_place(value):
        return False
    if is_plain_setting(name, value) or value.startswith("--") or TAKES_NO_SECRET.search(name):
        return False
    return SURELY_SECRET.search(name) is not None or _is_jumbled(value)


def _is_jumbled(value: str) -> bool:
    return is_unlikely(value) and not is_words(value)
