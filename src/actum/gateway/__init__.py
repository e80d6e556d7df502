"""Other people's MCP servers, behind approval."""

from actum.gateway._config.server import Command, ConfigError, Remote
from actum.gateway._gateway import Gateway

__all__ = ["Command", "ConfigError", "Gateway", "Remote"]
