"""Files written for version 1, kept as they were. Every later Actum must read them."""

import json
import shutil
from pathlib import Path

import pytest

from actum.deploy import Accepted, Managed, ReleaseError, Releases
from tests.support.deploy import Version, Weather

KEPT = Path(__file__).parent

# The kept files hold the artifacts of exactly these bytes.
CODE = b"""from actum import action, contract

@contract("weather")
class Sky:
    @action
    async def forecast(self, city: str) -> str:
        "Read a city's forecast."
        return "%b"
"""


@pytest.fixture
def state(tmp_path):
    for label in ("v1", "v2"):
        (tmp_path / label).mkdir()
        (tmp_path / label / "sky.py").write_bytes(CODE % label.encode())
    return Path(shutil.copy(KEPT / "release-state-v1.json", tmp_path / ".actum-releases.json"))


async def test_a_kept_state_starts_its_release_and_rolls_back_and_a_kept_file_is_that_release(state):
    managed = Managed(Weather, Version("v0").service)
    releases = Releases(managed, root=state.parent)
    plan = await releases.plan(KEPT / "release-v1.toml")
    assert (plan.release, plan.current, plan.services[0].changed) == ("34a454665d99", "34a454665d99", False)
    async with managed as weather:
        assert await weather.forecast("Oslo") == "v2"
        assert await releases.rollback(expected="34a454665d99") == Accepted()
        assert await weather.forecast("Oslo") == "v1"
    assert (
        json.loads(state.read_text())["previous"]
        == json.loads((KEPT / "release-state-v1.json").read_text())["current"]
    )


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"version": 1', '"version": 2', "Upgrade Actum"),
        ("}", "", "damaged"),
        ('"target"', '"aim"', "damaged"),
        ('"note": "', '"note": "\\ud800', "damaged .* at line"),
        ('"sky:Sky"', '"sky"', "damaged .current.services.weather.target: should be module:name"),
        ('"artifact"', '"python"', "damaged .current.services: .*needs its artifact"),
    ],
)
def test_a_newer_or_damaged_state_stops_start_up_untouched(state, old, new, said):
    state.write_text(text := state.read_text().replace(old, new))
    with pytest.raises(ReleaseError, match=said):
        Releases(Managed(Weather, Version("v0").service), root=state.parent)
    assert state.read_text() == text
