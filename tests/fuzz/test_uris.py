"""Resource templates and the URIs that are read back through them."""

from pathlib import PureWindowsPath
from urllib.parse import quote, unquote, urlencode

from hypothesis import example, given
from hypothesis import strategies as st

from actum._core.action.uri import MAX_URI, UriTemplate, most_specific, normalised

PIECES = [
    "{a}",
    "{b}",
    "{+c}",
    "{d*}",
    "{?e,f}",
    "{",
    "}",
    "{}",
    "{#g}",
    "{a:3}",
    "/",
    ".",
    "-",
    "?",
    "%",
    "é",
]
templates = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=7).map(
    lambda p: "s://" + "".join(p)
)
tails = st.lists(st.sampled_from([*"/.-?&=#%ae\\\0é", "..", "%2F", "%2e", "%FF", "%C3%A9"]), max_size=6).map(
    "".join
)
words = st.text(st.characters(codec="utf-8", exclude_characters="/\\\0"), min_size=1).filter(
    lambda t: t != ".."
)


@given(templates | st.text(), st.lists(tails, min_size=1, max_size=4))
def test_any_template_and_any_uri_give_safe_values_or_a_value_error(text, parts):
    try:
        template = UriTemplate(text)
    except ValueError as error:
        assert str(error).startswith(("is no URI", "has braces", "uses a name", "could be read"))
        return
    uri = text
    for index, piece in enumerate(PIECES[:5]):
        uri = uri.replace(piece, parts[index % len(parts)])
    if not template.fits(uri):
        return
    try:
        values = template.values(uri)
    except ValueError as error:
        assert str(error).startswith("has ")
        return
    assert values.keys() <= set(template.names)
    for name in values.keys() & set("abcd"):
        assert ".." not in values[name].split("/") and not values[name].startswith("/")


@given(words, words, st.lists(words, min_size=1, max_size=3), st.text(st.characters(codec="utf-8")))
@example("a.b", "%41", ["?", "#"], "+ &=")
def test_what_a_client_expands_is_read_back(first, second, path, query):
    template = UriTemplate("s://é/{a}/x/{+path}/y/{b}.json{?q}")
    a, b, joined = quote(first, safe=""), quote(second, safe=""), "/".join(path)
    uri = f"s://%C3%A9/{a}/x/{quote(joined)}/y/{b}.json?{urlencode({'q': query}, quote_via=quote)}"
    assert template.values(uri) == {"a": first, "b": second, "path": joined, "q": query}


def test_a_uri_that_nearly_fits_is_not_tried_in_every_way():
    """With plain backtracking this wouldn't end."""
    template = UriTemplate("s://{+p}" + "".join(f"-{{v{each}}}" for each in range(12)) + "!")
    assert not template.fits("s://" + "-" * (MAX_URI - 4))


spellings = st.lists(
    st.sampled_from(
        [*"/./\\as%", "secret", "SECRET", "%73ecret", "%2F", "%5c", "%2e", "%25", "73", "%C3%A9"]
    ),
    max_size=7,
).map("".join)


@given(spellings | tails | st.text())
@example("%%37%33")
def test_normalising_keeps_what_a_uri_says_and_is_done_after_one_pass(tail):
    once = normalised(f"S://{tail}")
    assert normalised(once) == once
    assert unquote(once) == unquote(f"s://{tail}")


@given(spellings, spellings)
@example("./", "//a")
def test_whatever_a_file_system_would_find_in_a_scoped_folder_is_protected(before, after):
    wide, scoped = UriTemplate("s:///{+path}"), UriTemplate("s:///secret/{+name}")
    try:
        values = wide.values(f"s:///{before}secret{after}")
    except ValueError:
        return
    parts = PureWindowsPath(values["path"].lower()).parts
    is_inside = len(parts) > 1 and parts[0] == "secret"
    assert scoped.protects(wide.place_of(values), wide) == is_inside


@given(
    st.permutations(["s://{+a}", "s://{a}/{+b}", "s://x/{+a}", "s://x/{a}", "s://x/{a}.md", "s://x/y.md"]),
    st.data(),
)
def test_the_template_that_answers_is_the_narrowest_in_any_order(texts, data):
    fitting = [UriTemplate(each) for each in texts[: data.draw(st.integers(1, len(texts)))]]
    winner = most_specific(fitting)
    assert all(winner.is_inside(each) for each in fitting if each is not winner)
