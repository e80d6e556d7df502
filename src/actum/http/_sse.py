"""The format of server-sent events, for HTTP's streams and for MCP's. Clients read them with httpx2."""

from starlette.types import Message

from actum.http._wire import NO_STORE

MEDIA_TYPE = b"text/event-stream"
#: Proxies close a connection that stays silent for a minute or so. A stream sends `COMMENT` this often, in seconds.
KEEP_ALIVE = 15.0
COMMENT = b":\n\n"


def start() -> Message:
    """The ASGI message that begins a stream. Its last header stops nginx from holding events back."""
    headers = [(b"content-type", MEDIA_TYPE), NO_STORE, (b"x-accel-buffering", b"no")]
    return {"type": "http.response.start", "status": 200, "headers": headers}


def events(name: bytes, *data: bytes) -> bytes:
    """An event called `name` for each of `data`, which is JSON on one line."""
    opening = b"event: %b\ndata: " % name
    return b"%b%b\n\n" % (opening, (b"\n\n" + opening).join(data))
