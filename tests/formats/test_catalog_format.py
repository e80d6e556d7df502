"""A catalog that an earlier release wrote still compares with today's contract."""

import json
from pathlib import Path
from typing import Literal, Protocol

from pydantic import BaseModel

from actum import ActionError, SchemaErrorPolicy, action, contract
from actum.catalog import catalog, diff

KEPT = Path(__file__).parent / "catalog-v1.json"


class UnknownCity(ActionError, status=404):
    """There is no such city."""

    city: str


class BadRequest(ActionError, status=400):
    pass


class Region(BaseModel):
    name: str
    parts: list["Region"] = []


@contract("weather", schema_error=SchemaErrorPolicy(errors=[BadRequest], map=lambda _: BadRequest()))
class Weather(Protocol):
    @action(read_only=True, errors=[UnknownCity])
    async def forecast(self, city: str, days: int = 1, unit: Literal["C", "F"] | None = None) -> list[str]:
        """Read a city's forecast.

        Args:
            city: Its English name.
        """

    @action(version=2, http=False, mcp=False, scopes=["admin"])
    async def reindex(self, region: Region, /) -> None:
        """Index a region again."""


def test_the_kept_catalog_is_what_is_written_today():
    assert catalog(Weather) == json.loads(KEPT.read_text())


def test_the_kept_catalog_is_read_and_judged():
    kept, today = json.loads(KEPT.read_text()), catalog(Weather)
    assert diff(kept, today) == []
    today["actions"][0]["input"]["required"].append("days")
    assert [(each.action, each.breaking) for each in diff(kept, today)] == [("weather.forecast", True)]
