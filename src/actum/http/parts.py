"""What a new part of an `App` builds on: routes, their guard, and JSON on bare ASGI."""

from actum.http._auth.enclosure import ENCLOSURE, Enclosure
from actum.http._auth.schemes import Auth
from actum.http._guard import Guard, Layer, Settings, guards_of, layers_of
from actum.http._hosts import skipped_dependencies
from actum.http._openapi.document import ApiSection, add_sections, check_names, document
from actum.http._part import Part, clean_path
from actum.http._wire import (
    JSON,
    PIECE,
    Headers,
    check_json,
    disconnected,
    failure_headers,
    read_body,
    send_body,
    send_bytes,
    send_failure,
    send_json,
    with_deadline,
)

__all__ = [
    "ENCLOSURE",
    "JSON",
    "PIECE",
    "ApiSection",
    "Auth",
    "Enclosure",
    "Guard",
    "Headers",
    "Layer",
    "Part",
    "Settings",
    "add_sections",
    "check_json",
    "check_names",
    "clean_path",
    "disconnected",
    "document",
    "failure_headers",
    "guards_of",
    "layers_of",
    "read_body",
    "send_body",
    "send_bytes",
    "send_failure",
    "send_json",
    "skipped_dependencies",
    "with_deadline",
]
