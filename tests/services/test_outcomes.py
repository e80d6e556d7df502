import asyncio
import gc
import logging
import sys
import threading
import weakref

import pytest

from actum import (
    ActionError,
    Forbidden,
    Identity,
    Internal,
    Overloaded,
    SchemaErrorPolicy,
    Service,
    action,
    contract,
    current_call,
    threaded,
)
from actum.app import create_app
from actum.testing import http_client
from tests.support.actions import call, declare
from tests.support.lab import Lab, Refused


def raising(error, **options):
    async def run(self) -> None:
        raise error

    return declare(run, **options)


async def test_a_caller_gets_the_declared_error_itself():
    async with Service(Lab, Lab()) as lab:
        with pytest.raises(Refused) as caught:
            await lab.refuse("no")
    assert caught.value.to_json() == {
        "kind": "business",
        "code": "Refused",
        "message": "The lab said no.",
        "value": {"why": "no"},
    }


async def test_the_caller_learns_only_a_ref_and_the_log_has_the_rest(caplog):
    async with Service(Lab, Lab()) as lab:
        with pytest.raises(Internal) as caught:
            await lab.crash()
    [record] = caplog.records
    assert caught.value.to_json()["value"] == {"ref": record.ref}
    assert "hunter2" not in f"{caught.value} {caught.value.to_json()} {caught.value.__cause__}"
    assert (record.name, record.levelno, record.service, record.action) == (
        "actum",
        logging.ERROR,
        "lab",
        "lab.crash@1",
    )
    assert "hunter2" in caplog.text


@pytest.mark.parametrize(
    "error",
    [
        Refused(why="undeclared"),
        Overloaded("not the handler's to raise"),
        asyncio.CancelledError(),
        SystemExit(3),
        ExceptionGroup("x", [KeyError()]),
    ],
    ids=repr,
)
async def test_anything_undeclared_is_internal(error):
    with pytest.raises(Internal):
        await call(raising(error))


async def test_a_declared_error_with_a_wrong_field_is_internal():
    with pytest.raises(Internal):
        await call(raising(Refused(why=5), errors=[Refused]))


async def test_a_subclass_of_a_declared_error_goes_out_as_the_declared_one():
    class Secretive(Refused):
        password: str

    with pytest.raises(Refused) as caught:
        await call(raising(Secretive(why="no", password="x"), errors=[Refused]))
    assert type(caught.value) is Refused and vars(caught.value) == {"why": "no"}


async def test_a_handler_cannot_raise_a_policy_error():
    class Malformed(ActionError): ...

    @contract("c", schema_error=SchemaErrorPolicy(errors=[Malformed], map=lambda _: Malformed()))
    class Strict:
        @action
        async def run(self) -> None:
            """Raise it."""
            raise Malformed

    with pytest.raises(Internal):
        await call(Strict)


async def test_a_handler_may_refuse_but_another_services_refusal_is_not_ours():
    inner = raising(Forbidden("not yours"))
    for _ in range(2):
        with pytest.raises(Forbidden, match="not yours"):
            await call(inner)

    async def run(self) -> None:
        await call(inner)

    with pytest.raises(Internal):
        await call(declare(run))


@pytest.mark.parametrize(
    "identity", [None, object(), Identity("a", ["read"]), type("Text", (), {"scopes": "read overwrite"})()]
)
async def test_scopes_fail_closed_before_the_input_is_decoded(identity):
    async def run(self, n: int) -> None:
        sys.exit("the handler ran")

    cls = declare(run, scopes=["read", "write"])
    async with Service(cls, cls()).as_(identity) as client:
        with pytest.raises(Forbidden, match="write"):
            await client.run("not a number")


async def test_a_handler_knows_its_call():
    async def run(self, n: int) -> list[str]:
        now = current_call()
        return [now.identity.subject, now.action, now.surface, str(now.cancelled), str(dict(now.arguments))]

    cls = declare(run, scopes=["read"], version=3)
    async with Service(cls, cls()).as_(Identity("ada", ["read"])) as client:
        assert await client.run(1) == ["ada", "one.run@3", "python", "False", "{'n': 1}"]
    with pytest.raises(RuntimeError, match="outside a call"):
        current_call()


async def test_past_the_cap_a_call_is_refused_not_queued():
    lab = Lab()
    async with Service(Lab, lab, max_in_flight=1) as client:
        held = asyncio.create_task(client.hold())
        await lab.started.wait()
        with pytest.raises(Overloaded):
            await client.echo()
        lab.release.set()
        assert [await held, await client.echo("again")] == ["done", "again"]


async def test_an_error_with_its_own_constructor_crosses_a_wire():
    class Short(ActionError):
        missing: int

        def __init__(self, wanted, held):
            super().__init__(missing=wanted - held)

    async def run(self) -> None:
        raise type("VeryShort", (Short,), {})(5, 2)

    cls = declare(run, errors=[Short])
    async with http_client(cls, create_app(cls())) as client:
        with pytest.raises(Short) as caught:
            await client.run()
    assert caught.value.missing == 3


@pytest.mark.parametrize("waits", [False, True])
async def test_an_answered_call_is_freed_without_a_collection(waits):
    calls = []

    async def run(self) -> None:
        calls.append(weakref.ref(current_call()))
        if waits:
            await asyncio.sleep(0.001)

    gc.disable()
    try:
        await call(declare(run))
        assert [each() for each in calls] == [None]
    finally:
        gc.enable()


@pytest.mark.parametrize("error", [KeyError("secret"), StopIteration(), SystemExit(1)], ids=repr)
async def test_whatever_a_thread_raises_is_internal_and_its_thread_serves_on(error):
    @threaded
    def run(self, fails: bool) -> int:
        if fails:
            raise error
        return threading.get_ident()

    cls = declare(run)
    async with Service(cls, cls(), max_threads=1) as client:
        thread = await client.run(False)
        with pytest.raises(Internal):
            await client.run(True)
        assert await client.run(False) == thread
    assert thread not in [each.ident for each in threading.enumerate()]
