"""Tasks that a test steers through files in a folder. As a program, it runs them until its input closes."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from pydantic import BaseModel

from actum import Actions, File, Service, current_call, select
from actum._core.tasks.settings import TaskSettings

yard = Actions("yard")
LABEL = "v1"


class Size(BaseModel):
    pages: int


async def work(folder):
    """It notes each run in `runs`, and goes on once there is a file `go` or `go-<its process>`."""
    call, folder = current_call(), Path(folder)
    found = call.checkpoint
    await call.save(os.getpid())
    with (folder / "runs").open("a") as runs:
        runs.write(f"{os.getpid()} {found}\n")
    try:
        while not any((folder / name).exists() for name in ("go", f"go-{os.getpid()}")):
            await asyncio.sleep(0.01)
        await call.save(os.getpid())
    finally:
        (folder / f"left-{os.getpid()}").touch()
    return f"{LABEL} {os.getpid()}"


@yard.action(task=True, idempotent=True)
async def export(folder: str) -> str:
    "Export."
    return await work(folder)


@yard.action(task=True)
async def send(folder: str) -> str:
    "Send."
    return await work(folder)


@yard.action(task=True, idempotent=True)
def freeze(folder: str, process: int) -> int:
    "Stop that process, and give a result as soon as it goes on."
    if os.getpid() == process:
        os.kill(process, signal.SIGSTOP)
        Path(folder, "woke").touch()
    return os.getpid()


@yard.action(task=True, idempotent=True)
async def crash() -> None:
    "End the process."
    os._exit(3)


@yard.action(task=True)
async def delegate(url: str) -> int:
    "Wait for a task of the server there."
    from actum.client import connect

    async with connect(yard, url) as client:
        return await client.freeze("", 0)


@yard.action(task=True, confirm="Print {title}?", asks=True, idempotency_key=True)
async def report(title: str, cover: File) -> File:
    "Print."
    call = current_call()
    size = await call.ask("size", "How long?", Size)
    await call.progress(1, 1, "Printed")
    text = f"{cover.path.read_text()} {title} {size.pages} {call.identity.subject} {call.task_id}"
    return File.from_bytes(text.encode(), name="report.txt")


def service(url=None, lease=2.0, **options):
    settings = TaskSettings(url, files=os.environ.get("YARD_FILES"), lease=lease, poll=0.02)
    return Service(yard, tasks=settings, **options)


def served():
    return service(os.environ["YARD_STORE"], lease=8)


def selected():
    return select(served())


if __name__ == "__main__":
    with service(sys.argv[1]).blocking():
        sys.stdin.read()
