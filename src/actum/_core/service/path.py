"""Old import paths, until every file uses the new ones."""

from actum._core.service.backend import Backend
from actum._core.service.service import Service as CallPath
from actum._core.service.service import holding

__all__ = ["Backend", "CallPath", "holding"]
