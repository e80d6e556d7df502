"""A request as its method's handler gets it, and what the transport knows of the client that sent it."""

from typing import Any

from msgspec import Struct

from actum.mcp._protocol.envelope import Params
from actum.mcp._protocol.headers import Headers
from actum.mcp._protocol.messages import RequestId


class Sender(Struct):
    identity: Any
    #: None on stdio.
    headers: Headers | None = None
    #: Whether the endpoint authenticates its callers.
    is_private: bool = False
    #: Whether the client's next request will reach this process too.
    is_sticky: bool = True
    #: The revision that its session's `initialize` settled on, where that is known.
    agreed: str | None = None
    #: The `clientInfo` that it gave in that `initialize`, unchecked.
    client: object = None


class Request(Struct):
    """A request that has passed the rules of its era."""

    id: RequestId
    method: str
    params: Params
    meta: dict[str, Any]
    modern: bool
    revision: str
    sender: Sender
