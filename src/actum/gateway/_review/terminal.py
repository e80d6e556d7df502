"""A server's launch and review, indented under its name."""

import json

from actum._os.terminal import visible
from actum.gateway._config.launch import Launch
from actum.gateway._config.server import guards_of
from actum.governance._review import terminal
from actum.governance._review.diff import Review


def review_lines(review: Review, *, full: bool) -> list[str]:
    return [f"  {line}" if line else "" for line in terminal.review_lines(review, brief=not full)]


def launch_lines(launch: Launch) -> list[str]:
    keys = guards_of(launch.server)
    lines = [visible(f"{key}: {json.dumps(value, ensure_ascii=False)}") for key, value in keys.items()]
    return [f"  {each}" for each in [*launch.description, *lines]]
