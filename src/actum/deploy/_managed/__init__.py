"""Replacing a service's code while it serves."""
