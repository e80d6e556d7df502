"""Turning decorated functions and classes into contracts."""
