"""Actions as tools for a model that runs in this process."""

from actum.toolkit._toolkit import Toolkit

__all__ = ["Toolkit"]
