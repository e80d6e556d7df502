"""Media content: native blocks over MCP, JSON with base64 elsewhere."""

import base64
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, WithJsonSchema

from actum._core.action.block import ContentBlock

# pydantic's own base64 uses the URL alphabet, and MCP needs the standard one.
_Data = Annotated[
    bytes,
    PlainSerializer(lambda data: base64.b64encode(data).decode(), when_used="json"),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]


class _Block(BaseModel, ContentBlock):
    model_config = ConfigDict(frozen=True, defer_build=True, val_json_bytes="base64", ser_json_bytes="base64")


class Text(_Block):
    """Plain text."""

    type: Literal["text"] = "text"
    text: str


class Image(_Block):
    """An image file."""

    type: Literal["image"] = "image"
    data: _Data
    mime_type: str


class Audio(_Block):
    """A sound file."""

    type: Literal["audio"] = "audio"
    data: _Data
    mime_type: str


class EmbeddedResource(_Block):
    """A text document, with its address."""

    type: Literal["resource"] = "resource"
    uri: str
    text: str
    mime_type: str = "text/plain"


class BinaryResource(_Block):
    """A file of any kind, with its address. Declare it beside `Content`: `list[Content | BinaryResource]`."""

    type: Literal["blob"] = "blob"
    uri: str
    data: _Data
    mime_type: str = "application/octet-stream"


class ResourceLink(_Block):
    """The address of something that a client may read. Declare it beside `Content`, as `BinaryResource` is."""

    type: Literal["resource_link"] = "resource_link"
    uri: str
    name: str
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None


# Stored approvals hold this union's schema, so it takes no new members.
Content = Annotated[Text | Image | Audio | EmbeddedResource, Field(discriminator="type")]
"""A block of text or media for a model: `Text`, `Image`, `Audio` or `EmbeddedResource`. Return a `list[Content]`."""


@dataclass(frozen=True)
class Message:
    """One message of a prompt: `Message("user", "Hello")`."""

    role: Literal["user", "assistant"]
    content: str | Content | BinaryResource | ResourceLink
