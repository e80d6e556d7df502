"""The secrets of a launch that runs, which its log and its results must not give away."""

import base64
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

from actum.gateway._config.secrets.signs import (
    LONE_WORD,
    NAMED,
    SETTING,
    SHAPED,
    SURELY_SECRET,
    is_assigned,
    is_random,
    is_unlikely,
    is_words,
    looks_random,
    may_be_secret,
    names_a_setting,
)

_LOGIN = re.compile(r"(?<![\w+.-])[\w+.-]++://[^\s/:@]*+:(?P<secret>[^\s/]+)@[^\s\"']*")
# Only a name that ends so: --auth-mode and --token-limit are settings, which a tool's text may well quote.
_ENDS_AS_SECRET = re.compile(r"(?:key|token|secret|password|passwd|pwd|authorization|bearer)\Z", re.I)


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
            elif not names_a_setting(name) and LONE_WORD.fullmatch(value) and is_random(value):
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
        found = set(SHAPED.findall(text))
        for login in _LOGIN.finditer(text):
            found |= {login[0], login["secret"], unquote(login["secret"])}
        self.masked |= {each for each in found if is_unlikely(each)}
        for basic in re.findall(r"\bBasic +([A-Za-z0-9+/]+=*)", text):
            with suppress(ValueError):
                self.add_known(base64.b64decode(basic).decode().partition(":")[2])
        for named in NAMED.finditer(text):
            name, value = named["name"], named["value"].split()[-1]
            if is_assigned(named) and _ENDS_AS_SECRET.search(name) and named["value"][0] != "-":
                found.add(value)
                if _needs_mask(name, value):
                    self.masked.add(value)
        self.suspected |= {each for each in found if looks_random(each) or is_unlikely(each)}


def _needs_mask(name: str, value: str) -> bool:
    """Under a name such as AZURE_KEY_VAULT, a value that is made of words is taken for a setting."""
    if SETTING.search(name) or not is_unlikely(value):
        return False
    return SURELY_SECRET.search(name) is not None or not is_words(value)
