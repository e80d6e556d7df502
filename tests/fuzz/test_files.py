"""A spoilt file is refused with a message that is safe to print, or is read for what it says. It is never altered."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from actum._command import main
from actum.catalog import catalog, diff
from actum.deploy import Managed, ReleaseError, Releases
from tests.fuzz.shapes import SHAPES, echoing
from tests.support.deploy import Version, Weather
from tests.support.fuzz import TEXT, damaged, fuzz, json_values, mutated, sometimes

KEPT = Path(__file__).parents[1] / "formats"
APPROVALS, CATALOG, STATE = (
    json.loads((KEPT / f"{name}-v1.json").read_bytes()) for name in ("approvals", "catalog", "release-state")
)
RELEASE = tomllib.loads((KEPT / "release-v1.toml").read_text())
del RELEASE["services"]["weather"]["artifact"]

PATHS = [
    "v2",
    ".",
    "..",
    "../outside",
    "v2/../../outside",
    "link",
    "loop",
    "v2/sky.py",
    "python",
    "a:b",
    "v2/\n",
]
RELEASE_VALUES, RELEASE_KEYS = (
    st.sampled_from(PATHS) | json_values(),
    st.sampled_from(["python", "artifact"]) | TEXT,
)
KEYWORDS = [
    "$ref",
    "$defs",
    "#/$defs/Region",
    "#",
    "type",
    "array",
    "object",
    "integer",
    "items",
    "prefixItems",
]
KEYWORDS += [
    "anyOf",
    "oneOf",
    "allOf",
    "enum",
    "const",
    "required",
    "properties",
    "patternProperties",
    "default",
]
KEYWORDS += ["minimum", "multipleOf", "maxItems", "pattern", "discriminator", "propertyName", "description"]
SCHEMA_VALUES = json_values(KEYWORDS)


def saved(draw, path, text):
    data = text.encode()
    path.write_bytes(data := damaged(draw, data) if sometimes(draw) else data)
    return data


def printable(text):
    return not set(text) & set("\0\x1b\u202e\ud800")


def command(*arguments):
    done = CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False, color=True)
    assert printable(re.sub(r"\x1b\[[0-9;]*m", "", done.output))  # Less the command's own colours.
    return done


def toml(value, separator=", "):
    if isinstance(value, dict):
        members = separator.join(f"{toml(key)} = {toml(each)}" for key, each in value.items())
        return members if separator == "\n" else f"{{{members}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return repr(value) if isinstance(value, float) else "2026-01-01" if value is None else json.dumps(value)


@pytest.fixture
def root(tmp_path):
    for folder in ("releases/v1", "releases/v2", "outside"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "sky.py").write_text("")
    (tmp_path / "releases/link").symlink_to(tmp_path / "outside")
    (tmp_path / "releases/loop").symlink_to("loop")
    return (tmp_path / "releases").resolve()


def releases_in(root):
    return Releases(Managed(Weather, Version("v0").service), root=root)


@fuzz(200)
def test_any_release_file(draw, run, root):
    release = mutated(draw, RELEASE, RELEASE_VALUES, RELEASE_KEYS, most=2)
    data = saved(draw, path := root.parent / "release.toml", toml(release, "\n"))
    try:
        [change] = run(releases_in(root).plan(path)).services
    except ReleaseError as error:
        assert error.reason and printable(error.reason)
    else:
        said = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        assert said["version"] == 1 and change.target == said["services"]["weather"]["target"]
        assert (root / change.root).resolve().is_relative_to(root)
    assert path.read_bytes() == data


@fuzz(100)
def test_any_release_state(draw, run, root):
    state = mutated(draw, STATE, RELEASE_VALUES, RELEASE_KEYS, most=2)
    data = saved(draw, path := root / ".actum-releases.json", json.dumps(state))
    try:
        status = run(releases_in(root).status())
    except ReleaseError as error:
        assert error.reason and printable(error.reason)
    else:
        assert json.loads(data)["version"] == 1 and status.model_dump_json()
    assert path.read_bytes() == data


def approved_words(document, name, digest):
    """All that a reviewer of the file reads under one approval."""
    section = document["names"][name]
    approval = next(each for each in section["approvals"] if each["digest"] == digest)
    tools = {
        view: sorted(json.dumps(section["tools"][key], sort_keys=True) for key in keys)
        for view, keys in [(None, approval["contract"]), *approval["views"].items()]
        if keys
    }
    return approval["artifact"], approval["policy_version"], tools


@fuzz(200)
def test_any_approvals_file(draw, tmp_path):
    data = saved(draw, path := tmp_path / "approvals.json", json.dumps(mutated(draw, APPROVALS, most=2)))
    store = ["--store", f"file:{path}"]
    listed = command("approvals", "list", "--json", *store)
    assert command("approvals", "list", *store).exit_code == listed.exit_code
    if listed.exit_code:
        assert listed.exit_code == 2 and str(path) in listed.output
    else:
        for name in json.loads(listed.stdout):
            for approval in name["approvals"]:
                which = name["name"], approval["digest"]
                assert approved_words(json.loads(data), *which) == approved_words(APPROVALS, *which)
                assert command("approvals", "show", approval["digest"], *store).exit_code == 0
    assert path.read_bytes() == data


@fuzz(200)
def test_any_catalog(draw, tmp_path):
    document = mutated(draw, CATALOG, SCHEMA_VALUES, st.sampled_from(KEYWORDS))
    data = saved(draw, path := tmp_path / "catalog.json", json.dumps(document))
    kept = KEPT / "catalog-v1.json"
    itself, forth, back = (
        command("diff", path, path),
        command("diff", kept, path),
        command("diff", path, kept),
    )
    if itself.exit_code:
        assert (itself.exit_code, forth.exit_code, back.exit_code) == (2, 2, 2)
        assert path.name in itself.output
    else:
        assert itself.output == "No changes.\n" and {forth.exit_code, back.exit_code} <= {0, 1}
    assert path.read_bytes() == data


@fuzz(60)
def test_a_change_of_type_that_is_called_compatible_breaks_no_caller(draw):
    old, other = draw(SHAPES), draw(SHAPES)
    new = draw(st.sampled_from([other.annotation, old.annotation | other.annotation]))
    before, after = catalog(echoing(old.annotation)), catalog(echoing(new))
    after["actions"][0]["success"] = before["actions"][0]["success"]
    if not any(change.breaking for change in diff(before, after)):
        for _ in range(4):
            Draft202012Validator(after["actions"][0]["input"]).validate({"value": draw(old.values)})
