"""An `auth` that yields a database session commits only what succeeded, and before the caller is told so."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, contextmanager

import httpx2
import pytest
from fastapi import Depends, FastAPI, HTTPException
from mcp import Client, MCPError
from mcp.types import ElicitResult

from actum import Actions, Cancelled, Failed, Identity, Service, current_call
from actum.app import create_app
from actum.http import Dependency
from tests.support.servers import serving
from tests.support.web import browsing, request, send_and_leave, value


class Bank:
    """Its database refuses, at the commit, a row that belongs to any account but 1."""

    def __init__(self, folder, kind):
        self.path, self.thrown = folder / "bank.db", []
        self.written, self.closed = asyncio.Event(), asyncio.Event()
        with closing(sqlite3.connect(self.path)) as db:
            db.executescript(
                "CREATE TABLE accounts (id INTEGER PRIMARY KEY); INSERT INTO accounts VALUES (1);"
                "CREATE TABLE rows (account REFERENCES accounts DEFERRABLE INITIALLY DEFERRED);"
            )
        self.app = FastAPI()
        service = Service(self.actions(), keys=f"sqlite:///{folder}/keys.db")
        create_app(service, auth=self.auth(kind), sticky=True).install(self.app, errors=True)

    def rows(self):
        with closing(sqlite3.connect(self.path)) as db:
            return db.execute("SELECT count(*) FROM rows").fetchone()[0]

    def session(self):
        try:
            with closing(sqlite3.connect(self.path, check_same_thread=False)) as db, db:
                db.execute("PRAGMA foreign_keys = ON")
                yield db
        except sqlite3.IntegrityError:
            raise HTTPException(409) from None
        except Exception as error:
            self.thrown.append(error)
            raise

    def auth(self, kind):
        async def user(db=Depends(self.session)):
            return Identity("ada", claims={"db": Handle(db)})

        async def watched():
            try:
                yield
            finally:
                self.closed.set()

        async def outer(_=Depends(watched), found=Depends(user)):
            return found

        @asynccontextmanager
        async def own(request):
            async with asynccontextmanager(watched)():
                with contextmanager(self.session)() as db:
                    yield await user(db)

        return Dependency(outer) if kind == "dependency" else own

    def actions(self):
        bank = Actions("bank")

        def write(account=1):
            current_call().identity.claims["db"].db.execute("INSERT INTO rows VALUES (?)", (account,))
            self.written.set()

        @bank.action(idempotency_key=True)
        async def pay(account: int = 1, then: str = "return") -> str:
            """Write a row."""
            write(account)
            if then == "fail":
                raise Failed("No.")
            if then == "crash":
                raise KeyError("a secret")
            if then == "hang":
                await asyncio.Event().wait()
            return "paid"

        @bank.action
        async def each(account: int = 1, fail: bool = False) -> AsyncIterator[int]:
            """Write a row after the first item."""
            yield 1
            write(account)
            if fail:
                raise Failed("No.")

        @bank.action(confirm="Pay?")
        async def confirmed() -> None:
            """Write a row after a yes."""
            write()

        @bank.action(asks=True)
        async def asking() -> None:
            """Write a row, and then ask."""
            write()
            await current_call().ask("sure", "Sure?")

        return bank


class Handle(str):
    """A session that passes for an ordinary claim."""

    def __new__(cls, db):
        handle = super().__new__(cls, "db")
        handle.db = db
        return handle


@pytest.fixture(params=["dependency", "context manager"])
def bank(request, tmp_path):
    return Bank(tmp_path, request.param)


def call(surface, name="pay", headers=None, base="http://localhost", **arguments):
    return request(surface, name, arguments, headers, base=base, contract="bank")


async def test_a_success_is_committed_before_it_is_answered(bank, surface):
    seen = []

    async def watching(scope, receive, send):
        await bank.app(scope, receive, lambda message: (seen.append(bank.rows()), send(message))[1])

    async with browsing(watching) as client:
        seen.clear()
        assert value(await client.send(call(surface))) == "paid"
    assert set(seen) == {1}


@pytest.mark.parametrize(("then", "thrown"), [("fail", Failed), ("crash", KeyError)])
async def test_a_failure_is_thrown_in_and_the_caller_still_gets_it(bank, surface, then, thrown):
    async with browsing(bank.app) as client:
        got = await client.send(call(surface, then=then))
    assert ("Failed" if then == "fail" else "Internal") in got.text and "secret" not in got.text
    assert (bank.rows(), [type(each) for each in bank.thrown]) == (0, [thrown])


async def test_a_commit_that_fails_is_the_calls_failure(bank, surface, caplog):
    async with browsing(bank.app) as client:
        got = await client.send(call(surface, account=2))
    assert "Internal" in got.text and "paid" not in got.text
    assert bank.rows() == 0 and len(caplog.records) == 1


async def test_a_key_never_replays_a_success_whose_commit_failed(bank):
    async with browsing(bank.app) as client:
        for _ in range(2):
            got = await client.send(call("http", headers={"Idempotency-Key": "k"}, account=2))
            assert got.json()["code"] == "Internal"


@pytest.mark.parametrize(
    ("arguments", "last", "rows"),
    [({}, "end", 1), ({"fail": True}, "error", 0), ({"account": 2}, "error", 0)],
)
async def test_a_stream_ends_well_only_if_it_was_committed(bank, arguments, last, rows):
    async with browsing(bank.app) as client:
        got = await client.send(call("http", "each", **arguments))
    assert [line[7:] for line in got.text.splitlines() if line.startswith("event: ")] == ["item", last]
    assert bank.rows() == rows


async def test_a_caller_that_leaves_commits_nothing(bank, surface):
    async with serving(bank.app) as url:
        await send_and_leave(call(surface, base=url, then="hang"), bank.written)
        await asyncio.wait_for(bank.closed.wait(), 20)
    assert (bank.rows(), [type(each) for each in bank.thrown]) == (0, [Cancelled])


async def test_a_request_that_its_host_cancels_commits_nothing(bank, surface):
    async with browsing(bank.app) as client:
        sending = asyncio.create_task(client.send(call(surface, then="hang")))
        await bank.written.wait()
        sending.cancel()
        await asyncio.wait([sending])
    assert (bank.rows(), [type(each) for each in bank.thrown]) == (0, [Cancelled])


async def test_calls_in_a_batch_never_share_a_transaction(bank):
    def batch(*thens):
        params = [{"name": "pay", "arguments": {"then": then}} for then in thens]
        sent = [
            {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": p} for n, p in enumerate(params)
        ]
        headers = {"mcp-protocol-version": "2025-03-26"}
        return httpx2.Request("POST", "http://localhost/mcp", json=sent, headers=headers)

    async with browsing(bank.app) as client:
        assert "a request of its own" in (await client.send(batch("return", "fail"))).text
        assert "Failed" in (await client.send(batch("fail"))).text
        assert bank.rows() == 0
        assert "paid" in (await client.send(batch("return"))).text
        assert bank.rows() == 1


@pytest.mark.parametrize(
    ("mode", "name", "rows"), [("auto", "asking", 1), ("legacy", "confirmed", 1), ("legacy", "asking", 0)]
)
async def test_a_question_never_commits_a_handlers_work_twice(tmp_path, mode, name, rows):
    async def yes(context, params):
        return ElicitResult(action="accept", content={})

    bank = Bank(tmp_path, "dependency")
    async with serving(bank.app) as url, Client(f"{url}/mcp", mode=mode, elicitation_callback=yes) as client:
        try:
            succeeded = not (await client.call_tool(name)).is_error
        except MCPError:
            succeeded = False
    assert (succeeded, bank.rows()) == (bool(rows), rows)
