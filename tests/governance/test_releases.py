"""Governed releases, with real workers."""

import pytest

from actum.deploy import Accepted, Release, Releases
from actum.mcp import McpServer
from tests.governance.world import approve_live, bound, governed

CODE = """
from actum import action, contract

@contract("weather")
class Sky:
    @action
    async def forecast(self, city: str, days: int = 1) -> str:
        "The worker's own text, which no model sees."
        return {version!r}
"""


@pytest.fixture
def release(tmp_path):
    def write(version, *names):
        (tmp_path / version).mkdir()
        (tmp_path / version / "sky.py").write_text(CODE.format(version=version))
        tables = "".join(f'[services.{name}]\ntarget = "sky:Sky"\nroot = "{version}"\n' for name in names)
        return Release.parse(f"version = 1\n{tables}")

    return write


async def approve_pending(governor):
    return [await governor.approve(each.digest, by="ops") for each in await governor.pending()]


async def test_a_release_waits_for_every_names_approval_and_enters_the_journal(governor, release, tmp_path):
    weather, other = governed(governor), governed(governor, name="other")
    releases, v2 = Releases(weather, other, root=tmp_path), release("v2", "weather", "other")
    async with weather as client, other:
        await approve_pending(governor)
        assert (await releases.apply(v2, expected=None)).reason == "unapproved"
        assert await client.forecast(city="Oslo") == "v1"
        assert [each.name for each in await approve_pending(governor)] == ["other", "weather"]
        assert isinstance(await releases.apply(v2, expected=None, by="deployer"), Accepted)
        assert await client.forecast(city="Oslo") == "v2"
    last = (await governor.audit("weather"))[-1]
    assert (last.event, last.by, last.details["release"]) == ("release", "deployer", releases.current)


async def test_no_rollback_brings_revoked_code_back(governor, release, tmp_path):
    releases = Releases(weather := governed(governor), root=tmp_path)
    async with weather as client:
        for each in (release("v2", "weather"), release("v3", "weather")):
            await releases.apply(each, expected=releases.current)
            await approve_pending(governor)
            assert isinstance(await releases.apply(each, expected=releases.current), Accepted)
        await governor.revoke("weather", by="ops")
        await approve_live(governor, override=True)
        assert (await releases.rollback(expected=releases.current)).reason == "unapproved"
        assert await client.forecast(city="Oslo") == "v3"


async def test_a_release_of_a_closed_service_asks_for_the_statement_with_its_stored_views(
    governor, release, tmp_path
):
    releases, v2 = Releases(weather := governed(governor), root=tmp_path), release("v2", "weather")
    async with McpServer().offer("public", bound(weather)):
        await approve_live(governor)
    await releases.apply(v2, expected=None)
    await approve_pending(governor)
    assert isinstance(await releases.apply(v2, expected=None), Accepted)
