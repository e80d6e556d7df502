"""SQLite and PostgreSQL behind one interface, for each store that Actum keeps in a database."""
