"""Swagger UI and Scalar in Chromium, with their assets from npm."""

import asyncio
import contextlib
import json
import re
import runpy
import subprocess
from pathlib import Path

import pytest
from fastapi import FastAPI
from playwright.async_api import async_playwright, expect
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from actum.app import App, create_app
from actum.http import Bearer, Docs, HttpApi
from tests.support.programs import missing, program
from tests.support.servers import serving
from tests.support.web import Desk, verify

MODULES = Path(__file__).parent / "node_modules"
CDN = re.compile(r"https://cdn\.jsdelivr\.net/npm/(.+)@([\d.]+)/(.+)")
PATIENCE = 90_000


def viewers():
    """npm's copies of the viewers, as an app."""
    if not all((MODULES / name).is_dir() for name in ("swagger-ui-dist", "@scalar/api-reference")):
        missing("run `npm install --no-package-lock --prefix tests/judges`")
    return StaticFiles(directory=MODULES)


@contextlib.asynccontextmanager
async def opened(path, assets_url):
    """The page, behind a prefix. No request leaves loopback: the CDN's files come from npm's copies."""
    chromium, outside = program("chromium"), []
    api = HttpApi(Desk(), auth=Bearer(verify))
    shop = App(api, Docs(api, assets_url=assets_url))
    site = Starlette(routes=[Mount("/shop", shop), Mount("/assets", viewers())])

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


@pytest.mark.parametrize("assets_url", [None, "/assets", "installed:"])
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


@contextlib.asynccontextmanager
async def offline(site, outside):
    """A page and the site's URL. `outside` gets each request for another server, none of which is sent."""
    async with (
        serving(site) as url,
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program("chromium")) as browser,
    ):
        page = await browser.new_page()
        page.set_default_timeout(PATIENCE)
        await page.route(lambda asked: not asked.startswith(url), outside)
        yield page, url


async def refuse(route):
    await route.abort()


async def test_with_no_internet_each_page_says_what_failed_and_links_the_document():
    async with offline(Starlette(routes=[Mount("/shop", create_app(Desk()))]), refuse) as (page, url):
        for link, file in ("Docs", "swagger-ui-bundle.js"), ("Reference", "standalone.js"):
            await page.goto(f"{url}/shop/")
            await page.get_by_role("link", name=link).click()
            await expect(page.get_by_role("alert")).to_contain_text(file)
            await expect(page.get_by_role("alert")).to_contain_text("assets_url")
            await page.get_by_role("link", name="OpenAPI document").click()
            await expect(page.locator("body")).to_contain_text("/api/actions/desk/greet")


async def test_the_shops_own_docs_page_needs_no_network(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_DB", str(tmp_path / "shop.db"))
    shop = runpy.run_path(str(Path(__file__).parents[2] / "examples/shop/shop.py"))
    async with offline(shop["app"], refuse) as (page, url):
        await page.goto(f"{url}/docs")
        await expect(page.get_by_text("Refund an order in full.")).to_be_visible(timeout=PATIENCE)


async def test_a_network_that_never_answers_still_leaves_the_link():
    held = []
    async with offline(create_app(Desk()), lambda route: held.append(route)) as (page, url):
        for path in "/docs", "/reference":
            await page.goto(url + path, wait_until="commit")
            await expect(page.get_by_role("link", name="OpenAPI document")).to_be_visible(timeout=PATIENCE)
        for route in held:
            await route.abort()


@pytest.mark.once
@pytest.mark.parametrize("prefix", ["", "/shop"])
async def test_offline_scalars_curl_example_runs(prefix):
    host, app = FastAPI(), create_app(Desk(), assets_url="/assets")
    host.mount("/assets", viewers())
    if prefix:
        host.mount(prefix, app)
    else:
        app.install(host)
    async with offline(host, refuse) as (page, url):
        await page.goto(f"{url}{prefix}/reference")
        example = await page.locator("code", has_text=re.compile("curl .*/greet")).first.inner_text()
        await expect(page.get_by_role("link", name="OpenAPI document", exact=True)).to_be_hidden()
        assert example.startswith(f"curl {url}{prefix}/api/actions/desk/greet ")
        program("curl")
        done = await asyncio.to_thread(subprocess.run, example, shell=True, capture_output=True, text=True)
        assert done.stdout == '"Hello, !"', done.stderr
