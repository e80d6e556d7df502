"""The console, in a real browser and behind a host's own auth."""

import asyncio
from random import Random

import httpx2
import pytest
from playwright.async_api import expect
from starlette.responses import HTMLResponse

from actum.app import App
from actum.governance import Console, Governor
from actum.mcp import McpServer
from tests.governance import fleet
from tests.governance.browsing import by_cookie, chromium, console, follow, press
from tests.governance.world import (
    admitted,
    approve_live,
    bound,
    events,
    governed,
    refused,
    unwritable,
)
from tests.support.servers import serving
from tests.support.waiting import until

HTML = '<img src=x onerror="document.title=1"><script>document.title=1</script></td></table><b>bold</b>'


async def test_an_operator_reviews_approves_and_revokes_in_a_browser(governor, sqlite_url):
    weather = governed(governor)
    async with (
        weather as client,
        McpServer().offer("public", bound(weather, "Old.")) as view,
        console(sqlite_url) as url,
        chromium() as browser,
    ):
        await approve_live(governor)
        await view.update(bound(weather, f"{HTML}\u202e"))
        page, requested = await browser.new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        await page.goto(url)
        assert (await page.title(), requested) == ("(1) Actum approvals", [url])
        await follow(page, "Review weather")
        await expect(page.locator(".plus .text")).to_contain_text("</script></td></table><b>bold</b>")
        await expect(page.locator(".minus .text")).to_have_text('"Old."')
        await expect(page.locator(".hidden")).to_have_text("\\u202e")
        assert await page.locator("img, script, b").count() == 0
        assert requested == [url, page.url]

        await page.get_by_label("Your name").fill("Åse <i>")
        await page.get_by_role("button", name="Approve").click()
        await expect(page.get_by_text("Nothing is waiting.")).to_be_visible()
        await follow(page, "Audit trail")
        await expect(page.locator(".audit tr").nth(1)).to_contain_text("Åse <i>")
        await until(lambda: admitted(client))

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
        await follow(page, "weather")
        await page.get_by_text("Revoke…").click()
        await page.get_by_label("Your name").fill("ops")
        await page.get_by_label("Reason").fill("leaks")
        await press(page, "Revoke weather")
        await expect(page.get_by_role("status")).to_contain_text("leaks")
        await follow(page, "Overview")
        await expect(page.locator("#services .approval-state")).to_have_text("revoked")
        await until(lambda: refused(client))

        await follow(page, "weather", (await governor.statement("weather")).digest[:15])
        assert "ops" not in page.url.replace(url, "")  # A link that is copied carries nobody's name.
        await expect(page.get_by_label("Your name")).to_have_value("ops")
        await page.get_by_label("Your name").fill("Åse")
        await page.get_by_role("button", name="Approve").click()
        await expect(page.get_by_role("alert")).to_contain_text("revoked by ops (leaks)")
        await expect(page.get_by_role("alert")).to_contain_text("tick “Override the revocation”")
        await expect(page.get_by_label("Your name")).to_have_value("Åse")
        await page.get_by_label("Override the revocation").check()
        await page.get_by_role("button", name="Approve").click()
        await until(lambda: admitted(client))


async def test_the_command_needs_its_token_and_its_own_host(governor, sqlite_url):
    async with console(sqlite_url) as url, httpx2.AsyncClient(timeout=30) as http:
        assert url.startswith("http://127.0.0.1:")
        page = await http.get(url)
        assert (page.status_code, page.headers["cache-control"]) == (200, "no-store")
        assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
        for wrong in (url.partition("?")[0], url[:-1], url + "é"):
            assert (await http.get(wrong)).status_code == 403
        assert (await http.get(url, headers={"Host": "rebound.example.test"})).status_code == 403


async def test_a_mounted_console_needs_the_scope_and_signs_with_the_hosts_identity(governor):
    async with (
        governed(governor) as client,
        serving(App(Console(governor, auth=by_cookie))) as url,
        httpx2.AsyncClient(base_url=url) as http,
    ):
        form = {"do": "approve", "digest": (await governor.statement("weather")).digest, "by": "someone else"}
        form["expected"] = await governor.token("weather")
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
        newest = (await http.get("/approvals?show=trail")).text
        older = (await http.get("/approvals?show=trail&before=11")).text
        assert "person-11-" in newest and "person-10-" not in newest and "before=11" in newest
        assert "person-10-" in older and "person-11-" not in older and "before=" not in older
        digest = (await in_file.statement("weather")).digest
        page = (await http.get(f"/file?show=review&statement={digest}")).text
        assert "Read a city" in page and "<button" not in page
        page = (await http.get("/file?show=service&service=weather")).text
        assert "read-only" in page and "<button" not in page


@pytest.fixture
async def http(journal):
    """A signed-in client of a console over `journal`, in which `shop` waits."""
    fleet.write(journal, [fleet.report(fleet.statement("shop", "v1"))])
    async with (
        serving(App(Console(Governor(journal), auth=by_cookie))) as url,
        httpx2.AsyncClient(base_url=url, headers={"Cookie": "user=ops", "Origin": url}) as http,
    ):
        yield http


@pytest.mark.parametrize("do", ["approve", "dismiss", "withdraw", "revoke"])
async def test_a_form_without_a_token_decides_nothing(http, journal, do):
    form = {"do": do, "name": "shop", "digest": fleet.statement("shop", "v1").digest}
    answer = await http.post("/approvals", data=form)
    assert answer.status_code == 409 and "out of date" in answer.text
    assert await events(Governor(journal)) == ["statement"]


@pytest.mark.parametrize("do", ["approve", "dismiss", "revoke"])
async def test_a_form_that_is_posted_twice_decides_once_and_both_posts_get_the_result(http, journal, do):
    governor = Governor(journal)
    form = {"do": do, "name": "shop", "expected": await governor.token("shop")}
    if do != "revoke":
        form["digest"] = fleet.statement("shop", "v1").digest
    answers = await asyncio.gather(*(http.post("/approvals", data=form) for _ in range(2)))
    assert [each.headers["location"] for each in answers] == ["?show=result&record=2"] * 2
    assert len(await governor.audit()) == 2
    assert (await http.post("/approvals", data=form, headers={"Cookie": "user=ana"})).status_code == 409


async def test_any_query_or_form_gets_a_page_and_decides_nothing(http, journal):
    random, digest = Random(11), fleet.statement("shop", "v1").digest
    values = ["", "0", "1", "-1", "9" * 18, "9" * 5000, "٣", "²", "\0", "shop", "approval", digest, HTML]
    keys = ["service", "statement", "record", "event", "who", "before", "after", "full", "unfold", "signed"]
    for _ in range(150):
        query = {key: random.choice(values) for key in random.sample(keys, 3)}
        query["show"] = random.choice(["overview", "service", "review", "trail", "result", "other"])
        page = await http.get("/approvals", params=query)
        assert page.status_code in (200, 404) and "<img" not in page.text, query
    for _ in range(60):
        form = {key: random.choice(values) for key in ("name", "digest", "reason", "override")}
        form["do"] = random.choice(["approve", "dismiss", "withdraw", "revoke", HTML])
        page = await http.post("/approvals", data={**form, "expected": random.choice(values[2:])})
        assert page.status_code == 409 and "Nothing was" in page.text and "<img" not in page.text, form
    assert await events(Governor(journal)) == ["statement"]


async def test_a_result_page_reports_only_a_decision_that_the_journal_has(http):
    for record in ("0", "1", "2", ""):
        assert (await http.get(f"/approvals?show=result&record={record}")).status_code == 404


async def test_a_store_that_fails_hands_the_form_back(http, journal):
    form = {"do": "revoke", "name": "shop", "reason": "a long story", "expected": "0"}
    with unwritable(journal):
        page = await http.post("/approvals", data=form)
    assert page.status_code == 503
    assert "The store did not confirm this" in page.text and "a long story</textarea>" in page.text


async def test_a_browser_is_refused_with_a_page_that_does_not_name_the_store(http, journal):
    page = await http.get("/approvals", headers={"Cookie": "user=customer", "Accept": "text/html"})
    assert (page.status_code, page.headers["content-type"]) == (403, "text/html; charset=utf-8")
    assert "needs the scope actum:approve" in page.text and journal.rpartition("/")[2] not in page.text
    page = await http.post("/approvals", content=b"x" * (2**20 + 1), headers={"Accept": "text/html"})
    assert page.status_code == 413 and "shorten what you typed" in page.text


def test_a_console_cannot_be_left_open(sqlite_url):
    with pytest.raises(TypeError, match="needs auth"):
        Console(Governor(sqlite_url), auth=None)
