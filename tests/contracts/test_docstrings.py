"""Every common way to describe a parameter works, and no text is lost."""

import inspect
import re
from typing import Annotated

import pytest
from docstring_parser import google
from hypothesis import strategies as st
from pydantic import Field

from actum.catalog import catalog
from tests.support.actions import declare
from tests.support.fuzz import fuzz


def read(docstring):
    async def run(
        self, phrase: str, limit: int = 1, from_: Annotated[str, Field(alias="from")] = ""
    ) -> None: ...

    run.__doc__ = docstring
    [entry] = catalog(declare(run))["actions"]
    fields = entry["input"]["properties"].items()
    return entry["description"], {name: each["description"] for name, each in fields if "description" in each}


STYLES = [
    "Args:\n    phrase: What to find.\n    limit: How many: at most.",
    "Args:\n    phrase (str): What to\n        find.\n    limit (int, optional):\n        How many: at most.",
    "Args:\n    phrase: What to\n    find.\n\n    limit (dict(a: b)): How many: at most.",
    "Args:\n    - phrase: What to find.\n    - limit (int): How many: at most.",
    "Args:\n- phrase: What to\n  find.\n- limit: How many: at most.",
    "Args:\nphrase: What to find.\nlimit : How many: at most.",
    "Args:\r\n\tphrase: What to find.\r\n\tlimit: How many: at most.",
    "Params:\n    phrase - What to find.\n    limit \u2014 How many: at most.",
    "Arguments:\n    1. phrase -- What to find.\n    2. limit -- How many: at most.",
    "Args:\n    phrase: What to find.\n\nKeyword Args:\n    limit: How many: at most.",
    "## Parameters\n\n* `phrase`: What to find.\n* **limit** (int): How many: at most.",
    "**Args:**\n- **phrase:** What to find.\n- `limit` - How many: at most.",
    "Parameters\n----------\nphrase : str\n    What to find.\nlimit : int, default 1\n    How many: at most.",
    "Parameters\n----------\nphrase\n    What to find.\n\nlimit: How many: at most.",
    ":param phrase: What to\n    find.\n:type phrase: list[str] or None\n:param int limit: How many: at most.",
    ":param phrase: What to\nfind.\n\n:keyword dict[str, int] limit: How many: at most.",
    "@param phrase: What to find.\n@type phrase: str\n@param {number} limit - How many: at most.",
]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    "after", ["", "Returns:\n    limit: The hits.", "Returns\n-------\nlimit\n    Hits.", "It is quick, too."]
)
def test_each_style_describes_the_parameters_and_leaves_the_rest(style, after):
    assert read(f"\nSearch.\n\n{style}\n\n{after}") == (
        f"Search.\n\n{after}".strip(),
        {"phrase": "What to find.", "limit": "How many: at most."},
    )


@pytest.mark.parametrize(
    ("section", "stays", "described"),
    [
        ("Args:\n    None", "", {}),
        ("Args:\n    (none)\n\nReturns:\n    Hits.", "Returns:\n    Hits.", {}),
        ("Args:\n    from: The sender.", "", {"from": "The sender."}),
        ("Args:\n    phrase, limit: Both.", "", {"phrase": "Both.", "limit": "Both."}),
        ("Args:\n    phrase: One.\n    phrase: Two.", "", {"phrase": "One. Two."}),
        ("Args:\n    phrase: See\n    https://a.test", "", {"phrase": "See https://a.test"}),
        ("Args:\n    phrase: One of\n        limit: this.", "", {"phrase": "One of limit: this."}),
        ("Args:\n    Note: Slow.\n    limit: N.\n\nEnd.", "Args:\n    Note: Slow.\n\nEnd.", {"limit": "N."}),
        ("Parameters\n---\nlimit : int, in pages\n    N.", "", {"limit": "int, in pages N."}),
        (":param limit: N.\n:param old: O.\n:returns: R.", ":param old: O.\n:returns: R.", {"limit": "N."}),
    ],
)
def test_what_describes_no_parameter_stays_in_the_description(section, stays, described):
    assert read(f"\nSearch.\n\n{section}") == (f"Search.\n\n{stays}".strip(), described)


@pytest.mark.parametrize(
    "text", ["Args:\n    Whatever you like.", "Args: None", "Args:", "Example:\n    Args:\n        phrase: x"]
)
def test_a_docstring_that_describes_no_parameter_is_unchanged(text):
    assert read(f"\nSearch.\n\n{text}") == (f"Search.\n\n{text}", {})


def test_a_docstring_of_parameters_alone_is_also_the_description():
    assert read(":param limit: N.") == (":param limit: N.", {"limit": "N."})


LINES = sorted({line for style in STYLES for line in style.splitlines()} | {"", "Returns:", "    None"})


@fuzz(300)
def test_no_sentence_is_lost_from_any_mixture_of_styles(draw):
    lines = draw(st.lists(st.sampled_from(LINES) | st.text(" :-*`@#()a\n", max_size=8), max_size=8))
    marks = [f"see mark{index}." if draw(st.booleans()) else "" for index in range(len(lines))]
    description, described = read("\n".join(["", "Search.", *map(" ".join, zip(lines, marks, strict=True))]))
    kept = " ".join([description, *described.values()])
    assert [mark for mark in marks if mark[4:] not in kept] == []


def as_version_0_1_read(docstring):
    text = "\n".join(line.rstrip() for line in inspect.cleandoc(docstring).splitlines())
    section = re.search(r"^(?:Args|Arguments|Parameters):[ \t]*\n(?:[ \t]+.*\n?|\n)+", text, re.MULTILINE)
    if section is None:
        return text, {}
    found = {
        each.arg_name: " ".join(each.description.split()) for each in google.parse("\n" + section[0]).params
    }
    return text.replace(section[0], "").strip(), {name: each for name, each in found.items() if each}


WORDS = ["a", "b:", "limit:", "-", "--", "(x)", "(y):", "**z**", "`q`", "None", "//", "https://a.test", "é."]
PROSE = st.lists(st.sampled_from(WORDS), max_size=4).map(" ".join)


@fuzz(300)
def test_google_style_reads_as_it_did_so_that_approvals_hold(draw):
    pad = draw(st.sampled_from([" ", "    ", "\t"]))
    lines = ["", "Search.", *draw(st.lists(PROSE, max_size=2))]
    lines += [draw(st.sampled_from(["Args:", "Arguments:", "Parameters: ", "Args:\n"]))]
    for name in draw(st.lists(st.sampled_from(["phrase", "limit", "from"]), min_size=1, unique=True)):
        kind = draw(st.sampled_from(["", " (str)", "(a | b, optional)", " (tuple(int))"]))
        lines += [f"{pad}{name}{kind}:{draw(st.sampled_from(['', ' ']))}{draw(PROSE)}"]
        lines += [pad * 2 + each for each in draw(st.lists(PROSE, max_size=2))]
    lines += draw(
        st.lists(st.sampled_from(["", "Returns:\n    limit: x", "End.", ":returns: y"]), max_size=3)
    )
    assert read("\n".join(lines)) == as_version_0_1_read("\n".join(lines))


def test_text_in_annotated_describes_a_parameter_that_nothing_else_describes():
    async def run(
        self,
        title: Annotated[str, "Words of its title."],
        year: Annotated[int, "When it came out."] | None,
        author: Annotated[str, "Not this."],
        shelf: Annotated[str, Field(description="Where it is."), "Nor this."],
    ) -> None:
        """Find a book.

        Args:
            author: Who wrote it.
        """

    fields = catalog(declare(run))["actions"][0]["input"]["properties"]
    described = [each["description"] for each in fields.values()]
    assert described == ["Words of its title.", "When it came out.", "Who wrote it.", "Where it is."]
