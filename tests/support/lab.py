"""A contract whose calls a test can hold, release and watch."""

import asyncio
import threading

from actum import ActionError, action, contract, current_call, threaded


class Refused(ActionError, status=409):
    """The lab said no."""

    why: str


@contract("lab", errors=[Refused])
class Lab:
    def __init__(self, answer="done"):
        self.answer = answer
        self.log = []
        self.started, self.release = asyncio.Event(), asyncio.Event()
        self.cleaning, self.may_clean, self.cleaned = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.may_clean.set()
        self.thread_started, self.thread_release = threading.Semaphore(0), threading.Event()

    @action(read_only=True)
    async def echo(self, text: str = "") -> str:
        """Give the text back."""
        return text

    @action
    async def refuse(self, why: str) -> None:
        """Raise the declared error."""
        raise Refused(why=why)

    @action
    async def crash(self) -> None:
        """Raise an undeclared error."""
        raise KeyError("hunter2")

    @action
    async def hold(self) -> str:
        """Wait to be released."""
        self.started.set()
        try:
            await self.release.wait()
            return self.answer
        finally:
            self.cleaning.set()
            await self.may_clean.wait()
            await asyncio.sleep(0)
            self.log.append("cancelled" if current_call().cancelled else "finished")
            self.cleaned.set()

    @action(cancellable=False)
    async def commit(self) -> str:
        """Like hold, whatever the caller does."""
        return await self.hold()

    @action(timeout=0.02)
    async def hurry(self) -> str:
        """Like hold, with a timeout."""
        return await self.hold()

    @action
    @threaded
    def block(self) -> bool:
        """Block a thread until released."""
        self.thread_started.release()
        self.thread_release.wait(60)
        self.log.append(f"thread saw cancelled={current_call().cancelled}")
        return True

    @action
    async def count(self, steps: list[float]) -> int:
        """Report each step as progress."""
        for step in steps:
            await current_call().progress(step, 10, f"step {step:g}")
        return len(steps)
