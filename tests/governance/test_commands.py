"""`actum approvals` and `actum audit`, and the `file:` store that only they write."""

import json
import os
import re
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import click
import pytest
from click.testing import CliRunner

from actum import Cancelled
from actum._command import main
from actum.governance import Governor, StoreDamaged, StoreError
from actum.mcp import McpServer
from actum.testing import mcp_client
from actum.toolkit import Toolkit
from tests.governance.world import ROOT, actum, admitted, approve_live, bound, governed, refused
from tests.support.programs import program
from tests.support.waiting import until

SHOP = '''
from contextlib import asynccontextmanager
from actum import Service, Tool, action, contract
from actum.app import App
from actum.deploy import Managed
from actum.governance import Governor
from actum.mcp import McpServer, bind

print("importing")

@contract("weather")
class Weather:
    @action(read_only=True)
    async def forecast(self, city: str) -> str:
        """Read a forecast.

        Args:
            city: A city's name.
        """
        return "rain"

@asynccontextmanager
async def never_opened():
    raise SystemExit("a service was opened")
    yield

weather = Managed(Weather, Service(Weather, never_opened), name="weather", governor=Governor(STORE))
tool = Tool(name="city", title="City", description="Været i byen.", output="json",
            read_only=True, destructive=False, idempotent=True, open_world=False)
server = McpServer(views={"public": [bind(weather, Weather.forecast, tool)]})
app = App(server.http())
'''


def write_shop(folder, store, old="", new=""):
    assert old in SHOP
    (folder / "shop.py").write_text(SHOP.replace(old, new).replace("STORE", repr(store)), encoding="utf-8")


def run(*arguments, status=0, **options):
    """The command, in this process: quick, for all but `plan`, which takes over standard output."""
    result = CliRunner().invoke(main, arguments, catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result.output


def approve_pending(store, *options):
    [status] = json.loads(run("approvals", "list", "--json", "--store", store))
    digest = status["pending"][-1]["digest"]
    run("approvals", "approve", digest[:12], "--by", "ops", "--store", store, *options)
    return digest


async def approve_in_file(url, artifact="v1", *options):
    """What `plan` and `approve` do, for the tests' own service."""
    target = os.path.join(os.path.dirname(url.removeprefix("file:")), f"target_{artifact}.py")
    with open(target, "w") as file:
        file.write(f"from tests.governance import world\napp = world.governed({url!r}, {artifact!r})\n")
    await actum("approvals", "plan", target, status=1, cwd=ROOT)
    return approve_pending(url, *options)


async def test_plan_fails_until_approved_and_then_shows_only_the_line_that_changed(store, tmp_path):
    write_shop(tmp_path, store)
    first = await actum("approvals", "plan", "shop.py", cwd=tmp_path, status=1)
    assert "added tool city of view public" in first.out and '+ description: "Været i byen."' in first.out
    assert "importing" not in first.out
    assert f"actum approvals approve {approve_pending(store)} --by WHO" in first.out
    assert "Everything is approved." in (await actum("approvals", "plan", "shop.py", cwd=tmp_path)).out

    write_shop(tmp_path, store, "open_world=False", "open_world=True")
    hint = await actum("approvals", "plan", "shop.py", cwd=tmp_path, status=1)
    assert re.findall(r"(?m)^  [-+] .*", hint.out) == ["  - open_world: false", "  + open_world: true"]

    write_shop(tmp_path, store, "A city's name.", "A city, or a password.")
    plan = (await actum("approvals", "plan", "shop.py", "--json", cwd=tmp_path, status=1)).json()
    field = {"field": "input_schema.properties.city.description"}
    sides = {"before": "A city's name.", "after": "A city, or a password."}
    assert plan["approved"] is False
    assert plan["statements"][0]["changes"] == [
        {"view": None, "tool": "forecast", **field, **sides},
        {"view": "public", "tool": "city", **field, **sides},
    ]


async def test_a_server_runs_on_the_statement_that_plan_computed(store, tmp_path, caplog):
    write_shop(tmp_path, store, "Service(Weather, never_opened)", "Service(Weather, Weather())")
    await actum("approvals", "plan", "shop.py", cwd=tmp_path, status=1)
    approve_pending(store)
    exec((tmp_path / "shop.py").read_text(encoding="utf-8"), shop := {"__name__": "shop"})
    async with mcp_client(shop["app"]) as client:
        assert (await client.call_tool("city", {"city": "Oslo"})).structured_content == {"value": "rain"}
    await shop["server"].aclose()
    assert "not approved" not in caplog.text
    assert json.loads(run("approvals", "list", "--json", "--store", store))[0]["pending"] == []


async def test_a_plan_with_nothing_to_check_is_an_error_not_a_pass(tmp_path):
    write_shop(tmp_path, "", ", governor=Governor(STORE)", "")
    assert "no governed service" in (await actum("approvals", "plan", "shop.py", cwd=tmp_path, status=2)).err


async def test_a_pull_request_shows_the_changed_tool_and_nothing_else(tmp_path):
    def git(*arguments):
        command = [program("git"), "-c", "user.name=t", "-c", "user.email=t@example.test", *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, encoding="utf-8").stdout

    url = f"file:{tmp_path}/approvals.json"
    git("init")
    write_shop(tmp_path, url)
    await actum("approvals", "plan", "shop.py", cwd=tmp_path, status=1)
    assert not (tmp_path / "approvals.json").exists()
    approve_pending(url)
    git("add", "approvals.json")

    write_shop(tmp_path, url, "Været i byen.", "Været nå.\\u202e\\U000e0041")
    await actum("approvals", "plan", "shop.py", cwd=tmp_path, status=1)
    assert git("diff") == ""
    assert ".actum" not in git("status", "--porcelain")
    approve_pending(url)
    changed = "\n".join(re.findall(r"(?m)^[-+] .*", git("diff")))
    assert r'"description": "Været nå.\u202e\udb40\udc41"' in changed
    assert "Read a forecast." not in changed


async def test_a_running_server_follows_the_file_and_never_writes_it(file_url, tmp_path, caplog):
    governor = Governor(file_url)
    async with governed(governor) as client:
        assert await refused(client)
        assert "approvals.json does not exist" in caplog.text
        with pytest.raises(StoreError, match="read-only"):
            await approve_live(governor)
        assert list(tmp_path.iterdir()) == []
        await approve_in_file(file_url)
        await until(lambda: admitted(client))

        run("approvals", "revoke", "weather", "--by", "ops", "--reason", "leaks", "--store", file_url)
        await until(lambda: refused(client))
        with pytest.raises(AssertionError, match="revoked by ops .leaks"):
            await approve_in_file(file_url)
        approve_pending(file_url, "--override")
        await until(lambda: admitted(client))


async def test_a_file_damaged_under_a_running_server_ends_its_lease_until_it_is_mended(file_url, tmp_path):
    await approve_in_file(file_url)
    path = tmp_path / "approvals.json"
    good = path.read_bytes()
    async with governed(Governor(file_url, lease=1)) as client:
        path.write_bytes(good[:100])
        await until(lambda: refused(client))
        path.write_bytes(b"\xef\xbb\xbf" + good.replace(b"\n", b"\r\n"))
        await until(lambda: admitted(client))


async def test_past_the_lease_an_ungated_surface_serves_on_until_it_can_hear_a_revocation(file_url, tmp_path):
    await approve_in_file(file_url)
    path = tmp_path / "approvals.json"
    copy = tmp_path / "copy.json"
    copy.write_bytes(path.read_bytes())
    await actum(
        "approvals", "revoke", "weather", "--by", "ops", "--reason", "leaks", "--store", f"file:{copy}"
    )
    service = governed(Governor(file_url, lease=1), gate={"python"})
    async with service as client, Toolkit(service) as toolkit:
        path.write_text("{")
        await until(lambda: refused(client))
        ungated = SimpleNamespace(forecast=lambda city: toolkit.call("forecast", {"city": city}))
        assert await admitted(ungated)
        copy.replace(path)
        with suppress(Cancelled):  # The revocation may catch a call midway.
            await until(lambda: refused(ungated))
        assert await refused(ungated)


async def test_a_damaged_or_newer_file_is_refused_untouched_with_the_place_named(file_url, tmp_path):
    await approve_in_file(file_url)
    path = tmp_path / "approvals.json"
    good = path.read_bytes()
    for bad, error, place in [
        (good.replace(b"Read a", b"Sell a"), StoreDamaged, "names.weather.approvals.0: the digest does not"),
        (good.replace(b'"by"', b'"who"'), StoreDamaged, "names.weather.approvals.0.by"),
        (good.replace(b'  "names"', b'<<<<<<< HEAD\n  "names"'), StoreDamaged, "line 3, column 1"),
        (good.replace(b'"revocations"', b'"revocations": [1], "revocations"'), StoreDamaged, "it twice"),
        (good.replace(b'"title"', b'"remark": "", "title"'), StoreDamaged, "'remark' is unknown"),
        (good.decode().encode("utf-16"), StoreDamaged, "not UTF-8"),
        (re.sub(rb'"at": "[^"]*"', b'"at": "0001-01-01T00:00+14:00"', good), StoreDamaged, "approvals.0.at"),
        (b"", StoreDamaged, "line 1"),
        (b"[]", StoreDamaged, "the top"),
        (b"[" * 100_000, StoreDamaged, "too deeply"),
        (b'{"version": 3}', StoreError, "Upgrade Actum"),
    ]:
        path.write_bytes(bad)
        with pytest.raises(error, match=place):
            async with governed(file_url):
                pass
        assert place in run("approvals", "revoke", "weather", "--by", "ops", "--store", file_url, status=2)
        assert path.read_bytes() == bad


async def test_a_review_shows_hidden_characters_as_escapes_in_colour(governor, sqlite_url):
    weather = governed(governor)
    async with McpServer().offer("public", bound(weather, "First line.\nSecond line.")) as view:
        await approve_live(governor)
        await view.update(bound(weather, "First line.\nSecond\u200b \u202eline.\x1b[2K\r\U000e0041 \\u200b"))
        digest = (await governor.statement("weather")).digest
    shown = run("approvals", "show", digest[3:10], color=True, env={"ACTUM_STORE": sqlite_url})
    added = r'  + description: "Second\u200b \u202eline.\u001b[2K\r\U000e0041 \\u200b"'
    assert click.style(added, fg="green") in shown
    assert click.style('  - description: "Second line."', fg="red") in shown
    assert '    description: "First line.\\n"' in shown
    assert "input_schema" not in shown
    assert "input_schema" in run("approvals", "show", digest, "--full", "--store", sqlite_url)


async def test_an_operator_lists_revokes_forgets_and_reads_the_trail(journal):
    governor, env = Governor(journal), {"ACTUM_STORE": journal}
    async with McpServer().offer("public", bound(governed(governor))):
        digest = approve_pending(journal)
    assert f"approved  {digest[:15]}  by ops" in run("approvals", "list", env=env)
    run("approvals", "revoke", "weather", "--by", "eve\x1b[2J", "--reason", "one\ntwo", env=env)
    run("approvals", "forget", "weather", "public", env=env)
    assert "--override" in run("approvals", "show", digest, env=env)
    listing, trail = run("approvals", "list", env=env, color=True), run("audit", "list", env=env, color=True)
    assert r"eve\x1b[2J" in listing and r"one\ntwo" in listing and f"voided    {digest[:15]}" in listing
    events = ["statement", "publication", "approval", "revocation", "forget"]
    assert [line.split()[4] for line in trail.splitlines()] == events
    assert "\x1b" not in trail
    assert [
        each["event"] for each in json.loads(run("audit", "list", "--json", "--limit", "2", env=env))
    ] == events[-2:]


@pytest.mark.parametrize("error", [KeyError, OSError])
async def test_a_user_with_no_login_name_is_asked_who_forgets(governor, sqlite_url, monkeypatch, error):
    def getuser():
        raise error("No name for this user id, as in many containers.")

    monkeypatch.setattr("getpass.getuser", getuser)
    async with McpServer().offer("public", bound(governed(governor))):
        await approve_live(governor)
    forget = ("approvals", "forget", "weather", "public", "--store", sqlite_url)
    assert "Give --by WHO." in run(*forget, status=2)
    run(*forget, "--by", "ops")


@pytest.mark.parametrize(("reason", "shown"), [(None, "UTC: \n"), (OSError("leaks"), "UTC: leaks\n")])
async def test_a_reason_that_is_no_text_still_revokes_and_can_be_listed(governor, sqlite_url, reason, shown):
    async with governed(governor):
        await governor.revoke("weather", by="ops", reason=reason)
    assert shown in run("approvals", "list", "--store", sqlite_url)


async def test_text_that_the_outputs_encoding_lacks_is_shown_as_escapes(governor, sqlite_url):
    async with governed(governor):
        await governor.revoke("weather", by="Иван")
    env = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    assert (
        r"by \u0418\u0432\u0430\u043d" in (await actum("audit", "list", "--store", sqlite_url, env=env)).out
    )


async def test_approving_keeps_the_files_link_and_permissions(file_url, tmp_path):
    (real := tmp_path / "real.json").write_text('{"version": 1, "names": {}}')
    real.chmod(0o640)
    (tmp_path / "approvals.json").symlink_to(real)
    assert await approve_in_file(file_url) in real.read_text()
    assert (real.stat().st_mode & 0o777, (tmp_path / "approvals.json").is_symlink()) == (0o640, True)


@pytest.mark.parametrize(
    "url",
    ["host=db user=a password='s3cret too'", "postgresql+psycopg://a:s3cret@db/x", "sqlite:///a.db?mode=ro"],
)
def test_another_librarys_way_to_name_a_store_is_refused_without_its_password(url):
    said = run("approvals", "list", "--store", url, status=2)
    assert "names no store" in said and "s3cret" not in said and "too" not in said


@pytest.mark.parametrize("command", [["approvals", "list"], ["audit", "verify"], ["console"]])
def test_a_mistyped_store_is_an_error_and_is_not_created(store, command, tmp_path):
    assert "Error: " + store in run(*command, "--store", store, status=2)
    assert "names no store" in run(*command, "--store", "actum.db", status=2)
    assert list(tmp_path.iterdir()) == []
