"""Running a call at most once for its idempotency key."""
