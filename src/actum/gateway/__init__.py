"""Other people's MCP servers, behind approval."""

from actum._os.sandbox.grants import Sandbox
from actum.gateway._config.options import ConfigError
from actum.gateway._config.server import Command, Remote
from actum.gateway._gateway import Gateway

__all__ = ["Command", "ConfigError", "Gateway", "Remote", "Sandbox"]
