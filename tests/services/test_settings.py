import asyncio
from contextlib import asynccontextmanager, contextmanager

import pytest

from actum import ContractError, Overloaded, PerCall, Service
from tests.support.lab import Lab


@contextmanager
def transaction():
    yield


@asynccontextmanager
async def open_lab():
    yield Lab()


async def undecorated():
    yield Lab()


async def make_lab():
    return Lab()


def blocking(call, proceed):
    return None


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda: Service(Lab, open_lab()), "don't call it"),
        (lambda: Service(Lab, undecorated), "@asynccontextmanager"),
        (lambda: Service(Lab, make_lab), "@asynccontextmanager"),
        (lambda: Service(Lab, Service(Lab, Lab())), "a service already"),
        (lambda: Service(Lab, Lab(), resources=PerCall(transaction)), r"resources=\[...\]"),
        (lambda: Service(Lab, Lab(), resources=[transaction]), "Wrap it"),
        (lambda: Service(Lab, Lab(), interceptors=[blocking]), "async def"),
        (lambda: Service(Lab, Lab(), max_in_flight=0), "max_in_flight is 0"),
        (lambda: Service(Lab, Lab(), max_threads=None), "max_threads is None"),
        (lambda: Service(Lab, Lab(), artifact=2), "Give a string"),
        (lambda: PerCall(transaction()), "don't call it"),
        (lambda: PerCall(undecorated), "@asynccontextmanager"),
        (lambda: PerCall(make_lab), "@asynccontextmanager"),
    ],
)
def test_a_wrong_service_is_refused_when_it_is_built(build, says):
    with pytest.raises((TypeError, ValueError), match=says):
        build()


@pytest.mark.parametrize("opener", [transaction, lambda: Lab()])
async def test_an_opener_that_yields_no_implementation_is_told_to(opener):
    with pytest.raises(ContractError, match="yields the implementation"):
        await Service(Lab, opener).__aenter__()


async def test_1024_calls_may_be_in_flight_by_default():
    lab = Lab()
    async with Service(Lab, lab) as client:
        held = asyncio.gather(*(client.hold() for _ in range(1025)), return_exceptions=True)
        await lab.started.wait()
        lab.release.set()
        *admitted, last = await held
    assert (admitted, type(last)) == (["done"] * 1024, Overloaded)
