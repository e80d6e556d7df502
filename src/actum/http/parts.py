"""What a new part of an `App` builds on: its routes, their guard, and JSON on bare ASGI."""

from actum.http._guard import Guard, Settings
from actum.http._part import Part
from actum.http._wire import read_body, send_failure, send_json

__all__ = ["Guard", "Part", "Settings", "read_body", "send_failure", "send_json"]
