"""What a digest covers. The pinned values are a promise: if one changes, users' approvals are void."""

import hashlib
import json
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field

from actum import ActionError, Service, action, contract
from actum.deploy import Managed
from actum.mcp import McpServer
from tests.governance.world import bound, governed


async def statement_of(governor, cls):
    Managed(cls, Service(cls, cls()), name="shop", governor=governor)
    return await governor.statement("shop")


async def test_a_digest_is_the_sha256_of_the_documented_json(governor):
    governed(governor)
    statement = await governor.statement("weather")
    text = json.dumps(statement.to_json(), sort_keys=True, separators=(",", ":"))
    assert statement.digest == "v1:" + hashlib.sha256(text.encode()).hexdigest()
    assert statement.digest == "v1:a4e697b22344186d9d6944d892b06cc8f5fc98d8dd1acb009a6b97f47d09876b"


class Speed(Enum):
    """How fast to ship."""

    SLOW = "slow"
    FAST = "fast"


class Line(BaseModel):
    """Én linje 🚚"""

    sku: Annotated[str, Field(pattern="^[A-Z]+$", description="Stock number")]
    price: Annotated[float, Field(gt=0, le=99.5)]
    tax: Decimal | None = None


class Folder(BaseModel):
    id: UUID
    made: datetime
    children: list["Folder"] = []


@contract("shop")
class Rich:
    @action(title="Ship", idempotent=True)
    async def ship(
        self, lines: list[Line], speed: Speed = Speed.SLOW, corner: tuple[int, int] = (2, 1)
    ) -> Folder:
        """Ship an order.

        Args:
            lines: What to ship.
        """

    @action(mcp=False)
    async def reindex(self) -> None:
        """No model sees this."""


async def test_the_digest_of_a_rich_contract_is_pinned(governor):
    statement = await statement_of(governor, Rich)
    assert [fact["name"] for fact in statement.facts["mcp/tools"]["contract"]] == ["ship"]
    assert statement.digest == "v1:e6a025bb99c428284b6f309ee6b7ae7cd3b48f684d476d96b1857aa939ddabb1"


async def test_the_order_of_actions_parameters_and_choices_does_not_matter(governor):
    @contract("shop")
    class One:
        @action
        async def find(self, kind: Literal["a", "b"], key: int | str) -> None:
            """Find."""

        @action
        async def list(self) -> None:
            """List."""

    @contract("shop")
    class Other:
        @action
        async def list(self) -> None:
            """List."""

        @action
        async def find(self, key: str | int, kind: Literal["b", "a"]) -> None:
            """Find."""

    assert await statement_of(governor, One) == await statement_of(governor, Other)


def shop(doc="Find.", about="A key", default=("a", "b"), result=int, error="Gone.", code="Gone", **options):
    async def find(self, key, required=default):
        return 1

    find.__doc__ = doc
    find.__annotations__ = {
        "key": Annotated[str, Field(description=about)],
        "required": tuple[str, ...],
        "return": result,
    }
    errors = [type(code, (ActionError,), {"__doc__": error})]
    return contract("shop")(type("Shop", (), {"find": action(errors=errors, **options)(find)}))


@pytest.mark.parametrize(
    "change",
    [
        {"doc": "Find.\u200b"},
        {"doc": "find."},
        {"about": "A  key"},
        {"default": ("b", "a")},
        {"result": float},
        {"error": "Gone!"},
        {"code": "Lost"},
        {"title": "Find"},
        {"tool_name": "search"},
        {"version": 2},
        {"read_only": True, "destructive": True},
        {"destructive": False},
        {"idempotent": True},
        {"open_world": False},
    ],
    ids=lambda change: next(iter(change)),
)
async def test_everything_that_a_model_sees_matters(governor, change):
    plain = await statement_of(governor, shop())
    assert (await statement_of(governor, shop(timeout=5))).digest == plain.digest
    assert (await statement_of(governor, shop(**change))).digest != plain.digest


async def test_a_servers_instructions_are_not_covered(governor):
    weather, digests = governed(governor), set()
    for instructions in ("Be brief.", "Be thorough."):
        async with McpServer(instructions=instructions).offer("public", bound(weather)):
            digests.add((await governor.statement("weather")).digest)
    assert len(digests) == 1
