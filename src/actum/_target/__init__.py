"""Finding and importing the TARGET that a command names."""
