"""click's commands, with their arguments left as they were typed."""

from typing import Any

import click


class LiteralCommand(click.Command):
    """On Windows, click would take every argument for a path, and expand its `$`, `%`, `~` and `*`."""

    def main(self, *args: Any, **settings: Any) -> Any:
        return super().main(*args, **{"windows_expand_args": False, **settings})


class Group(LiteralCommand, click.Group):
    pass
