"""Where approvals are kept: a file, SQLite or PostgreSQL."""
