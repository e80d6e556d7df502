"""The console's command, and an operator's browser."""

import asyncio
import contextlib
import signal
import sys

from playwright.async_api import async_playwright

from actum import Identity, Unauthenticated
from actum.app import App
from actum.governance import Console
from tests.support.programs import program
from tests.support.servers import serving


@contextlib.asynccontextmanager
async def console(store=None, cwd=None):
    command = [sys.executable, "-m", "actum", "console", *(["--store", store] if store else [])]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE, cwd=cwd)
    try:
        yield (await process.stdout.readline()).decode().split()[-1]
    finally:
        process.send_signal(signal.SIGINT)
        await process.communicate()
    assert process.returncode == 0


@contextlib.asynccontextmanager
async def chromium():
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program("chromium")) as browser,
    ):
        yield browser


async def by_cookie(request):
    if "user" not in request.cookies:
        raise Unauthenticated("Sign in.")
    user = request.cookies["user"]
    return Identity(user, set() if user == "customer" else {"actum:approve"})


@contextlib.asynccontextmanager
async def operators(governor, *names):
    """A page for each operator, on the overview of one mounted console."""
    async with serving(App(Console(governor, auth=by_cookie))) as url, chromium() as browser:
        pages = []
        for name in names:
            context = await browser.new_context()
            await context.add_cookies([{"name": "user", "value": name, "url": url}])
            pages.append(await context.new_page())
            await pages[-1].goto(f"{url}/approvals")
        yield pages


async def follow(page, *names):
    for name in names:
        async with page.expect_navigation():
            await page.get_by_role("link", name=name, exact=True).first.click()


async def press(page, name):
    async with page.expect_navigation():
        await page.get_by_role("button", name=name).click()


async def revoke(page, reason):
    await page.get_by_text("Revoke…").click()
    await page.get_by_label("Reason").fill(reason)
    await press(page, "Revoke")
