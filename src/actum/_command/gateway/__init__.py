"""`actum gateway`."""
