"""Operator approval of exactly what a model gets to see."""

from typing import TYPE_CHECKING, Any

from actum.governance._errors import ApprovalError, StoreDamaged, StoreError
from actum.governance._governor import Governor
from actum.governance._record import Record
from actum.governance._statement import Statement

if TYPE_CHECKING:
    from actum.governance._console import Console

__all__ = ["ApprovalError", "Console", "Governor", "Record", "Statement", "StoreDamaged", "StoreError"]


def __getattr__(name: str) -> Any:
    if name == "Console":
        from actum.governance._console import Console

        return Console
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
