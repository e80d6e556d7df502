import json
import subprocess
import sys
from typing import Annotated, Any, Protocol

import jsonschema
import pytest
from pydantic import BaseModel, Field, computed_field

from actum import ActionError, ContractError, SchemaErrorPolicy, action, contract
from actum.catalog import catalog


class Gone(ActionError, status=410):
    """It was deleted."""

    name: str


class Busy(ActionError):
    pass


class Malformed(ActionError, status=400):
    pass


class Folder(BaseModel):
    name: str = Field(validation_alias="n")
    children: list["Folder"] = []

    @computed_field
    @property
    def size(self) -> int:
        return len(self.children)


@contract(
    "files", errors=[Busy], schema_error=SchemaErrorPolicy(errors=[Malformed], map=lambda _: Malformed())
)
class Files(Protocol):
    @action(version=3, read_only=True, tool_name="copy_tree", errors=[Gone])
    async def copy(self, folder: Folder) -> list[Folder]:
        """Copy a tree."""

    @action(http=False, mcp=False, scopes=["admin"])
    async def reindex(self) -> None:
        """Index again."""


def test_an_entry_describes_an_action_with_no_implementation():
    document = catalog(Files)
    copy, reindex = document["actions"]
    assert document["version"] == "1"
    assert {key: copy[key] for key in copy.keys() - {"input", "success", "errors", "httpSchemaErrors"}} == {
        "id": "files.copy",
        "group": "files",
        "name": "copy",
        "version": 3,
        "description": "Copy a tree.",
        "http": True,
        "mcp": {
            "name": "copy_tree",
            "readOnly": True,
            "destructive": False,
            "idempotent": False,
            "openWorld": True,
        },
    }
    assert [(each["code"], each["status"], each["message"]) for each in copy["errors"]] == [
        ("Gone", 410, "It was deleted."),
        ("Busy", 422, "Busy"),
    ]
    assert [each["code"] for each in copy["httpSchemaErrors"]] == ["Malformed"]
    assert [reindex[key] for key in ("http", "mcp", "httpSchemaErrors", "scopes")] == [
        False,
        False,
        [],
        ["admin"],
    ]


def test_each_schema_stands_alone_and_describes_the_encoded_value():
    copy = json.loads(json.dumps(catalog(Files)))["actions"][0]
    written = {"name": "b", "children": [], "size": 0}
    for schema, good, bad in [
        (
            copy["input"],
            {"folder": {"n": "a", "children": [{"n": "b"}]}},
            {"folder": {"n": "a", "children": [{}]}},
        ),
        (copy["success"], [written], {"value": [written]}),
        (copy["errors"][0]["schema"], {"name": "a"}, Gone(name="a").to_json()),
    ]:
        assert jsonschema.validators.validator_for(schema, default=None) is jsonschema.Draft202012Validator
        validator = jsonschema.Draft202012Validator(schema)
        assert (validator.is_valid(good), validator.is_valid(bad)) == (True, False)


def test_altering_a_catalog_alters_no_contract():
    catalog(Files)["actions"][0]["input"]["properties"].clear()
    assert "folder" in catalog(Files)["actions"][0]["input"]["properties"]


def test_two_contracts_of_one_name_are_refused():
    @contract("files")
    class Other(Protocol):
        @action
        async def other(self) -> None:
            """Do."""

    with pytest.raises(ContractError, match="both named files"):
        catalog(Files, Other)


def actum(*args, cwd, **options):
    command = [sys.executable, "-m", "actum", *args]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)


GREETER = '''
from typing import Protocol
from actum import action, contract
from names import Name

print("importing")

@contract("greeter")
class Greeter(Protocol):
    @action
    async def greet(self, name: Name) -> str:
        """Greet."""
'''


@pytest.fixture
def versions(tmp_path):
    """Two checkouts whose modules have the same names, and differ only in one that is imported."""
    for folder, annotation in [("old", "str | None"), ("new", "str")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "greeter.py").write_text(GREETER)
        (tmp_path / folder / "names.py").write_text(f"Name = {annotation}")
    return tmp_path


def test_diff_compares_targets_apart_and_exits_1_on_a_breaking_change(versions):
    done = actum("diff", "old/greeter.py", "new/greeter.py", cwd=versions)
    assert done.returncode == 1
    assert "breaking    input.name no longer accepts null." in done.stdout
    assert "importing" not in done.stdout


def test_diff_reads_what_catalog_printed_however_it_was_saved(versions):
    printed = actum("catalog", "new/greeter.py", cwd=versions).stdout
    (versions / "saved.json").write_text(printed, encoding="utf-8-sig", newline="\r\n")
    same = actum("diff", "saved.json", "-", cwd=versions, input=printed)
    assert (same.returncode, same.stdout) == (0, "No changes.\n")
    wider = actum("diff", "saved.json", "old/greeter.py", "--json", cwd=versions)
    change = {"action": "greeter.greet", "message": "input.name now accepts null.", "breaking": False}
    assert (wider.returncode, json.loads(wider.stdout)) == (0, {"breaking": False, "changes": [change]})


def with_entry(**changes):
    return json.dumps({"version": "1", "actions": [catalog(Files)["actions"][0] | changes]}).encode()


BROKEN = {
    "line 2 column 1": b'{"version": "1",\r\n}',
    "Save it as UTF-8": "{}".encode("utf-16"),
    "no catalog": b'{"openapi": "3.1.0"}',
    "Upgrade Actum": b'{"version": "2", "actions": {}}',
    "actions.0.http": with_entry(http="yes"),
    "actions.0.input.*.required": with_entry(input={"properties": {"a": {"required": 1}}}),
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_broken_catalog_is_named_with_the_place(words, tmp_path):
    (tmp_path / "old.json").write_bytes(BROKEN[words])
    done = actum("diff", "old.json", "old.json", cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr.startswith("Error: old.json")
    assert words in done.stderr


@pytest.mark.parametrize("name", ["missing.json", "missing.py"])
def test_what_cannot_be_read_is_never_taken_for_a_breaking_change(name, tmp_path):
    done = actum("diff", name, name, cwd=tmp_path)
    assert done.returncode == 2
    assert name in done.stderr


@contract("untidy")
class Untidy(Protocol):
    @action(tool_name="x" * 70)
    async def long(self) -> None:
        """Do."""

    @action(tool_name="y" * 55)
    async def long_with_server(self) -> None:
        """Do."""

    @action(tool_name="a.b")
    async def dotted(self) -> None:
        """Do."""

    @action(tool_name="tidy")
    async def first(self, limit: int | None = None, counts: dict[str, int] = {}) -> Any:
        """Gjør det ✔️."""

    @action
    async def tidy(self) -> None:
        """Do."""

    @action
    async def union(self, value: int | str, /) -> None:
        """Do."""

    @action
    async def recursive(self, folder: Folder) -> None:
        """Do."""

    @action
    async def opaque(self, options: list[dict]) -> None:
        """Do."""

    @action
    async def odata(self, top: Annotated[int, Field(alias="$top")]) -> None:
        """Do."""

    @action
    async def hidden(self, text: Annotated[str, Field(description="Plain\U000e0041")]) -> None:
        """Do."""

    @action(read_only=True, destructive=True)
    async def both(self) -> None:
        """Do."""

    async def wordy(self) -> None: ...

    wordy.__doc__ = "Do. " * 300
    wordy = action(wordy)

    @action(mcp=False)
    async def no_tool(self, value: Any, /) -> None:
        """Do."""


def test_lint_warns_of_each_fault_and_of_nothing_else(tmp_path):
    done = actum("lint", f"{__file__}:Untidy", cwd=tmp_path)
    found = [(line.partition(":")[0], line.rpartition("[")[2][:-1]) for line in done.stdout.splitlines()[:-1]]
    assert done.returncode == 1
    assert found == [
        ("untidy.long", "name-length"),
        ("untidy.long_with_server", "name-length"),
        ("untidy.dotted", "name-characters"),
        ("untidy.tidy", "name-taken"),
        ("untidy.union", "input-root"),
        ("untidy.recursive", "input-recursive"),
        ("untidy.opaque", "input-opaque"),
        ("untidy.odata", "parameter-name"),
        ("untidy.hidden", "hidden-text"),
        ("untidy.both", "hints"),
        ("untidy.wordy", "description-length"),
    ]


def test_lint_counts_tools_and_a_rule_can_be_ignored(tmp_path):
    methods = "".join(f"    @action\n    async def a{i}(self) -> None: 'Do.'\n" for i in range(129))
    (tmp_path / "many.py").write_text(f"from actum import *\n@contract('many')\nclass Many:\n{methods}")
    assert "[tool-count]" in actum("lint", "many.py", cwd=tmp_path).stdout
    done = actum("lint", "many.py", "--ignore", "tool-count", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "No warnings in 129 tools.\n")
