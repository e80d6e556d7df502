"""A worker that runs whatever code a test sends it."""

import asyncio
import uuid
from typing import Any, Protocol

from actum import (
    action,
    contract,
)
from tests.support.deploy import UnknownCity
from tests.support.waiting import until

LAB = '''
import asyncio, os, re, subprocess, sys, time, logging
from decimal import Decimal
from pathlib import Path
from typing import Any
from actum import ActionError, Forbidden, action, contract, current_call

class UnknownCity(ActionError, status=404):
    city: str

class Flooded(ActionError):
    pass

@contract("lab", errors=[UnknownCity, Flooded])
class Lab:
    def __init__(self):
        self.met, self.cleaned = asyncio.Barrier(2), 0

    @action
    async def run(self, code: str) -> Any:
        """Run the body of an async function."""
        names = {**globals(), "self": self, "call": current_call()}
        exec("async def body():\\n" + "".join(f" {line}\\n" for line in code.splitlines()), names)
        return await names["body"]()

    @action
    async def count(self, value: Any) -> Any:
        """Looser here than in the host."""
        return value

    @action
    async def brief(self) -> None:
        """Only the host limits its time."""
        await asyncio.Event().wait()
'''


@contract("lab", errors=[UnknownCity])
class Lab(Protocol):
    @action
    async def run(self, code: str) -> Any:
        """Run the body of an async function in the worker."""
        ...

    @action
    async def count(self, value: Any) -> int:
        """Give the value back."""
        ...

    @action(timeout=0.05)
    async def brief(self) -> None:
        """Never end."""
        ...


async def started(lab, code, tmp_path):
    """A call, once it has run `begun()` in the worker."""
    flag = tmp_path / uuid.uuid4().hex
    task = asyncio.create_task(lab.run(f"begun = Path({str(flag)!r}).touch\n{code}"))
    await until(flag.exists)
    return task
