"""Secrets leave the gateway's file, reach only their own server, and can be set and rotated."""

import json
import random
import re
import shlex
import shutil
import sys

import pytest

from actum._os.state import state_path
from actum.gateway._config.covered_values import REFERENCE
from actum.gateway._config.literal_secrets import separate_secrets
from tests.gateway.desk import Desk, entry, starts
from tests.gateway.servers import UNRULY, unruly
from tests.support.waiting import until

KEY = "q7Zp2LmX9vRt4KbW8nYc"
COMMIT = "3f786850e387550fdab836ed7e6dc881de23001b"


@pytest.mark.parametrize(
    ("key", "written", "left", "value"),
    [
        ("env", {"API_KEY": KEY}, {"API_KEY": "${secret:API_KEY}"}, KEY),
        ("env", {"PGPASSWORD": "1234"}, {"PGPASSWORD": "${secret:PGPASSWORD}"}, "1234"),
        ("env", {"TOKEN": "a$${b} c"}, {"TOKEN": "${secret:TOKEN}"}, "a${b} c"),
        ("env", {"GH": f"ghp_{KEY}"}, {"GH": "${secret:GH}"}, f"ghp_{KEY}"),
        ("env", {"DSN": "pg://me:p%40s@db/x"}, {"DSN": "pg://me:${secret:DSN}@db/x"}, "p%40s"),
        ("env", {"DB": "Host=h;Password=a(b)$c;X=1"}, {"DB": "Host=h;Password=${secret:DB};X=1"}, "a(b)$c"),
        (
            "env",
            {"H": '{"Authorization": "Bearer ab"}'},
            {"H": '{"Authorization": "Bearer ${secret:H}"}'},
            "ab",
        ),
        (
            "headers",
            {"Authorization": "Bearer ab"},
            {"Authorization": "Bearer ${secret:AUTHORIZATION}"},
            "ab",
        ),
        ("headers", {"X-Api-Key": "ab"}, {"X-Api-Key": "${secret:X_API_KEY}"}, "ab"),
        ("args", ["--api-key", "a b"], ["--api-key", "${secret:API_KEY}"], "a b"),
        ("env", {"DB_PW": "hunter"}, {"DB_PW": "${secret:DB_PW}"}, "hunter"),
        ("env", {"OPENAI_KEY": "abc"}, {"OPENAI_KEY": "${secret:OPENAI_KEY}"}, "abc"),
        ("env", {"SESSION_ID": KEY}, {"SESSION_ID": "${secret:SESSION_ID}"}, KEY),
        ("env", {"CARD": "4929173650128847"}, {"CARD": "${secret:CARD}"}, "4929173650128847"),
        ("env", {"LOGIN": f"${{USER}} {KEY}"}, {"LOGIN": "${USER} ${secret:LOGIN}"}, KEY),
        ("headers", {"X-Acme": "open sesame"}, {"X-Acme": "${secret:X_ACME}"}, "open sesame"),
        ("args", ["serve", KEY], ["serve", "${secret:KEY}"], KEY),
        ("args", ["-k", KEY], ["-k", "${secret:K}"], KEY),
        ("args", ["-e", "ACME=hunter"], ["-e", "ACME=${secret:ACME}"], "hunter"),
        ("args", ["--header", "X-Acme: ab"], ["--header", "X-Acme: ${secret:X_ACME}"], "ab"),
        ("args", ["-u", "ann:hunter"], ["-u", "ann:${secret:PASSWORD}"], "hunter"),
        ("url", f"https://h/mcp?k={KEY[:16]}%2B", "https://h/mcp?k=${secret:K}", f"{KEY[:16]}%2B"),
        ("args", ["--token=a;b"], ["--token=${secret:TOKEN}"], "a;b"),
        ("args", ["-e", "TOKEN=ab"], ["-e", "TOKEN=${secret:TOKEN}"], "ab"),
        ("args", ["--header", "X-Token: ab"], ["--header", "X-Token: ${secret:X_TOKEN}"], "ab"),
        ("url", "https://h/mcp?api_key=ab&x=1", "https://h/mcp?api_key=${secret:API_KEY}&x=1", "ab"),
        ("url", f"https://h/s/{KEY}/mcp", "https://h/s/${secret:KEY}/mcp", KEY),
        ("url", f"https://{KEY}@h/mcp", "https://${secret:PASSWORD}@h/mcp", KEY),
        ("url", "https://x-token:ab@h/mcp", "https://x-token:${secret:PASSWORD}@h/mcp", "ab"),
    ],
)
def test_only_the_secret_itself_is_taken(key, written, left, value):
    found = separate_secrets({key: written})
    assert (found.entry, list(found.secrets.values()), found.left) == ({key: left}, [value], [])
    assert separate_secrets(found.entry) == (found.entry, {}, [])


@pytest.mark.parametrize(
    "written",
    [
        *("--password <hunter>", "--pw <hunter>", "--dbpass <hunter>", "--db-pw=<hunter>", "--pin <1234>"),
        *("--passcode <hunter>", "--passphrase <1234>", "--password-prod <hunter>", "--password <true>"),
        *("--password </hunter>", "--password <a.key>", "--password=<--hunter>", "--password <a://b>"),
        *("-u ann -p <hunter>", "-uann -p<hunter> shop", "-U sa -P <hunter>", "-p <hunter> --user ann"),
        *("npx -y tool -u ann -p <hunter>", "-u ann -P <hunter>", "docker run sql -U sa -P <hunter>"),
        *("--login ann:<hunter>", "ann:<hunter>@tcp(db)/shop", "ann/<hunter>@db:1521/shop"),
        "-c 'HOST=db;PASSWORD=<hunter> node server.js'",
        *("mysql://ann:<a/b+c>@db/shop", "mysql://ann:<a@b/c>@db:3306/shop"),
        *("'Server=db;User Id=sa;Password=<a b>;Encrypt=true'", "Driver={x};Pwd=<{a;b}>"),
        *("-c 'x --pw <hunter>; y'", "-c \"x --password '<a b>' y\"", """'{"password": "<a \\" b>"}'"""),
    ],
)
def test_a_password_in_args_is_taken_whatever_it_looks_like(written):
    [password] = re.findall("<(.*)>", written)
    found = separate_secrets({"args": shlex.split(re.sub("[<>]", "", written))})
    [(name, value)] = found.secrets.items()
    assert value == password
    assert found.entry["args"] == shlex.split(written.replace(f"<{password}>", f"${{secret:{name}}}"))


@pytest.mark.parametrize(
    "written",
    [
        *("-p package run -u ann", "-u ann -p 5432", "run -u root -p 80:80/tcp", "-u main.py -p work"),
        *("-user ann -port 1", "--password-file pw", "--password-stdin x", "--no-password x", "--bypass x"),
        *("--password --verbose", "--password ${MINE}", "--pin 1.2.3", "npm:tool@1.2", "--pwd /work"),
        *("https://host:1/a@b", "git+ssh://host:22/a/b@main", "ssh://host:team/tool@main"),
    ],
)
def test_what_only_resembles_a_password_in_args_stays(written):
    assert separate_secrets({"args": written.split()}).secrets == {}


@pytest.mark.parametrize(
    "written",
    [
        *("sudo -u mcp npx -p package bin", "env -u CI /bin/npx -y -p package bin", "uvx -p pypy -U tool"),
        *("docker run -u node -i node npx --quiet -p package bin", "docker run -u root -P image"),
        *("docker run -u root -p 80-90:80-90 -p [::1]:80:80 image", "node --ask-password server.js"),
        *("git --askpass /bin/helper", "tool --password-helper ./get.sh", "tool --proxy-pass http://inner"),
        *("tool --allow-password-reset false", "tool --require-password true", "tool --password-auth off"),
    ],
)
def test_code_and_switches_beside_what_resembles_a_password_stay_under_approval(written):
    command, *args = written.split()
    assert separate_secrets({"command": command, "args": args}).secrets == {}


def test_a_password_is_taken_from_a_whole_command_line_in_command():
    found = separate_secrets({"command": "npx db --password hunter"})
    assert found.entry == {"command": "npx db --password ${secret:PASSWORD}"}
    assert found.secrets == {"PASSWORD": "hunter"}


def test_settings_references_and_what_names_code_stay_in_the_entry():
    env = {"TOKEN_URL": "https://id/token", "MAX_TOKENS": "100", "KEY_FILE": "/a/k.pem", "AUTH": "true"}
    env |= {"KEY_VAULT": "contoso-production", "AUTH_MODE": "oauth", "API_KEY": "${MINE}", "TOKEN": ""}
    env |= {"NODE_ENV": "test", "AWS_PROFILE": "dev", "NODE_OPTIONS": "--require x", "DATA": "~/data"}
    env |= {"ALLOWED_PROGRAMS": "ls,cat", "LD_PRELOAD": "hook.so"}
    env |= {"PGHOST": "db", "PGDATABASE": "shop", "WAIT": "30s", "BASE": "https://h/v1", "CLIENT_ID": KEY}
    args = [
        *(
            "-y",
            KEY.lower(),
            "mcp-server-k8s-tools",
            "--rev",
            COMMIT,
            f"image@sha256:{COMMIT}",
            "-u",
            "10:10",
        ),
        "sk-learn-mcp-server-tools",
        f"https://h/x/archive/{COMMIT}",
        "git+ssh://git@h/x",
        "--no-auth",
        "x",
    ]
    written = {"env": env, "args": [*args, "--token", "--verbose", "--sort-key", "name"]}
    assert separate_secrets(written) == (written, {}, [])
    assert separate_secrets({"env": {"TOKEN": "${T:-abc}"}}).left == ["TOKEN"]


def test_any_entry_means_the_same_without_its_secrets():
    chance = random.Random(1)
    parts = [
        "--token",
        "=",
        " ",
        "$",
        "$${",
        "${A}",
        "${secret:TOKEN}",
        "}",
        "https://",
        "u:",
        "@",
        "/",
        KEY,
        ";",
    ]

    def meaning(text, secrets):
        def value(found):
            return (
                "${" if found[1] is None else secrets.get(found[1].removeprefix("secret:"), f"<{found[1]}>")
            )

        return REFERENCE.sub(value, text)

    for _ in range(3000):
        args = ["".join(chance.choices(parts, k=chance.randint(1, 7))) for _ in range(3)]
        found = separate_secrets({"args": args})
        assert [meaning(each, found.secrets) for each in found.entry["args"]] == [
            meaning(each, {}) for each in args
        ]


async def add(desk, name="odd", *more):
    return await desk.gateway(
        "add", name, "--yes", "--env", f"API_KEY={KEY}", "--", sys.executable, *UNRULY, *more
    )


async def test_init_leaves_no_secret_in_the_folder_and_a_second_run_keeps_a_rotated_one(
    desk, tmp_path_factory
):
    client = tmp_path_factory.mktemp("client") / "claude_desktop_config.json"
    off = {"url": "https://h.example/mcp", "headers": {"X-Token": KEY}, "disabled": True}
    client.write_text(json.dumps({"mcpServers": {"odd": entry(unruly(), env={"API_KEY": KEY}), "off": off}}))
    said = await desk.actum("gateway", "init", client, "--output", desk.config, "--yes")
    assert "API_KEY=${secret:API_KEY}" in said and KEY not in said
    assert not [
        each
        for each in desk.folder.rglob("*.json")
        if KEY in each.read_text() and state_path() not in each.parents
    ]
    assert [each.stat().st_mode & 0o777 for each in (state_path() / "secrets").iterdir()] == [0o600] * 2
    await desk.gateway("secret", "odd", "API_KEY", input="second\n")
    await desk.actum("gateway", "init", client, "--output", desk.config)
    async with desk.following() as front:
        assert (await front.value("odd__env"))["env"]["API_KEY"] == "second"


async def test_a_secret_is_masked_under_any_name_and_rotates_while_the_gateway_runs(desk):
    desk.write(odd=entry(unruly(), env={"PLAIN": "${secret:MINE}"}))
    await desk.gateway("secret", "odd", "MINE", input=KEY)
    await desk.gateway("review", "--yes")
    async with desk.following() as front:

        async def seen():
            return (await front.value("odd__env"))["env"]["PLAIN"]

        async def is_rotated():
            return await seen() == "short"

        assert await seen() == "***"
        await desk.gateway("secret", "odd", "MINE", input="\ufeffshort\r\n")
        await until(is_rotated)


async def test_another_file_or_server_must_be_given_its_own_and_is_told_how(desk, record):
    await add(desk)
    (clone := Desk(desk.folder / "clone")).folder.mkdir()
    shutil.copy(desk.config, clone.config)
    shutil.copy(desk.folder / "approvals.json", clone.folder)
    assert f"Run: actum gateway secret {clone.config} odd API_KEY" in await clone.gateway("plan", status=1)
    assert "It has: API_KEY." in await clone.gateway("secret", "odd", "APIKEY", input="x", status=2)
    assert "empty" in await clone.gateway("secret", "odd", "API_KEY", input="\n", status=2)
    await clone.gateway("secret", "odd", "API_KEY", input="theirs")
    assert "Everything is approved." in await clone.gateway("plan")
    await clone.gateway("secret", "odd", "API_KEY", "--remove")
    assert "API_KEY is not set" in await clone.gateway("plan", status=1)

    desk.write(other=entry(unruly("--record", record), env={"API_KEY": "${secret:API_KEY}"}))
    assert "API_KEY is not set" in await desk.gateway("review", "--yes", status=1)
    assert starts(record) == []


async def test_naming_another_of_its_own_secrets_needs_approval(desk):
    await add(desk)
    desk.config.write_text(desk.config.read_text().replace("secret:API_KEY", "secret:ADMIN"))
    await desk.gateway("secret", "odd", "ADMIN", input="x")
    assert "odd: unapproved" in await desk.gateway("plan", status=1)
