"""The gateway's log."""

import logging

from actum._os.terminal import visible

logger = logging.getLogger("actum.gateway")


def log(name: str, level: int, text: str) -> None:
    """Say something about the server of this name."""
    logger.log(level, "[%s] %s", visible(name), text, extra={"server": name})
