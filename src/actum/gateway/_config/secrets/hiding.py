"""An entry's texts as a person is shown them, without their secrets."""

from collections.abc import Sequence

from actum.gateway._config.secrets.signs import (
    FLAG,
    HIDDEN,
    NAMED,
    SHAPED,
    TAKES_NO_SECRET,
    URL,
    USER,
    is_assigned,
    may_be_secret,
    wholly_hidden,
    without_password,
    without_random_parts,
)


def hidden_value(name: str, value: str) -> str:
    """A variable's or header's value, to show. A reference tells which secret is meant, and is none itself."""
    return wholly_hidden(value) if may_be_secret(name) else hidden(value)


def hidden_arguments(args: Sequence[str]) -> list[str]:
    shown, after_secret_flag = [], False
    for arg in args:
        flag = FLAG.fullmatch(arg)
        secret_flag = flag is not None and may_be_secret(flag[1])
        if flag and secret_flag and flag[2]:
            shown.append(f"{flag[1]}={wholly_hidden(flag[2])}")
        else:
            shown.append(
                wholly_hidden(arg) if after_secret_flag and not arg.startswith("--") else hidden(arg)
            )
        after_secret_flag = (
            flag is not None and secret_flag and flag[2] is None and not TAKES_NO_SECRET.search(arg)
        )
    return shown


def hidden(text: str) -> str:
    """The text without passwords in URLs, values after a secret's name, and well-known kinds of token."""
    text = USER.sub(without_password, text)
    text = URL.sub(lambda url: without_random_parts(url[0]), text)
    kept, end = [], 0
    for found in NAMED.finditer(text):
        if is_assigned(found) and found.start() >= end and may_be_secret(found["name"]):
            kept += [text[end : found.start("value")], HIDDEN]
            end = found.end("value")
    return SHAPED.sub(HIDDEN, "".join(kept) + text[end:])
