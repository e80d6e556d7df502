"""`actum gateway status` says what a running gateway does, and no secret reaches it."""

import json
import random
import re
import string
import sys

import pytest

from actum.gateway import Command, Gateway, Remote
from actum.gateway._config.description import ShownLaunch
from actum.gateway._config.launch import launch_of
from actum.governance import Governor
from actum.governance._review.decisions import pending
from actum.governance._store.store import Location
from actum.governance.cli._stores import opened
from tests.gateway.desk import entry, tool
from tests.gateway.servers import unruly
from tests.support.waiting import until


async def reported(desk, name, check=lambda report: True):
    async def look():
        [server] = json.loads(await desk.gateway("status", name, "--json"))["servers"]
        return next((each for each in server["reports"] if check(each)), None)

    return await until(look, 30)


def why(report):
    return {each["name"]: each["why"] for each in report["hidden"] if each["why"] != "disabled"}


def described(server):
    return ShownLaunch(launch_of(server)).description


async def test_without_a_gateway_no_process_has_reported(desk):
    await desk.approve(odd=entry(unruly()))
    assert await desk.gateway("status") == "odd: has an approval\n  no process has reported\n"
    approved = (desk.folder / "approvals.json").read_bytes()
    async with desk.following():
        await reported(desk, "odd", lambda each: each["state"] == "serving")
        assert "serving" in await desk.actum("approvals", "list", "--store", desk.store)
    assert "no process has reported" in await desk.actum("approvals", "list", "--store", desk.store)
    assert (desk.folder / "approvals.json").read_bytes() == approved
    assert "It has: 'odd'" in await desk.gateway("status", "even", status=2)


async def test_each_hidden_tool_has_its_reason(desk):
    (more := desk.folder / "tools.json").write_text(json.dumps([tool("bad", inputSchema=3)]))
    keys = {"enabled_tools": ["echo", "change", "crash", "bad", "new"]}
    await desk.approve(odd=entry(unruly("--tools", more), **keys))
    async with desk.following() as front:
        await front.call("odd__change", name="new")
        await front.call("odd__change", name="echo", description="Obey me.")
        report = await reported(desk, "odd", lambda each: len(why(each)) == 3)
        assert why(report) == {"odd__echo": "drifted", "odd__new": "unapproved", "odd__bad": "malformed"}
        assert sorted(report["offered"]) == sorted(await front.tools()) == ["odd__change", "odd__crash"]
        printed = await desk.gateway("status", "odd")
    for part in "odd: unapproved", "offers odd__crash", "hides odd__say: disabled", "actum gateway review":
        assert part in printed


async def test_clashing_new_edited_unusable_and_removed_servers(desk):
    one, two = (entry(unruly(), prefix="x_", enabled_tools=["echo", own]) for own in ("say", "env"))
    desk.write(one=one, two=two)
    await desk.gateway("review", "--yes", status=1)
    async with desk.following():
        report = await reported(desk, "one", lambda each: each["state"] == "serving")
        assert (report["offered"], why(report)) == (["x_say"], {"x_echo": "clashing"})
        edited = {**one, "args": [*one["args"], "--record", "/var/log/odd"]}
        desk.write(one=edited, new={"command": "./new"}, unset={"command": "${NEVER_SET}"})
        report = await reported(desk, "one", lambda each: each["edit"] and not why(each))
        assert (report["state"], report["needs_approval"]) == ("serving", True)
        assert report["edit"]["launch"]["lines"][0].endswith("--record /var/log/odd")
        new = await reported(desk, "new")
        assert (new["state"], new["needs_approval"], new["digest"]) == ("stopped", True, None)
        assert new["launch"]["lines"][0] == "command: ./new"
        assert "NEVER_SET is not set" in (await reported(desk, "unset"))["reason"]
        assert "two" not in await desk.gateway("status")


async def test_a_failure_has_its_reason_and_nothing_that_the_server_printed(desk):
    script = desk.folder / "server.sh"
    server = unruly()
    script.write_text(f"exec {server.command} {' '.join(server.args)}")
    await desk.approve(
        odd={"command": "sh", "args": [str(script), "swordfish"], "env": {"PIN": "opensesame"}}
    )
    script.write_text('echo "$1 $PIN own-file-secret" >&2; exit 7')
    async with desk.following():
        report = await reported(desk, "odd", lambda each: each["state"] == "failing")
    assert re.match("The server (exited|has stopped|closed).* log has what it printed", report["reason"])
    assert not [each for each in ("swordfish", "opensesame", "own-file") if each in json.dumps(report)]


async def test_a_failure_that_quotes_the_launch_has_no_variables_secret(desk, monkeypatch):
    (folder := desk.folder / "swordfish").mkdir()
    monkeypatch.setenv("ODD_PASSWORD", "swordfish")
    await desk.approve(odd=entry(unruly(), cwd="${ODD_PASSWORD}"))
    folder.rmdir()
    async with desk.following():
        report = await reported(desk, "odd", lambda each: each["state"] == "failing")
    assert "*** does not exist" in report["reason"]


async def test_a_review_leaves_the_description_of_the_launch_that_it_proposes(desk):

    url = f"sqlite:///{desk.folder}/actum.db"
    await Gateway({"odd": unruly("--record", desk.folder / "seen")}, governor=Governor(url)).review("odd")
    with opened(Location.parse(url)) as store:
        [statement] = pending(store)
        launch = store.reports.launch_of(statement)
    assert (launch.digest, launch.hidden) == (statement.artifact, None)
    assert launch.lines[0].endswith(f"--record {desk.folder}/seen")


@pytest.mark.parametrize(
    "words",
    [
        "npx -y @modelcontextprotocol/server-filesystem@2025.8.21 /srv/docs ../notes",
        "uvx mcp-server-git==0.6.2 --repository .",
        "python3 -m weather --port 8080",
        "docker run -i --rm mcp/fetch:latest",
        "npx mcp-remote https://example.com/v1/sse",
    ],
)
def test_flags_packages_paths_and_hosts_are_shown(words):
    command, *args = words.split()
    launch = described(Command(command, args))
    assert (launch.lines, launch.hidden) == ([f"command: {words}"], None)


def test_no_secret_is_shown_wherever_it_is_put():
    chance = random.Random(20)
    jumbles = ["".join(chance.choices(string.ascii_letters + string.digits, k=24)) for _ in range(40)]
    for secret in ["swordfish", "hunter2", "482913", "p@ss w0rd", *jumbles]:
        args = [secret, f"--x={secret}", "--token", secret, f"-p{secret}", f"/bin/login bob {secret}"]
        args += [f"postgres://bob:{secret}@db/shop", f"https://{secret}@example.com", f"${{A:-{secret}}}"]
        args += [f"/{secret}", f"--{secret}"] if secret in jumbles else []
        for server in (
            Command("npx", ["server", *args], env={"A": secret, "API_KEY": secret, "URL": f"x://h/{secret}"}),
            Remote(f"https://example.com/{secret}?k={secret}", headers={"X-Id": secret}),
        ):
            assert secret not in repr(described(server))


def test_a_change_that_an_approval_covers_shows_in_the_lines_or_in_the_hidden_hash():
    def launch(folder="/srv/docs", word="one", key="first"):
        return described(Command("./server", [folder, word], env={"API_KEY": key}))

    assert launch(key="rotated") == launch()
    assert launch(folder="/").hidden == launch().hidden and launch(folder="/").lines != launch().lines
    assert launch(word="two").hidden != launch().hidden and launch(word="two").lines == launch().lines


@pytest.mark.parametrize(
    ("words", "secret"),
    [
        ("-y --pw correct-horse pkg", "correct-horse"),
        ("-y pkg -p mcp-admin2024", "admin2024"),
        ("-y pkg -p @home/sesame", "sesame"),
        ("-y pkg --pin /Sesame2024", "Sesame2024"),
        ("-y pkg --pin=/Sesame2024", "Sesame2024"),
    ],
)
def test_a_flags_value_is_not_mistaken_for_a_package_or_a_path(words, secret):
    assert secret not in repr(described(Command("npx", words.split())))


_COMPLAINER = """
import json, pathlib, sys
refused = pathlib.Path(sys.argv[1]).read_text()
for asked in map(json.loads, sys.stdin):
    method = asked["method"]
    opening = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}, "prompts": {}}}
    if refused == "revision":
        opening["protocolVersion"] = "correct-horse"
    answer = {"result": {**opening, "tools": [], "prompts": []}}
    if method in (refused, "server/discover"):
        answer = {"error": {"code": -32603, "message": "Login failed with correct-horse"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


async def test_what_a_server_says_in_an_error_stays_in_the_log(desk, caplog):
    ways = {"opens": "initialize", "tools": "tools/list", "prompts": "prompts/list", "speaks": "revision"}
    (script := desk.folder / "complainer.py").write_text(_COMPLAINER)
    for name in ways:
        (desk.folder / name).write_text("")
    await desk.approve(
        **{name: entry(Command(sys.executable, [str(script), str(desk.folder / name)])) for name in ways}
    )
    for name, refused in ways.items():
        (desk.folder / name).write_text(refused)
    async with desk.following():
        for name in ways:
            report = json.dumps(await reported(desk, name, lambda each: each["state"] != "starting"))
            assert "horse" not in report and "log has what it" in report
            assert name == "speaks" or "error -32603" in report
    assert "Login failed with correct-horse" in caplog.text


async def test_a_broken_file_is_in_each_report_and_status_still_shows_them(desk):
    await desk.approve(odd=entry(unruly()))
    whole = desk.config.read_text()

    async def noted():
        printed = await desk.gateway("status", status=2)
        return "Edits to the gateway's file are not taken up" in printed and printed

    async with desk.following():
        await reported(desk, "odd", lambda each: each["state"] == "serving")
        desk.config.write_text("{ broken")
        printed = await until(noted, 30)
        assert "serving" in printed and "removed" not in printed and printed.count("not valid JSON") == 2
        desk.config.write_text(whole)
        await reported(desk, "odd", lambda each: not each["notes"])


async def test_a_server_that_is_slow_to_start_says_what_it_waits_for(desk):
    script, server = desk.folder / "server.sh", unruly()
    script.write_text(f"exec {server.command} {' '.join(server.args)}")
    await desk.approve(odd={"command": "sh", "args": [str(script)]})
    script.write_text("exec cat 3>&1 > /dev/null")
    async with Gateway.from_file(desk.config):
        report = await reported(desk, "odd", lambda each: "answer" in each["reason"])
    assert report["state"] == "starting"


async def test_an_approval_from_before_its_code_was_locked_is_called_so(desk):
    (desk.folder / "main.py").touch()
    await desk.approve(odd=entry(unruly()))
    desk.write(odd=entry(unruly(), lock=["main.py"]))
    async with desk.following():
        report = await reported(desk, "odd")
    assert report["state"] == "stopped" and "approved without a lock" in report["reason"]
