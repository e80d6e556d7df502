"""Whatever is done to `approvals.json`, it is refused clearly, or approves nothing new."""

import json

from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from actum._command import main
from tests.governance.world import ROOT

GOOD = (ROOT / "tests/formats/approvals-v1.json").read_text(encoding="utf-8")
TEXT = st.text(st.characters() | st.sampled_from("\x1b\ud800\u202e"), max_size=5)
DATES = st.sampled_from(["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-14:00"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT | DATES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)


def places(node):
    for key in range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ():
        yield node, key
        if key != "input_schema":
            yield from places(node[key])


@settings(max_examples=300)
@given(st.data(), JSON, st.booleans())
def test_a_changed_file_never_crashes_a_command_or_approves_anything_new(tmp_path, data, value, delete):
    document = json.loads(GOOD)
    found = list(places(document))
    parent, key = found[data.draw(st.integers(0, len(found) - 1))]
    if delete:
        del parent[key]
    else:
        parent[key] = value
    (path := tmp_path / "approvals.json").write_text(json.dumps(document))

    def run(*arguments):
        return CliRunner().invoke(
            main, [*arguments, "--store", f"file:{path}"], catch_exceptions=False, color=True
        )

    listed, trail = run("approvals", "list", "--json"), run("audit", "list")
    assert listed.exit_code == trail.exit_code
    assert not {"\x1b", "\u202e"} & set(trail.output)
    if listed.exit_code:
        assert listed.exit_code == 2 and str(path) in listed.output
    else:
        assert all(each["digest"] in GOOD for name in json.loads(listed.output) for each in name["approvals"])


def test_any_name_and_reason_survive_the_file(tmp_path):
    (path := tmp_path / "approvals.json").write_text(GOOD, encoding="utf-8")
    odd, store = 'Å "\\ \udcff \0 \u2028 🚚', ["--store", f"file:{path}"]
    CliRunner().invoke(main, ["approvals", "revoke", "weather", "--by", odd, "--reason", odd, *store])
    last = json.loads(CliRunner().invoke(main, ["audit", "list", "--json", *store]).output)[-1]
    assert (last["by"], last["details"]["reason"]) == (odd, odd)
