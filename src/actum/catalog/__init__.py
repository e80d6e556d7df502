"""Contracts as one JSON document, and what changed between two of them."""

from actum.catalog._catalog import catalog
from actum.catalog._diff import Change, diff

__all__ = ["Change", "catalog", "diff"]
