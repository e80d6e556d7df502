"""What the protocol tells a transport to do about a message. `ToolCall` is beside the code that answers it."""

from dataclasses import dataclass
from typing import Any

from actum.mcp._protocol.messages import RequestId
from actum.mcp._protocol.results import ToolCall


@dataclass(slots=True)
class Reply:
    """Send this."""

    body: bytes
    status: int = 200
    #: The revision that it agrees on, if it answers an `initialize`. The client then hears of list changes.
    opens_session: str | None = None
    #: Whether the client of that session can be asked questions.
    may_ask: bool = False


@dataclass(slots=True)
class Listen:
    """Open a stream: send `first`, one of `changed` when that list changes, and `last` when the server ends it."""

    id: RequestId | None
    first: bytes | None
    changed: dict[str, bytes]
    last: bytes | None


@dataclass(slots=True)
class Cancel:
    """The client gives up this request."""

    id: RequestId


@dataclass(slots=True)
class Response:
    """The client answers a request of the server's. `result` is JSON, or empty if it could not."""

    id: RequestId
    result: bytes


@dataclass(slots=True)
class Batch:
    """Take all of these steps, and send their answers as one array."""

    steps: "list[Step]"
    identity: Any


Step = Reply | ToolCall | Listen | Cancel | Response | Batch | None
