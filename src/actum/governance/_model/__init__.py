"""Statements, records, and the state that they add up to. No I/O."""
