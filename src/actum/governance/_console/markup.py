"""The console's HTML: its templates, and how other people's text is drawn in them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby

from actum import _extras
from actum._os.terminal import visible
from actum.governance._model.record import Record, summary, when
from actum.governance._model.statement import short
from actum.governance._review.diff import FieldChange, Review, ReviewSection

with _extras.extra("console", "The approval console"):
    import jinja2

# A word takes its space along. Spaces of their own would match everywhere, which is slow and marks badly.
_TOKEN = re.compile(r"\\(?:x\w{2}|u\w{4}|U\w{8}|.)|\w+ ?|. ?")
_HIDDEN = re.compile(r'\\[^\\"n]')
#: Past this many tokens a line is shown without marks, since matching them takes quadratic time.
_LONGEST_MARKED = 1000
#: A review's cards start open until they hold this many lines.
_OPEN_LINES = 60

#: Runs of text, each with its kind: `hidden` (an escape for a character that would not show), `escape`
#: (any other), `changed` (words that the other side of a diff lacks) or `plain`.
Pieces = list[tuple[str, str]]


@dataclass(frozen=True)
class Card:
    """A section of a review, which folds."""

    section: ReviewSection
    #: Each line of the diff: its field (on a field's first line alone), its sign and its text.
    lines: list[tuple[str, str, Pieces]]
    #: Whether approving would let in a character that doesn't show.
    hides: bool
    #: What is shown of an added or removed tool while it is folded.
    description: str
    open: bool


def _cards(review: Review) -> Iterator[Card]:
    drawn = [
        [
            ("" if number else change.field, sign, pieces)
            for change in section.changes
            for number, (sign, pieces) in enumerate(_marked(change))
        ]
        for section in review.sections
    ]
    everything_fits, room = sum(map(len, drawn)) <= _OPEN_LINES, _OPEN_LINES
    for section, lines in zip(review.sections, drawn, strict=True):
        hides = _hides(section)
        leads = section.tool is None or (section.kind == "changed" and room > 0)
        room -= len(lines)
        fits = everything_fits and section.kind != "removed"
        yield Card(section, lines, hides, _description(section), fits or leads or hides)


def _hides(section: ReviewSection) -> bool:
    if section.kind == "added" and visible(name := f"{section.tool} {section.owner}") != name:
        return True
    texts = (
        f"{change.field} {text}" for change in section.changes for sign, text in change.lines() if sign == "+"
    )
    return any(_HIDDEN.match(token) for text in texts if "\\" in text for token in _TOKEN.findall(text))


def _description(section: ReviewSection) -> str:
    for change in section.changes:
        if change.field == "description" and section.kind != "changed":
            text = json.loads(change.after or change.before or "null")
            return text.replace("\n", " ") if isinstance(text, str) else ""
    return ""


def _marked(change: FieldChange) -> Iterator[tuple[str, Pieces]]:
    lines = [(sign, _TOKEN.findall(text)) for sign, text in change.lines()]
    sides = {side: [tokens for sign, tokens in lines if sign == side] for side in "-+"}
    partners = {"-": iter(sides["+"]), "+": iter(sides["-"]), " ": iter(())}
    for sign, tokens in lines:
        kinds = ["plain"] * len(tokens)
        other: list[str] | None = next(partners[sign], None)
        if other and max(len(tokens), len(other)) <= _LONGEST_MARKED:
            for tag, start, end, _, _ in SequenceMatcher(None, tokens, other).get_opcodes():
                if tag != "equal":
                    kinds[start:end] = ["changed"] * (end - start)
        pieces = [
            ("hidden" if _HIDDEN.match(token) else "escape" if token[0] == "\\" else kind, token)
            for kind, token in zip(kinds, tokens, strict=True)
        ]
        yield sign, [(kind, "".join(t for _, t in run)) for kind, run in groupby(pieces, lambda p: p[0])]


def _pieces(text: str) -> Pieces:
    def kind(char: str) -> str:
        return "plain" if visible(char) == char else "escape" if char == "\n" else "hidden"

    return [(each, visible("".join(run))) for each, run in groupby(text, kind)]


def _other_details(record: Record) -> str:
    """All but the digest and the reason, which a page draws by themselves."""
    drawn = ("digest", "statement", "replaces", "reason") if "digest" in record.details else ("reason",)
    rest = {key: value for key, value in record.details.items() if key not in drawn}
    return summary(replace(record, details=rest))


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("actum.governance._console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters.update(
    visible=visible, short=short, other_details=_other_details, when=when, cards=_cards, pieces=_pieces
)
