"""A server that writes wherever it shouldn't."""

import asyncio
import atexit
import os
import subprocess
import sys

from actum import action, contract, current_call

print("noise at import")
atexit.register(print, "noise at exit")
released = asyncio.Event()


@contract("noisy")
class Noisy:
    @action
    async def noise(self) -> str:
        """Print in every way, and say what a child process reads."""
        print("noise from print")
        print("noise from the first stdout", file=sys.__stdout__)
        os.write(1, b"noise from write\n")
        child = "import sys; print('noise from a child'); sys.exit(len(sys.stdin.read()))"
        return f"child read {subprocess.run([sys.executable, '-c', child]).returncode}"

    @action
    async def hold(self, seconds: float = 600) -> str:
        """Wait to be released, or for some time."""
        try:
            await current_call().progress(1)
            print("holding")
            await asyncio.wait_for(released.wait(), seconds)
        except TimeoutError:
            pass
        finally:
            await asyncio.sleep(0.01)
            print(f"cleaned, cancelled={current_call().cancelled}")
        return "held"

    @action(cancellable=False)
    async def persist(self) -> str:
        """Like hold, whatever the caller does."""
        return await self.hold()

    @action
    async def size(self, text: str = "") -> int:
        """Count characters."""
        return len(text)


@contract("guarded")
class Guarded:
    @action(scopes=["admin"])
    async def whoami(self) -> str:
        """Name the caller."""
        return current_call().identity.subject
