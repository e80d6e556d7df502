"""click's commands, with their arguments left as they were typed."""

import re
from typing import Any

import click

from actum._os.terminal import visible

#: What a terminal would obey: control characters other than a tab or a line break, and changes of direction.
_OBEYED = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


class LiteralCommand(click.Command):
    """On Windows, click would take every argument for a path, and expand its `$`, `%`, `~` and `*`."""

    def main(self, *args: Any, **settings: Any) -> Any:
        return super().main(*args, **{"windows_expand_args": False, **settings})

    def get_help(self, ctx: click.Context) -> str:
        """Its text may be another server's."""
        return re.sub(_OBEYED, lambda found: visible(found[0]), super().get_help(ctx))


class Group(LiteralCommand, click.Group):
    pass
