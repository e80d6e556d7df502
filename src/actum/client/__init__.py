"""A contract's HTTP actions on another server, as a service."""

from actum.client._connect import connect

__all__ = ["connect"]
