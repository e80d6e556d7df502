"""What a command prints: its result, its failure, and a bar while it works."""

import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

import click
from pydantic_core import from_json, to_json

from actum import ActionError, CallError, Cancelled
from actum._os.stdout import result_stream
from actum._os.terminal import json_escape_if_hidden, visible

_EXIT_STATUS = {"business": 1, "invalid_input": 2, "refused": 3, "input_required": 5}
ANY_OTHER = 4
_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]")
_BAR_WIDTH = 24
_REDRAW_AFTER = 0.05


def print_result(result: bytes) -> None:
    """Print an encoded result as Actum's own commands do: indented for a terminal, and else as it is."""
    stream = result_stream()
    with delivering():
        _print_json(to_json(from_json(result), indent=2) if stream.isatty() else result, stream)


def print_rendered(rendered: object) -> None:
    if rendered is not None:
        with delivering():
            click.echo(rendered, result_stream())


class ItemPrinter:
    """Prints a stream's items as JSON lines, or as `render` makes them. A full pipe holds the stream up."""

    def __init__(self, stream: TextIO, render: Callable[[bytes], object] | None) -> None:
        self._stream, self._render = stream, render
        self._error: OSError | None = None

    async def __call__(self, item: bytes) -> None:
        rendered = self._render and self._render(item)
        try:
            if self._render is None:
                _print_json(item, self._stream)
            elif rendered is not None:
                click.echo(rendered, self._stream)
        except OSError as error:
            self._error = error
            raise Cancelled(f"An item could not be written: {error.strerror}.") from None

    @property
    def is_unread(self) -> bool:
        """Whether the reader has left, as `head` does."""
        return isinstance(self._error, BrokenPipeError)


@contextmanager
def delivering() -> Iterator[None]:
    """A full disk or a closed pipe would otherwise end with status 1, which means a declared error."""
    try:
        yield
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            click.echo(
                f"The call succeeded, but its result could not be written: {error.strerror}.", err=True
            )
        raise click.exceptions.Exit(ANY_OTHER) from error


def print_failure(error: ActionError | CallError) -> int:
    """Print the failure object as one line of standard error, and return the exit status."""
    failure = error.to_json()
    _print_json(to_json(failure), sys.stderr)
    return _EXIT_STATUS.get(failure["kind"], ANY_OTHER)


def _print_json(encoded: bytes, stream: TextIO) -> None:
    if stream.isatty():  # JSON lets C1 controls and bidirectional marks through, and a terminal obeys them.
        click.echo(_BEYOND_ASCII.sub(json_escape_if_hidden, encoded.decode()), stream)
    else:
        click.echo(encoded if hasattr(stream, "buffer") else encoded.decode(), stream)


class ProgressBar:
    """One line of a terminal's standard error. Anywhere else it draws nothing."""

    def __init__(self) -> None:
        self._drawn_at: float | None = None
        self.is_shown = sys.stderr.isatty()

    def draw(self, done: float, total: float | None, message: str | None) -> None:
        if not self.is_shown:
            return
        now = time.monotonic()
        if self._drawn_at is not None and now - self._drawn_at < _REDRAW_AFTER and done != total:
            return
        self._drawn_at = now
        if total is not None and total > 0:
            share = min(max(done / total, 0), 1)
            state = f"[{'#' * round(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] {share:4.0%}"
        else:
            state = f"[{done:,.10g}]"
        width = shutil.get_terminal_size().columns - 1
        line = f"{state} {visible((message or '')[:width])}"[:width]
        click.echo(f"\r{line}\x1b[K", err=True, nl=False)

    def close(self) -> None:
        if self._drawn_at is not None:
            click.echo("\r\x1b[K", err=True, nl=False)
