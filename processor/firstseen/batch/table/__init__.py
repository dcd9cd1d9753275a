"""Deduplicating a table inside its database. The database does the work, and only a few example rows are fetched."""
