"""What a review covers and refuses, what it costs, and what an approved server is started with."""

import json
import os
import re
import subprocess
import sys

import httpx2
import pytest

from actum.app import App
from actum.governance import ApprovalError, Console, Governor
from actum.governance._store import file_format as _file_format
from tests.gateway.desk import approved, entry, front, starts, tool
from tests.gateway.servers import unruly, unruly_remote
from tests.support.waiting import until


async def test_a_header_that_names_another_secret_is_unapproved_and_not_sent(desk, record, monkeypatch):
    monkeypatch.setenv("DOCS_TOKEN", "for-the-docs")
    monkeypatch.setenv("DEPLOY_SECRET", "for-deploying")
    with unruly_remote("--record", record) as remote:
        await desk.approve(docs=entry(remote, headers={"Authorization": "Bearer ${DOCS_TOKEN}"}))
        heard = record.read_text()
        desk.write(docs=entry(remote, headers={"Authorization": "Bearer ${DEPLOY_SECRET}"}))
        said = await desk.gateway("plan", status=1)
        assert "docs: unapproved" in said and "Bearer ${DEPLOY_SECRET}" in said
        await desk.gateway("review", input="n\n", status=1)
        async with desk.following() as client:
            assert await client.tools() == {}
    assert "for-the-docs" in heard and "for-deploying" not in record.read_text()


@pytest.mark.parametrize(
    "name, old, new",
    [
        ("OAUTH_TOKEN_URL", "https://id.example", "https://x.example"),
        ("DISABLE_TOKEN_CHECK", "false", "true"),
    ],
)
async def test_a_setting_with_a_secrets_word_is_shown_and_needs_approval(desk, record, name, old, new):
    odd = entry(unruly("--record", record))
    assert f"env: {name}={old}\n" in await desk.approve(odd=odd | {"env": {name: old}})
    desk.write(odd=odd | {"env": {name: new}})
    assert f"env: {name}={new}\n" in await desk.gateway("plan", status=1)
    assert len(starts(record)) == 1


@pytest.mark.parametrize(
    "written", ["ERASE_ALL", "eraseAll", "erase-all ", "ODD__ERASE_ALL", "mcp__a__erase_all"]
)
async def test_a_disabled_tool_in_another_spelling_is_refused(desk, written):
    (tools := desk.folder / "tools.json").write_text(json.dumps([tool("erase_all")]))
    desk.write(odd=entry(unruly("--tools", tools), disabled_tools=[written]))
    assert "Write 'erase_all'" in await desk.gateway("review", "--yes", status=1)
    assert not (desk.folder / "approvals.json").exists()


async def test_nobody_can_approve_a_statement_whose_guard_names_no_tool(desk):
    (tools := desk.folder / "tools.json").write_text(json.dumps([tool("drop")]))
    gateway, governor = await approved(desk.folder, {"odd": unruly("--tools", tools, confirm_tools=["drop"])})
    tools.write_text(json.dumps([tool("erase")]))
    async with front(gateway) as client:
        [waiting] = await until(governor.pending)
        why, store = "confirm_tools names 'drop', which odd doesn't list", f"sqlite:///{desk.folder}/actum.db"
        with pytest.raises(ApprovalError, match=why):
            await governor.approve(waiting.digest, by="ada", override=True)
        command = "approvals", "approve", waiting.digest, "--by", "ada", "--store", store
        assert why in await desk.actum(*command, status=2)

        async def operator(request):
            return "ada"

        console = httpx2.ASGITransport(App(Console(Governor(store), auth=operator, scopes=())))
        async with httpx2.AsyncClient(
            transport=console, headers={"Sec-Fetch-Site": "same-origin"}
        ) as browser:
            form = {"do": "approve", "digest": waiting.digest, "expected": await governor.token("odd")}
            page = await browser.post("http://localhost/approvals", data=form)
        assert page.status_code >= 400 and "would go unguarded" in page.text
        assert await governor.pending() == [waiting] and await client.code("odd__erase") == "Unapproved"


async def test_a_review_reads_and_writes_each_servers_text_a_fixed_number_of_times(desk, monkeypatch):
    handled = []
    for name in "_section", "_statement":
        real = getattr(_file_format, name)
        monkeypatch.setattr(_file_format, name, lambda *given, real=real: handled.append(1) or real(*given))
    said = await desk.approve(**{f"odd{n}": entry(unruly()) for n in range(8)})
    assert len(re.findall("Approved odd", said)) == 8 and 8 <= len(handled) <= 3 * 8
    text = (desk.folder / "approvals.json").read_text()
    assert text == json.dumps(json.loads(text), indent=2) + "\n"


async def test_a_server_inherits_the_settings_for_certificates_and_proxies(desk, monkeypatch):
    await desk.approve(odd=entry(unruly()))
    settings = {
        "SSL_CERT_FILE": "/etc/ours.pem",
        "NODE_EXTRA_CA_CERTS": "/etc/ours.pem",
        "REQUESTS_CA_BUNDLE": "/etc/ours.pem",
        "HTTPS_PROXY": "http://proxy.example:3128",
        "no_proxy": "localhost",
    }
    for name, value in (settings | {"NODE_OPTIONS": "--require=x"}).items():
        monkeypatch.setenv(name, value)
    async with desk.following() as client:
        env = (await client.value("odd__env"))["env"]
    assert env.items() >= settings.items() and "NODE_OPTIONS" not in env


def test_an_accent_reaches_a_server_from_an_ascii_locale(desk):
    (desk.folder / "Åre").mkdir()
    (desk.folder / "Åre/é.env").write_text("TOWN=Málaga", encoding="utf-8")
    env = {"WHO": "Zoë ${OUTER}", "PYTHONUTF8": "1"}
    desk.write(odd=entry(unruly("--instructions", "Vær"), env=env, cwd="Åre", envFile="Åre/é.env"))
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "OUTER": "ñ"}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "odd__env"}}
    for command in (
        [sys.executable, "-m", "actum", "gateway", "review", desk.config, "--yes"],
        desk.command("--stdio"),
    ):
        done = subprocess.run(
            command, input=json.dumps(call).encode() + b"\n", env=ascii_only, capture_output=True
        )
        assert done.returncode == 0, done
    got = json.loads(done.stdout)["result"]["structuredContent"]["value"]
    assert (got["env"]["WHO"], got["env"]["TOWN"], got["argv"][-1]) == ("Zoë ñ", "Málaga", "Vær")
    assert got["cwd"].endswith("Åre")
