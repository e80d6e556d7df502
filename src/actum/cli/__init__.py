"""Actions as click commands."""

from actum.cli._commands import command, commands

__all__ = ["command", "commands"]
