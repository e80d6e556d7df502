"""The console's one page: what it shows, and its HTML."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from importlib.resources import files
from itertools import groupby, islice

from actum import _extras
from actum._terminal import visible
from actum.governance._record import Record, summary, when
from actum.governance._review import Change, Review, review
from actum.governance._statement import short
from actum.governance._status import Status, statuses
from actum.governance._store import Store

with _extras.extra("console", "The approval console"):
    import jinja2

_REVIEWS = 50
_RECORDS = 50
_TOKEN = re.compile(r"\\(?:x\w{2}|u\w{4}|U\w{8}|.)|\w+|.")
_HIDDEN = re.compile(r'\\[^\\"n]')
#: Past this many tokens a line is shown without marks, since matching them takes quadratic time.
_LONGEST_MARKED = 1000


@dataclass(frozen=True)
class Page:
    statuses: list[Status]
    reviews: list[Review]
    #: How many of the reviews are of pending statements. The others are live, but revoked.
    shown: int
    live: set[str]
    records: list[Record]


def read_page(store: Store, before: int | None) -> Page:
    found = statuses(store)
    newest = sorted((record for each in found for record in each.pending), key=lambda r: r.at, reverse=True)
    pending = [record.details["digest"] for record in newest[:_REVIEWS]]
    revoked = [each.latest for each in found if each.latest and each.latest in each.voided]
    reviews = [review(store, store.statement(digest)) for digest in dict.fromkeys(pending + revoked)]
    records = list(islice(store.records(before), _RECORDS))
    return Page(found, reviews, len(pending), {each.latest for each in found if each.latest}, records)


def _marked(change: Change) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Each line of a diff in pieces: hidden characters, words that the other side lacks, and the rest."""
    lines = [(sign, _TOKEN.findall(text)) for sign, text in change.lines()]
    sides = {side: [tokens for sign, tokens in lines if sign == side] for side in "-+"}
    partners = {"-": iter(sides["+"]), "+": iter(sides["-"]), " ": iter(())}
    for sign, tokens in lines:
        kinds = ["plain"] * len(tokens)
        other: list[str] | None = next(partners[sign], None)
        if other and max(len(tokens), len(other)) <= _LONGEST_MARKED:
            for tag, start, end, _, _ in SequenceMatcher(None, tokens, other, autojunk=False).get_opcodes():
                if tag != "equal":
                    kinds[start:end] = ["changed"] * (end - start)
        pieces = [("hidden" if _HIDDEN.match(t) else kind, t) for kind, t in zip(kinds, tokens, strict=True)]
        yield sign, [(kind, "".join(t for _, t in run)) for kind, run in groupby(pieces, lambda p: p[0])]


_environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
_environment.filters.update(
    visible=visible,
    short=short,
    summary=summary,
    marked=_marked,
    when=when,
)
template = _environment.from_string(files(__package__).joinpath("_console.html").read_text(encoding="utf-8"))
