"""The contract that the command-line tests call, in process and as a TARGET."""

import asyncio
import atexit
import enum
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from actum import ActionError, Service, action, contract, current_call, threaded


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Address(BaseModel):
    zip: str
    floor: int = 0


class Lost(ActionError):
    """The parcel is gone."""

    parcel: str


def say(word):
    print(word, file=sys.stderr, flush=True)


@contract("depot")
class Depot:
    """Parcels and where they go."""

    @action
    async def ship(
        self,
        code: str = "",
        qty: int = 1,
        weight: float = 1.5,
        price: Decimal = Decimal(0),
        dry_run: bool = False,
        insured: bool = True,
        speed: Speed = Speed.SLOW,
        size: Literal[1, 2, "any"] = 1,
        tags: list[str] = ["new"],
        ids: list[int] | None = None,
        corner: tuple[str, int] = ("a", 0),
        to: Address | None = None,
        stops: list[Address] = [],
        cap: int | None = 5,
        extra: Any = None,
        notify: str | list[str] = "",
        floors: list[int] | Literal["all"] = [],
        sender: Annotated[str, Field(alias="from")] = "",
    ) -> dict[str, Any]:
        """Send a parcel.

        - by land
        - by sea

        Args:
            code: The label's code.
        """
        return dict(current_call().arguments)

    @action
    async def clash(
        self,
        url: str,
        input: str = "",
        help: str = "",
        json: str = "",
        scope: str = "",
        cache: bool = False,
        no_cache: int = 0,
    ) -> dict[str, Any]:
        """Take fields that are named like options."""
        return dict(current_call().arguments)

    @action(errors=[Lost])
    async def track(self, parcel: str) -> Address:
        """Find a parcel."""
        if parcel == "lost":
            raise Lost(parcel=parcel)
        if parcel == "bomb":
            raise RuntimeError("it went off")
        return Address(zip=parcel)

    @action
    async def double(self, number: int, /) -> int:
        """Double a number."""
        return number * 2

    @action
    async def move(self, to: Address, /) -> str:
        """Move the depot."""
        return to.zip

    @action(scopes=["admin"])
    async def who(self) -> str:
        """Tell who calls."""
        return f"{current_call().identity.subject} on {current_call().surface}"

    @action(http=False, mcp=False)
    async def noisy(self, at_exit: bool = False) -> str:
        """Write to standard output in every way."""
        print("from print")
        os.write(1, b"from write\n")
        subprocess.run(["echo", "from child"], check=True)
        if at_exit:
            atexit.register(print, "from exit")
        return "result"

    @action
    async def count(self) -> str:
        """Report progress."""
        await current_call().progress(1, 2, "half\x1b]0;title\x07")
        await current_call().progress(2, 2)
        return "\u202eå\x9b"

    @action
    async def hang(self) -> None:
        """Wait, and when cancelled clean up until a line comes in."""
        try:
            say("started")
            await asyncio.Event().wait()
        finally:
            say("cleaning")
            await asyncio.to_thread(sys.stdin.readline)
            say("cleaned")

    @action
    @threaded
    def spin(self, takes_the_signal: bool = False) -> None:
        """Work on a thread until cancelled."""
        say("started")
        if takes_the_signal:
            time.sleep(0.05)  # Nothing can say that the main thread has fallen asleep.
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        while not current_call().cancelled:
            time.sleep(0.01)
        say("cleaned")

    @action(cancellable=False)
    async def pay(self) -> str:
        """Finish once a line comes in, whatever happens."""
        say("started")
        await asyncio.to_thread(sys.stdin.readline)
        return "paid"


@asynccontextmanager
async def open_depot():
    say("opened")
    yield Depot()
    say("closed")


service = Service(Depot, open_depot)
