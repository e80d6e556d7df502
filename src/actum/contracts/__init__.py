"""Private: declarations, outcomes, codecs and JSON Schema. `actum` exports the public names."""
