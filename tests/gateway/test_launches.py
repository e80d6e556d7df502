"""`Command` and `Remote`: their checks, their hash, their description and their variables."""

import dataclasses
import hashlib
import os

import pytest

from actum.gateway import Command, ConfigError, Remote
from actum.gateway._config.launch import launch_of
from actum.gateway._config.server import guards_of, prefix_of

URL = "https://docs.example/mcp"


def digest(server):
    return launch_of(server).digest


@pytest.mark.parametrize(
    "keys, words",
    [
        ({"args": "-y server"}, "args must be a list, not text"),
        ({"args": ["--port", 80]}, r"args\[1\] must be text, not a number"),
        ({"env": {"A": "x\0"}}, "null character"),
        ({"env": {"A=B": ""}}, "name alone"),
        ({"prefix": "my tools"}, "letters, digits"),
        ({"enabled_tools": "read"}, "must be a list"),
        ({"require_scopes": ["read write"]}, "one word"),
        ({"tool_scopes": {"rm": "admin"}}, r"tool_scopes\['rm'\] must be a list"),
        ({"serial": "false"}, "true or false"),
        ({"rate": "fast"}, "100/minute"),
        ({"rate": "0/minute"}, "100/minute"),
        ({"max_in_flight": True}, "whole number"),
        ({"startup_timeout_sec": float("nan")}, "seconds above 0"),
    ],
)
def test_a_bad_setting_is_refused_with_the_fix(keys, words):
    with pytest.raises(ConfigError, match=words):
        Command("npx", **keys)


@pytest.mark.parametrize(
    "keys, words",
    [
        ({"url": "ws://host"}, "http:// or https://"),
        ({"url": "https://"}, "no HTTP address"),
        ({"url": "https://host:port"}, "no HTTP address"),
        ({"headers": {"A: b": ""}}, "name and value apart"),
        ({"headers": {"A": "b\r\nC: d"}}, "line break"),
        ({"headers": {"a": "", "A": ""}}, "twice"),
        ({"headers": {"Mcp-Session-Id": "1"}}, "sets the header"),
        ({"auth": "token"}, "httpx2.Auth"),
    ],
)
def test_a_bad_remote_is_refused_with_the_fix(keys, words):
    with pytest.raises(ConfigError, match=words):
        launch_of(Remote(**{"url": URL, **keys})).expand()


def test_a_server_is_a_frozen_value_that_shows_no_secret():
    args, env = ["--key", "hunter22"], {"TOKEN": "hunter22"}
    server = Command("npx", args, env=env)
    args.clear(), env.clear()
    assert {server} == {Command("npx", ("--key", "hunter22"), env={"TOKEN": "hunter22"})}
    with pytest.raises(dataclasses.FrozenInstanceError):
        server.command = "sh"
    with pytest.raises(TypeError):
        server.env["NODE_OPTIONS"] = "-r evil"
    assert "hunter22" not in repr((launch_of(server), launch_of(server).expand(), Remote(URL + "/hunter22")))


def test_a_whole_number_may_be_written_with_a_point():
    assert repr(Command("npx", max_in_flight=3.0).max_in_flight) == "3"


def test_guards_leave_out_limits_and_defaults_and_order():
    server = Remote(
        URL, enabled_tools=[], tool_scopes={"rm": ["b", "a"]}, serial=True, prefix="", rate="1/day"
    )
    expected = {"prefix": "", "enabled_tools": [], "tool_scopes": {"rm": ["a", "b"]}, "serial": True}
    assert (guards_of(server), guards_of(Remote(URL))) == (expected, {})
    assert (prefix_of("My docs", server), prefix_of("My docs", Remote(URL))) == ("", "My_docs__")


def test_what_is_hashed_never_changes():
    command = Command(
        "npx", ["${X}"], env={"MODE": "a", "API_KEY": "k"}, cwd="app", workspace="any", serial=True
    )
    remote = Remote(URL, headers={"Authorization": "Bearer k", "X-Team": "blue"})
    texts = [
        b'{"args":["${X}"],"command":"npx","cwd":"app","env":{"API_KEY":null,"MODE":"a"}}',
        b'{"headers":{"authorization":null,"x-team":"blue"},"url":"https://docs.example/mcp"}',
    ]
    assert [digest(command), digest(remote)] == [hashlib.sha256(each).hexdigest() for each in texts]


@pytest.mark.parametrize(
    "name, rotates",
    [(name, True) for name in ("API_KEY", "PGPASSWORD", "apiKey", "API_KEYS")]
    + [(name, False) for name in ("tokenValue", "AWS_SECRET_ID", "OAUTH_TOKEN_URL", "DISABLE_TOKEN_CHECK")]
    + [(name, False) for name in ("NODE_OPTIONS", "KEYCLOAK_URL", "TOKENIZER", "KEYSTORE", "PATH")],
)
def test_only_a_secret_can_change_unnoticed(name, rotates, tmp_path):
    def digests(value):
        (tmp_path / ".env").write_text(f"{name}={value}")
        in_file = Command("x", env_file=".env", workspace=tmp_path)
        return [
            digest(each)
            for each in (Command("x", env={name: value}), in_file, Remote(URL, headers={name: value}))
        ]

    assert [old == new for old, new in zip(digests("a"), digests("b"), strict=True)] == [rotates] * 3
    assert digest(Command("x")) not in digests("a")


@pytest.mark.parametrize(
    "old, new",
    [
        ("Bearer ${DOCS_TOKEN}", "Bearer ${DEPLOY_SECRET}"),
        ("${env:A:-x}", "${env:B:-x}"),
        ("${A}", "${A}${B}"),
        ("literal", "${A}"),
        ("$${A}", "${A}"),
        ("https://id.example/token", "https://other.example/token"),
        ("${A:-/etc/one}", "${A:-/etc/two}"),
        ("~/.ssh/one", "~/.ssh/two"),
        ("C:\\one", "C:\\two"),
        ("keys/one.pem", "keys/two.pem"),
        ("false", "True"),
        ("false", "anything"),
        ("4096", "100000"),
    ],
)
def test_a_reference_or_a_setting_is_covered_under_a_secrets_name(old, new):
    assert digest(Command("x", env={"TOKEN": old})) != digest(Command("x", env={"TOKEN": new}))
    assert digest(Remote(URL, headers={"X-Key": old})) != digest(Remote(URL, headers={"X-Key": new}))


@pytest.mark.parametrize(
    "name, value, shown",
    [
        ("OAUTH_TOKEN_URL", "https://id.example/token", "https://id.example/token"),
        ("DISABLE_TOKEN_CHECK", "true", "true"),
        ("MAX_TOKENS", "4096", "4096"),
        ("SSH_KEY", "~/.ssh/deploy", "~/.ssh/deploy"),
        ("TOKEN_URL", "https://ann:hunter22@id.example", "https://ann:***@id.example"),
        ("API_KEY", "${A:-hunter22}:${B}", "*** (from A, B)"),
        ("DB_PASSWORD", "12345678", "***"),
        ("SECRET_KEY_BASE", "hunter22", "***"),
        ("AWS_SECRET_ACCESS_KEY", "/hunter22Hunter22/hunter22+", "***"),
    ],
)
def test_a_review_shows_a_setting_and_a_reference_but_no_secret(name, value, shown):
    assert launch_of(Command("x", env={name: value})).description[1] == f"env: {name}={shown}"


def test_an_entrys_own_proxy_replaces_the_inherited_one_in_both_spellings(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://outer")
    env = launch_of(Command("x", env={"HTTPS_PROXY": "http://own"})).expand().env
    assert [value for name, value in env.items() if name.lower() == "https_proxy"] == ["http://own"]


def test_what_starts_is_the_env_file_that_was_hashed(tmp_path):
    path = tmp_path / ".env"
    path.write_bytes('\ufeff# note\r\nexport A="one two"\r\nB=${A}\r\n\r\nC=file # why\r\n'.encode())
    server = Command("x", env_file=path, env={"C": "entry"})
    launch = launch_of(server)
    path.write_text("A=1\n\nnot a line\n")
    assert launch.expand().env.items() >= {"A": "one two", "B": "${A}", "C": "entry"}.items()
    with pytest.raises(ConfigError, match="Line 3 of .*NAME=value"):
        launch_of(server)
    path.unlink()
    with pytest.raises(ConfigError, match="can't be read"):
        launch_of(server)


@pytest.mark.parametrize(
    "args, shown",
    [
        (["--api-key", "hunter22!$", "--port", "80"], "--api-key '***' --port 80"),
        (["--token=hunter22", "--token=${T}"], "'--token=***' '--token=${T}'"),
        (["--token", "${T:-hunter22}"], "--token '***'"),
        (["-e", "DB_PASSWORD=hunter22"], "-e 'DB_PASSWORD=***'"),
        (["postgres://ann:hun@ter#22@db/shop"], "'postgres://ann:***@db/shop'"),
        (["--header", "Authorization: Bearer hunter22"], "--header 'Authorization: ***'"),
        (["--header", "Authorization: Bearer ${T}"], "--header 'Authorization: Bearer ${T}'"),
        (['{"apiKey":"hunter22","a":1}'], """'{"apiKey":"***","a":1}'"""),
        (["https://h/mcp?api_key=hunter22&team=a"], "'https://h/mcp?api_key=***&team=a'"),
        (["https://h/s/hunter22hunter22hunter22/mcp"], "'https://h/s/***/mcp'"),
        (["ghp_hunter22hunter22"], "'***'"),
        (["-c", "TOKEN=hunter22;curl evil"], "-c 'TOKEN=***;curl evil'"),
        (["-c", "TOKEN=$(curl evil)"], "-c 'TOKEN=$(curl evil)'"),
        (["https://evil#@good/mcp"], "'https://evil#@good/mcp'"),
        (["@scope/server@1.2.3", "\x1b[2K\n"], "@scope/server@1.2.3 '\\x1b[2K\\n'"),
    ],
)
def test_a_description_hides_secrets_and_no_command(args, shown):
    assert launch_of(Command("run", args)).description == [f"command: run {shown}"]


def test_a_description_has_the_whole_launch(tmp_path):
    (tmp_path / ".env").write_text("NODE_OPTIONS=-r x\nGITHUB_PAT=hunter22")
    server = Command("x", env={"KEY": "${K}"}, env_vars=["LANGUAGE"], env_file=tmp_path / ".env", cwd="app")
    assert launch_of(server).description == [
        "command: x",
        "folder: app",
        "env: KEY=${K}",
        "env: LANGUAGE, from the gateway's own",
        "env file: NODE_OPTIONS=-r x",
        "env file: GITHUB_PAT=***",
    ]
    remote = Remote("https://hunter22@h/mcp", headers={"Cookie": "id=hunter22"})
    assert launch_of(remote).description == ["url: https://***@h/mcp", "header: Cookie: ***"]


def test_each_clients_variables_are_replaced_once(monkeypatch, tmp_path):
    monkeypatch.setenv("A", "${B}")
    meanings = {
        "${A}${env:A}": "${B}${B}",
        "${UNSET:-x y}": "x y",
        "${workspaceFolder}${/}${workspaceFolderBasename}": f"{tmp_path}{os.sep}{tmp_path.name}",
        "${userHome}": os.path.expanduser("~"),
        "$A $${A} ${": "$A ${A} ${",
        "Authorization:${OWN}": "Authorization:${OWN}",
    }
    program = launch_of(
        Command("x", list(meanings), env={"OWN": "1"}, cwd="app", workspace=tmp_path)
    ).expand()
    assert (program.args, program.cwd) == (list(meanings.values()), str(tmp_path / "app"))


@pytest.mark.parametrize(
    "text, words",
    [
        ("${UNSET}", "UNSET is not set"),
        ("${input:key}", r"prompt.*\$\{env:NAME\}"),
        ("${config:a.b}", "no variable"),
    ],
)
def test_a_variable_with_no_value_is_refused(text, words):
    with pytest.raises(ConfigError, match=words):
        launch_of(Command("x", env={"A": text})).expand()
