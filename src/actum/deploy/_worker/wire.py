"""What a host and its worker say to each other, on a private socket. Nothing here is pickled.

A frame is a kind, a call's number, a length and a body. The two ends may run different versions of
Actum, so the frame, START and REFUSED never change, and START names the version of the rest.
"""

import asyncio
import struct
from collections.abc import Callable
from typing import Any, NamedTuple, cast

VERSION = 2

# From the host.
START = 0  # {"version", "target", "contract", "key", "max_in_flight", "keys", "folder"}
CALL = 1  # A `CallHead`, a line break, the input.
CANCEL = 2  # The reason.
STOP = 3
# From the worker. Each CALL gets one RESULT or FAILURE, once its cleanup has ended.
REFUSED = 4  # {"incompatible", "why"}
READY = 5  # The schema of each action's result, by id, and "max_in_flight".
RESULT = 6  # The encoded result.
FAILURE = 7  # {"failure", "retry_after", "scopes", "phase", "ran"}
PROGRESS = 8  # [done, total, message]
LOG = 9  # [text, {"ref", "service", "action"}]
# Only for a CALL that came with credit: the bytes of ITEM frames that the worker may send before it must wait.
ITEM = 10  # From the worker: an encoded item of a stream.
CREDIT = 11  # From the host: how many more bytes it may send.
CHANGED = 12  # From the worker: the URI that its code gave to `resource_changed`.
FILE = 13  # From the worker, in place of RESULT: [name, media type, its path or null]. See files.py.
# Only for a CALL that runs a task.
SAVE = 14  # From the worker: a checkpoint. It sends the next one only after SAVED.
SAVED = 15  # From the host: that is stored.
WAITS = 16  # From the worker: whether the run waits for another task now.

WINDOW = 256 * 1024

_HEADER = struct.Struct("!BQI")


class CallFiles(NamedTuple):
    #: The path, the name and the media type of each of the call's files.
    given: list[tuple[str, str, str]]
    #: Where to put a `File` result.
    result: str
    #: Whether the worker may leave a result where it is, and name its path.
    may_name_path: bool


class CallHead(NamedTuple):
    """All of a call but its input."""

    action: str
    surface: str
    #: As `pack_identity` gives it.
    identity: Any
    wants_progress: bool
    trace: dict[str, str]
    #: The answers that were given, and their state.
    answers: tuple[Any, Any] | None
    #: For a stream, the first credit.
    credit: int | None
    key: str | None
    files: CallFiles | None
    #: For a run of a task: the task's id, and its checkpoint.
    task: tuple[str, str | None] | None
    #: An MCP client's name and version.
    client: dict[str, str] | None


def cost(item: bytes) -> int:
    """What an item takes of its call's credit. Even the smallest takes memory."""
    return len(item) + 64


class Channel(asyncio.Protocol):
    """Frames both ways. Those sent in one turn of the loop go out in one write."""

    def __init__(self, on_frame: Callable[[int, int, bytes], None], on_close: Callable[[], None]) -> None:
        self._on_frame = on_frame
        self._on_close = on_close
        self._loop = asyncio.get_running_loop()
        self._unread = bytearray()
        self._unsent: list[bytes] = []
        self.closed: asyncio.Future[None] = self._loop.create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set_result(None)
        self._on_close()

    def data_received(self, data: bytes) -> None:
        unread, at = self._unread, 0
        unread += data
        while len(unread) - at >= _HEADER.size:
            kind, number, length = _HEADER.unpack_from(unread, at)
            start = at + _HEADER.size
            if len(unread) < start + length:
                break
            at = start + length
            self._on_frame(kind, number, bytes(unread[start:at]))
        del unread[:at]

    def send(self, kind: int, number: int = 0, body: bytes = b"") -> None:
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent += (_HEADER.pack(kind, number, len(body)), body)

    def close(self) -> None:
        """Close once all that was sent has been written."""
        self._flush()
        self._transport.close()

    def abort(self) -> None:
        if not self.closed.done():
            self._transport.abort()

    def _flush(self) -> None:
        data, self._unsent = b"".join(self._unsent), []
        if data and not self._transport.is_closing():
            self._transport.write(data)
