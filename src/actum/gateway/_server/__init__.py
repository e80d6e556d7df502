"""One server behind a running gateway."""
