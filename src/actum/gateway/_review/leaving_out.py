"""Leaving single tools out during a review, so that the rest of a server can be approved."""

import difflib
from collections.abc import Callable, Collection
from dataclasses import replace

from actum._os.terminal import say, visible
from actum.gateway._config.launch import Launch
from actum.gateway._server.listing import Listing, is_offered


def leave_tools_out(launch: Launch, listing: Listing, prompt: Callable[[str], str]) -> tuple[Launch, Listing]:
    """Ask which tools. Returns both as they would be if the entry's `disabled_tools` had those."""
    names = _chosen([own for kind, own in listing.items if kind == "tools"], prompt)
    server = replace(launch.server, disabled_tools=[*launch.server.disabled_tools, *names])
    items = {key: item for key, item in listing.items.items() if is_offered(server, key)}
    return replace(launch, server=server), replace(listing, items=items)


def _chosen(tools: Collection[str], prompt: Callable[[str], str]) -> list[str]:
    while True:
        names = prompt("  Which tools? Give their names").replace(",", " ").split()
        unknown = [each for each in names if each not in tools]
        if not unknown:
            return names
        near = difflib.get_close_matches(unknown[0][:128], tools, 1)
        fix = f"Did you mean {near[0]}?" if near else "Write it as the review above does."
        say(visible(f"  It has no tool {unknown[0]}. {fix}"))
