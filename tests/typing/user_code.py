"""Code as a user writes it. A type checker must report each line marked `wrong`, and no other."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Protocol, assert_type

from actum import ActionError, Content, PerCall, Service, Text, action, contract, current_call, threaded
from actum.client import connect
from actum.deploy import Managed, Worker


class UnknownCity(ActionError, status=404):
    city: str


@contract("weather")
class Weather(Protocol):
    @action(read_only=True, errors=[UnknownCity])
    async def forecast(self, city: str, days: int = 1) -> list[str]:
        """Read a city's forecast."""
        ...

    @action
    async def chart(self) -> list[Content]:
        """Draw it."""
        ...


class Sky(Weather):
    async def forecast(self, city: str, days: int = 1) -> list[str]:
        await current_call().progress(1, 2, "halfway")
        raise UnknownCity(city=city)

    @threaded
    def chart(self) -> list[Content]:
        return [Text(text="sunny")]


class WrongResult(Sky):
    async def forecast(self, city: str, days: int = 1) -> int:  # wrong
        return days


class WrongParameter(Sky):
    async def forecast(self, city: int, days: int = 1) -> list[str]:  # wrong
        return []


class Unfinished(Weather):
    async def chart(self) -> list[Content]:
        return []


@asynccontextmanager
async def open_sky() -> AsyncIterator[Sky]:
    yield Sky()


@contextmanager
def transaction() -> Iterator[int]:
    yield 1


async def use() -> None:
    Unfinished()  # wrong
    UnknownCity(city=1)  # wrong
    UnknownCity(town="Oslo")  # wrong
    Service[Weather](Weather, "not an implementation")  # wrong
    assert_type(PerCall(transaction).get(), int)
    assert_type(PerCall(open_sky).get(), Sky)
    assert_type(Service(Weather, open_sky), Service[Weather])
    service = Service(Weather, Sky())
    async with service as weather:
        assert_type(await weather.forecast(city="Oslo"), list[str])
        await weather.forecast(city=1)  # wrong
        await weather.forecast(town="Oslo")  # wrong
    async with connect(Weather, "http://localhost/api/actions") as remote:
        assert_type(remote, Weather)
    async with Managed(Weather, Worker(Weather, "sky:Sky", root="."), name="weather").as_("ada") as managed:
        assert_type(managed, Weather)
    with service.blocking() as client:
        assert_type(client.call(Weather.forecast, city="Oslo"), list[str])
        client.call(Weather.forecast, city=1)  # wrong
