"""Turning JSON into typed Python values, and back."""
