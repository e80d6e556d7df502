"""Swagger UI and Scalar in Chromium, with their assets from npm."""

import contextlib
import json
import re
from pathlib import Path

import pytest
from playwright.async_api import async_playwright, expect
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from actum.app import App
from actum.http import Bearer, Docs, HttpApi
from tests.support.programs import missing, program
from tests.support.servers import serving
from tests.support.web import Desk, verify

MODULES = Path(__file__).parent / "node_modules"
CDN = re.compile(r"https://cdn\.jsdelivr\.net/npm/(.+)@([\d.]+)/(.+)")
PATIENCE = 90_000


@contextlib.asynccontextmanager
async def opened(path, assets_url):
    """The page, behind a prefix. No request leaves loopback: the CDN's files come from npm's copies."""
    if not (MODULES / "swagger-ui-dist").is_dir():
        missing("run `npm install --no-package-lock --prefix tests/judges`")
    chromium, outside = program("chromium"), []
    api = HttpApi(Desk(), auth=Bearer(verify))
    shop = App(api, Docs(api, assets_url=assets_url))
    site = Starlette(routes=[Mount("/shop", shop), Mount("/assets", StaticFiles(directory=MODULES))])

    async def instead(route):
        asked = assets_url is None and CDN.fullmatch(route.request.url)
        if asked and json.loads((MODULES / asked[1] / "package.json").read_bytes())["version"] == asked[2]:
            await route.fulfill(
                path=MODULES / asked[1] / asked[3], headers={"Access-Control-Allow-Origin": "*"}
            )
        else:
            outside.append(route.request.url)
            await route.abort()

    async with (
        serving(site) as url,
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=chromium) as browser,
    ):
        page = await browser.new_page()
        page.set_default_timeout(PATIENCE)
        await page.route(lambda asked: not asked.startswith(url), instead)
        await page.goto(f"{url}/shop{path}")
        yield page
    assert outside == []


@pytest.mark.parametrize("assets_url", [None, "/assets"])
async def test_a_call_from_swagger_ui_succeeds(assets_url):
    async with opened("/docs", assets_url) as page:
        await page.get_by_role("button", name="Authorize", exact=True).click()
        await page.locator(".auth-container input").fill("ok-ada")
        await page.locator(".auth-container button.authorize").click()
        await page.locator(".auth-container button.btn-done").click()
        await page.get_by_text("Greet someone.").click()
        await page.get_by_role("button", name="Try it out").click()
        await page.locator("textarea.body-param__text").fill('{"name": "Ada"}')
        await page.get_by_role("button", name="Execute").click()
        await expect(page.locator(".live-responses-table")).to_contain_text('"Hello, Ada!"', timeout=PATIENCE)


@pytest.mark.parametrize("assets_url", [None, "/assets"])
async def test_scalar_shows_the_actions(assets_url):
    async with opened("/reference", assets_url) as page:
        await expect(page.get_by_role("heading", name="Greet someone.")).to_be_visible(timeout=PATIENCE)
