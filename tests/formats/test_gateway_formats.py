"""A gateway's files and its record of accepted approvals, as they were written. Never regenerate them."""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from actum.governance._store.accepted import record_path
from actum.http import Bearer
from tests.gateway.desk import Desk, entry
from tests.gateway.servers import UNRULY, unruly
from tests.support.web import verify

KEPT = Path(__file__).parent


@pytest.fixture
def kept(monkeypatch, tmp_path):
    """Puts a gateway's file and its approvals in a folder."""
    monkeypatch.setenv("KEPT_PYTHON", sys.executable)
    monkeypatch.setenv("KEPT_SERVER", UNRULY[-1])

    def copy(config, approvals):
        desk = Desk(tmp_path)
        shutil.copy(KEPT / config, desk.config)
        shutil.copy(KEPT / approvals, tmp_path / "approvals.json")
        return desk

    return copy


def keep_record(desk, more=""):
    path = record_path(desk.folder / "approvals.json")
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript((KEPT / "accepted-v1.sql").read_text(encoding="utf-8") + more)


async def test_a_stored_approval_still_covers_its_launch_keys_and_text(kept):
    desk = kept("gateway-literal-v1.json", "gateway-two-entries-v2.json")
    async with desk.following() as client:
        assert await client.value("odd__echo", a=1) == {"a": 1}
    assert "It is approved." in await desk.gateway("review")
    assert (desk.folder / "approvals.json").read_bytes() == (
        KEPT / "gateway-two-entries-v2.json"
    ).read_bytes()


async def test_an_approval_that_left_out_a_secrets_reference_opens_whole_and_the_review_says_why(kept):
    desk = kept("gateway-v1.json", "gateway-approvals-v2.json")
    assert "Vær grei." in await desk.actum("approvals", "show", "83ffa3b8", "--store", desk.store)
    why = "  Its last approval left out the value of API_KEY, which is now covered.\n"
    assert why in await desk.gateway("plan", status=1)
    said = await desk.gateway("review", "--yes")
    assert why in said and "Launch changed.\n  Its launch has changed.\n\n" in said
    async with desk.following(auth=Bearer(verify)) as client:
        assert await client.as_("ada").value("kept_echo", a=1) == {"a": 1}


async def test_a_record_of_accepted_approvals_still_holds_its_approvals_revocations_and_rates(kept):
    desk = kept("gateway-literal-v1.json", "gateway-two-entries-v2.json")
    keep_record(desk)
    desk.config.write_text(desk.config.read_text().replace("100/minute", "200/minute"))
    said = await desk.gateway("review", input="y\n")
    assert "from 100/minute to 200/minute" in said and "It is approved." in said
    desk.write(old=entry(unruly()))
    assert "It was revoked" in await desk.gateway("review", "--yes", status=1)


async def test_a_record_from_a_later_release_is_refused(kept):
    desk = kept("gateway-literal-v1.json", "gateway-two-entries-v2.json")
    keep_record(desk, "PRAGMA user_version = 2;")
    assert "version 2" in await desk.gateway("review", "--yes", status=2)
