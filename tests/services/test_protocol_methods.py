"""A Protocol's method serves if it has a real body, and is refused if it only declares."""

import runpy

import pytest

from actum import ContractError, Service

SOURCE = """
from typing import Protocol
from actum import action, contract

@contract("sums")
class Sums(Protocol):
    @action(description="Count.")
    async def count(self, n: int) -> int | str | None:
        {}

class Own(Sums): ...
"""


def implementation(body, folder):
    (folder / "sums.py").write_text(SOURCE.format(body))
    return runpy.run_path(str(folder / "sums.py"))["Own"]()


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("return 'one'", "one"),
        ("return 1", 1),
        ("return n", 5),
        ("return '''a\nb'''", "a\nb"),
        ("return None", None),
    ],
)
async def test_a_real_body_serves(body, result, tmp_path):
    async with Service(implementation(body, tmp_path)) as sums:
        assert await sums.count(5) == result


@pytest.mark.parametrize(
    "body",
    [
        "...",
        "pass",
        "'Count.'",
        "'Count.'; ...",
        "raise NotImplementedError",
        "raise NotImplementedError('No')",
    ],
)
def test_a_declaration_is_refused(body, tmp_path):
    with pytest.raises(ContractError, match="doesn't implement sums.count@1"):
        Service(implementation(body, tmp_path))


def test_a_body_whose_source_is_gone_is_not_guessed_at(tmp_path):
    own = implementation("...", tmp_path)
    (tmp_path / "sums.py").unlink()
    with pytest.raises(ContractError, match="source can't be read"):
        Service(own)
