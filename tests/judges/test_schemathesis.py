"""Two apps under schemathesis: no 5xx, and no answer that their documents don't describe."""

import asyncio
import sys

import pytest

from examples.shop.shop import app
from tests.judges import documents
from tests.support.servers import serving

# A refund asks first, and no schema can say which state the server would have signed.
# Nor can one say which of a task's questions are open.
SETTINGS = """
[[operations]]
include-path = "/api/actions/orders/refund"
checks.positive_data_acceptance.expected-statuses = ["2xx", 400, 404, 409, 422, 428]

[[operations]]
include-name = "POST /api/actions/orders/-/tasks/{task_id}"
checks.positive_data_acceptance.expected-statuses = ["2xx", 400, 404]
"""


async def judged(app, folder, examples):
    """The report of a run that passed."""
    async with serving(app) as url:
        judge = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json"),
            *("--seed", "1", "--max-examples", str(examples), "--checks", "all"),
            *("--phases", "examples,coverage,fuzzing", "--no-color"),
            *("--header", "Authorization: Bearer demo-manager"),
            cwd=folder,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        report = (await judge.communicate())[0].decode()
    assert judge.returncode == 0, report
    return report


async def test_the_shop_keeps_to_its_document(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_DB", str(tmp_path / "shop.db"))
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    assert "Tested: 14" in await judged(app, tmp_path, 40)


@pytest.mark.once
async def test_routes_and_uploads_keep_to_their_document(tmp_path):
    assert "Tested: 14" in await judged(documents.app, tmp_path, 15)
