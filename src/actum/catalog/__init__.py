"""Contracts as one JSON document, and what changed between two of them."""

from actum.catalog._catalog import catalog
from actum.catalog._diff import CatalogChange, diff
from actum.catalog._lint import Finding, lint

__all__ = ["CatalogChange", "Finding", "catalog", "diff", "lint"]
