"""Operator approval of exactly what a model gets to see."""

from typing import TYPE_CHECKING

from actum._extras import lazily
from actum.governance._governor import Governor
from actum.governance._model.errors import ApprovalError, StateChanged, StoreDamaged, StoreError
from actum.governance._model.record import Record
from actum.governance._model.statement import Statement

if TYPE_CHECKING:
    from actum.governance._console.app import Console
else:  # It needs an extra, and the HTTP stack.
    __getattr__ = lazily(__name__, {"_console.app": "Console"})
    __dir__ = lambda: __all__  # noqa: E731

__all__ = [
    "ApprovalError",
    "Console",
    "Governor",
    "Record",
    "StateChanged",
    "Statement",
    "StoreDamaged",
    "StoreError",
]
