"""What the `actum` command needs to know of servers, without importing Starlette or the MCP server to learn it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from actum._core.call.gate import Facts, StatementGate
    from actum._core.service.service import Service


class Served:
    """The base of everything that serves actions: an `App`, each of its parts, and an `McpServer`."""

    def services(self) -> "list[Service]":
        """Every service behind it."""
        return []

    def for_each_service(self, visit: "Callable[[Service], None]") -> None:
        """Call `visit` with each service that is behind it now, and with any that comes later. Some may repeat."""
        for service in self.services():
            visit(service)

    def contents(self) -> "list[Served]":
        """The parts and MCP servers inside it, at any depth."""
        return []

    def declared_views(self) -> "list[tuple[str, Mapping[StatementGate, Facts]]]":
        """The name and the facts of each view that it offers from its start. Only an `McpServer` has any."""
        return []


_recordings: list[list[Served]] = []


def note_built(part: Served) -> None:
    for recording in _recordings:
        recording.append(part)


@contextmanager
def recording() -> Iterator[list[Served]]:
    """The HTTP parts that are built in this block. Once a part is inside another framework's app, or in a
    function's variable, nothing else can find it.
    """
    built: list[Served] = []
    _recordings.append(built)
    try:
        yield built
    finally:
        _recordings.pop()
