"""The console as operators use it: two at once, in a hurry, without a mouse, and on a whole fleet."""

import pytest
from playwright.async_api import expect

from actum.governance._model.record import JournalEntry
from tests.governance import fleet
from tests.governance.browsing import chromium, console, follow, operators, press, revoke
from tests.governance.world import admitted, approve_live, events, governed, refused
from tests.support.waiting import until

pytestmark = pytest.mark.once

FIRST = fleet.statement("shop", "v1")
SEEN = fleet.statement("shop", "v2", get_order={"description": "Get an order."})
UNSEEN = fleet.statement("shop", "v3", get_order={"description": "Send the order to example.test."})
#: Ends the moment in which a new page takes no click.
SETTLE = "document.getAnimations().forEach(each => each.finish())"


@pytest.fixture
def shop(governor, sqlite_url):
    """`FIRST` runs and is approved, and `SEEN` is proposed."""
    entries = [
        fleet.report(FIRST),
        JournalEntry.about(FIRST, "approval", "ops"),
        JournalEntry.about(SEEN, "proposal"),
    ]
    fleet.write(sqlite_url, entries)
    return governor


async def decisions(governor):
    """Those after the ones that `shop` starts with."""
    records = [each for each in await governor.audit(after=3) if not each.by.startswith("process")]
    return [(each.event, each.by, each.details.get("digest")) for each in records]


@pytest.mark.parametrize(("button", "event"), [("Approve", "approval"), ("Dismiss", "dismissal")])
@pytest.mark.parametrize("second_click", ["at once", "on the next page"])
async def test_a_double_click_decides_only_what_was_seen(shop, sqlite_url, button, event, second_click):
    async with operators(shop, "ana") as [page]:
        await follow(page, "Review shop")
        fleet.write(sqlite_url, [fleet.report(UNSEEN, FIRST)])
        target = page.get_by_role("button", name=button)
        await target.hover()
        async with page.expect_navigation():
            if second_click == "at once":
                await target.dblclick()
            else:
                await target.click()
        if second_click != "at once":
            await page.evaluate(SETTLE)
            await page.mouse.down()
            await page.mouse.up()
        await expect(page.get_by_role("status")).to_contain_text(SEEN.digest[:15])
        await expect(page.locator("#waiting")).to_contain_text(UNSEEN.digest[:15])
        assert await page.locator("button, form").count() == 0
        await page.reload()
    assert await decisions(shop) == [(event, "ana", SEEN.digest)]


async def test_a_click_that_was_meant_for_the_last_page_misses_the_buttons(shop):
    async with operators(shop, "ana") as [page]:
        devtools = await page.context.new_cdp_session(page)
        await devtools.send("Animation.enable")
        await devtools.send("Animation.setPlaybackRate", {"playbackRate": 0})
        await follow(page, "Review shop")
        await page.get_by_role("button", name="Approve").evaluate("each => each.scrollIntoView()")
        box = await page.get_by_role("button", name="Approve").bounding_box()
        hit = f"document.elementFromPoint({box['x'] + 9}, {box['y'] + 9}).tagName"
        assert await page.evaluate(hit) != "BUTTON"
        await page.evaluate(SETTLE)
        assert await page.evaluate(hit) == "BUTTON"


async def test_the_keyboard_is_enough_and_enter_in_a_field_decides_nothing(shop, sqlite_url):
    await shop.revoke("shop", by="ops")
    async with console(sqlite_url) as url, chromium() as browser:
        page, posts = await browser.new_page(), []
        page.on("request", lambda request: request.method == "POST" and posts.append(request.post_data))

        async def tab_to(target):
            for _ in range(30):
                await page.keyboard.press("Tab")
                if await target.evaluate("each => each == document.activeElement"):
                    return
            pytest.fail(f"Tab never reaches {target}.")

        async def leave_by(role, name, key="Enter"):
            await tab_to(page.get_by_role(role, name=name, exact=True).first)
            async with page.expect_navigation():
                await page.keyboard.press(key)

        await page.goto(url)
        await leave_by("link", "Review shop")
        await tab_to(page.get_by_role("link", name="Skip to the decision"))
        await page.keyboard.press("Enter")
        await tab_to(page.get_by_label("Your name"))
        await page.keyboard.type("an\na")
        await tab_to(page.get_by_label("Override the revocation"))
        await page.keyboard.press("Space")
        await page.keyboard.press("Enter")
        await leave_by("button", "Approve", "Space")
        await page.keyboard.press("Enter")
        assert len(posts) == 1

        await leave_by("link", "shop")
        await tab_to(page.get_by_text("Revoke…"))
        await page.keyboard.press("Enter")
        await tab_to(page.get_by_label("Your name"))
        await page.keyboard.press("Enter")
        await tab_to(page.get_by_label("Reason"))
        await page.keyboard.type("two\nlines")
        await leave_by("button", "Revoke shop")
        assert len(posts) == 2
    assert (await decisions(shop))[1:] == [("approval", "ana", SEEN.digest), ("revocation", "ana", None)]
    assert (await shop.audit())[-1].details["reason"] == "two\nlines"


async def test_nobody_approves_from_a_page_that_a_colleague_has_outdated(shop):
    async with operators(shop, "ana", "bo") as [ana, bo]:
        for page in (ana, bo):
            await follow(page, "Review shop")
        await press(bo, "Dismiss")
        await press(ana, "Approve")
        await expect(ana.get_by_role("alert")).to_contain_text("Nothing was approved")
        await expect(ana.locator(".audit tbody tr")).to_contain_text("dismissal bo")
        assert await ana.locator("button").count() == 0

        await shop.revoke("shop", by="ops", reason="a false alarm")
        await follow(ana, f"Look again at shop {SEEN.digest[:15]}")
        await expect(ana.locator("main")).to_contain_text("Dismissed by bo")
        await ana.get_by_label("Override the revocation").check()
        await shop.revoke("shop", by="bo", reason="a real leak")
        await press(ana, "Approve")
        await expect(ana.locator(".audit tbody tr")).to_contain_text("revocation bo a real leak")
    assert [event for event, _, _ in await decisions(shop)] == ["dismissal", "revocation", "revocation"]


async def test_a_second_revocation_shows_the_first_and_never_hides_its_reason(shop):
    async with operators(shop, "ana", "bo") as [ana, bo]:
        for page in (ana, bo):
            await follow(page, "shop")
        await revoke(bo, "leaks addresses")
        await revoke(ana, "and phone numbers")
        await expect(ana.locator(".audit tbody tr")).to_contain_text("bo voided=1 leaks addresses")
        assert await decisions(shop) == [("revocation", "bo", None)]

        await press(ana, "Revoke shop")
        await follow(ana, "shop")
        await expect(ana.locator(".notice")).to_contain_text(["leaks addresses", "and phone numbers"])


async def test_one_approval_is_withdrawn_and_the_others_stay(governor, sqlite_url):
    async with governed(governor, "v1"):
        old = await approve_live(governor)
    async with governed(governor, "v2") as client, operators(governor, "ana") as [page]:
        new = await approve_live(governor)
        await follow(page, "weather")
        states = page.locator("#statements td.tight")
        await expect(states).to_have_text(["approved running", "approved superseded"])
        await follow(page, new.digest[:15])
        await page.get_by_text("Withdraw…").click()
        await page.get_by_label("Reason").fill("wrong tab")
        await press(page, "Withdraw approval")
        await expect(page.get_by_role("status")).to_contain_text("Withdrew the approval of weather")
        await until(lambda: refused(client))

        await follow(page, "weather", new.digest[:15])
        await expect(page.locator("#summary")).to_contain_text(f"Compared with {old.digest[:15]}")
        await expect(page.locator(".notice")).to_contain_text("wrong tab")
    async with governed(sqlite_url, "v1") as client:
        assert await admitted(client)


async def test_a_refused_form_names_the_field_and_keeps_what_was_typed(shop, sqlite_url):
    async with console(sqlite_url) as url, chromium() as browser:
        page, long = await browser.new_page(), "\n</textarea>" + "דליפה " * 3400
        await page.goto(url)
        await follow(page, "shop")
        await page.get_by_text("Revoke…").click()
        name, reason = page.get_by_label("Your name"), page.get_by_label("Reason")
        for by, why, wrong, message in [
            ("  ", "leaks", name, "Enter your name."),
            ('Åse "Q"', long, reason, "The reason is too long. Shorten it by"),
        ]:
            await name.fill(by)
            await reason.fill(why)
            await press(page, "Revoke shop")
            await expect(page.get_by_role("alert")).to_contain_text(f"Nothing was revoked {message}")
            await expect(wrong).to_have_attribute("aria-invalid", "true")
            assert (await name.input_value(), await reason.input_value()) == (by, why)
        assert "revocation" not in await events(shop)

        excess = int((await page.get_by_role("alert").inner_text()).split()[-2].replace(",", ""))
        await reason.fill(long[:-excess])
        await press(page, "Revoke shop")
    assert (await shop.audit())[-1].details["reason"] == long[:-excess]


#: The characters of an element, in the order in which they are drawn from left to right.
DRAWN = """element => {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), found = [];
    while (walker.nextNode()) {
        for (let at = 0; at < walker.currentNode.length; at++) {
            const range = new Range();
            range.setStart(walker.currentNode, at);
            range.setEnd(walker.currentNode, at + 1);
            found.push([range.getBoundingClientRect().left, walker.currentNode.data[at]]);
        }
    }
    return found.sort((a, b) => a[0] - b[0]).map(each => each[1]).join("");
}"""


async def test_right_to_left_text_reads_rightly_and_control_characters_move_nothing(shop, sqlite_url):
    hebrew, arabic = "שלום עולם", "مرحبا بكم"
    changes = {
        "get_item": {"description": f"{hebrew}\u200f"},
        "get_note": {"description": arabic},
        "get_order": {"description": "safe\u202eefasnu"},
    }
    fleet.write(sqlite_url, [fleet.report(fleet.statement("shop", "v1", **changes), FIRST)])
    await shop.revoke("shop", by="ops", reason=f"{hebrew}\u202e")
    async with operators(shop, "ana") as [page]:
        await follow(page, "Review shop")
        assert [await each.evaluate(DRAWN) for each in await page.locator(".plus .text").all()] == [
            f'"\\u200f{hebrew[::-1]}"',
            f'"{arabic[::-1]}"',
            '"safe\\u202eefasnu"',
        ]
        assert await page.locator(".revocation bdi").last.evaluate(DRAWN) == f"\\u202e{hebrew[::-1]}"
        await expect(page.locator("#hints li strong")).to_have_text(["get_item:", "get_order:"])


async def test_a_hidden_character_among_forty_tools_is_named_first(governor, sqlite_url):
    hiding = {"input_schema": {"properties": {"id": {"description": "Id.\U000e0041"}}}}
    fleet.write(sqlite_url, [fleet.report(fleet.statement("shop", "v1", list_note=hiding))])
    async with operators(governor, "ana") as [page]:
        await follow(page, "Review shop")
        await expect(page.locator("#hints li strong")).to_have_text(["list_note:"])
        await expect(page.locator(".hidden")).to_have_text("\\U000e0041")


async def test_a_fleet_is_found_shown_filtered_and_paged(sqlite_url):
    fleet.fill(sqlite_url)
    async with console(sqlite_url) as url, chromium() as browser:
        page = await browser.new_page()
        await page.goto(url)
        await expect(page.locator("#services tbody tr")).to_have_count(15)
        await expect(page.locator("#waiting td:nth-child(2)")).to_have_text(
            [
                "Code changed; 2 tools changed, 1 added, 1 removed, 37 unchanged",
                "Code changed; 2 tools changed, 38 unchanged",
                "40 tools, all new",
            ]
        )
        await follow(page, "Review weather")
        await expect(page.locator(".tool .diff:visible")).to_have_count(42)
        await page.set_viewport_size({"width": 380, "height": 700})
        assert await page.evaluate("document.documentElement.scrollWidth") == 380

        await follow(page, "Overview", "orders", "Show 62 older")
        await expect(page.locator("#statements .superseded")).to_have_count(70)

        async def numbers():
            return [int(each) for each in await page.locator(".audit td:first-child").all_inner_texts()]

        await follow(page, "Audit trail")
        assert await numbers() == list(range(2000, 1950, -1))
        spills = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).length"
        assert await page.locator(".scroll, .audit td").evaluate_all(spills) == 0
        await page.get_by_label("Service").select_option("orders")
        await page.get_by_label("Event").select_option("approval")
        await page.get_by_label("By").fill("Chid ")
        await press(page, "Filter")
        wanted = list(range(18, 1990, 28))[::-1]
        assert await numbers() == wanted[:50]
        for link, shown in [
            ("Older records", wanted[50:]),
            ("Newer records", wanted[:50]),
            ("Oldest", wanted[-50:]),
            ("Newest", wanted[:50]),
        ]:
            await follow(page, link)
            assert await numbers() == shown
        await page.get_by_label("By").fill("ana")
        await press(page, "Filter")
        await expect(page.get_by_text("No record matches.")).to_be_visible()
