"""A server's launch and review, indented under its name."""

import json
from collections.abc import Sequence
from dataclasses import replace

from actum._os.terminal import visible
from actum.gateway._config.launch import Launch
from actum.gateway._config.server import guards_of
from actum.gateway._lock.changes import remembered
from actum.gateway._review.sandbox import reach_lines
from actum.governance._review import terminal
from actum.governance._review.diff import FieldChange, Review
from actum.governance._review.hints import Hint


def review_lines(review: Review, launch: Launch, hints: Sequence[Hint], *, full: bool) -> list[str]:
    review = review.with_artifact_as(lambda change: _code_apart(change, launch))
    lines = [*terminal.hint_lines(hints), *terminal.review_lines(review, brief=not full)]
    return [f"  {line}" if line else "" for line in lines]


def _code_apart(change: FieldChange, launch: Launch) -> list[FieldChange]:
    """A launch's hash covers its lock too. If this machine has the approved lock, tell which of the two changed."""
    approved, code = json.loads(change.before or "null"), launch.code
    if code is None or code.lock is None or (lock := remembered(approved)) is None or lock == code.lock:
        return [change]
    of_code = FieldChange("launch.code", json.dumps(lock.digest), json.dumps(code.lock.digest))
    is_only_code = replace(launch, code=replace(code, lock=lock)).digest == approved
    return [of_code] if is_only_code else [change, of_code]


def launch_lines(launch: Launch) -> list[str]:
    """What starts and its code, then its secrets, its reach and its other guards."""
    secrets = [f"secrets: {', '.join(launch.kept)}, kept outside the file"] if launch.kept else []
    guards = [
        visible(f"{key}: {json.dumps(value, ensure_ascii=False)}")
        for key, value in guards_of(launch.server).items()
        if key != "sandbox"
    ]
    return [f"  {each}" for each in [*launch.description, *secrets, *reach_lines(launch.server), *guards]]
