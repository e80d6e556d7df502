"""A kept secret, as it was written and under the name that it had. Never regenerate it."""

from pathlib import Path

import pytest

from actum._os.state import state_path
from actum.gateway import ConfigError
from actum.gateway._config.kept_secrets import KeptSecrets

KEPT = Path(__file__).with_name("secret-v1.json").read_bytes()
SECRETS = KeptSecrets(Path("/kept/actum-gateway.json"), "odd")


def keep(data):
    path = state_path() / "secrets/f52f8f2bd50fbfaf74e70cedf58fac5d.json"
    path.parent.mkdir(parents=True)
    path.write_bytes(data)


def test_a_secret_of_version_1_is_found_and_read():
    keep(KEPT)
    assert SECRETS.require("API_KEY") == "særlig hemmelig"


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (KEPT.replace(b": 1,", b": 2,"), "version 2. Upgrade"),
        (KEPT[:-9], "damaged. Run: actum gateway secret"),
    ],
)
def test_a_later_or_damaged_one_is_refused_without_its_value(data, said):
    keep(data)
    with pytest.raises(ConfigError, match=said) as raised:
        SECRETS.require("API_KEY")
    assert "rlig" not in str(raised.value)
