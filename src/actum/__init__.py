"""Declare typed actions once; serve them over HTTP, as MCP tools, as an LLM toolkit and as a command line."""

from actum.contracts._content import Audio, Content, EmbeddedResource, Image, Text
from actum.contracts._declare import action, contract
from actum.contracts._errors import ActionError, ContractError, SchemaErrorPolicy, SchemaFailure
from actum.contracts._outcomes import (
    CallError,
    Cancelled,
    Forbidden,
    Internal,
    InvalidInput,
    MethodNotAllowed,
    NotFound,
    Overloaded,
    Timeout,
    TooLarge,
    TransportError,
    Unapproved,
    Unauthenticated,
    Unavailable,
    UnsupportedMediaType,
)
from actum.contracts._tool import Tool
from actum.services._call import Call, current_call
from actum.services._identity import Identity
from actum.services._resources import PerCall
from actum.services._service import Service
from actum.services._threads import threaded

__all__ = [
    "ActionError",
    "Audio",
    "Call",
    "CallError",
    "Cancelled",
    "Content",
    "ContractError",
    "EmbeddedResource",
    "Forbidden",
    "Identity",
    "Image",
    "Internal",
    "InvalidInput",
    "MethodNotAllowed",
    "NotFound",
    "Overloaded",
    "PerCall",
    "SchemaErrorPolicy",
    "SchemaFailure",
    "Service",
    "Text",
    "Timeout",
    "TooLarge",
    "Tool",
    "TransportError",
    "Unapproved",
    "Unauthenticated",
    "Unavailable",
    "UnsupportedMediaType",
    "action",
    "contract",
    "current_call",
    "threaded",
]
