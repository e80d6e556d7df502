"""Decoding and checking an action's input."""
