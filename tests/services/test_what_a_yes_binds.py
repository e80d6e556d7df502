"""A yes holds only for the caller's claims and the defaults that it was asked with."""

import itertools
from typing import Annotated

import httpx2
import pytest
from pydantic import Field

from actum import Actions, Identity, Service
from actum.app import create_app
from tests.support.servers import serving


def purging(days):
    shop = Actions("shop")

    @shop.action(confirm="Purge?")
    async def purge(days: Annotated[int, Field(default_factory=days)]) -> int:
        """Purge old rows."""
        return days

    return shop


async def run_with_changes(change):
    """The result and the number of questions, where `change` alters the settings while a person thinks."""
    settings, asked = {"days": 365}, []

    async def ask(question):
        asked.append(question)
        settings["days"] = change(settings["days"])
        return True

    async with Service(purging(lambda: settings["days"])).using(ask=ask) as client:
        return await client.purge(), len(asked)


async def test_a_default_that_the_text_does_not_show_is_asked_about_again_if_it_changed():
    assert await run_with_changes(lambda days: days) == (365, 1)
    assert await run_with_changes(lambda days: 7) == (7, 2)


async def test_a_default_that_follows_the_clock_does_not_ask_for_ever():
    assert await run_with_changes(lambda days: days + 1) == (367, 2)


async def test_a_default_that_is_new_each_time_is_asked_about_once():
    asked = []
    service = Service(purging(itertools.count().__next__))
    async with service.using(ask=lambda question: asked.append(question) or True) as client:
        await client.purge()
    assert len(asked) == 1


async def test_a_yes_from_one_workspace_does_not_count_in_another():
    claims, asked = {"workspace": "a"}, []

    async def ask(question):
        asked.append(claims["workspace"])
        claims["workspace"] = "b"
        return True

    async with Service(purging(lambda: 1)).using(identity=Identity("ada", claims=claims), ask=ask) as client:
        await client.purge()
    assert asked == ["a", "b"]


@pytest.mark.parametrize(("secret", "statuses"), [("", [428, 200, 428]), ("s" * 32, [503])])
async def test_only_a_shared_secret_makes_a_question_need_a_store(
    tmp_path, monkeypatch, caplog, secret, statuses
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    monkeypatch.setenv("ACTUM_SECRET", secret)
    async with serving(create_app(purging(lambda: 1))) as base, httpx2.AsyncClient(base_url=base) as http:
        answers = [first := await http.post("/api/actions/shop/purge", json={})]
        if first.status_code == 428:
            yes = {
                "Actum-State": first.json()["value"]["state"],
                "Actum-Answers": '{"confirm":{"action":"accept"}}',
            }
            answers += [await http.post("/api/actions/shop/purge", json={}, headers=yes) for _ in range(2)]
    assert [each.status_code for each in answers] == statuses
    assert "that keys= names" not in caplog.text
