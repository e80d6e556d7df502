"""Logging what a server prints, which may be endless, and may hold secrets or a terminal's escapes."""

import logging
import time
from collections import deque
from collections.abc import Callable

from actum._os.terminal import visible

MOST_LOG_LINE = 2000
#: A server's share of the log: this many lines in this many seconds.
_MOST_LINES, _WINDOW = 200, 10.0


class ServerLog:
    """Writes to `logger` under the server's name. `hide` takes the server's secrets out of a text."""

    def __init__(self, name: str, logger: logging.Logger, hide: Callable[[str], str] = str) -> None:
        self.name, self.logger = visible(name), logger
        #: The newest lines, which often say why a server didn't start.
        self.last: deque[str] = deque(maxlen=5)
        self._hide = hide
        self._count, self._until = 0, 0.0

    def clean(self, text: str) -> str:
        """The server's text, made safe to print."""
        return visible(self._hide(text)[:MOST_LOG_LINE])

    def write(self, line: bytes, level: int = logging.INFO, lead: str = "") -> bool:
        """False once the server has used up its share of the log for now."""
        if (now := time.monotonic()) >= self._until:
            self._count, self._until = 0, now + _WINDOW
        self._count += 1
        if self._count <= _MOST_LINES:
            text = lead + self.clean(line[: 4 * MOST_LOG_LINE].decode(errors="replace").rstrip())
            self.last.append(text)
            self._say(level, text)
        elif self._count == _MOST_LINES + 1:
            self._say(logging.WARNING, "prints too much, so some is left out.")
        return self._count <= _MOST_LINES

    def _say(self, level: int, text: str) -> None:
        self.logger.log(level, "[%s] %s", self.name, text, extra={"server": self.name})
