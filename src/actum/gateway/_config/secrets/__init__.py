"""Telling secrets from settings.

The value of a variable or a header counts as a secret unless it is recognisably harmless. Anywhere else, as in
an argument, a secret is known by its name, place or shape.
"""
