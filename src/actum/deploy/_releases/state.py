"""The accepted release and the one before it, on disk."""

import os
from pathlib import Path

from pydantic import BaseModel, ValidationError, field_validator
from pydantic_core import from_json

from actum._os.files import replace_file
from actum.deploy._releases.file import ReleaseEntry, check_version, problems, refusal

VERSION = 1


class AcceptedRelease(BaseModel):
    id: str
    note: str
    accepted_at: str
    by: str | None
    services: dict[str, ReleaseEntry]

    @property
    def stamp(self) -> str:
        """Tells a release that was applied again from its earlier acceptance."""
        return f"{self.id} {self.accepted_at}"

    @field_validator("services")
    @classmethod
    def _are_pinned(cls, services: dict[str, ReleaseEntry]) -> dict[str, ReleaseEntry]:
        """With no artifact, a restart would run whatever the directory holds by then."""
        if not all(entry.artifact for entry in services.values()):
            raise ValueError("each needs its artifact")
        return services


class State(BaseModel):
    version: int = VERSION
    current: AcceptedRelease | None = None
    previous: AcceptedRelease | None = None


def load(path: Path) -> State:
    """Raises `ReleaseError`, and leaves a file that it can't understand as it is."""
    fix = "Restore it, or remove it to start from the host's own services."
    try:
        data = from_json(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return State()
    except OSError as error:
        raise refusal(f"The release state {path} can't be read: {error.strerror}.") from None
    except ValueError as error:
        raise refusal(f"The release state {path} is damaged ({error}). {fix}") from None
    check_version(data, f"The release state {path}", VERSION, fix)
    try:
        return State.model_validate(data)
    except ValidationError as error:
        raise refusal(f"The release state {path} is damaged ({problems(error)}). {fix}") from None


def check_writable(path: Path) -> None:
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise refusal(f"The release state can't be written in {path.parent}. Give the host another state=.")


def save(path: Path, state: State) -> None:
    replace_file(path, f"{state.model_dump_json(indent=2)}\n".encode())
