"""Rules that a graph is held to, as a database is to its constraints."""
