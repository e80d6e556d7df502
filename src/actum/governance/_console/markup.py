"""The console's HTML: its templates, and how other people's text is drawn in them."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

from actum import _extras
from actum._os.terminal import visible
from actum.governance._console.launch import lacks_sandbox
from actum.governance._model.record import Record, summary, when
from actum.governance._model.statement import short
from actum.governance._review.diff import GATEWAY_FIELD, FieldChange, Review, ReviewSection
from actum.governance._review.hints import CAVEAT, look_alikes
from actum.governance._review.status import NO_REPORT

with _extras.extra("console", "The approval console"):
    import jinja2

# A word takes its space along. Spaces of their own would match everywhere, which is slow and marks badly.
_TOKEN = re.compile(r"\\(?:x\w{2}|u\w{4}|U\w{8}|.)|\w+ ?|. ?")
_HIDDEN = re.compile(r'\\[^\\"n]')
#: Past this many tokens a line is shown without marks, since matching them takes quadratic time.
_LONGEST_MARKED = 1000
#: A value with no room for a sentence, such as `true` or `"string"`.
_WORD = re.compile(r'[\w"\[\]{},.:/#$+ -]{1,48}', re.A)
_TITLES = {"reach": "Reach (its sandbox)"}


class Piece(NamedTuple):
    """A run of text that is drawn in one way."""

    #: `hidden` (an escape for a character that would not show), `escape` (any other), `alike` (a letter that
    #: passes for a Latin one), `changed` (words that the other side of a diff lacks), `break` or `plain`.
    kind: str
    text: str
    #: For a look-alike, what it really is.
    note: str = ""


@dataclass(frozen=True)
class Card:
    """One tool of a review, or the changes of one topic, such as the launch. No card folds."""

    title: str
    #: None for a topic.
    section: ReviewSection | None
    #: Each line of the diff: its field (on a field's first line alone), its sign and its text.
    lines: list[tuple[str, str, list[Piece]]]
    #: The fields of a new tool that hold only a word, with their values. They share a paragraph.
    words: list[tuple[str, str]]


def _cards(review: Review) -> Iterator[Card]:
    for topic, changes in review.topics.items():
        yield Card(_TITLES.get(topic, topic.capitalize()), None, _lines(changes, _label), [])
    for section in review.sections:
        if section.tool is None:
            continue
        changes, words = section.changes, []
        if section.kind == "removed":  # Approving lets none of its text in.
            changes = [each for each in changes if each.field == "description"]
        elif section.kind == "added":
            words = [(each.field, each.after or "") for each in changes if _is_a_word(each)]
            changes = [each for each in changes if not _is_a_word(each)]
        yield Card(section.tool, section, _lines(changes, str), words)


def _is_a_word(change: FieldChange) -> bool:
    is_prose = change.field.endswith("description") or (change.after or "").count(" ") > 3
    return not is_prose and change.field.isascii() and bool(_WORD.fullmatch(change.after or ""))


def _label(field: str) -> str:
    return field.removeprefix(GATEWAY_FIELD).removeprefix("keys.").removeprefix("launch.")


def _lines(changes: list[FieldChange], label: Callable[[str], str]) -> list[tuple[str, str, list[Piece]]]:
    return [
        ("" if number else label(change.field), sign, pieces)
        for change in changes
        for number, (sign, pieces) in enumerate(_marked(change))
    ]


def _marked(change: FieldChange) -> Iterator[tuple[str, list[Piece]]]:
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
        runs = [Piece(kind, "".join(t for _, t in run)) for kind, run in groupby(pieces, lambda p: p[0])]
        yield sign, [each for run in runs for each in _look_alikes_apart(run)]


def _look_alikes_apart(run: Piece) -> Iterator[Piece]:
    start = 0
    for place, latin in look_alikes(run.text).items():
        letter = run.text[place]
        yield Piece(run.kind, run.text[start:place])
        script = unicodedata.name(letter).split()[0].capitalize()
        yield Piece("alike", letter, f"{script} U+{ord(letter):04X}, not {latin}")
        start = place + 1
    yield Piece(run.kind, run.text[start:])


def _pieces(text: str, *, multiline: bool = False) -> list[Piece]:
    """A line break is an escape, unless the text is `multiline`, as a reason is."""

    def kind(char: str) -> str:
        if char == "\n":
            return "break" if multiline else "escape"
        return "plain" if visible(char) == char else "hidden"

    runs = [Piece(each, visible("".join(run))) for each, run in groupby(text, kind)]
    return [each for run in runs for each in _look_alikes_apart(run)]


def _with_code(text: str) -> list[tuple[bool, str]]:
    """The parts of one of Actum's own messages, and whether each was in backticks."""
    return [(place % 2 == 1, part) for place, part in enumerate(visible(text).split("`"))]


def _other_details(record: Record) -> str:
    """All but the digest and the reason, which a page draws by themselves."""
    drawn = ["digest", "statement", "replaces", "reason"] if "digest" in record.details else ["reason"]
    if re.fullmatch("[0-9a-f]{64}", str(record.details.get("artifact"))):
        drawn.append("artifact")  # A launch's hash tells a reader nothing.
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
    visible=visible,
    short=short,
    other_details=_other_details,
    when=when,
    cards=_cards,
    pieces=_pieces,
    with_code=_with_code,
)
templates.globals.update(CAVEAT=CAVEAT, NO_REPORT=NO_REPORT, lacks_sandbox=lacks_sandbox)
