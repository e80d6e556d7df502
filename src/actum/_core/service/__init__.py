"""A service: the call path in front of a backend, and its Python clients."""
