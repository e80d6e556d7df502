"""MCP's own names and its reader of messages, for code that speaks the protocol as a client."""

from actum.mcp._protocol.envelope import Envelope, Message, Params, members, object_of, read_answer
from actum.mcp._protocol.headers import Mirror, encode_value, mirrors_of
from actum.mcp._protocol.messages import (
    CAPABILITIES_KEY,
    INVALID_PARAMS,
    LEGACY,
    METHOD_NOT_FOUND,
    MODERN,
    UNSUPPORTED_VERSION,
    VERSION_KEY,
    notification,
)

__all__ = [
    "CAPABILITIES_KEY",
    "INVALID_PARAMS",
    "LEGACY",
    "METHOD_NOT_FOUND",
    "MODERN",
    "UNSUPPORTED_VERSION",
    "VERSION_KEY",
    "Envelope",
    "Message",
    "Mirror",
    "Params",
    "encode_value",
    "members",
    "mirrors_of",
    "notification",
    "object_of",
    "read_answer",
]
