"""An ASGI application made of HTTP, MCP, documentation and health routes."""

from actum.app._app import App
from actum.app._create import create_app

__all__ = ["App", "create_app"]
