"""The console, in a real browser and behind a host's own auth."""

import asyncio
import contextlib
import signal
import sys

import httpx2
import pytest
from playwright.async_api import async_playwright, expect
from starlette.responses import HTMLResponse

from actum import Identity, Unauthenticated
from actum.app import App
from actum.governance import Console, Governor
from actum.mcp import McpServer
from tests.governance.world import admitted, approve_live, bound, events, eventually, governed, refused
from tests.support.programs import program
from tests.support.servers import serving

HTML = '<img src=x onerror="document.title=1"><script>document.title=1</script></td></table><b>bold</b>'


@contextlib.asynccontextmanager
async def console(store):
    command = [sys.executable, "-m", "actum", "console", "--store", store]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        yield (await process.stdout.readline()).decode().split()[-1]
    finally:
        process.send_signal(signal.SIGINT)
        await process.communicate()
    assert process.returncode == 0


async def test_an_operator_reviews_approves_and_revokes_in_a_browser(governor, sqlite_url):
    weather, chromium = governed(governor), program("chromium")
    async with (
        weather as client,
        McpServer().offer("public", bound(weather, "Old.")) as view,
        console(sqlite_url) as url,
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=chromium) as browser,
    ):
        await approve_live(governor)
        await view.update(bound(weather, f"{HTML}\u202e"))
        page, requested = await browser.new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        await page.goto(url)
        await expect(page.locator(".plus .text")).to_contain_text("</script></td></table><b>bold</b>")
        await expect(page.locator(".minus .text")).to_have_text('"Old."')
        await expect(page.locator(".hidden")).to_have_text("\\u202e")
        assert await page.locator("img, script, b").count() == 0
        assert (await page.title(), requested) == ("(1) Actum approvals", [url])

        await page.locator("article").get_by_label("Your name").fill("Åse <i>")
        await page.get_by_role("button", name="Approve").click()
        await expect(page.get_by_text("Nothing is waiting.")).to_be_visible()
        await expect(page.locator(".audit tr").nth(1)).to_contain_text("Åse <i>")
        await eventually(lambda: admitted(client))

        # Another site's form, even one that knows the token, is refused.
        form = f'<form method=post action="{url}"><input name=name value=weather><input name=by value=eve>'
        async with serving(
            HTMLResponse(f"{form}<button name=do value=revoke>Go</button>"), lifespan="off"
        ) as other:
            await page.goto(other)
            async with page.expect_response(url) as answer:
                await page.get_by_role("button").click()
            assert (await answer.value).status == 403
        assert "revocation" not in await events(governor)

        await page.goto(url)
        await page.get_by_text("Revoke…").click()
        await page.get_by_label("Your name").fill("ops")
        await page.get_by_label("Reason").fill("leaks")
        await page.get_by_role("button", name="Revoke weather").click()
        await expect(page.locator("#services .tag")).to_have_text("revoked")
        await eventually(lambda: refused(client))

        await page.get_by_label("Your name").fill("ops")
        await page.get_by_role("button", name="Approve").click()
        await expect(page.get_by_role("alert")).to_contain_text("revoked by ops (leaks)")
        await page.get_by_label("Your name").fill("ops")
        await page.get_by_label("Override the revocation").check()
        await page.get_by_role("button", name="Approve").click()
        await eventually(lambda: admitted(client))


async def test_the_command_needs_its_token_and_its_own_host(governor, sqlite_url):
    async with console(sqlite_url) as url, httpx2.AsyncClient(timeout=30) as http:
        assert url.startswith("http://127.0.0.1:")
        page = await http.get(url)
        assert (page.status_code, page.headers["cache-control"]) == (200, "no-store")
        assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
        for wrong in (url.partition("?")[0], url[:-1], url + "é"):
            assert (await http.get(wrong)).status_code == 403
        assert (await http.get(url, headers={"Host": "rebound.example.test"})).status_code == 403


async def by_cookie(request):
    if "user" not in request.cookies:
        raise Unauthenticated("Sign in.")
    user = request.cookies["user"]
    return Identity(user, {"actum:approve"} if user == "ops" else set())


async def test_a_mounted_console_needs_the_scope_and_signs_with_the_hosts_identity(governor):
    async with (
        governed(governor) as client,
        serving(App(Console(governor, auth=by_cookie))) as url,
        httpx2.AsyncClient(base_url=url) as http,
    ):
        form = {"do": "approve", "digest": (await governor.statement("weather")).digest, "by": "someone else"}
        for status, headers in [
            (401, {"Origin": url}),
            (403, {"Origin": url, "Cookie": "user=customer"}),
            (403, {"Cookie": "user=ops"}),
            (403, {"Origin": "null", "Cookie": "user=ops"}),
            (403, {"Sec-Fetch-Site": "cross-site", "Cookie": "user=ops"}),
        ]:
            assert (await http.post("/approvals", data=form, headers=headers)).status_code == status
        own = {"Origin": url, "Cookie": "user=ops"}
        assert (await http.get("/approvals", params=form, headers=own)).status_code == 200
        assert (await http.post("/approvals", content=b"\xff=%", headers=own)).status_code == 409
        assert (await http.post("/approvals", content=b"x" * 20_000, headers=own)).status_code == 413
        assert await refused(client)

        assert (await http.post("/approvals", data=form, headers=own)).status_code == 303
        assert await admitted(client)
        assert (await governor.audit())[-1].by == "ops"


async def test_the_audit_trail_is_paged_and_a_file_store_has_no_buttons(governor, file_url):
    governed(governor)
    for number in range(1, 61):
        await governor.revoke("weather", by=f"person-{number}-")
    in_file = Governor(file_url)
    app = App(Console(governor, auth=by_cookie), Console(in_file, auth=by_cookie, path="/file"))
    async with (
        governed(in_file),
        serving(app) as url,
        httpx2.AsyncClient(base_url=url, headers={"Cookie": "user=ops"}) as http,
    ):
        newest, older = (await http.get("/approvals")).text, (await http.get("/approvals?before=11")).text
        assert "person-11-" in newest and "person-10-" not in newest and "?before=11" in newest
        assert "person-10-" in older and "person-11-" not in older and "?before=" not in older
        page = (await http.get("/file")).text
        assert "Read a city" in page and "<button" not in page


def test_a_console_cannot_be_left_open(sqlite_url):
    with pytest.raises(TypeError, match="needs auth"):
        Console(Governor(sqlite_url), auth=None)
