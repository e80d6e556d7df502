"""A FastAPI shop that gains four actions, each declared once, on every surface."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Annotated

from fastapi import FastAPI
from pydantic import BaseModel, Field

from actum import ActionError, Identity, PerCall, Service, action, contract, current_call, threaded
from actum.app import create_app
from actum.deploy import Managed
from actum.governance import Governor
from actum.http import Bearer

# FOR THE DEMO ONLY. A real shop gives Bearer a Jwt(issuer=..., audience=..., jwks_url=...).
DEMO_TOKENS = {"demo-clerk": Identity("clerk"), "demo-manager": Identity("manager", ["orders:refund"])}
SETUP = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer TEXT, cents INTEGER, refunded_by TEXT);
INSERT OR IGNORE INTO orders VALUES (1, 'Ada', 4200, NULL), (2, 'Grace', 990, NULL);
"""
OrderId = Annotated[int, Field(ge=1, le=10**15, description="The order's number.")]


class Order(BaseModel):
    id: int
    customer: str
    cents: int
    refunded_by: str | None


class UnknownOrder(ActionError, status=404):
    """There is no such order."""

    id: int


class AlreadyRefunded(ActionError, status=409):
    """The order has been refunded before."""

    by: str


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(os.environ.get("SHOP_DB", "shop.db"))) as connection, connection:
        connection.row_factory = sqlite3.Row
        connection.executescript(SETUP)
        yield connection


db = PerCall(transaction)


@contract("orders")
class Orders:
    """The shop's orders."""

    @action(read_only=True)
    @threaded
    def search(self, customer: str = "", limit: Annotated[int, Field(ge=1, le=100)] = 20) -> list[Order]:
        """Find orders by a part of the customer's name."""
        query = "SELECT * FROM orders WHERE instr(lower(customer), lower(?)) ORDER BY id LIMIT ?"
        return [Order(**row) for row in db.get().execute(query, (customer, limit))]

    @action(read_only=True, errors=[UnknownOrder])
    @threaded
    def get(self, id: OrderId) -> Order:
        """Read one order."""
        return load(id)

    @action(scopes=["orders:refund"], errors=[UnknownOrder, AlreadyRefunded])
    @threaded
    def refund(self, id: OrderId) -> Order:
        """Refund an order in full."""
        query = "UPDATE orders SET refunded_by = ? WHERE id = ? AND refunded_by IS NULL"
        if not db.get().execute(query, (current_call().identity.subject, id)).rowcount:
            raise AlreadyRefunded(by=str(load(id).refunded_by))
        return load(id)

    @action(http=False, mcp=False)
    @threaded
    def reindex(self) -> None:
        """Rebuild the table's indexes."""
        db.get().execute("REINDEX orders")


def load(id: int) -> Order:
    if (row := db.get().execute("SELECT * FROM orders WHERE id = ?", (id,)).fetchone()) is None:
        raise UnknownOrder(id=id)
    return Order(**row)


async def verify(token: str) -> Identity | None:
    return DEMO_TOKENS.get(token)


# With a store named, no model sees or calls a tool until an operator has approved it.
governor = Governor(store) if (store := os.environ.get("ACTUM_STORE")) else None
orders = Managed(Orders, Service(Orders, Orders(), resources=[db]), governor=governor)

app = FastAPI(title="Shop")


@app.get("/hours")
def hours() -> str:
    """One of the routes that the shop had before."""
    return "9 to 5"


actions = create_app(orders, name="shop", version="1.0", auth=Bearer(verify))
actions.install(app)
