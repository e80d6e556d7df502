"""Asking a person during a call."""
