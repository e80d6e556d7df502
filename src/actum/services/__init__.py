"""Private: services and the one call path. `actum` exports the public names."""
