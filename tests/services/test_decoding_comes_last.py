"""A call's input is decoded once, and only when the call is about to run."""

import asyncio
from typing import Annotated

import pytest
from pydantic import AfterValidator

from actum import Actions, InvalidInput, Overloaded, Service
from actum.core import Invocation, Surface


@pytest.fixture
def events():
    return []


@pytest.fixture
def counter(events):
    def decoded(number):
        events.append(f"decode {number}")
        return number

    counter = Actions("counter")

    @counter.action
    async def count(number: Annotated[int, AfterValidator(decoded)]) -> int:
        "Count."
        events.append(f"run {number}")
        return number

    return counter


async def call(service, payload):
    return await service.call(Invocation(service.actions["counter.count@1"], payload, Surface("queue")))


async def test_calls_that_arrive_together_do_not_hold_their_arguments_together(counter, events):
    async with (service := Service(counter)).held():
        await asyncio.gather(call(service, b'{"number": 1}'), call(service, b'{"number": 2}'))
    assert events == ["decode 1", "run 1", "decode 2", "run 2"]


async def test_a_full_service_decodes_nothing(counter, events):
    async with (service := Service(counter, max_in_flight=1)).held():
        _, refused = await asyncio.gather(call(service, b'{"number": 1}'), call(service, b'{"number": 2}'))
    assert isinstance(refused.error, Overloaded)
    assert events == ["decode 1", "run 1"]


async def test_invalid_input_has_not_run_and_frees_its_place(counter):
    async with (service := Service(counter, max_in_flight=1)).held():
        refused = await call(service, b'{"number": "one"}')
        assert isinstance(refused.error, InvalidInput) and not refused.may_have_run
        assert (await call(service, b'{"number": 1}')).unwrap() == b"1"


async def test_a_call_that_opens_its_service_is_decoded_once(counter, events):
    service = Service(counter)
    await call(service, b'{"number": 1}')
    await service.lifetime.unpin()
    assert events == ["decode 1", "run 1"]
