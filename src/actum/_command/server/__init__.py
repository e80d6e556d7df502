"""`actum serve`."""
