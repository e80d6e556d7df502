"""Checking and encoding an action's result."""
