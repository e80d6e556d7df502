"""A command's edit of the gateway's file changes one place, and keeps the rest as it was written."""

import json
import random

import json5
import pytest

from actum.gateway._config.edits import add_entry, set_option
from actum.gateway._config.options import ConfigError

BEFORE = """\
// Ours {
{
\t"mcpServers": {
\t\t"a": {"command": "a", "args": ["//", "}"]}, /* "b": { */
\t\t'b': {
\t\t\tcommand: "b" // Keep this
\t\t}
\t}
}
"""
AFTER = """\
// Ours {
{
\t"mcpServers": {
\t\t"a": {"command": "a", "args": ["ø"], "serial": true}, /* "b": { */
\t\t'b': {
\t\t\tcommand: "b", // Keep this
\t\t\t"disabled_tools": ["x"]
\t\t},
\t\t"c": {
\t\t\t"command": "c",
\t\t\t"args": ["1"]
\t\t}
\t}
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_comments_layout_encoding_and_permissions_are_kept(desk, encoding, newline):
    desk.config.write_text(BEFORE, encoding, newline=newline)
    desk.config.chmod(0o640)
    set_option(desk.config, "a", "serial", True)
    set_option(desk.config, "a", "args", ["ø"])
    set_option(desk.config, "b", "disabled_tools", ["x"])
    add_entry(desk.config, "c", {"command": "c", "args": ["1"]})
    assert desk.config.read_bytes() == AFTER.replace("\n", newline).encode(encoding)
    assert desk.config.stat().st_mode & 0o777 == 0o640


def test_an_edit_means_the_same_in_any_layout(desk):
    chance = random.Random(1)
    gaps = ["", "", " ", "\n", "\r\n  ", "/* }, */", "// ' {\n", "// x\r"]

    def written(value):
        if not isinstance(value, dict):
            return json.dumps(value)
        members = [f'{gap()}"{key}"{gap()}:{gap()}{written(each)}{gap()}' for key, each in value.items()]
        return "{" + ",".join(members) + chance.choice(["", ","] if members else [""]) + gap() + "}"

    def gap():
        return chance.choice(gaps)

    for _ in range(40):
        servers = {name: {"command": name, "args": ["/*", '"']} for name in "ab"[: chance.randrange(3)]}
        document = chance.choice([{"mcpServers": servers}, {"x": [{}], "mcp": {"servers": servers}}])
        desk.config.write_bytes(written(document).encode())
        add_entry(desk.config, "new", {"command": "n"})
        servers["new"] = {"command": "n"}
        name, key = chance.choice(list(servers)), chance.choice(["args", "env"])
        servers[name][key] = {"A": "\u2028"}
        set_option(desk.config, name, key, servers[name][key])
        assert json5.loads(desk.config.read_text("utf-8")) == document


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.json", '{"mcpServers": {', "not valid JSON"),
        ("a.json", '{"mcpServers": {"a": {}}}', "has a server a already"),
        ("a.toml", "[mcp_servers]", "edits only JSON"),
    ],
)
def test_a_file_that_cant_take_the_edit_is_left_alone(tmp_path, name, text, said):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(ConfigError, match=said):
        add_entry(path, "a", {"command": "a"})
    assert path.read_text() == text
