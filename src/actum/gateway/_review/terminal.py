"""A server's launch and review, indented under its name."""

import json
from collections.abc import Sequence

from actum._os.terminal import visible
from actum.gateway._config.launch import Launch
from actum.gateway._config.server import guards_of
from actum.gateway._review.sandbox import reach_lines
from actum.governance._review import terminal
from actum.governance._review.diff import Review
from actum.governance._review.hints import Hint


def review_lines(review: Review, hints: Sequence[Hint], *, full: bool) -> list[str]:
    lines = [*terminal.hint_lines(hints), *terminal.review_lines(review, brief=not full)]
    return [f"  {line}" if line else "" for line in lines]


def launch_lines(launch: Launch) -> list[str]:
    """What starts and its code, then its secrets, its reach and its other guards."""
    secrets = [f"secrets: {', '.join(launch.kept)}, kept outside the file"] if launch.kept else []
    guards = [
        visible(f"{key}: {json.dumps(value, ensure_ascii=False)}")
        for key, value in guards_of(launch.server).items()
        if key != "sandbox"
    ]
    return [f"  {each}" for each in [*launch.description, *secrets, *reach_lines(launch.server), *guards]]
